"""Reviewing the flagged clips. A listener's verdicts can change until they sign them."""

from typing import Literal

from campaign.assessment.quality_model import FlaggedCase
from campaign.evidence.listening import Review
from campaign.listening.clips import as_wav
from campaign.listening.docket import Docket
from campaign.listening.progress import Progress
from campaign.support.errors import CampaignError


class FlagReview:
    def __init__(self, docket: Docket) -> None:
        self._docket = docket

    def open_flags(self) -> list[FlaggedCase]:
        return [case for case in self._docket.quality.flagged_cases or () if case.status == "open"]

    def drafts(self, listener: str) -> dict[str, Review]:
        """By case. A clearance lapses when a reason is added; a defect that was heard stays, whoever cleared it."""
        flags = {case.case_id: case for case in self._docket.quality.flagged_cases or ()}
        return {
            review.case_id: review
            for review in self._docket.progress.reviews
            if review.listener == listener
            and (case := flags.get(review.case_id))
            and review not in case.reviews
            and (review.verdict == "confirmed" or review.reasons == case.reasons)
        }

    def flags_for(self, listener: str) -> list[FlaggedCase]:
        drafts = self.drafts(listener)
        return [c for c in self._docket.quality.flagged_cases or () if c.status == "open" or c.case_id in drafts]

    def audio(self, listener: str, case_id: str) -> bytes:
        """At its own level, since clipping may be the reason."""
        return as_wav(self._docket.recordings.clip(self._flag(listener, case_id).case_id))

    def judge(
        self, listener: str, case_id: str, verdict: Literal["cleared", "confirmed"], *, reasons_shown: int, note: str
    ) -> None:
        case = self._flag(listener, case_id)
        if reasons_shown != len(case.reasons):  # reasons are only ever added
            raise CampaignError("this case has a new reason since the page showed it; listen again")
        review = Review(
            case_id=case_id, listener=listener, verdict=verdict, reasons=case.reasons, note=note.strip() or None
        )

        def replace(progress: Progress) -> None:
            others = [each for each in progress.reviews if (each.listener, each.case_id) != (listener, case_id)]
            progress.reviews = [*others, review]

        self._docket.keep(replace)

    def sign(self, listener: str) -> None:
        if not (reviews := list(self.drafts(listener).values())):
            raise CampaignError("there is nothing to sign; give a verdict on a clip first")
        self._docket.sign(lambda _: None, reviews=reviews)  # each names its reasons, so none can be out of date

        def forget(progress: Progress) -> None:
            progress.reviews = [each for each in progress.reviews if each.listener != listener]

        self._docket.keep(forget)

    def _flag(self, listener: str, case_id: str) -> FlaggedCase:
        if case := next((case for case in self.flags_for(listener) if case.case_id == case_id), None):
            return case
        raise CampaignError("that case has no open flag; another listener may have reviewed it")
