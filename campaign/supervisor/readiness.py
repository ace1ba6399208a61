"""Waiting for the server. Nothing is sent to a listener that should be ours and is not."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from campaign.arms.discovery import wyoming_service
from campaign.evidence.records import Listener, Readiness
from campaign.evidence.writer import RunWriter
from campaign.speech.engine import Engine
from campaign.speech.failure import WrongProtocol, WrongServer
from campaign.speech.http import HttpClient
from campaign.supervisor.address import who_holds
from campaign.supervisor.guarded_server import unless_stopped
from campaign.supervisor.outside import FoundServer, behind_a_client, behind_a_proxy
from campaign.supervisor.plan import ReadyCheck
from campaign.supervisor.protocol_hint import SPEAKS_WYOMING, fitting_way
from campaign.supervisor.proxies import holds_only_proxies
from campaign.support.errors import BadSetting
from monitors.owner import RunningGuard, Stops

_POLL_S = 0.02
_SLOWEST_POLL_S = 0.5
_STRANGER_PATIENCE_S = 1.0  # a worker can listen a moment before the guard knows it


class _FoundListener(NamedTuple):
    whose: Listener
    beyond_loopback: bool | None = None


class ReadinessProbe:
    """A server is ready once its port is open, its `ready_path` gives 2xx, and its protocol finds nothing lacking."""

    def __init__(
        self, check: ReadyCheck, engine: Engine, http: HttpClient, guard: RunningGuard, found: FoundServer | None
    ) -> None:
        self._check, self._engine, self._http, self._guard = check, engine, http, guard
        self._address = address = check.search.address
        self.found = found  # a server that is not our child, once the guard follows it
        self._stranger_since: float | None = None
        self._last_answer: str | None = None  # kept apart, as the last try is cut short by the deadline and says less
        self._last_seen = f"nothing listened on port {address.port}"
        if check.search.launched:
            self._last_seen = f"no running container listened on port {address.port}"
        if not check.knows_its_port:
            self._last_seen += "; the arm never uses {port}, so add it to the command or set server.port"

    async def wait(self) -> Readiness | None:
        """Polls until the server is ready. None once there is a stop, as there is when the time runs out."""
        stops, timeout_s = self._guard.stops, self._check.timeout_s
        await self._guard.sync()  # the clock starts at the launch
        began = time.monotonic()
        while not stops.any.is_set():
            left_s = began + timeout_s - time.monotonic()
            if left_s <= 0:
                why = self._last_answer or self._last_seen
                stops.add("not_ready", f"the server was not ready in {timeout_s:g} s: {why}")
            elif (found := await self._find_listener()) and await self._says_it_is_ready(left_s):
                ready_s = round(time.monotonic() - began, 3)
                if self._check.search.launched and self.found and not self.found.processes.pids:
                    self.found = None  # it may have been seen before it had started its server
                if found.whose == "ours" and (elsewhere := await self._behind_what_we_launched()):
                    self._adopt(elsewhere)
                    found = found._replace(whose="outside")
                if found.whose == "outside" and not await self._follow():
                    await asyncio.sleep(_POLL_S)
                    continue
                whose = "remote" if self.found and self.found.is_remote else found.whose
                return Readiness(ready_s=ready_s, listener=whose, listens_beyond_loopback=found.beyond_loopback)
            else:
                await asyncio.sleep(_pause_s(time.monotonic() - began))
        return None

    async def _find_listener(self) -> _FoundListener | None:
        """Who listens on the port. None while nobody does who may be sent requests."""
        search = self._check.search
        if search.launched and not await self._follow():  # early, so that its start-up is gated too
            return None
        if not await self._address.is_open():
            return None
        if not self._check.is_launched:
            return _FoundListener("outside")
        if search.is_named:
            self._last_seen = f"port {self._address.port} is forwarded, and nothing behind it takes a connection"
            return _FoundListener("outside") if await self._address.keeps_a_connection() else None
        ack = await self._guard.sync(scan=True)
        if ack is None or self._guard.stops.any.is_set():
            return None
        holder = await asyncio.to_thread(who_holds, self._address.port, ack["pids"])
        if holder.ours:
            return _FoundListener("ours", holder.everywhere)
        if self._check.may_be_outside:
            return _FoundListener("outside")
        self._stranger_since = self._stranger_since or time.monotonic()
        self._last_seen = (
            f"port {self._address.port} is held by a process that we did not start; "
            "a server outside our process tree needs stop_command"
        )
        if time.monotonic() - self._stranger_since < _STRANGER_PATIENCE_S:
            return None
        if holder.ours is None:
            return _FoundListener("unverified")
        self._guard.stops.add("not_ready", self._last_seen)
        return None

    async def _behind_what_we_launched(self) -> FoundServer | None:
        """The server, if all that we launched only passes requests on to it."""
        if self._engine.runs_the_command:
            return behind_a_client(self._engine.settings.command)
        ack = await self._guard.sync(scan=True)
        return behind_a_proxy(self._address.port, ack["pids"]) if ack and holds_only_proxies(ack["pids"]) else None

    async def _follow(self) -> bool:
        """Has the guard follow a server that is not our child, unless it does already. False while there is none."""
        if self.found is None:
            try:
                if found := await asyncio.to_thread(self._check.search.find):
                    self._adopt(found)
            except BadSetting as error:
                self._guard.stops.add("not_ready", f"{error.key}: {error}")
        return self.found is not None

    def _adopt(self, found: FoundServer) -> None:
        self.found = found
        self._guard.follow_outside_server(found.at_first)

    async def _says_it_is_ready(self, left_s: float) -> bool:
        is_ready = False

        async def ask() -> None:
            nonlocal is_ready
            with suppress(OSError):  # a timeout is one
                async with asyncio.timeout(left_s):
                    is_ready = await self._ready_path_answers() and await self._protocol_answers()

        stops = self._guard.stops
        try:
            await unless_stopped(ask(), stops)
        except WrongProtocol as mismatch:
            stops.add("not_ready", f"{mismatch}{await fitting_way(self._address, self._engine, stops)}")
        except WrongServer as mismatch:
            stops.add("not_ready", str(mismatch))
        return is_ready

    async def _ready_path_answers(self) -> bool:
        if (path := self._check.path) is None:
            return True
        self._last_seen = f"GET {path} got no answer"
        if (status := await self._http.status_of(path)) is None:
            if await wyoming_service(self._address.host, self._address.port):
                raise WrongServer(f"{self._last_seen}: {SPEAKS_WYOMING}, and remove ready_path")
            return False
        is_ready = 200 <= status < 300
        self._last_answer = None if is_ready else f"GET {path} gave HTTP {status}"
        return is_ready

    async def _protocol_answers(self) -> bool:
        self._last_seen = f"port {self._address.port} is open, and the server gave no answer"
        self._last_answer = await self._engine.why_not_ready()
        return self._last_answer is None


class LoadingWait:
    """Waits out a server that passed for ready, and answers 503 to its first requests while its model loads."""

    def __init__(self, stops: Stops, writer: RunWriter) -> None:
        self._stops, self._writer = stops, writer
        self._first_refusal_at = 0.0
        self.refusals = 0  # that were followed by another try
        self.waited_s = 0.0

    async def time_for_another_try(self, deadline: float) -> float | None:
        """Pauses after a 503. Returns the time left until `deadline`, or None if it is too late to ask again."""
        if not self.refusals:
            self._first_refusal_at = time.monotonic()
            self._writer.log.info("server_loading")
        await asyncio.sleep(_pause_s(self.waited_s))
        left_s = deadline - time.monotonic()
        if left_s < _SLOWEST_POLL_S or self._stops.any.is_set():
            return None
        self.refusals += 1
        self.waited_s = time.monotonic() - self._first_refusal_at
        return left_s


def _pause_s(waited_s: float) -> float:
    return min(_SLOWEST_POLL_S, max(_POLL_S, waited_s / 20))
