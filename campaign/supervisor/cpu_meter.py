"""Divides the host's CPU time among the server, ourselves and other programs. Never read during a case."""

import asyncio
import math
import os
import time
from collections.abc import Collection
from typing import NamedTuple

from campaign.evidence.cpu import CpuUse, QuotaUse, ReferenceWork, ServerPlace
from campaign.supervisor.host_speed import time_reference_work
from monitors.link import Message
from monitors.probes import STAND_IN_VARIABLE, host_probe, process_table
from monitors.probes.base import HostProbe, ProcessTable
from monitors.probes.cpu import TICK_S, CoreTime, CpuCounters, ProcessTime, Quota, ThreadTime, cpu_counters

_MOST_TRIES = 4
_SURELY_TICKS_S = 0.1
_SPEED_INTERVAL_S = 0.4  # so timing the reference work adds under 3% to a run


class CpuReading(NamedTuple):
    """Every counter at one moment."""

    at_s: float
    cores: dict[int, CoreTime]
    own_s: float
    server_s: float | None  # None where the system hides some of it
    threads: dict[int, ThreadTime]
    quota: Quota | None
    own_cores: frozenset[int] = frozenset()  # that we may run on; empty where the system does not say
    shares_the_quota: bool = True  # we are in the cgroup that limits the server
    server: ServerPlace = "ours"


class CpuMeter:
    def __init__(self, guard_pid: int, place: ServerPlace) -> None:
        self._guard_pid, self.place = guard_pid, place
        self._counters: CpuCounters = cpu_counters()
        self._table: ProcessTable = process_table()
        self._stand_in = host_probe() if os.environ.get(STAND_IN_VARIABLE) else None
        self._last: CpuReading | None = None
        self._speed_timed_at_s = time.monotonic()

    async def lap(self, ack: Message | None) -> CpuUse | None:
        """What was used since the last call; None at the first, or where the system would not say.

        `ack` is the guard's latest answer. It reads on a thread, so that a large tree cannot hold up the heartbeat.
        """
        before = self._last
        launched, server_pids = (ack["pids"], ack["server_pids"] if ack["is_whole"] else ()) if ack else ((), ())
        try:
            self._last = await asyncio.to_thread(self._read, launched, server_pids)
        except (OSError, ValueError, IndexError):  # a sandbox may hide or cut short any of these files
            self._last = None
        if not (before and self._last):
            return None
        use = use_between(before, self._last)
        return _as_scripted(use, self._stand_in) if self._stand_in else use

    async def lap_with_speed(self, ack: Message | None) -> CpuUse | None:
        """A lap, with the host's speed if it is time to measure that again."""
        use = await self.lap(ack)
        if use is None or self._stand_in or self.place == "remote":
            return use
        if time.monotonic() - self._speed_timed_at_s < _SPEED_INTERVAL_S:
            return use
        work = await asyncio.to_thread(time_reference_work, use.cores)
        self._speed_timed_at_s = time.monotonic()
        return use.model_copy(update={"reference_work": work})

    def _read(self, launched: Collection[int], server_pids: Collection[int]) -> CpuReading:
        counters, guard_pid = self._counters, self._guard_pid
        helpers = self._times({os.getpid(), *self._table.descendants([os.getpid()], {guard_pid, *launched})})
        tree = self._settled_tree({guard_pid, *launched})
        guard = tree.pop(guard_pid, ProcessTime(0, 0))  # what it has reaped were the server's orphans
        if self.place != "ours":
            listening = self._settled_tree(set(server_pids), is_ours=False) if server_pids else {}
            tree = listening and tree | listening
        is_in_sight = tree and not any(times.loses_children for times in tree.values())
        tree_s = guard.reaped_s + sum(times.own_s + times.reaped_s for times in tree.values())
        quota = counters.quota(min(tree.keys() & server_pids or tree)) if tree else None
        own_quota = quota and counters.quota(os.getpid())
        return CpuReading(
            at_s=time.monotonic(),
            cores=counters.cores(),
            own_s=guard.own_s + sum(times.own_s + times.reaped_s for times in helpers.values()),
            server_s=tree_s if is_in_sight else None,
            threads=counters.threads(tree),
            quota=quota,
            own_cores=counters.own_cores(),
            shares_the_quota=bool(quota and own_quota and own_quota.counter == quota.counter),
            server=self.place,
        )

    def _settled_tree(self, roots: set[int], *, is_ours: bool = True) -> dict[int, ProcessTime]:
        """The roots and all below them. A child that is reaped in mid-reading would count twice or not at all."""
        reaped = None
        for _ in range(_MOST_TRIES):
            try:
                tree = self._times(roots | self._table.descendants(roots, {os.getpid()}, is_ours=is_ours))
            except PermissionError:
                return {}
            before, reaped = reaped, {pid: times.reaped_s for pid, times in tree.items()}
            if before == reaped:
                break
        return tree

    def _times(self, pids: Collection[int]) -> dict[int, ProcessTime]:
        return {pid: times for pid in pids if (times := self._counters.process(pid))}


