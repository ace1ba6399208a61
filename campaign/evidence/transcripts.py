"""`transcripts.json`. Counts and findings are stored, so that verifying needs no recogniser and no normaliser."""

from typing import Any, Literal

from campaign.evidence.base import Record, StepRecord
from campaign.speech.findings import Finding


class ErrorCount(Record, frozen=True):
    errors: int  # substitutions, deletions and insertions
    length: int  # of the case's text


class DiffPart(Record, frozen=True):
    op: Literal["equal", "replace", "delete", "insert"]
    expected: str
    heard: str


class Transcript(Record, frozen=True):
    case_id: str
    request_id: str
    audio_sha256: str  # of the canonical WAV
    heard: str
    unit: Literal["word", "character"]
    plain: ErrorCount
    normalised: ErrorCount
    findings: list[Finding]
    diff: list[DiffPart]
    unchecked_meaning: str | None = None  # what the flags could not see in this case's language


class Transcripts(StepRecord, frozen=True):
    recogniser: dict[str, Any]
    cases: list[Transcript]
