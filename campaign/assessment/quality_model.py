"""The section on the speech itself."""

from typing import Any, Literal

from pydantic import Field

from campaign.assessment.section import Section, later
from campaign.evidence.steps import Control, DefectReport, DiffPart, Review
from campaign.speech.findings import Finding


class ErrorRate(Section, frozen=True):
    """Errors over length, pooled across the cases, as fractions."""

    cases: int
    unit: Literal["word", "character", "mixed"]
    plain: float | None
    normalised: float | None


class ErrorRates(Section, frozen=True):
    overall: ErrorRate
    by_category: dict[str, ErrorRate]


class EarlierTranscription(Section, frozen=True):
    """One that a later step followed. Its flags stand, and the policy's limit applies to it too."""

    recorded_at: str
    recogniser: dict[str, Any]
    error_rate: ErrorRate


class FlaggedCase(Section, frozen=True):
    """A case that needs listening. Only a listener confirms a defect."""

    case_id: str
    request_id: str
    status: Literal["open", "cleared", "confirmed"]
    reasons: list[Finding] = Field(description="From the audio checks and from every transcription.")
    diff: list[DiffPart] | None
    reviews: list[Review] = Field(description="From rules 3 on, under pseudonyms and without notes.")


class DroppedVotes(Section, frozen=True):
    """Votes that `listen --drop` left out of the count."""

    listeners: list[str]
    votes: int
    result_with_them: Literal["win", "loss", "draw"]


class Tally(Section, frozen=True):
    """Cases, by their listeners' majority. A case with no majority is tied."""

    result: Literal["win", "loss", "draw"] = Field(description="A loss is a win for the control, by the same rule.")
    arm_preferred: int
    control_preferred: int
    tied: int
    share: float | None = Field(description="The arm's, of the cases not tied.")
    wilson_low: float | None = Field(description="Of that share, at 95%.")
    wilson_high: float | None
    listeners: list[str]
    listener_count: int
    reviewed_first: list[str] = Field(description="Listeners who may have known the arm's voice from labelled clips.")
    fewest_votes: int = Field(description="On any one case.")
    summary: str
    dropped: DroppedVotes | None = later(since=3)
    off_list: list[str] | None = later("Listeners who were not among those named beforehand.", since=3)
    control_defects: list[str] | None = later("Cases with a defect on the control's side.", since=3)


class BlindTest(Section, frozen=True):
    control: Control
    abandoned_tests: int = Field(description="Begun on this run before this one, and never finished.")
    tally: Tally | None = Field(description="Null until every case has its votes.")


class ListeningState(Section, frozen=True):
    """What listeners left unfinished or took back."""

    unsigned_defects: list[DefectReport] = Field(description="Each blocks promotion, and rejects once it is signed.")
    withdrawn_defects: list[DefectReport]
    awaited: list[str] = Field(description="Named listeners who have yet to review the flags.")
    excused: list[str] = Field(description="Listeners who are no longer waited for.")


class IndependentQuality(Section, frozen=True):
    asr_status: str = Field("not_evaluated", description="not_evaluated, partial or complete.")
    human_listening_status: str = Field("not_evaluated", description="not_evaluated, partial or complete.")
    qualification_status: str = Field(
        description="not_evaluated, pending, passed, failed, incomplete or resource_failed_and_incomplete."
    )
    flagged_cases: list[FlaggedCase] | None = None
    confirmed_acoustic_quality_claims: list[str] = Field([], description='Defects, each like "case-7: negation".')
    recogniser: dict[str, Any] | None = later("Of the newest transcription, as are the error rates.")
    error_rates: ErrorRates | None = later()
    earlier_transcriptions: list[EarlierTranscription] | None = later()
    blind_test: BlindTest | None = later()
    listening: ListeningState | None = later(since=3)
