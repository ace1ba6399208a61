"""Hearing the arm's own clips, flagged or not. A listener's verdicts can change until they sign them."""

from collections import defaultdict

from campaign.assessment.quality import HEARD_BY_A_LISTENER
from campaign.evidence.steps import Review, Verdict
from campaign.listening.answer_store import AnswerStore
from campaign.listening.clips import as_wav
from campaign.listening.saved_answers import add_once
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content


class ClipReview:
    """Plays the arm's clips, labelled, and takes listeners' verdicts and notes on them."""

    def __init__(self, store: AnswerStore) -> None:
        self._store = store
        self._offered: dict[str, set[str]] = defaultdict(set)  # by listener

    def open_flags(self) -> list[str]:
        return [case.case_id for case in self._store.flags() if case.status == "open"]

    def asked_of(self, listener: str) -> list[str]:
        """The flags that wait for this listener. One that they were offered stays, whoever clears it meanwhile."""
        store, offered = self._store, self._offered[listener]
        offered.update(self.open_flags(), store.unsigned(listener))
        is_named = listener in store.answers.expected
        flags = [case.case_id for case in store.flags() if is_named or case.case_id in offered]
        return [case_id for case_id in flags if not store.signed_verdict(listener, case_id)]

    def verdict(self, listener: str, case_id: str) -> str | None:
        """The listener's present verdict on a clip, saved or signed."""
        saved = self._store.unsigned(listener).get(case_id)
        return saved.verdict if saved else self._store.signed_verdict(listener, case_id)

    def voters_it_would_unblind(self, listener: str, browser: str | None) -> list[str]:
        """Who would stop being blind if a labelled clip were played: those part-way through the test, here."""
        return [
            name
            for test in self._store.answers.tests
            if test.state == "open"
            for name, choices in test.choices.items()
            if choices
            and (name == listener or browser in test.browsers.get(name, ()))
            and name not in (*test.handed_in, *test.reviewed_first)
        ]

    def unblind(self, listener: str, browser: str | None) -> None:
        """Records that the voters in this browser are not blind, so that labelled clips may be played."""
        voters = self.voters_it_would_unblind(listener, browser)
        with self._store.saving() as answers:
            for test in answers.tests:
                if test.state == "open":
                    test.reviewed_first += [name for name in voters if name in test.choices]

    def audio(self, listener: str, case_id: str, *, browser: str | None = None) -> bytes:
        """A clip as a WAV file. It keeps its own level, since clipping may be the reason for its flag."""
        self._require_clip(case_id)
        if voters := self.voters_it_would_unblind(listener, browser):
            raise CampaignError(f"this clip would give the arm's voice away to {' and '.join(voters)}")
        with self._store.saving() as answers:
            add_once(answers.heard_labelled, answers.enrol(listener))
        return as_wav(self._store.recordings.clip(case_id))

    def judge(self, listener: str, case_id: str, verdict: Verdict | None, *, reasons_shown: int) -> None:
        """Saves a verdict, or with None removes it. A defect goes on the record at once, and so does taking it back."""
        self._require_clip(case_id)
        store, flag = self._store, self._store.flag_on(case_id)
        reasons = flag.reasons if flag else []
        if store.signed_verdict(listener, case_id) == "confirmed":
            raise CampaignError("you have signed a defect in this clip, and that cannot change")
        if verdict == "cleared" and not flag:
            raise CampaignError("this clip has no flag to clear")
        if verdict == "cleared" and reasons_shown != len(reasons):  # reasons are only ever added
            raise CampaignError("this case has a new reason since the page showed it; listen again")
        if verdict != "confirmed" and self.verdict(listener, case_id) == "confirmed":
            store.withdraw(listener, case_id)  # first, so that a crash in between leaves the defect standing
        review = Review(case_id=case_id, listener=listener, verdict=verdict, reasons=reasons) if verdict else None
        with store.saving() as answers:
            answers.take_part(listener)
            add_once(answers.heard_labelled, listener)
            answers.set_verdict(listener, case_id, review)
        store.update_record()

    def write_note(self, listener: str, case_id: str, text: str) -> None:
        self._require_clip(case_id)
        with self._store.saving() as answers:
            answers.notes.setdefault(answers.enrol(listener), {})[case_id] = text.strip()

    def summary_hash(self, listener: str) -> str:
        """A hash of the verdicts that a summary shows, so that nothing else is signed."""
        return sha256_of_content([each.model_dump(mode="json") for each in self._store.unsigned(listener).values()])

    def sign(self, listener: str, *, defects_only: bool = False) -> None:
        """Signs the listener's saved verdicts into the run."""
        reviews = [
            review.model_copy(update={"reasons": review.reasons or [HEARD_BY_A_LISTENER]})
            for review in self._store.unsigned(listener).values()
            if review.verdict == "confirmed" or not defects_only
        ]
        if reviews:
            self._store.sign(reviews=reviews)  # each names its reasons, so none can be out of date

    def _require_clip(self, case_id: str) -> None:
        if case_id not in self._store.recordings.playable:
            raise CampaignError("the run has no such clip")
