"""Requests over a WebSocket: one connection each, and every message stamped with the time that it came."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from contextlib import suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.uri import parse_uri

from campaign.speech.exchange import ERROR_BODY_BYTES, Exchange
from campaign.speech.failure import Failure
from campaign.speech.messages import Message, Receive
from campaign.speech.sockets import StampedSocket, connect_stamped
from campaign.speech.text_feed import send_while_reading

_CLOSE_PATIENCE_S = 1.0


class _ConnectOnce(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """Follows none, as that would send the text, and perhaps the key, to a server that is not the arm's."""
        return exc


class WebSocketClient:
    """A client of one route, whose `url` starts with http or https. Make it before any timing, as that is slow."""

    def __init__(self, url: str, headers: Mapping[str, str], *, limit_bytes: int) -> None:
        self._url, self._limit_bytes = "ws" + url.removeprefix("http"), limit_bytes
        self._address = parse_uri(self._url)
        self._headers = headers
        self._tls = ssl.create_default_context() if self._address.secure else None

    async def converse(
        self,
        exchange: Exchange,
        *,
        opening: Message,
        inputs: AsyncIterable[Message],
        read_answer: Callable[[Receive], Awaitable[None]],
        closing: Message,
        timeout_s: float,
    ) -> None:
        """Sends `opening`, and then `inputs` while it reads the answer. Any failure goes into `exchange`."""
        connection = None
        try:
            async with exchange.noting_failure(timeout_s, WebSocketException):
                sock = await connect_stamped(self._address.host, self._address.port)
                if (connection := await self._upgrade(sock, exchange)) is None:
                    return
                await connection.send(json.dumps(opening))
                reading = read_answer(_Receiver(connection, sock, exchange, self._limit_bytes).receive)
                await send_while_reading(_send_all(connection, inputs), reading, exchange)
                exchange.finish(exchange.now_ms())
            if connection:
                await _close_politely(connection, closing)
        finally:
            if connection:
                connection.transport.abort()

    async def _upgrade(self, sock: StampedSocket, exchange: Exchange) -> ClientConnection | None:
        """Makes the handshake. None if the server answers with another status."""
        try:
            connection = await _ConnectOnce(
                self._url,
                sock=sock,
                additional_headers=self._headers,
                ssl=self._tls,
                proxy=None,  # or HTTP_PROXY captures loopback too
                compression=None,
                open_timeout=None,
                ping_interval=None,  # a server whose loop is busy with inference answers no ping
                max_size=2 * self._limit_bytes,
                max_queue=None,
            )
        except InvalidStatus as refusal:
            exchange.status = refusal.response.status_code
            exchange.body = bytearray(refusal.response.body or b"")[:ERROR_BODY_BYTES]
            exchange.failure = Failure(kind="http_error", message=f"HTTP {exchange.status}, and no WebSocket")
            return None
        exchange.status, exchange.framing = 101, "websocket"
        return connection


class _Receiver:
    """Hands over the messages of one answer, until they pass the limit on its size."""

    def __init__(self, connection: ClientConnection, sock: StampedSocket, exchange: Exchange, limit_bytes: int) -> None:
        self._connection, self._socket, self._exchange, self._limit_bytes = connection, sock, exchange, limit_bytes
        self._size = self._count = 0

    async def receive(self) -> tuple[str | bytes, float] | None:
        message = await self._connection.recv()
        at_ms = self._exchange.arrival_ms(self._socket)
        self._size += len(message)
        self._count += 1
        if self._exchange.fail_if_too_large(self._size, self._count, self._limit_bytes):
            return None
        return message, at_ms


async def _send_all(connection: ClientConnection, messages: AsyncIterable[Message]) -> None:
    async for message in messages:
        await connection.send(json.dumps(message))


async def _close_politely(connection: ClientConnection, closing: Message) -> None:
    with suppress(WebSocketException, OSError):
        async with asyncio.timeout(_CLOSE_PATIENCE_S):
            await connection.send(json.dumps(closing))
            await connection.close()
