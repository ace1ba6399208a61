"""A ready server under its guard: send it requests, and decide whose fault a failure is."""

import asyncio
import resource
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from campaign.arms.measurement import MOST_IN_FLIGHT
from campaign.corpora.case_files import CaseFileMasker
from campaign.evidence.cpu import ServerPlace
from campaign.evidence.records import Listener
from campaign.speech.engine import Body, Engine
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure
from campaign.speech.http import HttpClient
from campaign.speech.judge import Audio, ExpectedAudio, Judgement, ReadAudio, judge
from campaign.supervisor.address import ServerAddress
from campaign.supervisor.cpu_meter import CpuMeter
from campaign.supervisor.lag import longest_delay_ms, watch_our_lag
from campaign.supervisor.outside import FoundServer
from campaign.support.privacy import anonymous_text
from monitors.causes import Cause
from monitors.link import Message
from monitors.owner import RunningGuard, StopReason, Stops
from monitors.server_log import Masker
from monitors.sizes import MIB

_REAPING_PATIENCE_S = 0.2  # a dying server's sockets close before it can be reaped
_EXIT_PATIENCE_S = 2.0
_QUOTE_CHARACTERS = 300
_SERVERS_OWN: tuple[Cause, ...] = ("server_exit", "server_lost")
_SPOILS_THE_CLOCK: tuple[Cause, ...] = ("supervisor_paused", "slept")


async def unless_stopped(work: Coroutine[Any, Any, None], stops: Stops) -> bool:
    """Awaits `work`, or cancels it at the first stop. Returns whether it finished."""
    task, stopped = asyncio.create_task(work), asyncio.create_task(stops.any.wait())
    await asyncio.wait((task, stopped), return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    while not task.done():  # the HTTP stack can swallow a cancellation that lands while it connects
        task.cancel()
        await asyncio.wait((task,), timeout=0.1)
    if not task.cancelled():
        task.result()
    return not task.cancelled()


def allow_enough_sockets() -> None:
    """Raises our limit on open files, which on macOS is 256. The server is already launched, and keeps its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 2 * MOST_IN_FLIGHT
    if soft != resource.RLIM_INFINITY and soft < needed:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))


class GuardedServer:
    def __init__(
        self,
        address: ServerAddress,
        engine: Engine,
        http: HttpClient,
        guard: RunningGuard,
        masker: Masker,
        *,
        case_files: CaseFileMasker,
        listener: Listener,
        found: FoundServer | None,
    ) -> None:
        """`found` is what is known of a server that is not our child."""
        self.address, self.engine, self._http = address, engine, http
        self.guard, self.stops = guard, guard.stops
        self.masker, self.found = masker, found
        self.place: ServerPlace = "ours" if listener == "unverified" else listener
        self._case_files = case_files

    @property
    def is_stopped(self) -> bool:
        return self.stops.any.is_set()

    def cpu_meter(self) -> CpuMeter:
        return CpuMeter(self.guard.guard_pid, self.place)

    async def speak(
        self,
        body: Body,
        text: str,
        *,
        timeout_s: float,
        next_mark: Message | None = None,
        on_end: Callable[[], None] = lambda: None,
    ) -> tuple[Exchange, Message | None]:
        """Sends one request, with nothing else in flight. Returns its answer, and the guard's sample after it.

        The guard labels its later samples with `next_mark`.
        """
        exchange = Exchange()
        lags_ms: list[float] = []
        watching = asyncio.create_task(watch_our_lag(lags_ms.append))
        try:
            finished = await unless_stopped(self.engine.speak(body, text, exchange, timeout_s=timeout_s), self.stops)
        finally:
            watching.cancel()
            on_end()
        exchange.client_delay_ms = longest_delay_ms(lags_ms)
        ack = await self.guard.sync(next_mark, exact=True)
        if exchange.failure and exchange.failure.kind == "transport_error":
            await self.wait_for_a_stop()
        self.blame(exchange, finished=finished)
        return exchange, ack

    def judge(self, exchange: Exchange, body: Body, read_audio: ReadAudio[Audio]) -> Judgement[Audio]:
        """Decides whether the answer to `body` is speech. It is slow, so call it on a thread."""
        expected = ExpectedAudio(self.engine.settings.request.sample_rate, body.get("response_format"))
        return judge(exchange, expected, self.quote, read_audio)

    async def ask(self, path: str, body: Any = None, *, timeout_s: float) -> tuple[bytes, str | None]:
        """Sends an HTTP request that is not for speech. Returns its answer, and what was wrong with it."""
        exchange, finished = Exchange(), False
        if not self.is_stopped:
            asking = self._http.fetch(path, body, exchange, timeout_s=timeout_s, limit_bytes=4 * MIB)
            finished = await unless_stopped(asking, self.stops)
        if not finished:
            return b"", "was cut off by the stop"
        if exchange.was_refused:
            return b"", f"gave HTTP {exchange.status}: {self.quote(bytes(exchange.body))}".removesuffix(": ")
        if exchange.failure:
            return b"", f"failed: {self.quote(exchange.failure.message)}"
        return bytes(exchange.body), None

    def blame(self, exchange: Exchange, *, finished: bool) -> None:
        """Sets the failure of a request that a stop cut short or spoilt.

        Call it once the guard has had its say, so that a kill of ours is already among the stops.
        """
        if not self.stops.all:
            return
        first = self.stops.all[0]
        seems_whole = finished and not exchange.failure
        may_be_cut = exchange.framing == "close"
        if spoiler := next((stop for stop in self.stops.all if stop.cause in _SPOILS_THE_CLOCK), None):
            exchange.failure = _aborted(spoiler)
        elif first.cause in _SERVERS_OWN:
            if not finished or (seems_whole and may_be_cut):
                exchange.failure = Failure(kind="transport_error", message=f"{first.message} during the request")
        elif not seems_whole or may_be_cut or exchange.is_empty or exchange.was_refused:
            # A server that is shutting down, or a proxy before one that we killed, gives an error of our making.
            exchange.failure = _aborted(first)

    async def stop_if_gone(self) -> None:
        """Stops the run if the port has closed. Behind a wrapper, or outside our tree, nothing else shows a death."""
        if not self.is_stopped and await self.address.is_open() is False:
            await self.wait_for_a_stop(_EXIT_PATIENCE_S)
            self.stop_unless_stopped("server_lost", f"the server stopped listening on port {self.address.port}")

    def stop_unless_stopped(self, cause: Cause, message: str) -> None:
        if not self.is_stopped:
            self.stops.add(cause, message)

    async def wait_for_a_stop(self, patience_s: float = _REAPING_PATIENCE_S) -> None:
        """Gives the guard a moment to report what caused a failure."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self.stops.any.wait()

    def quote(self, words: bytes | str) -> str:
        """A server's words as one short line, without secrets, cases' files or this machine's names."""
        raw = words if isinstance(words, bytes) else words.encode(errors="replace")
        text = self.masker.mask(raw)[: 16 * _QUOTE_CHARACTERS].decode(errors="replace")
        text = " ".join(anonymous_text(self._case_files.masked(text)).split())
        return text if len(text) <= _QUOTE_CHARACTERS else text[:_QUOTE_CHARACTERS] + "..."


def _aborted(stop: StopReason) -> Failure:
    return Failure(kind="aborted", message=f"in flight when the run was stopped: {stop.message}")
