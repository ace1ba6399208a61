"""Adds up the rows of each load phase, in memory that does not grow with their number."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from operator import attrgetter

from campaign.assessment.contention import was_busy, was_in_doubt
from campaign.assessment.load_leaks import SoakReadings
from campaign.assessment.model import MemorySlope
from campaign.assessment.percentiles import SpreadSearch
from campaign.assessment.playout import less_our_delay
from campaign.evidence.cpu import CpuUse
from campaign.evidence.load import AnyLoadRow, LoadMemory, LoadPhase, LoadRequest, LoadStretch

FIGURES = ("ttfa_ms", "audible_ttfa_ms", "playback_start_ms", "stall_at_ttfa_ms", "longest_stall_ms", "rtf")
_BATCH_ROWS = 128  # a column at a time is quicker, while the rows still fit the processor's cache

LoadRows = Iterable[AnyLoadRow]


class MemoryTrend:
    """A least-squares line through the server's memory. Its sums are fractions, so that they lose nothing."""

    def __init__(self) -> None:
        self._samples = self._first_bytes = self._last_bytes = 0
        self._some_times: set[float] = set()  # up to the three that a line needs
        self._x = self._y = self._xx = self._xy = self._yy = Fraction(0)

    def add(self, row: LoadMemory) -> None:
        x, y = Fraction(row.at_s), row.server_memory_bytes
        self._first_bytes = self._first_bytes if self._samples else y
        self._last_bytes = y
        self._samples += 1
        if len(self._some_times) < 3:
            self._some_times.add(row.at_s)
        self._x += x
        self._y += y
        self._xx += x * x
        self._xy += x * y
        self._yy += y * y

    def slope(self) -> MemorySlope | None:
        if len(self._some_times) < 3:
            return None
        x_variance = self._samples * self._xx - self._x**2
        y_variance = self._samples * self._yy - self._y**2
        covariance = self._samples * self._xy - self._x * self._y
        return MemorySlope(
            samples=self._samples,
            first_bytes=self._first_bytes,
            last_bytes=self._last_bytes,
            bytes_per_hour=float(covariance / x_variance * 3600),
            r_squared=float(covariance**2 / (x_variance * y_variance)) if y_variance else None,
        )


class QuietMisses:
    """Counts the timeouts, and the answers over a limit, among requests that were never open in a busy stretch.

    An answer is not over a limit if a delay of our own client's could account for it.
    """

    def __init__(self, ceilings: Mapping[str, float]) -> None:
        self.busy_s = self.client_delay_ms = 0.0
        self.last_busy: CpuUse | None = None
        self._ceilings = ceilings
        self._busy_until_s = -math.inf
        self._sure: Counter[str] = Counter()
        self._in_this_stretch: Counter[str] = Counter()  # whose own row is still to come

    def count(self, what: str) -> int:
        """How many were over the limit on this figure, or for "timeout" how many timed out."""
        return self._sure[what] + self._in_this_stretch[what]

    def add(self, request: LoadRequest) -> None:
        if request.due_s < self._busy_until_s or not request.is_measured:
            return
        if request.failure:
            self._in_this_stretch[request.failure.kind] += 1
            return
        for figure, ceiling in self._ceilings.items():
            if (getattr(request, figure) or 0) <= ceiling:
                continue
            if getattr(less_our_delay(request), figure) > ceiling:
                self._in_this_stretch[figure] += 1
            else:
                self.client_delay_ms = max(self.client_delay_ms, request.client_delay_ms or 0)

    def end_stretch(self, row: LoadStretch) -> None:
        if was_busy(row.cpu) or was_in_doubt(row.cpu):
            self.busy_s += row.cpu.wall_s
            self.last_busy, self._busy_until_s = row.cpu, row.until_s
        else:
            self._sure += self._in_this_stretch
        self._in_this_stretch.clear()


