"""One pass over a trace, in constant memory, with the guard's own gate code."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from campaign.evidence.records import TraceRow
from monitors.gates import (
    BLIND_LIMIT_S,
    CHECKS,
    FREE,
    GPU,
    OWN_SWAP,
    SERVER,
    SWAP,
    Breach,
    Gate,
    Limits,
    Sample,
    find_breach,
)

_COUNTERS = ("pressure_some_us", "pressure_full_us", "oom_kills", "reread_bytes")
_PEAKS = (
    "rss_bytes",
    "swap_rise_bytes",
    "server_swap_bytes",
    "gap_ms",
    "pressure_level",
    "server_read_bytes",
    "outside_server_bytes",
)
_BEFORE_TRIALS = frozenset(("startup", "setup", "cold", "warm"))
_MOST_OOM_KILLS = 100
_BATCH_ROWS = 256  # a night's trace is too long to look at figure by figure, so `max` takes a column at a time

Column = Sequence[float | None]


class Worst(NamedTuple):
    """A gate's worst reading, and the row that holds it."""

    reading: float
    row: TraceRow


class OomKill(NamedTuple):
    """The rows on either side of a process's being killed by the kernel for lack of memory."""

    before: TraceRow
    after: TraceRow
    last_request_id: str | None  # the last that was seen in flight, by `before`


