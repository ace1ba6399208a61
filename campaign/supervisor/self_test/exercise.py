"""The real guard around monitors/allocator.py, twice: once to watch it and end it, and once with a limit to pass."""

import asyncio
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from campaign.supervisor.registry import OpenLedger
from campaign.supervisor.self_test.findings import Check, verdict
from campaign.supervisor.self_test.system_tools import compare_process
from monitors import allocator
from monitors.allocator import MAPPED_FILE, TAKEN_BYTES
from monitors.causes import Cause
from monitors.gates import SERVER
from monitors.link import GuardPlan, Launch
from monitors.owner import RunningGuard, Stops, guarded
from monitors.sizes import round_size

PATIENCE_S = 20.0  # for what a sound guard does in milliseconds
_ANSWER_PATIENCE_S = 120.0  # the first answer waits for two Pythons to start, on the slowest host
_LOOKS, _BETWEEN_LOOKS_S = 20, 0.05
_POLL_S = 0.02
_LEAST_SEEN_BYTES, _MOST_SEEN_BYTES = 0.75 * TAKEN_BYTES, 1.5 * TAKEN_BYTES  # its share of libraries moves meanwhile
_NOT_THE_GUARDS_FAULT: tuple[Cause, ...] = (
    *("guard_stalled", "supervisor_paused", "slept", "starved"),
    *("signal", "write_failure", "launch_failed", "server_exit"),
)


class Disturbed(Exception):
    """The host was too busy or too full for the test to show anything."""


class _Watched:
    """The allocator under a guard."""

    def __init__(self, guard: RunningGuard, orders: socket.socket, folder: Path) -> None:
        self.guard, self.folder, self._orders = guard, folder, orders
        self.worker = 0  # its pid
        self.is_gone = False  # with all of its children, by the guard's doing

    async def order(self, word: bytes) -> None:
        """Gives the worker an order, and waits until that is done or the guard has stopped."""
        self._orders.send(word)
        await self.until(lambda: _waiting(self._orders, socket.MSG_PEEK) or self.guard.stops.all, _ANSWER_PATIENCE_S)
        if answer := _waiting(self._orders):
            self.worker = int(answer)
        elif not self.guard.stops.all:
            raise Disturbed(f"the allocator did not answer for {_ANSWER_PATIENCE_S:g} s")

    async def until(self, condition: Callable[[], object], patience_s: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s or PATIENCE_S):
                while not condition():
                    await asyncio.sleep(_POLL_S)
        return bool(condition())

    async def memory_bytes(self) -> int:
        """The guard's figure, or 0 if it has none."""
        ack = await self.guard.sync(scan=True, exact=True)
        return (ack and ack[SERVER.figure]) or 0

    async def escape(self) -> int:
        """Has the worker orphaned, and returns the memory of the idle allocator."""
        await self.order(b"begin")
        await self.guard.sync(scan=True)  # a Mac can follow only an orphan that it saw with its parent
        await self.order(b"escape")
        return await self.memory_bytes()

    async def growth_check(self, name: str, word: bytes, deed: str) -> Check:
        """Whether the guard's figure grows by what the worker takes at this order."""
        before = await self.memory_bytes()
        for _ in range(_LOOKS):
            await self.order(word)
            seen = await self.memory_bytes() - before
            if is_right := _LEAST_SEEN_BYTES <= seen <= _MOST_SEEN_BYTES:
                break
            await asyncio.sleep(_BETWEEN_LOOKS_S)
        words = f"{deed} {round_size(TAKEN_BYTES)}, and the guard saw {round_size(max(0, seen))}"
        return verdict(name, is_right, words + self.troubles)

    @property
    def troubles(self) -> str:
        return "".join(f"; {stop.message}" for stop in self.guard.stops.all if stop.cause != "breach")


