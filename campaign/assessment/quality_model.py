"""The sections on the speech itself, and on promotion."""

from typing import Any, Literal

from pydantic import Field

from campaign.assessment.section import Section, later
from campaign.evidence.transcripts import DiffPart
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


class FlaggedCase(Section, frozen=True):
    """A case that needs listening. Only a listener confirms a defect."""

    case_id: str
    request_id: str
    reasons: list[Finding]
    diff: list[DiffPart] | None


class IndependentQuality(Section, frozen=True):
    asr_status: str = "not_evaluated"
    human_listening_status: str = "not_evaluated"
    qualification_status: str
    flagged_cases: list[FlaggedCase] | None = None
    confirmed_acoustic_quality_claims: list[str] = []
    recogniser: dict[str, Any] | None = later()
    error_rates: ErrorRates | None = later()


class Promotion(Section, frozen=True):
    status: Literal["rejected", "pending", "promotable"]
    promotable: bool
    blockers: list[str]
    caveats: list[str] = Field(description="Gates that were off or could not apply.")
    rejected_configuration: str | None
    model_family_permanently_rejected: bool = False
    incomplete_cells_ranked: bool = False
    winner: str | None = None
