"""What every stored record shares."""

from typing import Annotated

from pydantic import BaseModel, Field

Bytes = Annotated[int, Field(ge=0)]


class Record(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """A stored record. Readers ignore keys that they do not know."""


class FileRecord(Record, frozen=True):
    """A file of the run, by its name there, and its hash."""

    file: str
    sha256: str