def _waiting(end: socket.socket, flags: int = 0) -> bytes | None:
    """What has come: empty once every holder of the other end has gone, and None if nothing has."""
    try:
        return end.recv(64, socket.MSG_DONTWAIT | flags)
    except BlockingIOError:
        return None


@asynccontextmanager
async def _watched(limits: dict[str, float]) -> AsyncIterator[_Watched]:
    """Launches the allocator. Whatever the guard leaves of it ends by itself when the block does."""
    (orders, their_orders), (lifeline, their_lifeline) = socket.socketpair(), socket.socketpair()
    with (
        orders,
        their_orders,
        lifeline,
        their_lifeline,
        tempfile.TemporaryDirectory(prefix="campaign-") as folder,
        closing(OpenLedger(f"self-test-{os.urandom(6).hex()}", scratch=folder)) as ledger,
    ):
        ends = (their_orders.fileno(), their_lifeline.fileno())
        command = [sys.executable, "-I", "-S", allocator.__file__, *map(str, ends)]
        launch = Launch(command, folder, dict(os.environ), descriptors=ends)
        plan = GuardPlan(launch, limits, os.devnull, log_path=os.path.join(folder, "log"))
        try:
            async with guarded(plan, Stops(), ledger=ledger.descriptor) as guard:
                their_lifeline.close()
                yield (watched := _Watched(guard, orders, Path(folder)))
                ending = asyncio.create_task(guard.close())
                if not (has_ended := await watched.until(ending.done)):  # the guard waits for what it cannot kill
                    orders.close()
                    lifeline.close()
                await ending
            # The lifeline tells, and no probe: it is the probes that are on trial.
            watched.is_gone = has_ended and await watched.until(lambda: _waiting(lifeline) == b"")
        finally:
            ledger.finish()
    for stop in guard.stops.all:
        if stop.cause in _NOT_THE_GUARDS_FAULT or (stop.cause == "guard_lost" and "froze" in stop.message):
            raise Disturbed(stop.message)


def _left_check(name: str, watched: _Watched, when: str) -> Check:
    words = "no process was left" if watched.is_gone else "a process was still running"
    return verdict(name, watched.is_gone, f"{words} {when}{watched.troubles}")


async def _mapping_check(watched: _Watched) -> Check:
    try:
        await asyncio.to_thread((watched.folder / MAPPED_FILE).write_bytes, b"\1" * TAKEN_BYTES)
    except OSError as error:
        return Check("mapped file", "not_run", f"no file could be written: {error.strerror}")
    return await watched.growth_check("mapped file", b"map", "it mapped a file of")


async def _limit_checks(idle_bytes: int) -> list[Check]:
    limit = idle_bytes + TAKEN_BYTES // 2
    async with _watched({SERVER.name: limit}) as watched:
        stops = watched.guard.stops
        await watched.escape()
        if not (was_early := stops.has("breach")):
            await watched.order(b"take")
            await watched.until(stops.any.is_set)
    words = f"the guard did not stop it past a limit of {round_size(limit)}{watched.troubles}"
    if breach := watched.guard.event("breach"):
        words = breach["message"] + (", before it took anything" if was_early else "")
    return [verdict("limit", bool(breach) and not was_early, words), _left_check("kill", watched, "after the limit")]


async def exercise_the_guard(*, thorough: bool) -> list[Check]:
    """Returns the checks. Raises Disturbed."""
    async with _watched({}) as watched:
        idle_bytes = await watched.escape()
        checks = [await watched.growth_check("escaped child", b"take", "an orphaned child took")]
        if thorough and not watched.guard.stops.all:
            checks += await asyncio.to_thread(compare_process, watched.worker)
            checks.append(await _mapping_check(watched))
    checks.append(_left_check("teardown", watched, "after an ordinary end"))
    if checks[0].status == "fail":
        return [*checks, *(Check(name, "not_run", "it needs a true figure of memory") for name in ("limit", "kill"))]
    return checks + await _limit_checks(idle_bytes)
