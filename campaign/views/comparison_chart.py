"""Where the marks of the memory-against-latency chart go. Across is a percentage; down is in pixels."""

import math
from typing import NamedTuple

from campaign.quality.comparison_model import Comparison, Configuration
from campaign.quality.measures import MEMORY, START
from campaign.views.report_chart import Mark, levels_of, round_steps
from monitors.gates import SERVER

HEIGHT = 260
_LINE_PX = 15
_LABEL_REACH = 9  # percent across within which two numbers could collide, on a phone


class Dot(NamedTuple):
    number: int  # its row in the table
    entry: Configuration
    x: float | None  # None: no case finished, so it has no latency
    y: float
    label_y: float
    words: str


class TradeOff(NamedTuple):
    dots: list[Dot]
    levels: list[Mark]
    times: list[Mark]
    unplaced: list[str]
    height: int = HEIGHT


def trade_off(comparison: Comparison) -> TradeOff | None:
    entries = list(enumerate(comparison.configurations, 1))
    placed = [(n, e, memory, e.figures[START.key]) for n, e in entries if (memory := e.figures[MEMORY.key]) is not None]
    if not placed:
        return None
    top, levels = levels_of(SERVER, max(memory for _, _, memory, _ in placed), count=4)
    end_ms = 1.15 * max(1, *(start or 0 for *_, start in placed))
    dots: list[Dot] = []
    for number, entry, memory, start in sorted(placed, key=lambda point: -point[2]):
        x, y = None if start is None else round(100 * start / end_ms, 2), round(HEIGHT * (1 - memory / top), 1)
        near = [d.label_y for d in dots if x is not None and d.x is not None and abs(d.x - x) < _LABEL_REACH]
        near += [d.label_y for d in dots if x is None and d.x is None]
        label_y = max(y, max(near, default=-math.inf) + _LINE_PX)
        words = f"{MEMORY.show(memory)}, {'no case finished' if start is None else START.show(start)}"
        dots.append(Dot(number, entry, x, y, label_y, words if entry.complete_runs else f"incomplete, at {words}"))
    return TradeOff(
        dots,
        [Mark(y=round(HEIGHT * (1 - amount / top), 1), label=label) for amount, label in levels],
        [Mark(x=round(100 * ms / end_ms, 2), label=f"{ms:,g} ms") for ms in round_steps(end_ms, count=4)],
        [entry.name for _, entry in entries if entry.figures[MEMORY.key] is None],
    )


def across(change: float) -> float:
    """A change's place on a scale of ratios that runs from half the control's figure to twice it."""
    return round(50 + 50 * math.log2(min(2, max(0.5, 1 + change))), 1)
