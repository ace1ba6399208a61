"""Whether the host thrashes, or is too short of memory to run a program. Pure: it is handed the probe's counters.

A stall alone does not prove thrashing, as one load of a large model from a slow disk can stall for a long time. But a
load reads each page once. So where the kernel counts the evicted pages that it reads back, a stall counts only when
they add up to more than all of the memory.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

WINDOW_S = 10.0
_QUIET_PERCENT = 0.5  # a stall is over once the window has less than this
_BRIEF_STALL_S = 3.0  # in the window; where nothing counts the pages read back, a longer one is thrashing
_STARVING_STALL_S = 1.5  # in the window: half of the silence after which a watcher counts as held up
_EXHAUSTED_PERCENT = 5.0
_CRITICAL_LEVEL = 4  # macOS

Strain = Mapping[str, int | None]


class _Counters(NamedTuple):
    at: float
    some_s: float  # at least one task waited for memory
    full_s: float  # every task that had work waited
    reread_bytes: int | None


class PressureWatch:
    """Follows the host's stall counters over a sliding window."""

    def __init__(self) -> None:
        self.stall_percent: float | None = None  # the gated figure: how much of the window was lost to thrashing
        self._recent: deque[_Counters] = deque()
        self._critical_s, self._critical_at = 0.0, float("inf")
        self._reread_when_quiet: int | None = None

    def note(self, now: float, strain: Strain) -> None:
        """Takes a reading of the counters, and brings `stall_percent` up to date."""
        if not (latest := self._counters(now, strain)):
            return
        recent = self._recent
        recent.append(latest)
        while len(recent) > 1 and now - recent[1].at >= WINDOW_S:
            recent.popleft()
        stalled_s = max(0.0, latest.full_s - recent[0].full_s)
        percent = 100 * stalled_s / max(WINDOW_S, now - recent[0].at)
        if percent < _QUIET_PERCENT:
            self._reread_when_quiet = latest.reread_bytes
        elif self._may_be_one_load(stalled_s, latest.reread_bytes, strain.get("smallest_pool_bytes")):
            percent = 0.0
        self.stall_percent = round(min(100.0, percent), 1)

    def shortage(self, free_percentage: float | None = None) -> str | None:
        """In words, why lack of memory can explain that a process did not run. None if it cannot."""
        if free_percentage is not None and free_percentage < _EXHAUSTED_PERCENT:
            return f"{round(free_percentage, 1):g}% of memory was free"
        if not self._recent:
            return None
        oldest, latest = self._recent[0], self._recent[-1]
        stalled_s, span_s = latest.some_s - oldest.some_s, latest.at - oldest.at
        if stalled_s < _STARVING_STALL_S * max(1, span_s / WINDOW_S):
            return None
        return f"programs had waited for memory for {stalled_s:.1f} s of the last {span_s:.0f} s"

    def _may_be_one_load(self, stalled_s: float, reread_bytes: int | None, pool_bytes: int | None) -> bool:
        """Whether this stall may be no more than one load of a model."""
        if reread_bytes is None or self._reread_when_quiet is None or pool_bytes is None:
            return stalled_s <= _BRIEF_STALL_S
        return reread_bytes - self._reread_when_quiet <= pool_bytes

    def _counters(self, now: float, strain: Strain) -> _Counters | None:
        if (full_us := strain.get("pressure_full_us")) is not None:
            some_us = max(full_us, strain.get("pressure_some_us") or 0)
            return _Counters(now, some_us / 1e6, full_us / 1e6, strain.get("reread_bytes"))
        if (level := strain.get("pressure_level")) is None:
            return None
        # A Mac counts no stalls, so the time between two readings of its critical level stands for one.
        if level >= _CRITICAL_LEVEL:
            self._critical_s += max(0.0, now - self._critical_at)
        self._critical_at = now if level >= _CRITICAL_LEVEL else float("inf")
        return _Counters(now, self._critical_s, self._critical_s, None)


def describe_starving(symptom: str, shortage: str) -> str:
    """The message of a stop for starvation."""
    return f"the host ran out of memory: {shortage}, and {symptom}"
