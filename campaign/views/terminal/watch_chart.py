"""One figure against its limit, in character cells. Each step is drawn from its lowest reading to its highest."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from campaign.views.model.series import Extremes
from campaign.views.terminal.output import Span
from monitors.gates import Gate
from monitors.sizes import MIB

GUTTER_CELLS = 12
STEPS_PER_CELL = 2
_DOTS_PER_ROW = 4
_BRAILLE = 0x2800
_BRAILLE_BITS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # left and right, from the bottom up

Steps = Sequence[Extremes | None]  # None is unknown, and stays blank


class _Scale(NamedTuple):
    bottom: float
    top: float
    rows: int

    def dot(self, value: float) -> int:
        return round((value - self.bottom) / (self.top - self.bottom) * (self.rows * _DOTS_PER_ROW - 1))


def chart(gate: Gate, steps: Steps, limit: float | None, *, rows: int, unicode: bool) -> Iterator[list[Span]]:
    values = [point.value for step in steps if step for point in step] + ([] if limit is None else [limit])
    scale = _Scale(min([0, *values]), max([100 if gate.is_floor else MIB, *values]), rows)
    labels = {0: scale.bottom, rows - 1: scale.top} if values else {}
    limit_row, limit_cell = None, (" ", "")
    if limit is not None:
        limit_row, height = divmod(scale.dot(limit), _DOTS_PER_ROW)
        labels[limit_row] = limit
        limit_cell = (chr(_BRAILLE + _BRAILLE_BITS[0][height]) if unicode else "=", "red")
    cells = _cells(steps, scale)
    beyond = {
        place // STEPS_PER_CELL
        for place, step in enumerate(steps)
        if step and limit is not None and any(gate.beyond(point.value, limit) for point in step)
    }
    for row in reversed(range(rows)):
        label = gate.show(labels[row]) if row in labels else ""
        edge = ("\u2524" if label else "\u2502") if unicode else "|"
        plot = [
            (_glyph(dots, unicode=unicode), "red" if column in beyond else "cyan")
            if (dots := cells.get((row, column)))
            else (limit_cell if row == limit_row else (" ", ""))
            for column in range(len(steps) // STEPS_PER_CELL)
        ]
        gutter = (f"{label:>{GUTTER_CELLS - 2}} ", "red" if row == limit_row else "dim")
        yield [gutter, (edge, "dim"), *merged(plot)]


def later_of(step: Extremes) -> float:
    return max(step, key=lambda point: point.elapsed_s).value


def merged(cells: Sequence[Span]) -> list[Span]:
    return [("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1])]


def _cells(steps: Steps, scale: _Scale) -> dict[tuple[int, int], set[tuple[int, int]]]:
    """By row and column, the dots that are lit: each a side and a height."""
    cells: dict[tuple[int, int], set[tuple[int, int]]] = {}
    for place, step in enumerate(steps):
        if step is None:
            continue
        low, high = scale.dot(step.low.value), scale.dot(step.high.value)
        if place and (before := steps[place - 1]):  # reach towards it, so that a jump is a line
            last = scale.dot(later_of(before))
            low, high = min(low, last + 1), max(high, last - 1)
        column, side = divmod(place, STEPS_PER_CELL)
        for dot in range(low, high + 1):
            row, height = divmod(dot, _DOTS_PER_ROW)
            cells.setdefault((row, column), set()).add((side, height))
    return cells


def _glyph(dots: set[tuple[int, int]], *, unicode: bool) -> str:
    if unicode:
        return chr(_BRAILLE + sum(_BRAILLE_BITS[side][height] for side, height in dots))
    heights = {height for _, height in dots}
    return "|" if len(heights) > 2 else "_.-'"[max(heights)]
