"""Proportional set size of a tree, at the guard's rate.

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
_ROUTINE_SHARE, _LEISURELY_SHARE = 1 / 400, 1 / 4000  # of a core, for exact readings far from the limit
_SMALL_DOUBT = 0.05  # of the figure; a busy allocator's faults keep this much in doubt for ever
_TOLERATED_DOUBT_BYTES = 4 * MIB
_STALE_S = 30.0
_NEWBORN_S = 0.1  # until it execs, a vfork child reports all of its parent's pages as its own


class Counters(NamedTuple):
    anonymous: int = 0
    mapped: int = 0  # files and shared memory
    swapped: int = 0
    faults: int = 0


class Exact(NamedTuple):
    pss: int
    swap_pss: int
    before: Counters  # the process runs on while we read it
    after: Counters


def bound(now: Mapping[int, Counters], known: Mapping[int, Exact]) -> ServerReading:
    """New anonymous pages are private, so they add in full; any other fault may or may not add a page."""
    rss = floor = swap = 0
    ceiling = sum(exact.pss for exact in known.values())  # an exited worker's share passes to the others
    for pid, counters in now.items():
        pss, swap_pss, before, after = known[pid]
        resident = counters.anonymous + counters.mapped
        unmapped = max(0, max(before.mapped, after.mapped) - counters.mapped)
        swapped_in = max(0, max(before.swapped, after.swapped) - counters.swapped)  # not new, so perhaps shared
        rss += resident
        floor += max(0, pss + counters.anonymous - max(before.anonymous, after.anonymous) - unmapped - swapped_in)
        swap += max(0, swap_pss + counters.swapped - after.swapped)
        ceiling += max(0, resident - before.anonymous - before.mapped, (counters.faults - before.faults) * PAGE_BYTES)
    return ServerReading(rss, floor, swap, max(floor, min(ceiling, rss)))


class PssMeter:
    def __init__(self, read_exact: Callable[[int], Exact | None]) -> None:
        self._read_exact = read_exact
        self._known: dict[int, Exact] = {}
        self._first_seen: dict[int, float] = {}
        self._reader: threading.Thread | None = None
        self._fresh: dict[int, Exact] = {}
        self._read_at = self._cost_s = 0.0
        self._counters: Mapping[int, Counters] | None = None  # what `_reading` was worked out from
        self._reading = ServerReading()

    def measure(self, counters: Mapping[int, Counters], limit_bytes: float | None) -> ServerReading:
        now = time.monotonic()
        if self._reader and not self._reader.is_alive():
            self._reader, self._known, self._counters = None, self._fresh, None
            self._first_seen = {pid: seen for pid, seen in self._first_seen.items() if pid in counters}
        if counters != self._counters:
            for pid in counters.keys() - self._known.keys():
                self._known[pid] = Exact(0, 0, Counters(), counters[pid])
                self._first_seen.setdefault(pid, now)
            self._counters, self._reading = counters, bound(counters, self._known)
        if self._reader is None and self._is_due(self._reading, limit_bytes, now - self._read_at):
            grown = [pid for pid in counters if now - self._first_seen.setdefault(pid, now) > _NEWBORN_S]
            if grown:
                self._reader = threading.Thread(target=self._read_all, args=(grown,), daemon=True)
                self._reader.start()
        return self._reading

    def _is_due(self, reading: ServerReading, limit_bytes: float | None, age_s: float) -> bool:
        floor, ceiling = reading.memory_bytes or 0, reading.ceiling_bytes or 0
        if limit_bytes is not None and floor <= limit_bytes < ceiling:
            return age_s >= self._cost_s
        in_doubt = ceiling - floor > _TOLERATED_DOUBT_BYTES or age_s > _STALE_S
        share = _ROUTINE_SHARE if ceiling - floor > _SMALL_DOUBT * floor else _LEISURELY_SHARE
        return in_doubt and age_s >= self._cost_s / share

    def _read_all(self, pids: list[int]) -> None:
        began = time.thread_time()
        self._fresh = {pid: exact for pid in pids if (exact := self._read_exact(pid))}
        self._cost_s, self._read_at = time.thread_time() - began, time.monotonic()
