"""Reasons for someone to listen to a case."""

from pydantic import BaseModel


class Finding(BaseModel, frozen=True):
    kind: str
    message: str


class AudioChecks(BaseModel, frozen=True):
    clipped_fraction: float
    longest_silence_s: float
    dc_offset: float | None = None
    findings: list[Finding]