class PhaseTally:
    """Adds up one phase. Its totals come from the first pass over its rows, and its percentiles may take more."""

    def __init__(self, ceilings: Mapping[str, float]) -> None:
        self.requests = 0  # those that were open in the measured time
        self.failures: Counter[str] = Counter()
        self.failures_by_crowd: Counter[tuple[str, int | None]] = (
            Counter()
        )  # by kind and `most_open`; the warm-up's too
        self.audio_in_window_s: float | None = None
        self.memory, self.readings, self._served = MemoryTrend(), SoakReadings(), 0
        self.quiet_misses = QuietMisses(ceilings)
        self.of_successes = {figure: SpreadSearch() for figure in FIGURES}
        self.late_ms = SpreadSearch()
        self._is_first_pass = True
        self._batch: list[LoadRequest] = []

    @property
    def is_done(self) -> bool:
        return all(search.is_done for search in self._searches())

    def add(self, row: LoadRequest | LoadMemory | LoadStretch) -> None:
        if isinstance(row, LoadRequest):
            self._batch.append(row)
            if len(self._batch) == _BATCH_ROWS:
                self._count_batch()
        if not self._is_first_pass:
            return
        if isinstance(row, LoadRequest):
            self._served += 1
            self.quiet_misses.add(row)
        elif isinstance(row, LoadStretch):
            self.quiet_misses.end_stretch(row)
        else:
            self.memory.add(row)
            if row.holdings:
                self.readings.add(self._served, row.holdings)

    def end_pass(self) -> None:
        self._count_batch()
        self._is_first_pass = False
        for search in self._searches():
            search.end_pass()

    def _searches(self) -> list[SpreadSearch]:
        return [*self.of_successes.values(), self.late_ms]

    def _count_batch(self) -> None:
        batch, self._batch = self._batch, []
        measured = [request for request in batch if request.is_measured]
        successes = [request for request in measured if not request.failure]
        self.late_ms.add(_known(measured, "late_ms"))
        for figure, search in self.of_successes.items():
            if not search.is_done:
                search.add(_known(successes, figure))
        if self._is_first_pass:
            self.requests += len(measured)
            self.failures.update(request.failure.kind for request in measured if request.failure)
            self.failures_by_crowd.update((each.failure.kind, each.most_open) for each in batch if each.failure)
            if received := _known(batch, "audio_in_window_s"):
                self.audio_in_window_s = sum(received, self.audio_in_window_s or 0)


def tally_phases(rows: LoadRows, ceilings: Mapping[str, float] | None = None) -> list[tuple[LoadPhase, PhaseTally]]:
    """Each phase that ended, in order. `rows` is gone through again while any percentile is still unknown.

    `ceilings` are the playout limits, by figure.
    """
    if isinstance(rows, Iterator):
        raise TypeError("the load rows may be read several times, so they cannot be an iterator")
    ended = []
    going: dict[str, PhaseTally] = defaultdict(lambda: PhaseTally(ceilings or {}))
    for row in rows:
        if isinstance(row, LoadPhase):
            tally = going[row.phase]
            del going[row.phase]
            tally.end_pass()
            ended.append((row, tally))
        else:
            going[row.phase].add(row)
    while not all(tally.is_done for _, tally in ended):
        _tally_again(rows, ended)
    return ended


def _tally_again(rows: LoadRows, ended: list[tuple[LoadPhase, PhaseTally]]) -> None:
    waiting: dict[str, list[PhaseTally]] = defaultdict(list)  # by name, in order
    for phase, tally in ended:
        waiting[phase.phase].append(tally)
    for row in rows:
        if not (tallies := waiting.get(row.phase)):
            continue
        if isinstance(row, LoadPhase):
            tallies.pop(0).end_pass()
        else:
            tallies[0].add(row)


def _known(requests: list[LoadRequest], figure: str) -> list[float]:
    return [value for value in map(attrgetter(figure), requests) if value is not None]
