"""`[transcription]`: whether a run ends by transcribing its speech, and with which recogniser."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from campaign.arms.fields import Table, Text, Variable

_REPO = re.compile(r"[\w.-]+/[\w.-]+(@[\w./-]+)?", re.ASCII)


def is_folder(model: str) -> bool:
    return model.startswith(("/", "~"))


class Transcription(Table):
    automatic: bool = Field(False, description="Transcribe once the server is down.")
    model: Text | None = Field(None, min_length=1, description="owner/name[@revision], a folder, or an endpoint's.")
    endpoint: Text | None = Field(None, description="An OpenAI-compatible server, instead of faster-whisper.")
    api_key_env: Variable | None = Field(None, description="The variable that holds the endpoint's key.")

    @field_validator("endpoint")
    @classmethod
    def _plain_http(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        parts = urlsplit(endpoint := endpoint.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "{" in endpoint:
            raise ValueError('should look like "http://127.0.0.1:8000/v1"')
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("should hold no password or query; name a key with api_key_env")
        if not re.fullmatch(r"[!-~]+", endpoint):
            raise ValueError("should hold no spaces, and only ASCII")
        return endpoint.rstrip("/")

    @model_validator(mode="after")
    def _one_recogniser(self) -> Self:
        if self.endpoint is None and self.api_key_env:
            raise ValueError("api_key_env goes with endpoint")
        # A run is transcribed later, and from anywhere, so a folder cannot be relative to its arm.
        relative = self.model and self.model.startswith(".")
        if (
            self.endpoint is None
            and self.model
            and (relative or not (is_folder(self.model) or _REPO.fullmatch(self.model)))
        ):
            raise ValueError('model should look like "openai/whisper-small", or be a folder that starts with / or ~')
        return self
