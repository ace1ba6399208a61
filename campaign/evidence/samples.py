"""The rows of `samples.jsonl`: audio that was kept from the trials and from load, to be checked like the cases'."""

from typing import Any

from pydantic import Field

from campaign.evidence.base import FileRecord, Record
from campaign.speech.findings import AudioChecks


class KeptSample(Record, frozen=True):
    """A row of samples.jsonl: one kept answer to a text that is not the corpus's own."""

    sample_id: str = Field(description="Like `sample-0001`.")
    source: str = Field(description="The trial or the load phase that sent it.")
    case_id: str = Field(description="The case whose language and request fields it had.")
    text: str
    changed_fields: dict[str, Any] = Field({}, description="What a trial changed in that case's request.")
    audio_s: float
    audio_checks: AudioChecks | None = Field(
        None, description="As for a case. `transcribe` makes them if they are null."
    )
    canonical_audio: FileRecord

    @property
    def clip_id(self) -> str:
        """What stands for a case's id in its transcript, its flag and its reviews, like `soak/sample-0003`."""
        return f"{self.source}/{self.sample_id}"
