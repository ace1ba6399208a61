"""Reasons for someone to listen to a case."""

from pydantic import BaseModel, Field


class Finding(BaseModel, frozen=True):
    """One reason to listen, and the stretch of the clip to listen to."""

    kind: str
    message: str
    start_s: float | None = Field(
        None,
        description=(
            "With `end_s`, where to listen: the whole clip for a fault of all of it. Null in older runs, and for a "
            "defect that only a listener heard."
        ),
    )
    end_s: float | None = None


class AudioChecks(BaseModel, frozen=True):
    clipped_fraction: float
    longest_silence_s: float
    dc_offset: float | None = None
    findings: list[Finding]
