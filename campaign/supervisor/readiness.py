"""Waiting for the server. Nothing is sent to a listener that should be ours and is not."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import httpx

from campaign.arms.placeholders import placeholders
from campaign.arms.resolve import ResolvedArm
from campaign.evidence.records import Listener, Readiness
from campaign.supervisor.address import Address, who_holds
from monitors.owner import RunningGuard, Stops

_POLL_S = 0.02
_SLOWEST_POLL_S = 0.5
_STRANGER_PATIENCE_S = 1.0  # a worker can listen a moment before the guard knows it


async def unless_stopped(work: Coroutine[Any, Any, None], stops: Stops) -> bool:
    """Returns whether the work finished. A stop cancels it."""
    task, stopped = asyncio.create_task(work), asyncio.create_task(stops.any.wait())
    await asyncio.wait((task, stopped), return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    while not task.done():  # the HTTP stack can swallow a cancellation that lands while it connects
        task.cancel()
        await asyncio.wait((task,), timeout=0.1)
    if not task.cancelled():
        task.result()
    return not task.cancelled()


class ReadinessProbe:
    def __init__(self, resolved: ResolvedArm, address: Address, client: httpx.AsyncClient, watch: RunningGuard) -> None:
        self._server, self._address, self._client, self._watch = resolved.arm.server, address, client, watch
        self._stranger_since: float | None = None
        self._last_seen = f"nothing listened on port {address.port}"
        if self._server.command and not self._server.port and all(n != "port" for _, n in placeholders(resolved.arm)):
            self._last_seen += "; the arm never uses {port}, so add it to the command or set server.port"

    async def wait(self) -> Readiness | None:
        """None once there is a stop."""
        stops = self._watch.stops
        await self._watch.sync()  # the clock starts at the launch
        began = time.monotonic()
        while not stops.any.is_set():
            left_s = began + self._server.ready_timeout_s - time.monotonic()
            if left_s <= 0:
                stops.add(
                    "not_ready", f"the server was not ready in {self._server.ready_timeout_s:g} s: {self._last_seen}"
                )
            elif (found := await self._listener()) and await self._answers(left_s):
                ready_s = round(time.monotonic() - began, 3)
                return Readiness(ready_s=ready_s, listener=found[0], listens_beyond_loopback=found[1])
            else:
                await asyncio.sleep(min(_SLOWEST_POLL_S, max(_POLL_S, (time.monotonic() - began) / 20)))
        return None

    async def _listener(self) -> tuple[Listener, bool | None] | None:
        if not await self._address.is_open():
            return None
        if self._server.url:
            return "remote" if self._address.is_remote else "outside", None
        if (ack := await self._watch.sync(scan=True)) is None or self._watch.stops.any.is_set():
            return None
        holding = await asyncio.to_thread(who_holds, self._address.port, ack["pids"])
        if holding.ours:
            return "ours", holding.everywhere
        if self._server.stop_command:
            return "outside", None
        self._stranger_since = self._stranger_since or time.monotonic()
        self._last_seen = (
            f"port {self._address.port} is held by a process that we did not start; "
            "a server outside our process tree needs stop_command"
        )
        if time.monotonic() - self._stranger_since < _STRANGER_PATIENCE_S:
            return None
        if holding.ours is None:
            return "unverified", None
        self._watch.stops.add("not_ready", self._last_seen)
        return None

    async def _answers(self, left_s: float) -> bool:
        path, statuses = self._server.ready_path, []

        async def ask(path: str) -> None:
            self._last_seen = f"GET {path} got no answer"
            with suppress(httpx.HTTPError, OSError, TimeoutError):
                async with asyncio.timeout(left_s), self._client.stream("GET", path) as response:
                    statuses.append(response.status_code)
                    self._last_seen = f"GET {path} gave HTTP {response.status_code}"

        if path is None:
            return True
        before = self._last_seen
        await unless_stopped(ask(path), self._watch.stops)
        if not statuses and before.startswith("GET"):  # the last try is cut short by the deadline, and says less
            self._last_seen = before
        return bool(statuses) and 200 <= statuses[0] < 300
