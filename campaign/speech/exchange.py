"""One request and its answer. The timed path only stamps and keeps bytes; everything else happens afterwards."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Literal, NamedTuple

from campaign.speech.failure import Failure, InvalidAudio
from campaign.speech.sockets import StampedSocket
from monitors.sizes import KIB, round_size

MOST_READS = 200_000
ERROR_BODY_BYTES = 64 * KIB


class DecodeStep(NamedTuple):
    """One step of a codec stream's schedule. The last three are null with no decoder."""

    arrival_ms: float
    frames: int
    t_ms: float | None = None
    samples: int | None = None
    decode_ms: float | None = None


@dataclass
class Codes:
    """The codec tokens of an answer, and each decode of them."""

    packets: bytearray = field(default_factory=bytearray)
    frames: int = 0
    frame_rate_hz: float | None = None
    decodes: list[DecodeStep] = field(default_factory=list)
    have_all_come: bool = False
    is_decoded: bool = False  # if so, the exchange's body is the decoder's 32-bit samples


@dataclass
class Exchange:
    """The answer to one request, filled in as it arrives, so that a request which is cut off still has its bytes.

    Inside `noting_failure`, an engine connects, calls `start_clock`, and sends the text. It gives each piece of the
    answer to `append` with its `arrival_ms`, stops if `fail_if_too_large`, and calls `finish` at the end. For raw
    16-bit samples it calls `declare_rate`, if the server states one.
    """

    status: int | None = None  # HTTP's
    location: str | None = None  # of a redirect
    # How its end is marked. "content-length" is whole before it is sent; with "close", a cut looks like the end.
    framing: Literal["content-length", "chunked", "close", "websocket", "events"] | None = None
    encoding: str = "identity"
    body: bytearray = field(default_factory=bytearray)
    reads: list[tuple[float, int]] = field(default_factory=list)  # ms since time zero, and bytes so far
    total_s: float | None = None
    last_word_ms: float | None = None  # when it was sent, of a text that goes a word at a time
    failure: Failure | None = None
    zero_ns: int = field(default_factory=perf_counter_ns)
    latest_ms: float = 0
    client_delay_ms: float | None = None  # the longest that we may have left a chunk unread, if that was watched
    declared_rate: int | None = None  # outside the audio itself
    likely_rate: int | None = None  # stated, by a server that would state it whatever the truth
    channels: int = 1  # of raw samples
    audio_field: str | None = None  # where the audio is, in an answer that is JSON
    codes: Codes | None = None

    def start_clock(self) -> None:
        """Makes this moment time zero."""
        self.zero_ns = perf_counter_ns()

    def now_ms(self) -> float:
        return (perf_counter_ns() - self.zero_ns) / 1e6

    def arrival_ms(self, sock: object) -> float:
        """When the bytes that were last read had come. Never before earlier ones, even if the wall clock is set."""
        if not isinstance(sock, StampedSocket) or sock.arrived_ns is None:
            return self.now_ms()
        self.latest_ms = max(self.latest_ms, (sock.arrived_ns - self.zero_ns) / 1e6)
        return self.latest_ms

    @property
    def was_refused(self) -> bool:
        return self.status is not None and not 200 <= self.status < 300 and self.framing != "websocket"

    @property
    def is_empty(self) -> bool:
        return not (self.body or (self.codes and self.codes.packets))

    def declare_rate(self, rate: int) -> None:
        """Notes a sample rate that the server states. Raises InvalidAudio if it has stated another."""
        if self.declared_rate not in (None, rate):
            raise InvalidAudio(f"the server declares a rate of {self.declared_rate} Hz, and then one of {rate} Hz")
        self.declared_rate = rate

    def fail_if_too_large(self, received_bytes: int, pieces: int, limit_bytes: int) -> bool:
        """Sets `failure` once the answer has too many bytes or pieces, and returns whether it did."""
        if received_bytes <= limit_bytes and pieces <= MOST_READS:
            return False
        excess = round_size(limit_bytes) if received_bytes > limit_bytes else f"{MOST_READS:,} pieces"
        self.failure = Failure(kind="response_too_large", message=f"the answer passed {excess}")
        return True

    def append(self, block: bytes, at_ms: float) -> None:
        """Adds bytes of the answer, which came `at_ms` after time zero."""
        self.body += block
        self.reads.append((at_ms, len(self.body)))

    def finish(self, at_ms: float) -> None:
        """Marks the answer as whole. Without this it has no figures."""
        self.total_s = at_ms / 1000

    @asynccontextmanager
    async def noting_failure(self, timeout_s: float, *transport_errors: type[Exception]) -> AsyncIterator[None]:
        """Ends the block after `timeout_s`. That, InvalidAudio, OSError and `transport_errors` become `failure`."""
        broken_connection: tuple[type[Exception], ...] = (OSError, *transport_errors)
        try:
            async with asyncio.timeout(timeout_s):
                yield
        except TimeoutError:
            arrived = len(self.codes.packets if self.codes else self.body)
            message = f"no complete answer within {timeout_s:g} s ({arrived} bytes had arrived)"
            self.failure = Failure(kind="timeout", message=message)
        except InvalidAudio as fault:
            self.failure = Failure(kind="invalid_audio", message=str(fault))
        except broken_connection as error:
            message = f"{type(error).__name__}: {error}".removesuffix(": ")
            self.failure = Failure(kind="transport_error", message=message)