def use_between(before: CpuReading, after: CpuReading) -> CpuUse:
    """Divide the CPU time between two readings."""
    wall_s = after.at_s - before.at_s
    all_own_s = max(0, after.own_s - before.own_s)
    server_s = _growth(before.server_s, after.server_s)
    usable = _usable_cores(before, after)
    own_s = all_own_s - _own_time_elsewhere(before, after, usable, all_own_s)
    used_s, stolen_s, total_s = (
        sum(after.cores[core][part] - before.cores[core][part] for core in usable) for part in range(3)
    )
    is_counting = usable and (total_s > 0 or wall_s < _SURELY_TICKS_S)  # some sandboxes give zeros for ever
    cores = len(usable) or os.cpu_count() or 1
    quota = None
    if before.quota and after.quota and after.quota.cores < cores:
        known_s = (server_s or 0) + (all_own_s if after.shares_the_quota else 0)
        others_s = after.quota.used_s - before.quota.used_s - known_s
        quota = QuotaUse(cores=after.quota.cores, others_s=round(others_s, 4))
    return CpuUse(
        wall_s=round(wall_s, 4),
        cores=cores,
        server=after.server,
        server_s=None if server_s is None else round(server_s, 4),
        others_s=round(used_s - own_s - (server_s or 0), 4) if is_counting else None,
        own_s=round(own_s, 4),
        stolen_s=round(max(0, stolen_s), 4),
        server_waited_s=_waited_s(before.threads, after.threads),
        quota=quota,
        error_s=round(2 * TICK_S * math.sqrt(cores), 4),
    )


def _growth(before_s: float | None, after_s: float | None) -> float | None:
    """How far a counter rose. None if it fell: a process ended, and nobody whom we see was given its time."""
    if before_s is None or after_s is None or after_s < before_s - 2 * TICK_S:
        return None
    return max(0, after_s - before_s)


def _usable_cores(before: CpuReading, after: CpuReading) -> set[int]:
    """The cores open to the server's threads that ran. An idle wrapper may be free to run where the engine is not."""
    online = before.cores.keys() & after.cores.keys()
    ran = [now for thread, now in after.threads.items() if now.ran_s > _earlier(before.threads, thread).ran_s]
    allowed = {core for thread in ran or after.threads.values() for core in thread.cores}
    return allowed & online or online


def _own_time_elsewhere(before: CpuReading, after: CpuReading, usable: set[int], own_s: float) -> float:
    """An estimate of what we ran on cores closed to the server, as no counter says where a process ran."""
    if not (elsewhere := (after.own_cores - usable) & before.cores.keys() & after.cores.keys()):
        return 0
    used_s = sum(after.cores[core].used_s - before.cores[core].used_s for core in elsewhere)
    return min(used_s, own_s * len(elsewhere) / len(after.own_cores))


def _waited_s(before: dict[int, ThreadTime], after: dict[int, ThreadTime]) -> float | None:
    """How long the threads waited for a core, at least: one that has ended takes its count with it."""
    if not any(now.ran_s for now in after.values()):
        return None
    return round(sum(max(0, now.waited_s - _earlier(before, thread).waited_s) for thread, now in after.items()), 4)


def _earlier(threads: dict[int, ThreadTime], thread: int) -> ThreadTime:
    return threads.get(thread, ThreadTime(0, 0, frozenset()))


def _as_scripted(use: CpuUse, stand_in: HostProbe) -> CpuUse:
    """The same lap on a stand-in, which is the whole host.

    Its optional `cpu_load()` gives its cores and how many others keep busy, and `reference_work_ms()` its speed.
    """
    cores, others_s, work = use.cores, None, None
    if cpu_load := getattr(stand_in, "cpu_load", None):
        cores, taken = cpu_load()
        others_s = taken * use.wall_s
    if reference_work_ms := getattr(stand_in, "reference_work_ms", None):
        work = ReferenceWork(method="a stand-in", cpu_ms=reference_work_ms())
    measured = use.model_dump(include={"wall_s", "server", "server_s", "own_s"})
    return CpuUse(**measured, cores=cores, others_s=others_s, reference_work=work)
