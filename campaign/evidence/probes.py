"""What was learnt of the server outside the cases: its sources, its model, and whether it streams."""

from typing import Literal

from campaign.evidence.base import Record
from campaign.speech.failure import Failure

ModelStatus = Literal["confirmed", "mismatch", "not_attested"]


class HashedLines(Record, frozen=True):
    first: int
    last: int
    sha256: str | None  # null where the file is shorter


class SourceFile(Record, frozen=True):
    """A source file of the server that the arm declares, as it was at the launch."""

    file: str
    sha256: str | None
    why_unread: str | None = None
    lines: list[HashedLines]
    declared_sha256: str | None
    declared_note: str | None


class ModelLists(Record, frozen=True):
    """The models that the server named, in `attestation.json`. A list is null where the server gave none."""

    format_version: Literal[1] = 1
    path: str
    expected: str
    is_echo: bool  # the path holds the expected name
    before_cold: list[str] | None
    after_cold: list[str] | None
    why_unread: str | None = None


class ProbeAnswer(Record, frozen=True):
    """How one request of the probe ended. It holds no timing, so that none can be taken for a latency."""

    http_status: int | None
    failure: Failure | None
    bytes_received: int
    pieces: int | None
    is_unreadable: bool = False  # it may be audio, in a form or at a rate that the arm does not give


class StreamingProbe(Record, frozen=True):
    """What happened when the server was asked to stream, in `probe.json`."""

    format_version: Literal[1] = 1
    case_id: str
    streamed: ProbeAnswer
    buffered: ProbeAnswer | None  # asked only after a failure, to see whether the server is well
