"""The line to a guarded server: send, and decide whose fault a failure is."""

import asyncio
from contextlib import suppress
from typing import Any

from campaign.arms.resolve import ResolvedArm
from campaign.speech.client import SpeechClient
from campaign.speech.exchange import Exchange, fetch
from campaign.speech.failure import Failure
from campaign.supervisor.address import Address
from campaign.supervisor.readiness import unless_stopped
from campaign.support.privacy import anonymous_text
from monitors.causes import Cause
from monitors.link import Message
from monitors.owner import RunningGuard, StopReason
from monitors.server_log import Masker
from monitors.sizes import MIB

NEWS_PATIENCE_S = 0.2  # a dying server's sockets close before it can be reaped

_QUOTE_CHARACTERS = 300
_EXIT_PATIENCE_S = 2.0
_SERVERS_OWN: tuple[Cause, ...] = ("server_exit", "server_lost")
_SPOILS_THE_CLOCK: tuple[Cause, ...] = ("supervisor_paused", "slept")


class Line:
    def __init__(self, resolved: ResolvedArm, address: Address, client: SpeechClient, watch: RunningGuard) -> None:
        self.resolved, self.address, self.client, self.watch = resolved, address, client, watch
        self.stops, self.masker = watch.stops, Masker(resolved.secrets())

    @property
    def is_stopped(self) -> bool:
        return self.stops.any.is_set()

    async def speak(
        self, body: dict[str, Any], text: str, *, timeout_s: float, then: Message | None = None
    ) -> tuple[Exchange, Message | None]:
        """One request with nothing else in flight. Also returns the guard's sample after it, under the mark `then`."""
        exchange = Exchange()
        finished = await unless_stopped(self.client.speak(body, text, exchange, timeout_s=timeout_s), self.stops)
        ack = await self.watch.sync(then, exact=True)
        if exchange.failure and exchange.failure.kind == "transport_error":
            await self.wait_for_a_stop(NEWS_PATIENCE_S)
        self.blame(exchange, finished=finished)
        return exchange, ack

    async def ask(self, path: str, body: Any = None, *, timeout_s: float) -> tuple[bytes, str | None]:
        """A request that is not for speech: its answer, and what was wrong with it."""
        exchange = Exchange()
        asking = fetch(self.client.http, path, body, exchange, timeout_s=timeout_s, limit_bytes=4 * MIB)
        if self.is_stopped:
            asking.close()
        if self.is_stopped or not await unless_stopped(asking, self.stops):
            return b"", "was cut off by the stop"
        if exchange.was_refused:
            return b"", f"gave HTTP {exchange.status}: {self.quote(bytes(exchange.body))}".removesuffix(": ")
        if exchange.failure:
            return b"", f"failed: {self.quote(exchange.failure.message)}"
        return bytes(exchange.body), None

    def blame(self, exchange: Exchange, *, finished: bool) -> None:
        """Once the guard has had its say, so that a kill of ours is already among the stops."""
        if not self.stops.all:
            return
        first = self.stops.all[0]
        whole = finished and not exchange.failure
        if spoiler := next((stop for stop in self.stops.all if stop.cause in _SPOILS_THE_CLOCK), None):
            exchange.failure = _aborted(spoiler)
        elif first.cause in _SERVERS_OWN:
            if not finished or (whole and exchange.framing == "close"):
                exchange.failure = Failure(kind="transport_error", message=f"{first.message} during the request")
        elif not whole or exchange.framing == "close" or exchange.is_empty or exchange.was_refused:
            # A server that is shutting down, or a proxy before one that we killed, gives an error of our making.
            exchange.failure = _aborted(first)

    async def look_for_the_server(self) -> None:
        """Behind a wrapper, or outside our tree, a closed port is the only sign of its death."""
        if not self.is_stopped and await self.address.is_open() is False:
            await self.wait_for_a_stop(_EXIT_PATIENCE_S)
            self.stop_unless_stopped("server_lost", f"the server stopped listening on port {self.address.port}")

    def stop_unless_stopped(self, cause: Cause, message: str) -> None:
        if not self.is_stopped:
            self.stops.add(cause, message)

    async def wait_for_a_stop(self, patience_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self.stops.any.wait()

    def quote(self, words: bytes | str) -> str:
        raw = words if isinstance(words, bytes) else words.encode(errors="replace")
        text = self.masker.mask(raw)[: 16 * _QUOTE_CHARACTERS].decode(errors="replace")
        text = " ".join(anonymous_text(text).split())
        return text if len(text) <= _QUOTE_CHARACTERS else text[:_QUOTE_CHARACTERS] + "..."


def _aborted(stop: StopReason) -> Failure:
    return Failure(kind="aborted", message=f"in flight when the run was stopped: {stop.message}")
