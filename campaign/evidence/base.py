"""What every stored record shares."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Bytes = Annotated[int, Field(ge=0)]


class Record(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """Readers ignore keys that they do not know."""


class FileRecord(Record, frozen=True):
    file: str
    sha256: str


class StepRecord(Record, frozen=True):
    """Evidence that is added to a sealed run."""

    format_version: Literal[1] = 1
    recorded_at: str
    campaign_version: str
