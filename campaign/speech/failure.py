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


def is_busy(failure: Failure | None, http_status: int | None) -> bool:
    """Whether the server cleanly refused a request because it was serving another."""
    says_so = failure is not None and failure.kind == "invalid_audio" and "busy" in failure.message.lower()
    return http_status in (409, 423, 429, 503) or says_so  # in a protocol's own error message


class InvalidAudio(Exception):
    """What the server sent cannot be read as audio, or reports an error."""


class WrongServer(Exception):
    """The server cannot do what the arm asks, however long we wait."""


class WrongProtocol(WrongServer):
    """The server answers in another protocol than the arm's."""
