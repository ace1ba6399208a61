"""The rows of `samples.jsonl`: audio that was kept from the trials and from load, to be checked like the cases'."""

from typing import Any

from pydantic import Field

from campaign.evidence.base import FileRecord, Record


class Sample(Record, frozen=True):
    """A row of samples.jsonl: one kept answer to a text that is not the corpus's own."""

    sample_id: str = Field(description="Like `sample-0001`.")
    source: str = Field(description="The trial or the load phase that sent it.")
    case_id: str = Field(description="The case whose language and request fields it had.")
    text: str
    changed_fields: dict[str, Any] = Field({}, description="What a trial changed in that case's request.")
    audio_s: float
    canonical_audio: FileRecord
