"""One HTTP request. The timed path only stamps and keeps bytes; everything else happens afterwards."""

import asyncio
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any, Literal

import httpx

from campaign.speech.failure import Failure
from monitors.sizes import KIB, round_size

MOST_READS = 200_000
_ERROR_BODY_BYTES = 64 * KIB


@dataclass
class Exchange:
    """Filled in as the answer arrives, so that a request which is cut off still has its bytes."""

    status: int | None = None
    framing: Literal["content-length", "chunked", "close"] | None = None
    encoding: str = "identity"
    body: bytearray = field(default_factory=bytearray)
    reads: list[tuple[float, int]] = field(default_factory=list)  # ms since time zero, and bytes so far
    total_s: float | None = None
    failure: Failure | None = None


def open_client(base_url: str, api_key: str | None) -> httpx.AsyncClient:
    return httpx.AsyncClient(
        base_url=base_url,
        headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        timeout=None,  # httpx would apply it to each read, which a dripping body never trips
        trust_env=False,  # or HTTP_PROXY captures loopback too
        verify=httpx.create_ssl_context() if base_url.startswith("https:") else False,  # loading the CAs is slow
        limits=httpx.Limits(max_keepalive_connections=0),  # nothing is retried, so never risk a stale connection
    )


async def post(
    client: httpx.AsyncClient, path: str, body: Any, exchange: Exchange, *, timeout_s: float, limit_bytes: int
) -> None:
    zero_ns = perf_counter_ns()

    async def note_time_zero(event: str, _: object) -> None:
        nonlocal zero_ns
        if event.endswith("send_request_body.started"):
            zero_ns = perf_counter_ns()

    try:
        async with (
            asyncio.timeout(timeout_s),
            client.stream("POST", path, json=body, extensions={"trace": note_time_zero}) as response,
        ):
            _note_headers(response, exchange)
            room = limit_bytes if response.is_success else _ERROR_BODY_BYTES
            async for block in response.aiter_raw():
                at_ns = perf_counter_ns()
                exchange.body += block
                exchange.reads.append(((at_ns - zero_ns) / 1e6, len(exchange.body)))
                if len(exchange.body) > room or len(exchange.reads) > MOST_READS:
                    excess = round_size(room) if len(exchange.body) > room else f"{MOST_READS:,} pieces"
                    exchange.failure = Failure(kind="response_too_large", message=f"the answer passed {excess}")
                    del exchange.body[room:]
                    return
            exchange.total_s = (perf_counter_ns() - zero_ns) / 1e9
    except TimeoutError:
        message = f"no complete answer within {timeout_s:g} s ({len(exchange.body)} bytes had arrived)"
        exchange.failure = Failure(kind="timeout", message=message)
    except (httpx.HTTPError, OSError) as error:
        exchange.failure = Failure(
            kind="transport_error", message=f"{type(error).__name__}: {error}".removesuffix(": ")
        )


def _note_headers(response: httpx.Response, exchange: Exchange) -> None:
    headers = response.headers
    exchange.status = response.status_code
    exchange.encoding = headers.get("content-encoding", "identity").lower()
    if "transfer-encoding" in headers:
        exchange.framing = "chunked"
    else:
        exchange.framing = "content-length" if "content-length" in headers else "close"
