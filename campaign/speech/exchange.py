"""One request and its answer. The timed path only stamps and keeps bytes; everything else happens afterwards."""

import asyncio
import re
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any, Literal, NamedTuple

import httpcore
import httpx

from campaign.speech.failure import Failure, InvalidAudio
from campaign.speech.sockets import StampedBackend, StampedSocket
from monitors.sizes import KIB, round_size

MOST_READS = 200_000
ERROR_BODY_BYTES = 64 * KIB
_RATE_HEADERS = ("x-sample-rate", "x-audio-sample-rate")
_RATE_PARAMETER = re.compile(r""";\s*(?:sample[-_]?)?rate="?(\d{1,9})""", re.IGNORECASE)
_CHANNELS_PARAMETER = re.compile(r""";\s*channels="?(\d{1,2})""", re.IGNORECASE)


class Decode(NamedTuple):
    """One step of a codec stream's schedule. The last three are null with no decoder."""

    arrival_ms: float
    frames: int
    t_ms: float | None = None
    samples: int | None = None
    decode_ms: float | None = None


@dataclass
class Codes:
    packets: bytearray = field(default_factory=bytearray)
    frames: int = 0
    frame_rate_hz: float | None = None
    decodes: list[Decode] = field(default_factory=list)
    have_all_come: bool = False
    is_decoded: bool = False  # if so, the exchange's body is the decoder's 32-bit samples


@dataclass
class Exchange:
    """Filled in as the answer arrives, so that a request which is cut off still has its bytes."""

    status: int | None = None
    framing: Literal["content-length", "chunked", "close", "websocket"] | None = None
    encoding: str = "identity"
    body: bytearray = field(default_factory=bytearray)
    reads: list[tuple[float, int]] = field(default_factory=list)  # ms since time zero, and bytes so far
    total_s: float | None = None
    failure: Failure | None = None
    zero_ns: int = field(default_factory=perf_counter_ns)
    latest_ms: float = 0
    declared_rate: int | None = None  # outside the audio itself
    likely_rate: int | None = None  # stated, by a server that would state it whatever the truth
    channels: int = 1  # of raw samples
    codes: Codes | None = None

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
        if self.declared_rate not in (None, rate):
            raise InvalidAudio(f"the server declares a rate of {self.declared_rate} Hz, and then one of {rate} Hz")
        self.declared_rate = rate

    def is_past_limits(self, received_bytes: int, pieces: int, room: int) -> bool:
        if received_bytes <= room and pieces <= MOST_READS:
            return False
        excess = round_size(room) if received_bytes > room else f"{MOST_READS:,} pieces"
        self.failure = Failure(kind="response_too_large", message=f"the answer passed {excess}")
        return True

    def note_error(self, error: Exception, timeout_s: float) -> None:
        if isinstance(error, TimeoutError):
            arrived = len(self.codes.packets if self.codes else self.body)
            message = f"no complete answer within {timeout_s:g} s ({arrived} bytes had arrived)"
            self.failure = Failure(kind="timeout", message=message)
        else:
            message = f"{type(error).__name__}: {error}".removesuffix(": ")
            self.failure = Failure(kind="transport_error", message=message)


def open_client(base_url: str, api_key: str | None) -> httpx.AsyncClient:
    is_tls = base_url.startswith("https:")
    transport = httpx.AsyncHTTPTransport(
        verify=httpx.create_ssl_context() if is_tls else False,  # loading the CAs is slow
        limits=httpx.Limits(max_keepalive_connections=0),  # nothing is retried, so never risk a stale connection
    )
    if not is_tls:  # httpx has no argument for the backend
        transport._pool = httpcore.AsyncConnectionPool(
            max_connections=None, max_keepalive_connections=0, network_backend=StampedBackend()
        )
    return httpx.AsyncClient(
        base_url=base_url,
        headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        timeout=None,  # httpx would apply it to each read, which a dripping body never trips
        trust_env=False,  # or HTTP_PROXY captures loopback too
        transport=transport,
    )


async def fetch(
    client: httpx.AsyncClient, path: str, body: Any, exchange: Exchange, *, timeout_s: float, limit_bytes: int
) -> None:
    """A POST of `body` as JSON, or with None a GET."""

    async def note_time_zero(event: str, _: object) -> None:
        if event.endswith("send_request_body.started"):
            exchange.zero_ns = perf_counter_ns()

    method = "GET" if body is None else "POST"
    try:
        async with (
            asyncio.timeout(timeout_s),
            client.stream(method, path, json=body, extensions={"trace": note_time_zero}) as response,
        ):
            _note_headers(response, exchange)
            room = limit_bytes if response.is_success else ERROR_BODY_BYTES
            sock = response.extensions["network_stream"].get_extra_info("socket")
            async for block in response.aiter_raw():
                at_ms = exchange.arrival_ms(sock)
                exchange.body += block
                exchange.reads.append((at_ms, len(exchange.body)))
                if exchange.is_past_limits(len(exchange.body), len(exchange.reads), room):
                    del exchange.body[room:]
                    return
            exchange.total_s = exchange.arrival_ms(sock) / 1000
    except (httpx.HTTPError, OSError) as error:  # a timeout is an OSError
        exchange.note_error(error, timeout_s)


def _note_headers(response: httpx.Response, exchange: Exchange) -> None:
    headers = response.headers
    exchange.status = response.status_code
    exchange.encoding = headers.get("content-encoding", "identity").lower()
    stated = [
        *(headers.get(name, "") for name in _RATE_HEADERS),
        *_RATE_PARAMETER.findall(headers.get("content-type", "")),
    ]
    exchange.declared_rate = next((int(rate) for rate in stated if re.fullmatch(r"[0-9]{1,9}", rate)), None)
    if channels := _CHANNELS_PARAMETER.search(headers.get("content-type", "")):
        exchange.channels = int(channels[1])
    if "transfer-encoding" in headers:
        exchange.framing = "chunked"
    else:
        exchange.framing = "content-length" if "content-length" in headers else "close"
