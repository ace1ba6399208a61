"""Reasons for someone to listen to a case."""

from typing import Protocol

from pydantic import BaseModel, Field


class Stretch(Protocol):
    @property
    def start_s(self) -> float | None: ...
    @property
    def end_s(self) -> float | None: ...


class Finding(BaseModel, frozen=True):
    """One reason to listen, and the stretch of the clip to listen to."""

    kind: str
    message: str
    start_s: float | None = Field(
        None, description="With `end_s`, where to listen: the whole clip for a fault of all of it. Null in older runs."
    )
    end_s: float | None = None

    def overlaps(self, other: Stretch, gap_s: float = 0) -> bool:
        """Whether the two stretches meet, or lie no more than `gap_s` apart."""
        return (self.start_s or 0) <= (other.end_s or 0) + gap_s and (other.start_s or 0) <= (self.end_s or 0) + gap_s


class AudioChecks(BaseModel, frozen=True):
    clipped_fraction: float
    longest_silence_s: float
    dc_offset: float | None = None
    findings: list[Finding]
