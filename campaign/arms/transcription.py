"""`[transcription]`: whether a run ends by transcribing its speech, and with which recogniser."""

from pydantic import Field

from campaign.arms.fields import Table, Text, Variable


class Transcription(Table):
    automatic: bool = Field(False, description="Transcribe once the server is down.")
    model: Text | None = Field(None, min_length=1)
    endpoint: Text | None = Field(None, description="An OpenAI-compatible server, instead of faster-whisper.")
    api_key_env: Variable | None = None
