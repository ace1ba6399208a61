"""One pass over a trace, in constant memory, with the guard's own gate code."""

from collections.abc import Iterable
from typing import NamedTuple

from campaign.evidence.records import TraceRow
from monitors.gates import BLIND_LIMIT_S, FREE, GATES, SWAP, Breach, Limits, Sample, find_breach

_COUNTERS = ("pressure_some_us", "pressure_full_us", "oom_kills")
_PEAKS = ("swap_rise_bytes", "server_swap_bytes", "gap_ms", "pressure_level")


class Worst(NamedTuple):
    reading: float
    row: TraceRow


class TraceSummary:
    def __init__(self, rows: Iterable[TraceRow], limits: Limits) -> None:
        self.limits = limits
        self.first_breach: tuple[Breach, TraceRow] | None = None
        self.worst: dict[str, Worst] = {}  # by gate name
        self.unread: set[str] = set()  # gates whose figure was missing for longer than the guard would bear
        self.baseline_swap_bytes: int | None = None
        self.swap_room_bytes: int | None = None
        self.peaks: dict[str, float] = {}
        self._counters: dict[str, tuple[int, int]] = {}
        self._lowest_growth = 0
        self._missing_since: dict[str, float] = {}
        for row in rows:
            self._add(row)
        self.unread |= self._missing_since.keys()

    def increase(self, counter: str) -> int | None:
        lowest, highest = self._counters.get(counter, (None, 0))
        return None if lowest is None else highest - lowest

    def _add(self, row: TraceRow) -> None:
        growth = self._growth(row)
        sample = Sample(
            free_percentage=row.free_percentage,
            swap_growth_bytes=growth,
            server_memory_bytes=row.server_memory_bytes,
            gpu_memory_bytes=row.gpu_memory_bytes,
        )
        if self.first_breach is None and (breach := find_breach(sample, self.limits)):
            self.first_breach = breach, row
        for name, gate in GATES.items():
            reading = getattr(sample, gate.figure)
            if reading is not None and (name not in self.worst or gate.beyond(reading, self.worst[name].reading)):
                self.worst[name] = Worst(reading, row)
            if gate in (SWAP, FREE):
                self._note_gap(name, row.elapsed_seconds or 0, missing=reading is None)
        for figure in _PEAKS:
            self._note_peak(figure, getattr(row, figure))
        if growth is not None and row.swap_rise_bytes is None:  # another tool's trace; ours saw the lows between rows
            self._lowest_growth = min(self._lowest_growth, growth)
            self._note_peak("swap_rise_bytes", growth - self._lowest_growth)
        for counter in _COUNTERS:
            if (count := getattr(row, counter)) is not None:
                lowest, highest = self._counters.get(counter, (count, count))
                self._counters[counter] = min(lowest, count), max(highest, count)
        if row.swap_room_bytes is not None:
            self.swap_room_bytes = row.swap_room_bytes

    def _growth(self, row: TraceRow) -> int | None:
        if row.swap_used_bytes is None:
            return row.swap_growth_bytes
        if self.baseline_swap_bytes is None:  # an excerpt can start long after its baseline
            self.baseline_swap_bytes = row.swap_used_bytes - (row.swap_growth_bytes or 0)
        return row.swap_used_bytes - self.baseline_swap_bytes

    def _note_peak(self, figure: str, reading: float | None) -> None:
        if reading is not None:
            self.peaks[figure] = max(reading, self.peaks.get(figure, reading))

    def _note_gap(self, name: str, elapsed_s: float, *, missing: bool) -> None:
        if not missing:
            self._missing_since.pop(name, None)
        elif elapsed_s - self._missing_since.setdefault(name, elapsed_s) > BLIND_LIMIT_S:
            self.unread.add(name)
