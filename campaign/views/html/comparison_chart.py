"""Where the marks of the memory-against-latency chart go. Across is a percentage; down is in pixels."""

from typing import NamedTuple

from campaign.comparison.measures import MEMORY, START
from campaign.comparison.model import ComparedConfiguration, Comparison
from campaign.views.html.memory_chart import Mark, levels_of, round_steps
from monitors.gates import SERVER

HEIGHT = 260
_LINE_PX, _FARTHEST_PX = 15, 120
_NUMBER_REACH = 9  # percent across that a dot and its number take, on a phone
_LETTER_REACH = 0.8  # and each letter of a name, on a laptop
_LEFTWARD_FROM = 70  # labels this far across go to the left of their dot
_MOST_NAMED, _LONGEST_NAME = 8, 44


class Dot(NamedTuple):
    """One configuration on the chart."""

    number: int  # its row in the table
    entry: ComparedConfiguration
    x: float | None  # None: it has no playback start, or only one from a busy host
    y: float
    label_y: float
    name: str  # beside its number, where all the names fit
    words: str
    is_labelled: bool = True


class TradeOff(NamedTuple):
    dots: list[Dot]
    levels: list[Mark]
    times: list[Mark]
    unplaced: list[str]
    height: int = HEIGHT


def trade_off(comparison: Comparison) -> TradeOff | None:
    """Peak memory against playback start. None if no configuration's memory was measured."""
    entries = list(enumerate(comparison.configurations, 1))
    placed = [(n, e, memory, _start_ms(e)) for n, e in entries if (memory := e.figures[MEMORY.key]) is not None]
    if not placed:
        return None
    top, levels = levels_of(SERVER, max(memory for _, _, memory, _ in placed), count=4)
    end_ms = 1.15 * max(1, *(start or 0 for *_, start in placed))
    dots = []
    for number, entry, memory, start in sorted(placed, key=lambda point: -point[2]):
        x = None if start is None else round(100 * start / end_ms, 2)
        y = round(HEIGHT * (1 - memory / top), 1)
        lacking = "timed on a busy host" if entry.timed_on_busy_host else "no playback start"
        words = f"{MEMORY.show(memory)}, {lacking if start is None else START.show(start)}"
        if not entry.complete_runs:
            words = f"incomplete, at {words}"
        dots.append(Dot(number, entry, x, y, label_y=y, name="", words=words))
    named = _spaced([dot._replace(name=_name(dot.entry)) for dot in dots]) if len(dots) <= _MOST_NAMED else []
    names_fit = named and all(dot.is_labelled and dot.label_y - dot.y < 1.5 * _LINE_PX for dot in named)
    return TradeOff(
        named if names_fit else _spaced(dots),
        [Mark(y=round(HEIGHT * (1 - amount / top), 1), label=label) for amount, label in levels],
        [Mark(x=round(100 * ms / end_ms, 2), label=f"{ms:,g} ms") for ms in round_steps(end_ms, count=4)],
        [entry.name for _, entry in entries if entry.figures[MEMORY.key] is None],
    )


def _start_ms(entry: ComparedConfiguration) -> float | None:
    return None if entry.timed_on_busy_host else entry.figures[START.key]


def _spaced(dots: list[Dot]) -> list[Dot]:
    """Each label moves down until it covers no dot and no earlier label. In a crowd, some dots go without."""
    taken = [(dot.x, dot.x, dot.y) for dot in dots if dot.x is not None]  # left, right and y
    spaced = []
    for dot in dots:
        at = 100 if dot.x is None else dot.x
        reach = max(_NUMBER_REACH, _LETTER_REACH * (len(dot.name) + 4))
        left, right = (at - reach, at) if at > _LEFTWARD_FROM else (at, at + reach)
        label_y = dot.y
        for used_y in sorted(used_y for a, b, used_y in taken if a < right and left < b):
            label_y = used_y + _LINE_PX if abs(used_y - label_y) < _LINE_PX else label_y
        if round(label_y - dot.y) > _FARTHEST_PX:
            spaced.append(dot._replace(is_labelled=False))
        else:
            taken.append((left, right, label_y))
            spaced.append(dot._replace(label_y=label_y))
    return spaced


def _name(entry: ComparedConfiguration) -> str:
    """Its name for a label. A long one keeps its end, which is where a sweep's cells differ."""
    name = entry.name if len(entry.name) <= _LONGEST_NAME else f"...{entry.name[-_LONGEST_NAME:]}"
    return name if entry.complete_runs else f"{name}, incomplete"
