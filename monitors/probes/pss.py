"""Proportional set size of a tree, swapped pages included, at the guard's rate.

An exact reading walks page tables, about 10 ms for each GiB, so a thread takes one now and then. In between, the
kernel's cheap counters bound the figure from both sides. The floor is reported and gated, so a server is never stopped
for memory that it does not hold. A ceiling past the limit asks for an exact reading at once.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from monitors.probes.base import ServerReading
from monitors.sizes import MIB

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_ROUTINE_SHARE, _LEISURELY_SHARE = 1 / 800, 1 / 8000  # of a core, for exact readings far from the limit
_PROMPT_SHARE = 1 / 10  # after workers have come or gone, which leaves the floor far below the truth
_LARGE_DOUBT = 0.1
_SMALL_DOUBT = 0.05  # of the figure; a busy allocator's faults keep this much in doubt for ever
_TOLERATED_DOUBT_BYTES = 4 * MIB
_STALE_S = 30.0
_NEWBORN_S = 0.1
_EXIT_S = 0.5  # an exiting process is out of sight while it still holds its share of the pages


class Counters(NamedTuple):
    """One process's cheap figures: bytes, and a count of page faults."""

    anonymous: int = 0
    mapped: int = 0  # files and shared memory
    swapped: int = 0  # anonymous pages only
    faults: int = 0
    shared: int = 0  # the shared memory among the mapped


class Exact(NamedTuple):
    """One process's exact reading, and its counters on either side of it."""

    pss: int
    swap_pss: int
    before: Counters  # the process runs on while we read it
    after: Counters
    counted_twice: int = 0  # at most: pages that it mapped after others were read as their only holders
    shared_swap: int = 0  # shared memory in swap, which neither `swap_pss` nor the counters include


def bound(now: Mapping[int, Counters], known: Mapping[int, Exact]) -> ServerReading:
    """Bounds a tree's memory from its counters `now` and its last exact readings, both by pid.

    New anonymous pages are private, so they add in full; any other fault may or may not add a page.
    """
    rss = floor = most_private = 0
    ceiling = sum(exact.pss + exact.swap_pss for exact in known.values())  # an exited worker's share passes on
    for pid, counters in now.items():
        pss, swap_pss, before, after, counted_twice, _ = known[pid]
        private, private_before = counters.anonymous + counters.swapped, before.anonymous + before.swapped
        grown = private - max(private_before, after.anonymous + after.swapped)
        unmapped = max(0, max(before.mapped, after.mapped) - counters.mapped)
        rss += counters.anonymous + counters.mapped
        floor += max(0, pss + swap_pss - counted_twice + grown - unmapped)
        most_private = max(most_private, private)  # shared or not, the tree holds these
        faulted = (counters.faults - before.faults) * PAGE_BYTES
        ceiling += max(0, private + counters.mapped - private_before - before.mapped, faulted)
    swap, swap_ceiling = _bound_swap(now, known)
    shared_swap, shared_swap_ceiling = _bound_shared_swap(now, known)
    floor = max(floor, most_private) + shared_swap
    ceiling = max(floor, min(ceiling, rss + swap_ceiling) + shared_swap_ceiling)
    # A floor of zero says only that nothing has been measured yet.
    return ServerReading(rss, floor or None, swap + shared_swap, ceiling, swap_ceiling + shared_swap_ceiling)


def _bound_swap(now: Mapping[int, Counters], known: Mapping[int, Exact]) -> tuple[int, int]:
    """The floor and ceiling of the tree's swap.

    Every worker that shares a page reports its move to swap, so only the largest such move surely adds.
    """
    if not (ceiling := sum(counters.swapped for counters in now.values())):
        return 0, 0
    stayed = most_added = 0
    for pid, counters in now.items():
        exact = known[pid]
        moved = counters.swapped - max(exact.before.swapped, exact.after.swapped)
        stayed += max(0, exact.swap_pss + min(0, moved))
        most_added = max(most_added, moved)
    return max(stayed + most_added, *(counters.swapped for counters in now.values())), ceiling


def _bound_shared_swap(now: Mapping[int, Counters], known: Mapping[int, Exact]) -> tuple[int, int]:
    """The floor and ceiling of the tree's shared memory in swap, which no counter follows.

    What leaves RAM may have gone there; what is added may replace it.
    """
    floor = ceiling = 0
    for pid, counters in now.items():
        before, swapped = known[pid].before, known[pid].shared_swap
        if swapped or before.shared:
            added = max(0, counters.anonymous + counters.swapped - before.anonymous - before.swapped)
            floor = max(floor, swapped - added - max(0, counters.shared - before.shared))
            ceiling += swapped + max(0, before.shared - counters.shared)
    return floor, ceiling


