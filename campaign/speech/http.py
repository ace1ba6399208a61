"""Requests over HTTP: one connection each, nothing retried, and every read stamped with the time that it came."""

import asyncio
import json
import os
import re
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import anyio
import httpcore
import httpx

from campaign.speech.exchange import ERROR_BODY_BYTES, Exchange
from campaign.speech.sockets import StampedSocket, connect_stamped

_RATE_HEADERS = ("x-sample-rate", "x-audio-sample-rate")
_RATE_PARAMETER = re.compile(r""";\s*(?:sample[-_]?)?rate="?(\d{1,9})""", re.IGNORECASE)
_CHANNELS_PARAMETER = re.compile(r""";\s*channels="?(\d{1,2})""", re.IGNORECASE)
_HTTPX_ERRORS: dict[type[Exception], type[httpx.TransportError]] = {
    httpcore.ReadError: httpx.ReadError,
    httpcore.WriteError: httpx.WriteError,
    httpcore.LocalProtocolError: httpx.LocalProtocolError,
    httpcore.RemoteProtocolError: httpx.RemoteProtocolError,
}


class HttpClient:
    """A client of one server. Make it before any timing, as that is slow, and use it inside `async with`."""

    def __init__(self, base_url: str, headers: Mapping[str, str]) -> None:
        self._client = httpx.AsyncClient(
            base_url=base_url,
            headers={**headers, "Accept-Encoding": "identity"},
            timeout=None,  # httpx would apply it to each read, which a dripping body never trips
            trust_env=False,  # or HTTP_PROXY captures loopback too
            transport=_tls_transport() if base_url.startswith("https:") else StampedTransport(),
        )

    async def __aenter__(self) -> Self:
        await anyio.sleep(0)  # loads httpcore's backend, which would otherwise stall the loop in the first request
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def fetch(self, path: str, body: Any, exchange: Exchange, *, timeout_s: float, limit_bytes: int) -> None:
        """POSTs `body` as JSON, or with None sends a GET. The answer, or the failure, goes into `exchange`."""
        content = None if body is None else json.dumps(body)
        await self.send(path, content, "application/json", exchange, timeout_s=timeout_s, limit_bytes=limit_bytes)

    async def send(
        self, path: str, content: str | None, kind: str, exchange: Exchange, *, timeout_s: float, limit_bytes: int
    ) -> None:
        """The same for content of any `kind`, which is its Content-Type."""
        method, headers = ("GET", {}) if content is None else ("POST", {"Content-Type": kind})
        sends_the_text = "send_request_headers.started" if content is None else "send_request_body.started"

        async def trace(event: str, _: object) -> None:
            if event.endswith(sends_the_text):
                exchange.start_clock()

        async with (
            exchange.noting_failure(timeout_s, httpx.HTTPError, httpx.InvalidURL),  # a query can be too long
            self._client.stream(
                method, path, content=content, headers=headers, extensions={"trace": trace}
            ) as response,
        ):
            _note_headers(response, exchange)
            await _read_body(response, exchange, limit_bytes if response.is_success else ERROR_BODY_BYTES)

    async def status_of(self, path: str) -> int | None:
        """The status of a GET, whose body is not read. None if there is no answer."""
        with suppress(httpx.HTTPError, OSError):
            async with self._client.stream("GET", path) as response:
                return response.status_code
        return None


def _note_headers(response: httpx.Response, exchange: Exchange) -> None:
    headers, content_type = response.headers, response.headers.get("content-type", "")
    exchange.status = response.status_code
    exchange.location = headers["location"].partition("?")[0] if response.has_redirect_location else None
    exchange.encoding = headers.get("content-encoding", "identity").lower()
    rates = [headers.get(name, "") for name in _RATE_HEADERS] + _RATE_PARAMETER.findall(content_type)
    exchange.declared_rate = next((int(rate) for rate in rates if re.fullmatch(r"[0-9]{1,9}", rate)), None)
    if channels := _CHANNELS_PARAMETER.search(content_type):
        exchange.channels = int(channels[1])
    if "transfer-encoding" in headers:
        exchange.framing = "chunked"
    else:
        exchange.framing = "content-length" if "content-length" in headers else "close"


async def _read_body(response: httpx.Response, exchange: Exchange, limit_bytes: int) -> None:
    sock = response.extensions["network_stream"].get_extra_info("socket")
    async for block in response.aiter_raw():
        exchange.append(block, exchange.arrival_ms(sock))
        if exchange.fail_if_too_large(len(exchange.body), len(exchange.reads), limit_bytes):
            del exchange.body[limit_bytes:]
            return
    exchange.finish(exchange.arrival_ms(sock))


def _tls_transport() -> httpx.AsyncBaseTransport:
    """httpx's own, whose reads are stamped as we get them. No connection is kept, as a stale one would fail a case."""
    return httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))


class StampedTransport(httpx.AsyncBaseTransport):
    """Plain HTTP/1.1 over a new StampedSocket for each request. It applies none of httpx's timeouts.

    As with httpx's own transport, the response's `network_stream` gives the socket.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        assert isinstance(request.stream, httpx.AsyncByteStream)
        sent = httpcore.Request(
            request.method, target, headers=request.headers.raw, content=request.stream, extensions=request.extensions
        )
        with _os_errors_as(httpx.ConnectError):
            sock = await connect_stamped(url.raw_host.decode(), target.origin.port)
        try:
            with _as_httpx_errors():
                connection = httpcore.AsyncHTTP11Connection(target.origin, _SocketStream(sock))
                answer = await connection.handle_async_request(sent)
        except BaseException:
            sock.close()
            raise
        body = _ResponseBody(answer, sock)
        return httpx.Response(answer.status, headers=answer.headers, stream=body, extensions=answer.extensions)


class _ResponseBody(httpx.AsyncByteStream):
    def __init__(self, answer: httpcore.Response, sock: StampedSocket) -> None:
        self._answer, self._socket = answer, sock

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            async for block in self._answer.aiter_stream():
                yield block

    async def aclose(self) -> None:
        with self._socket:  # closed even if we are cancelled here
            await self._answer.aclose()


class _SocketStream(httpcore.AsyncNetworkStream):
    def __init__(self, sock: StampedSocket) -> None:
        self._socket, self._loop = sock, asyncio.get_running_loop()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with _os_errors_as(httpcore.ReadError):
            return await self._socket.receive(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        with _os_errors_as(httpcore.WriteError):  # after which httpcore still reads an answer that came early
            await self._loop.sock_sendall(self._socket, buffer)

    async def aclose(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        return self._socket if info == "socket" else None


@contextmanager
def _os_errors_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # asyncio words a refusal as "Connect call failed", with the address and not the cause.
        number = None if isinstance(error, socket.gaierror) else error.errno
        raise kind(os.strerror(number) if number else str(error)) from error


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except tuple(_HTTPX_ERRORS) as error:
        raise _HTTPX_ERRORS[type(error)](str(error)) from error
