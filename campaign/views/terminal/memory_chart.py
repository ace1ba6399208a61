"""One figure against its limit, in character cells. Each step is drawn from its lowest reading to its highest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from campaign.views.model.series import Extremes
from campaign.views.terminal.output import GUTTER_CELLS, Span, merged
from monitors.gates import Gate
from monitors.sizes import MIB

STEPS_PER_CELL = 2
_DOTS_PER_ROW = 4
_BRAILLE = 0x2800
_BRAILLE_BITS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # left and right, from the bottom up

Steps = Sequence[Extremes | None]  # None is unknown, and stays blank


class _DotScale(NamedTuple):
    bottom: float
    top: float
    rows: int

    def dot(self, value: float) -> int:
        return round((value - self.bottom) / (self.top - self.bottom) * (self.rows * _DOTS_PER_ROW - 1))


def chart(gate: Gate, steps: Steps, limit: float | None, *, rows: int, unicode: bool) -> Iterator[list[Span]]:
    """So many rows of chart, top first. The limit is a red line, and so is whatever went beyond it."""
    values = [point.value for step in steps if step for point in step]
    if limit is not None:
        values.append(limit)
    scale = _DotScale(min([0, *values]), max([_lowest_top(gate), *values]), rows)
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
        tick, upright = "\u2524\u2502" if unicode else "||"
        plot = [limit_cell if row == limit_row else (" ", "")] * (len(steps) // STEPS_PER_CELL)
        for column in range(len(plot)):
            if dots := cells.get((row, column)):
                plot[column] = _glyph(dots, unicode=unicode), "red" if column in beyond else "cyan"
        gutter = (f"{label:>{GUTTER_CELLS - 2}} ", "red" if row == limit_row else "dim")
        yield [gutter, (tick if label else upright, "dim"), *merged(plot)]


def _lowest_top(gate: Gate) -> float:
    """What the axis reaches even if the readings do not."""
    if gate.is_floor:
        return 100
    return 1 if gate.is_percent else MIB


def later_of(step: Extremes) -> float:
    """Whichever of a step's lowest and highest readings came last."""
    return max(step, key=lambda point: point.elapsed_s).value


def _cells(steps: Steps, scale: _DotScale) -> dict[tuple[int, int], set[tuple[int, int]]]:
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
