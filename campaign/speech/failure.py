"""Why a request gave no speech."""

from typing import Literal

from pydantic import BaseModel

FailureKind = Literal[
    "http_error",
    "transport_error",
    "timeout",
    "invalid_audio",
    "silent_audio",
    "response_too_large",
    "aborted",
    "not_run",
]


class Failure(BaseModel, frozen=True):
    kind: FailureKind
    message: str


class InvalidAudio(Exception):
    """What the server sent cannot be read as audio, or reports an error."""


class WrongServer(Exception):
    """The server cannot do what the arm asks, however long we wait."""