class TraceSummary:
    """The extremes of a trace and its first breach, from one pass over its rows."""

    def __init__(self, rows: Iterable[TraceRow], limits: Limits, *, gates_own_swap: bool = True) -> None:
        """`gates_own_swap` is false for a trace that is judged as it was before rules 3."""
        self.limits = limits
        self._checks = [gate for gate in CHECKS if gates_own_swap or gate is not OWN_SWAP]
        self.first_breach: tuple[Breach, TraceRow] | None = None
        self.worst: dict[Gate, Worst] = {}
        self.baseline: TraceRow | None = None
        self.last: TraceRow | None = None
        self.unread: set[str] = set()  # gates whose figure was missing for longer than the guard would bear
        self.baseline_swap_bytes: int | None = None
        self.swap_room_bytes: int | None = None
        self.peaks: dict[str, float] = {}
        self.peaks_before_trials: dict[Gate, float] = {}
        self.oom_kills: list[OomKill] = []
        self._last_request_id: str | None = None
        self._last_oom_count: tuple[TraceRow, str | None] | None = None
        self._counters: dict[str, list[int]] = {}  # the lowest and the highest
        self._lowest_growth = 0
        self._missing_since: dict[str, float] = {}
        remaining = iter(rows)
        while batch := list(islice(remaining, _BATCH_ROWS)):
            self._add(batch)
        self.unread |= self._missing_since.keys()

    @property
    def largest_server_bytes(self) -> int | None:
        """The most that the server's tree can have held: pages that workers share may count for each."""
        if SERVER not in self.worst:
            return None
        unshared = self.peaks.get("rss_bytes", 0) + self.peaks.get("server_swap_bytes", 0)
        return int(max(unshared, self.worst[SERVER].reading))

    def increase(self, counter: str) -> int | None:
        """How far a counter rose over the trace; None if it was never read."""
        return self._counters[counter][1] - self._counters[counter][0] if counter in self._counters else None

    def _add(self, rows: list[TraceRow]) -> None:
        growths = [self._growth(row) for row in rows]
        columns = {gate: growths if gate is SWAP else _column(rows, gate.figure) for gate in self._checks}
        for gate, column in columns.items():
            self._note_worst(gate, column, rows)
        self._look_for_breach(columns, rows)
        for gate in (SWAP, FREE):
            self._note_gaps(gate.name, columns[gate], rows)
        for figure in _PEAKS:
            self._note_peak(figure, _known(rows, figure))
        early = [row for row in rows if row.phase in _BEFORE_TRIALS]
        for gate in (SERVER, GPU):
            if readings := _known(early, gate.figure):
                self.peaks_before_trials[gate] = max(*readings, self.peaks_before_trials.get(gate, 0))
        for row, growth in zip(rows, growths, strict=True):
            if growth is not None and row.swap_rise_bytes is None:  # another tool's; ours saw the lows between rows
                self._lowest_growth = min(self._lowest_growth, growth)
                self._note_peak("swap_rise_bytes", [growth - self._lowest_growth])
        for counter in _COUNTERS:
            if counts := _known(rows, counter) + self._counters.get(counter, []):
                self._counters[counter] = [min(counts), max(counts)]
        self._note_oom_kills(rows)
        if rooms := _known(rows, "swap_room_bytes"):
            self.swap_room_bytes = rooms[-1]
        if self.last is None:
            self.baseline = next((row for row in rows if row.phase == "baseline"), None)
        self.last = rows[-1]

    def _growth(self, row: TraceRow) -> int | None:
        """A row's swap growth, worked out again from swap used where it has that."""
        if row.swap_used_bytes is None:
            return row.swap_growth_bytes
        if self.baseline_swap_bytes is None:  # an excerpt can start long after its baseline
            self.baseline_swap_bytes = row.swap_used_bytes - (row.swap_growth_bytes or 0)
        return row.swap_used_bytes - self.baseline_swap_bytes

    def _note_worst(self, gate: Gate, column: Column, rows: list[TraceRow]) -> None:
        if readings := [reading for reading in column if reading is not None]:
            reading = min(readings) if gate.is_floor else max(readings)
            if gate not in self.worst or gate.beyond(reading, self.worst[gate].reading):
                self.worst[gate] = Worst(reading, rows[column.index(reading)])

    def _look_for_breach(self, columns: dict[Gate, Column], rows: list[TraceRow]) -> None:
        if self.first_breach or not self._breach({gate: worst.reading for gate, worst in self.worst.items()}):
            return
        for index, row in enumerate(rows):
            if breach := self._breach({gate: column[index] for gate, column in columns.items()}):
                self.first_breach = breach, row
                return

    def _breach(self, readings: Mapping[Gate, Any]) -> Breach | None:
        return find_breach(Sample(**{gate.figure: reading for gate, reading in readings.items()}), self.limits)

    def _note_oom_kills(self, rows: list[TraceRow]) -> None:
        for row in rows:
            if self._last_oom_count and (row.elapsed_seconds or 0) < (self._last_oom_count[0].elapsed_seconds or 0):
                self._last_oom_count = self._last_request_id = None  # the guard's events came first; start again
                self.oom_kills.clear()
            self._last_request_id = row.request_id or self._last_request_id
            if row.oom_kills is None:
                continue
            before, request_id = self._last_oom_count or (row, None)
            if row.oom_kills > (before.oom_kills or 0) and len(self.oom_kills) < _MOST_OOM_KILLS:
                self.oom_kills.append(OomKill(before, row, request_id))
            self._last_oom_count = row, self._last_request_id

    def _note_peak(self, figure: str, readings: Sequence[float]) -> None:
        if readings:
            self.peaks[figure] = max(*readings, self.peaks.get(figure, readings[0]))

    def _note_gaps(self, name: str, column: Column, rows: list[TraceRow]) -> None:
        """Notes a gate whose figure was missing for longer than the guard would bear."""
        if None not in column:
            self._missing_since.pop(name, None)
            return
        for reading, row in zip(column, rows, strict=True):
            elapsed_s = row.elapsed_seconds or 0
            if reading is not None:
                self._missing_since.pop(name, None)
            elif elapsed_s - self._missing_since.setdefault(name, elapsed_s) > BLIND_LIMIT_S:
                self.unread.add(name)


def _column(rows: list[TraceRow], figure: str) -> Column:
    return list(map(attrgetter(figure), rows))


def _known(rows: list[TraceRow], figure: str) -> list[Any]:
    return [reading for reading in map(attrgetter(figure), rows) if reading is not None]
