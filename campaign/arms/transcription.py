"""`[transcription]`: whether a run ends by transcribing its speech, and with which recogniser."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from campaign.arms.fields import HTTP_SCHEMES, Table, Text, Variable, plain_url

_EXAMPLE = "http://127.0.0.1:8000/v1"
_REPO = re.compile(r"[\w.-]+/[\w.-]+(@[\w./-]+)?", re.ASCII)


def is_folder(model: str) -> bool:
    return model.startswith(("/", "~"))


def _is_repo(model: str) -> bool:
    return not model.startswith(".") and bool(_REPO.fullmatch(model))


class Transcription(Table):
    automatic: bool = Field(
        False, description="Transcribe once the run is sealed and the server is down, before the run lock is released."
    )
    model: Text | None = Field(
        None,
        min_length=1,
        description=(
            "`owner/name[@revision]` on Hugging Face, a folder that starts with `/` or `~`, or the "
            "endpoint's name for a model. Default: `openai/whisper-base`, or `openai/whisper-small` for texts in a "
            "South Asian script, or `whisper-1` at an endpoint."
        ),
    )
    endpoint: Text | None = Field(
        None,
        description="An OpenAI-compatible server, instead of faster-whisper: its address, base URL or whole route.",
    )
    api_key_env: Variable | None = Field(None, description="The variable that holds the endpoint's key.")

    @field_validator("endpoint")
    @classmethod
    def _plain_http(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        if "{" in endpoint:
            raise ValueError(f'should look like "{_EXAMPLE}"')
        return plain_url(endpoint, HTTP_SCHEMES, example=_EXAMPLE, key_field="api_key_env")

    @model_validator(mode="after")
    def _one_recogniser(self) -> Self:
        if self.endpoint is None and self.api_key_env:
            raise ValueError("api_key_env goes with endpoint")
        # A run is transcribed later, and from anywhere, so a folder cannot be relative to its arm.
        if self.endpoint is None and self.model and not (is_folder(self.model) or _is_repo(self.model)):
            raise ValueError('model should look like "openai/whisper-small", or be a folder that starts with / or ~')
        return self
