"""Where the marks of the memory-against-latency chart go. Across is a percentage; down is in pixels.

Names stand in a column beside the plot, a row for each, so no label can cover another or be crossed by a line.
"""

from typing import NamedTuple

from campaign.comparison.measures import MEMORY, START
from campaign.comparison.model import ComparedConfiguration, Comparison
from campaign.views.html.memory_chart import Mark, levels_of, round_steps
from monitors.gates import SERVER

_LEAST_HEIGHT, _ROW_PX = 220, 40


class Dot(NamedTuple):
    """One configuration on the chart."""

    entry: ComparedConfiguration
    x: float | None  # None: it has no playback start, or only one from a busy host
    y: float
    label_y: float
    words: str


class TradeOff(NamedTuple):
    dots: list[Dot]  # from the top down
    levels: list[Mark]
    times: list[Mark]
    unplaced: list[str]
    height: int


def trade_off(comparison: Comparison) -> TradeOff | None:
    """Peak memory against playback start. None if no configuration's memory was measured."""
    entries = comparison.configurations
    placed = [
        (entry, memory, _start_ms(entry)) for entry in entries if (memory := entry.figures[MEMORY.key]) is not None
    ]
    if not placed:
        return None
    height = max(_LEAST_HEIGHT, _ROW_PX * len(placed))
    top, levels = levels_of(SERVER, max(memory for _, memory, _ in placed), count=4)
    end_ms = 1.15 * max(1, *(start or 0 for *_, start in placed))
    dots = []
    for row, (entry, memory, start) in enumerate(sorted(placed, key=lambda point: -point[1])):
        x = None if start is None else round(100 * start / end_ms, 2)
        lacking = "busy host" if entry.timed_on_busy_host else "no timing"
        words = f"{MEMORY.show(memory)}, {lacking if start is None else START.show(start)}"
        if not entry.complete_runs:
            words = f"incomplete: {words}"
        label_y = round(height * (row + 0.5) / len(placed), 1)
        dots.append(Dot(entry, x, round(height * (1 - memory / top), 1), label_y, words))
    return TradeOff(
        dots,
        [Mark(y=round(height * (1 - amount / top), 1), label=label) for amount, label in levels],
        [Mark(x=round(100 * ms / end_ms, 2), label=f"{ms:,g} ms") for ms in round_steps(end_ms, count=3)],
        [entry.name for entry in entries if entry.figures[MEMORY.key] is None],
        height,
    )


def _start_ms(entry: ComparedConfiguration) -> float | None:
    return None if entry.timed_on_busy_host else entry.figures[START.key]
