"""Wyoming's framing over TCP: each event is a line of JSON, and then as many bytes as that line announces."""

import asyncio
import io
from typing import Any, cast

from wyoming.event import Event, async_read_event, write_event

from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.sockets import StampedSocket


class EventConnection:
    """The events of one request and its answer. It reads the socket itself, so that each has the time that it came."""

    def __init__(self, sock: StampedSocket, exchange: Exchange, limit_bytes: int) -> None:
        self._socket, self._exchange, self._limit_bytes = sock, exchange, limit_bytes
        self._unread = bytearray()
        self._size = self._count = 0

    async def send(self, kind: str, data: dict[str, Any]) -> None:
        framed = io.BytesIO()
        write_event(Event(kind, data), framed)
        await asyncio.get_running_loop().sock_sendall(self._socket, framed.getvalue())

    async def receive(self) -> Event | None:
        """The next event, or None once the answer is too large. Raises InvalidAudio for what is no event."""
        self._count += 1
        try:
            event = await async_read_event(cast(asyncio.StreamReader, self))  # which calls the two methods below
        except (AttributeError, KeyError, TypeError, RecursionError):
            event = None
        if self._exchange.failure:
            return None
        if event is None or not isinstance(event.data, dict):
            raise InvalidAudio("the server's answer is no Wyoming event")
        return event

    def arrival_ms(self) -> float:
        """When the last event had all come."""
        return self._exchange.arrival_ms(self._socket)

    async def readline(self) -> bytes:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            await self._read_more()
        return await self.readexactly(end + 1)

    async def readexactly(self, count: int) -> bytes:
        while len(self._unread) < count:
            await self._read_more()
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken

    async def _read_more(self) -> None:
        if not (block := await self._socket.receive()):
            raise ConnectionError("the server hung up before the end of its answer")
        self._unread += block
        self._size += len(block)
        if self._exchange.fail_if_too_large(self._size, self._count, self._limit_bytes):
            raise ValueError  # at which the library gives up the event