class PssMeter:
    """Keeps the last exact readings, and starts a thread for new ones when they are due."""

    def __init__(self, read_exact: Callable[[int], Exact | None]) -> None:
        self._read_exact = read_exact
        self._known: dict[int, Exact] = {}
        self._first_seen: dict[int, float] = {}
        self._reader: threading.Thread | None = None
        self._fresh: dict[int, Exact] = {}
        self._read_at = self._cost_s = 0.0
        self._pass_began = self._known_since = self._wanted_since = 0.0
        self._read_pids: set[int] = set()
        self._alive: set[int] = set()
        self._unsettled_until = 0.0
        self._counters: Mapping[int, Counters] | None = None  # what `_reading` was worked out from
        self._reading = ServerReading()

    def measure(
        self, counters: Mapping[int, Counters], limit_bytes: float | None, swap_limit_bytes: float | None = None
    ) -> ServerReading:
        """Returns the bounds that these counters give. It never waits for an exact reading."""
        now = time.monotonic()
        if self._reader and not self._reader.is_alive():
            self._reader = self._counters = None
            self._known = self._fresh
            self._known_since, self._read_pids = self._pass_began, set(self._fresh)
            self._first_seen = {pid: seen for pid, seen in self._first_seen.items() if pid in counters}
        if counters != self._counters:
            for pid in counters.keys() - self._known.keys():
                self._known[pid] = Exact(0, 0, Counters(), counters[pid])
                self._first_seen.setdefault(pid, now)
            if self._alive - counters.keys():
                self._unsettled_until = now + _EXIT_S
            self._counters, self._alive = counters, set(counters)
            self._reading = bound(counters, self._known)
            if self._known_since < self._unsettled_until:
                unshared = (self._reading.rss_bytes or 0) + (self._reading.swap_ceiling_bytes or 0)
                self._reading = self._reading._replace(ceiling_bytes=unshared)
        if self._reader is None and self._is_due(counters, limit_bytes, swap_limit_bytes, now - self._read_at):
            readable = {pid: found for pid, found in counters.items() if not self._may_be_vforked(pid, now)}
            self._reader = threading.Thread(target=self._read_all, args=(readable,), daemon=True)
            self._pass_began = now
            self._reader.start()
        return self._reading

    def sharpen(self, since: float) -> bool:
        """Whether the latest figure is close, or rests on a reading begun after `since`. If not, asks for one."""
        self._wanted_since = since
        return self._known_since >= since or not self._is_in_doubt(_LARGE_DOUBT)

    def _may_be_vforked(self, pid: int, now: float) -> bool:
        """Whether a newborn may be a vfork child, which reports its parent's pages as its own until it execs.

        A plain fork starts with fewer pages mapped.
        """
        counters, born = self._counters or {}, self._first_seen.setdefault(pid, now)
        elders = (found for other, found in counters.items() if self._first_seen.get(other, now) < born)
        return now - born <= _NEWBORN_S and any(elder.mapped == counters[pid].mapped for elder in elders)

    def _is_in_doubt(self, share: float) -> bool:
        """Whether floor and ceiling differ by more than this share of the figure."""
        floor, ceiling = self._reading.memory_bytes or 0, self._reading.ceiling_bytes or 0
        return ceiling - floor > max(_TOLERATED_DOUBT_BYTES, share * floor)

    def _is_due(
        self, counters: Mapping[int, Counters], limit_bytes: float | None, swap_limit_bytes: float | None, age_s: float
    ) -> bool:
        """Whether to take an exact reading, the last being `age_s` old. More at stake allows it more CPU."""
        reading = self._reading
        floor, ceiling = reading.memory_bytes or 0, reading.ceiling_bytes or 0
        if limit_bytes is not None and floor <= limit_bytes < ceiling:
            return age_s >= self._cost_s
        if swap_limit_bytes is not None and (swap_ceiling := reading.swap_ceiling_bytes):
            is_unsure = (reading.swap_bytes or 0) <= swap_limit_bytes < swap_ceiling
            if is_unsure and age_s >= self._cost_s / _PROMPT_SHARE:
                return True
        if self._is_in_doubt(_LARGE_DOUBT):
            if self._wanted_since > self._known_since:
                return True
            if counters.keys() != self._read_pids:
                return age_s >= self._cost_s / _PROMPT_SHARE
        share = _ROUTINE_SHARE if self._is_in_doubt(_SMALL_DOUBT) else _LEISURELY_SHARE
        return (not floor or self._is_in_doubt(0) or age_s > _STALE_S) and age_s >= self._cost_s / share

    def _read_all(self, at_start: Mapping[int, Counters]) -> None:
        began, fresh = time.thread_time(), dict[int, Exact]()
        for pid, counters in at_start.items():
            if exact := self._read_exact(pid):
                newly_mapped = max(exact.before.mapped, exact.after.mapped) - counters.mapped
                fresh[pid] = exact._replace(counted_twice=max(0, newly_mapped) if fresh else 0)
        self._fresh, self._cost_s, self._read_at = fresh, time.thread_time() - began, time.monotonic()
