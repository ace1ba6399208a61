"""A trace of any length, thinned for drawing: bounded memory, fed as it grows, and every peak kept."""

from collections.abc import Iterable, Mapping
from itertools import groupby, islice
from math import isnan
from operator import itemgetter
from typing import Any, NamedTuple

from monitors.gates import ALL_GATES, Gate

Row = Mapping[str, Any]

_FIGURES = tuple(gate.figure for gate in ALL_GATES.values())
_FINEST_BUCKET_S = 2**-6  # a power of two, so that doubling never moves a row across an edge
_BATCH_ROWS = 1000
_MOST_SPANS = 2000
_LARGEST = 2.0**70  # comparing with it also rules out NaN and infinity


class Point(NamedTuple):
    elapsed_s: float
    value: float


class Extremes(NamedTuple):
    low: Point
    high: Point


class PhaseSpan(NamedTuple):
    """A phase, or a request within one. It lasts until the next begins."""

    start_s: float
    phase: str | None
    case_id: str | None


class Series:
    """The lowest and highest reading of each figure, in equal buckets of time that double as the trace grows."""

    def __init__(self, *, most_buckets: int = 512) -> None:
        self.rows = 0
        self.end_s = 0.0
        self.spans: list[PhaseSpan] = []  # past 2,000, an even selection of the requests, and every change of phase
        self._most_buckets = most_buckets
        self._width_s = _FINEST_BUCKET_S
        self._buckets: dict[str, dict[int, Extremes | None]] = {figure: {} for figure in _FIGURES}  # None: no reading
        self._mark: tuple[object, object] = (None, None)
        self._spans_seen, self._span_stride = 0, 1

    def extend(self, rows: Iterable[Row]) -> None:
        """Takes in more rows. Those without a usable `elapsed_seconds` cannot be placed, and are left out."""
        placed = filter(_has_a_time, rows)
        while batch := list(islice(placed, _BATCH_ROWS)):
            self.rows += len(batch)
            self.end_s = max(self.end_s, *map(itemgetter("elapsed_seconds"), batch))
            while self.end_s >= self._width_s * self._most_buckets:
                self._widen()
            for index, group in groupby(batch, lambda row: int(row["elapsed_seconds"] / self._width_s)):
                self._fill(index, list(group))
            self._note_spans(batch)

    def extremes(self, figure: str) -> Extremes | None:
        """The lowest and highest reading of the whole trace. None if the figure was never read."""
        return _joined(self._buckets[figure].values())

    def worst(self, gate: Gate) -> float | None:
        """The reading that came nearest to the gate's limit, or went furthest beyond it."""
        extremes = self.extremes(gate.figure)
        if extremes is None:
            return None
        return extremes.low.value if gate.is_floor else extremes.high.value

    def lines(self, figure: str) -> list[list[Point]]:
        """Real readings in order of time, as one line for each stretch in which the figure could be read."""
        buckets = (extremes for _, extremes in sorted(self._buckets[figure].items()))
        return [
            [point for extremes in stretch if extremes for point in sorted(set(extremes))]
            for was_read, stretch in groupby(buckets, bool)
            if was_read
        ]

    def columns(self, figure: str, count: int, *, until_s: float | None = None) -> list[Extremes | None]:
        """The series in `count` equal steps from zero to `until_s` (default: the end). None is unknown.

        A step that falls between two rows repeats the earlier reading.
        """
        step_s = (until_s or self.end_s or 1) / count
        columns: dict[int, Extremes | None] = {}
        carried: dict[int, Extremes | None] = {}  # what each column hands on to empty ones after it
        for index, extremes in sorted(self._buckets[figure].items()):
            for point in sorted(extremes) if extremes else [None]:
                at_s = point.elapsed_s if point else index * self._width_s
                place = min(count - 1, int(at_s / step_s))
                carried[place] = Extremes(point, point) if point else None
                columns[place] = _joined((columns.get(place), carried[place]))
        filled, last = [], None
        for place in range(count):
            filled.append(columns.get(place, last if place * step_s <= self.end_s else None))
            last = carried.get(place, last)
        return filled

    def _fill(self, index: int, rows: list[Row]) -> None:
        for figure, buckets in self._buckets.items():
            buckets[index] = _joined((buckets.get(index), _extremes_in(rows, figure)))

    def _widen(self) -> None:
        self._width_s *= 2
        for figure, buckets in self._buckets.items():
            halves = {index // 2 for index in buckets}
            self._buckets[figure] = {i: _joined((buckets.get(2 * i), buckets.get(2 * i + 1))) for i in halves}

    def _note_spans(self, rows: list[Row]) -> None:
        for row in rows:
            phase, case_id = mark = row.get("phase"), row.get("case_id")
            if mark == self._mark:
                continue
            is_new_phase = phase != self._mark[0] or phase == "load"
            self._mark = mark
            if case_id is None and not is_new_phase:  # the moment between two requests
                continue
            self._spans_seen += 1
            if is_new_phase or self._spans_seen % self._span_stride == 0:
                self.spans.append(PhaseSpan(row["elapsed_seconds"], phase, case_id))
            if len(self.spans) > _MOST_SPANS:
                self._thin_spans()

    def _thin_spans(self) -> None:
        spans = self.spans
        self._span_stride *= 2
        kept = [
            span
            for n, span in enumerate(spans)
            if n % 2 == 0 or span.phase != spans[n - 1].phase or span.phase == "load"
        ]
        self.spans = kept if len(kept) < _MOST_SPANS * 3 / 4 else spans[::2]  # even if every row is a new phase


def _has_a_time(row: Row) -> bool:
    at_s = row.get("elapsed_seconds", "")
    return type(at_s) in (int, float) and 0 <= at_s < _LARGEST


def _extremes_in(rows: list[Row], figure: str) -> Extremes | None:
    values: list[Any] = [row.get(figure) for row in rows]
    kinds, readings = set(map(type, values)), values
    if kinds.isdisjoint((int, float)):
        return None
    # Judging all at once spares a long trace a test of each reading.
    if not (kinds <= {int, float} and -_LARGEST < min(values) <= max(values) < _LARGEST and not isnan(sum(values))):
        values = [value if type(value) in (int, float) and -_LARGEST < value < _LARGEST else None for value in values]
        if not (readings := [value for value in values if value is not None]):
            return None
    low, high = (Point(rows[values.index(value)]["elapsed_seconds"], value) for value in (min(readings), max(readings)))
    return Extremes(low, high)


def _joined(parts: Iterable[Extremes | None]) -> Extremes | None:
    known = [part for part in parts if part]
    if len(known) < 2:
        return known[0] if known else None
    return Extremes(
        min((part.low for part in known), key=lambda point: point.value),
        max((part.high for part in known), key=lambda point: point.value),
    )
