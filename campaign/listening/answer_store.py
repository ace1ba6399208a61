"""Saves listeners' answers, and signs them into the run's evidence.

Everything here goes by listeners' names. They become pseudonyms at the last moment, as a step is signed.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from campaign._version import __version__
from campaign.assessment.cases import Requests
from campaign.assessment.model import FlaggedCase, ListeningState
from campaign.assessment.quality import HEARD_BY_A_LISTENER, judge_quality
from campaign.assessment.rules import RULES_VERSION
from campaign.custody.amend import amend, require_amendable
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.keys import signing_key
from campaign.evidence.listeners import ListenerDetails, Note, read_roster
from campaign.evidence.runs import load_assessment
from campaign.evidence.steps import DefectReport, Listening, Plan, Poll, Review
from campaign.listening.clips import Recordings
from campaign.listening.saved_answers import (
    AlreadyServed,
    SavedAnswers,
    add_once,
    answers_path,
    has_saved_defect,
    load_answers,
    locked,
    save_answers,
)
from campaign.support.errors import CampaignError
from monitors.trace import timestamp

_NOTHING_SAID = ListeningState(unsigned_defects=[], withdrawn_defects=[], awaited=[], excused=[])


@contextmanager
def open_answer_store(folder: Path, *, signers: Path | None, key: Path | None) -> Iterator["AnswerStore"]:
    """Verifies the run, and holds its saved answers locked."""
    store = AnswerStore(folder, signers=signers, key=key)
    with locked(store.answers_path):
        store.resume()
        yield store


def record_saved_defects(folder: Path, *, signers: Path | None, key: Path | None) -> None:
    """Signs into a run any defect that is saved here and that its record lacks.

    Call it before another command's step can make the run promotable. The record may lack a defect if an earlier
    release saved it, or if the run was restored from a backup.
    """
    require_amendable(folder)
    if has_saved_defect(load_assessment(folder).get("run_id")):
        with (
            suppress(AlreadyServed),
            open_answer_store(folder, signers=signers, key=key) as store,
        ):  # that one has done it
            store.update_record()


class AnswerStore:
    """One run as it is signed, beside the answers that are saved for it."""

    def __init__(self, folder: Path, *, signers: Path | None, key: Path | None) -> None:
        require_amendable(folder)
        self.folder, self._signers, self._key = folder.resolve(), signers, key
        self._read_run()
        evidence = self.run.evidence
        self.texts = {case.id: case.text for case in evidence.corpus}
        self.clip_texts = self.texts | {case.id: case.text for case, _ in evidence.sample_clips()}
        self.policy = evidence.arm.parsed().promotion
        self.recordings = Recordings(self.folder, evidence)
        self.answers_path = answers_path(evidence)
        self.answers = SavedAnswers(run_id=evidence.runtime.run_id)
        self._unlocked_key = signing_key(key)  # now, while there is a terminal to ask for its passphrase

    def verified(self, folder: Path) -> VerifiedRun:
        """Reads any run, trusting the same signers as for this one."""
        return read_verified(folder, signers=self._signers, key=self._key)

    def _read_run(self) -> None:
        self.run = self.verified(self.folder)
        self._roster = read_roster(self.folder)
        # By today's rules, so that a run which older ones signed has pseudonyms too.
        evidence, outcome = self.run.evidence, self.run.assessment["outcome"]
        self.quality = judge_quality(evidence, outcome, Requests(evidence).successes, rules=RULES_VERSION)
        self._on_record = self.quality.listening or _NOTHING_SAID
        self._flags = {case.case_id: case for case in self.quality.flagged_cases or ()}

    def resume(self) -> None:
        """Loads the saved answers, and adds what the run knows and they do not, as when it came from elsewhere."""
        answers = self.answers = load_answers(self.answers_path, self.run.evidence)
        known = set(answers.names)
        names = {pseudonym: answers.enrol(name) for pseudonym, name in self._roster.names.items()}
        answers.expected += [names[each] for each in self._on_record.awaited if names[each] not in known]
        answers.excused += [names[each] for each in self._on_record.excused if names[each] not in known]
        for report in self._on_record.unsigned_defects:
            answers.add_defect(names[report.listener], report.case_id)
        for case in self._flags.values():
            for review in case.reviews:
                add_once(answers.heard_labelled, names[review.listener])

    @contextmanager
    def saving(self) -> Iterator[SavedAnswers]:
        """Yields the answers to change, and saves them. A change that cannot be saved is not made."""
        changed = self.answers.model_copy(deep=True)
        yield changed
        changed.release_pair_defects()
        if changed != self.answers:
            save_answers(self.answers_path, changed)
            self.answers = changed

    def flag_on(self, case_id: str) -> FlaggedCase | None:
        """What a check found in this case. A defect that one listener heard is no question for another."""
        case = self._flags.get(case_id)
        return case if case and case.reasons[0].kind != HEARD_BY_A_LISTENER.kind else None

    def flags(self) -> list[FlaggedCase]:
        return [case for case_id in self._flags if (case := self.flag_on(case_id))]

    def signed_verdict(self, listener: str, case_id: str) -> str | None:
        """The listener's verdict in the run, if any. A clearance lapses when a reason is added; a defect stays."""
        if not (case := self._flags.get(case_id)):
            return None
        pseudonym = self._roster.pseudonym_of(listener)
        theirs = [review for review in case.reviews if review.listener == pseudonym]
        if any(review.verdict == "confirmed" for review in theirs):
            return "confirmed"
        return "cleared" if any(review.reasons == case.reasons for review in theirs) else None

    def unsigned(self, listener: str) -> dict[str, Review]:
        """The listener's saved verdicts that are yet to be signed, by case."""
        return {
            each.case_id: each
            for each in self.answers.reviews
            if each.listener == listener and self._awaits_signing(each)
        }

    def _awaits_signing(self, review: Review) -> bool:
        """Whether a saved verdict still applies, and is not yet signed."""
        signed = self.signed_verdict(review.listener, review.case_id)
        if review.verdict == "confirmed":
            return signed != "confirmed"
        flag = self.flag_on(review.case_id)
        return signed is None and flag is not None and flag.reasons == review.reasons

    def note(self, listener: str, case_id: str) -> str:
        return self.answers.notes.get(listener, {}).get(case_id, self._signed_note(listener, case_id))

    def _signed_note(self, listener: str, case_id: str) -> str:
        return self._roster.notes.get((self._roster.pseudonym_of(listener) or "", case_id), "")

    def awaited(self, about_to_sign: Sequence[Review] = ()) -> list[str]:
        """Named listeners who have not signed a verdict on every flag."""
        coming = {(review.listener, review.case_id) for review in about_to_sign}

        def owes(listener: str, case_id: str) -> bool:
            return (listener, case_id) not in coming and not self.signed_verdict(listener, case_id)

        named = [name for name in self.answers.expected if not self.answers.is_excused_or_dropped(name)]
        return [name for name in named if any(owes(name, case.case_id) for case in self.flags())]

    def is_counted(self, listener: str) -> bool:
        """Whether a blind test that is over has the listener's votes."""
        tally = self.quality.blind_test.tally if self.quality.blind_test else None
        return tally is not None and self._roster.pseudonym_of(listener) in tally.listeners

    def update_record(self, *, with_notes: bool = False) -> None:
        """Signs a step if the assessment lacks something that bears on promotion. Any other step would carry it too."""
        on_record = self._on_record
        # While a flag is open the run is pending anyway, and the step that clears it says who is awaited.
        must_say_who = bool(on_record.awaited) or not any(case.status == "open" for case in self.flags())
        awaited = [self._roster.pseudonym_of(name) for name in self.awaited()]
        has_changed = must_say_who and awaited != on_record.awaited
        if has_changed or self._unreported_defects() or (with_notes and self._new_notes()):
            self.sign()

    def withdraw(self, listener: str, case_id: str) -> None:
        """Takes a defect back, on the record."""
        self.update_record()
        self.sign(withdrawn=[DefectReport(listener=listener, case_id=case_id)])

    def _unreported_defects(self) -> list[DefectReport]:
        """The saved defects that the run does not mention yet."""
        reported = {(each.listener, each.case_id) for each in self._on_record.unsigned_defects}
        return [
            DefectReport(listener=review.listener, case_id=review.case_id)
            for review in self.answers.reviews
            if review.verdict == "confirmed"
            and self._awaits_signing(review)
            and (self._roster.pseudonym_of(review.listener), review.case_id) not in reported
        ]

    def _new_notes(self) -> list[Note]:
        return [
            Note(listener=listener, case_id=case_id, text=text)
            for listener, notes in self.answers.notes.items()
            for case_id, text in notes.items()
            if text != self._signed_note(listener, case_id)
        ]

    def sign(
        self,
        *,
        reviews: Sequence[Review] = (),
        withdrawn: Sequence[DefectReport] = (),
        plan: Plan | None = None,
        poll: Poll | None = None,
        private_seed: str | None = None,
    ) -> None:
        """Adds a step with these, and with every saved defect and note that the run lacks."""
        roster = deepcopy(self._roster)

        def with_pseudonyms(answers: Sequence[Any]) -> list[Any]:
            return [each.model_copy(update={"listener": roster.enrol(each.listener)}) for each in answers]

        if poll:
            poll = poll.model_copy(
                update={"ballots": with_pseudonyms(poll.ballots), "dropped": with_pseudonyms(poll.dropped)}
            )
        record = Listening(
            format_version=2,
            **_time_and_version(),
            plan=plan,
            poll=poll,
            reviews=with_pseudonyms(reviews),
            reported=with_pseudonyms(self._unreported_defects()),
            withdrawn=with_pseudonyms(withdrawn),
            awaited=[roster.enrol(name) for name in self.awaited(reviews)],
            excused=[roster.enrol(name) for name in self.answers.excused],
        )
        notes = with_pseudonyms(self._new_notes())
        details = ListenerDetails(salt=secrets.token_hex(16), names=roster.names, notes=notes, seed=private_seed)
        self._add_step(record, details)

    def sign_format_1_plan(self, plan: Plan) -> None:
        """Signs a plan for votes that were saved in format 1. That format lets their poll withhold its seed."""
        self._add_step(Listening(format_version=1, **_time_and_version(), plan=plan), None)

    def _add_step(self, record: Listening, details: ListenerDetails | None) -> None:
        def require_no_other_listening(now: VerifiedRun) -> None:
            if listening_steps(now) != listening_steps(self.run):
                raise CampaignError("answers from elsewhere were added to this run; start `campaign listen` again")

        amend(
            self.folder,
            record,
            signers=self._signers,
            key=self._key,
            require=require_no_other_listening,
            unlocked_key=self._unlocked_key,
            private=details,
        )
        self._read_run()


def listening_steps(run: VerifiedRun) -> list[Listening]:
    return [step for step in run.evidence.steps if isinstance(step, Listening)]


def _time_and_version() -> dict[str, Any]:
    return {"recorded_at": timestamp(time.time()), "campaign_version": __version__}
