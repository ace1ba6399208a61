"""A timeline in character cells: a row for each chunk, or two lanes for them all."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

from campaign.views.model.phrases import MS
from campaign.views.model.timeline import Step, Timeline
from campaign.views.terminal.output import Screen, Span
from campaign.views.terminal.watch_chart import GUTTER_CELLS, merged

_MOST_ROWS, _MOST_COLUMNS = 16, 140
_GLYPHS = {  # in Unicode and in ASCII, and the style
    "ready": ("\u2502", "|", "bold"),
    "waits": ("\u00b7", ".", "dim"),
    "plays": ("\u2501", "=", "cyan"),
    "stall": ("x", "x", "red"),
    "decodes": ("~", "~", "yellow"),
}


class _Lane:
    def __init__(self, timeline: Timeline, cells: int, *, unicode: bool) -> None:
        self._per_ms, self._unicode = cells / timeline.end_ms, unicode
        self.cells: list[Span] = [(" ", "")] * cells

    def mark(self, kind: str, from_ms: float, until_ms: float) -> None:
        """At least one cell, so that a short stall shows."""
        first, last = (min(len(self.cells) - 1, int(ms * self._per_ms)) for ms in (from_ms, until_ms))
        self.cells[first : last + 1] = [_glyph(kind, unicode=self._unicode)] * (last + 1 - first)

    def play(self, steps: Sequence[Step]) -> None:
        self.mark("plays", steps[0].plays_ms, steps[-1].ends_ms)
        for step in steps:
            if step.stall_ms:
                self.mark("stall", step.plays_ms - step.stall_ms, step.plays_ms)


def _glyph(kind: str, *, unicode: bool) -> Span:
    return _GLYPHS[kind][0 if unicode else 1], _GLYPHS[kind][2]


def show_cells(screen: Screen, lay_out: Callable[..., Iterable[list[Span]]], timeline: Timeline) -> None:
    """`lay_out` is `chunk_rows` or `lanes`."""
    columns = min(_MOST_COLUMNS, shutil.get_terminal_size().columns)
    for line in lay_out(timeline, columns, unicode=screen.draws_unicode):
        screen.write("".join(screen.styled(*span) for span in line).rstrip() + "\n")


def chunk_rows(timeline: Timeline, columns: int, *, unicode: bool) -> Iterator[list[Span]]:
    steps, stride = timeline.steps, math.ceil(len(timeline.steps) / _MOST_ROWS)
    names = [
        f"{n + 1}-{last}" if (last := min(n + stride, len(steps))) > n + 1 else str(last)
        for n in range(0, len(steps), stride)
    ]
    width = max(len("Chunk"), *map(len, names))
    head = f"{'Chunk':<{width}} {'ready':>9} {'stall':>9}  "
    cells = max(10, columns - len(head) - 1)
    yield [(head + _axis(timeline, cells), "dim")]
    for place, name in enumerate(names):
        group, lane = steps[place * stride : (place + 1) * stride], _Lane(timeline, cells, unicode=unicode)
        first, stall_ms = group[0], sum(step.stall_ms for step in group)
        if timeline.is_heard:
            lane.mark("waits", first.ready_ms, first.plays_ms)
            if first.arrived_ms < first.ready_ms:
                lane.mark("decodes", first.arrived_ms, first.ready_ms)
        lane.mark("ready", first.ready_ms, first.ready_ms)
        if timeline.is_heard:
            lane.play(group)
        stall = MS.format(max(1, stall_ms)) if stall_ms else ""
        yield [(f"{name:<{width}} {MS.format(first.ready_ms):>9} ", ""), (f"{stall:>9}  ", "red"), *merged(lane.cells)]
    was_decoded = any(step.arrived_ms < step.ready_ms for step in steps)
    kinds = [kind for kind in _GLYPHS if kind == "ready" or (timeline.is_heard and (kind != "decodes" or was_decoded))]
    legend = [span for kind in kinds for span in (_glyph(kind, unicode=unicode), (f" {kind}  ", "dim"))]
    yield [(" " * len(head), ""), *legend]


def lanes(timeline: Timeline, columns: int, *, unicode: bool) -> list[list[Span]]:
    """When chunks were ready, above what a listener heard."""
    end = f" {timeline.end_ms / 1000:,.1f} s"
    ready, heard = (_Lane(timeline, max(1, columns - GUTTER_CELLS - len(end) - 1), unicode=unicode) for _ in range(2))
    for step in timeline.steps:
        ready.mark("ready", step.ready_ms, step.ready_ms)
    if timeline.is_heard:
        heard.mark("waits", 0, timeline.steps[0].plays_ms)
        heard.play(timeline.steps)
    return [
        [(f"{'chunks':>{GUTTER_CELLS - 2}}  ", "dim"), *merged(ready.cells)],
        [(f"{'playback':>{GUTTER_CELLS - 2}}  ", "dim"), *merged(heard.cells), (end, "dim")],
    ]


def _axis(timeline: Timeline, cells: int) -> str:
    return "0" + f"{timeline.end_ms / 1000:,.2f} s".rjust(cells - 1)
