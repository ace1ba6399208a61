"""A timeline in character cells: a row for each chunk, or two lanes for them all."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

from campaign.views.model.timeline import PlayedChunk, Timeline
from campaign.views.terminal.output import GUTTER_CELLS, Screen, Span, merged
from campaign.views.text import MS

_MOST_ROWS, _MOST_COLUMNS = 16, 140
_GLYPHS = {  # in Unicode and in ASCII, and the style
    "ready": ("\u2502", "|", "bold"),
    "waits": ("\u00b7", ".", "dim"),
    "plays": ("\u2501", "=", "cyan"),
    "stall": ("x", "x", "red"),
    "decodes": ("~", "~", "yellow"),
}


class _Lane:
    """One row of cells, which spans the whole timeline."""

    def __init__(self, timeline: Timeline, cells: int, *, unicode: bool) -> None:
        self._per_ms, self._unicode = cells / timeline.end_ms, unicode
        self.cells: list[Span] = [(" ", "")] * cells

    def mark(self, kind: str, from_ms: float, until_ms: float) -> None:
        """Draws over a stretch of time. It takes at least one cell, so that a short stall shows."""
        first, last = (min(len(self.cells) - 1, int(ms * self._per_ms)) for ms in (from_ms, until_ms))
        self.cells[first : last + 1] = [_glyph(kind, unicode=self._unicode)] * (last + 1 - first)

    def play(self, chunks: Sequence[PlayedChunk]) -> None:
        self.mark("plays", chunks[0].plays_ms, chunks[-1].ends_ms)
        for chunk in chunks:
            if chunk.stall_ms:
                self.mark("stall", chunk.plays_ms - chunk.stall_ms, chunk.plays_ms)


def _glyph(kind: str, *, unicode: bool) -> Span:
    in_unicode, in_ascii, style = _GLYPHS[kind]
    return in_unicode if unicode else in_ascii, style


def show_timeline(screen: Screen, lay_out: Callable[..., Iterable[list[Span]]], timeline: Timeline) -> None:
    """Prints a timeline. `lay_out` is `chunk_rows` or `lanes`."""
    columns = min(_MOST_COLUMNS, shutil.get_terminal_size().columns)
    for line in lay_out(timeline, columns, unicode=screen.draws_unicode):
        screen.spans(line)


def chunk_rows(timeline: Timeline, columns: int, *, unicode: bool) -> Iterator[list[Span]]:
    """A row for each chunk, or for each few of very many, between an axis and a legend."""
    chunks = timeline.chunks
    stride = math.ceil(len(chunks) / _MOST_ROWS)
    numbers = [(start + 1, min(start + stride, len(chunks))) for start in range(0, len(chunks), stride)]
    names = [f"{first}-{last}" if last > first else str(last) for first, last in numbers]
    width = max(len("Chunk"), *map(len, names))
    head = f"{'Chunk':<{width}} {'ready':>9} {'stall':>9}  "
    cells = max(10, columns - len(head) - 1)
    yield [(head + _axis(timeline, cells), "dim")]
    for place, name in enumerate(names):
        group = chunks[place * stride : (place + 1) * stride]
        lane = _Lane(timeline, cells, unicode=unicode)
        first, stall_ms = group[0], sum(chunk.stall_ms for chunk in group)
        if timeline.is_heard:
            lane.mark("waits", first.ready_ms, first.plays_ms)
            if first.arrived_ms < first.ready_ms:
                lane.mark("decodes", first.arrived_ms, first.ready_ms)
        lane.mark("ready", first.ready_ms, first.ready_ms)
        if timeline.is_heard:
            lane.play(group)
        stall = MS.format(max(1, stall_ms)) if stall_ms else ""
        yield [(f"{name:<{width}} {MS.format(first.ready_ms):>9} ", ""), (f"{stall:>9}  ", "red"), *merged(lane.cells)]
    kinds = ["ready", "waits", "plays", "stall"] if timeline.is_heard else ["ready"]
    if timeline.is_heard and timeline.was_decoded:
        kinds.append("decodes")
    legend = [span for kind in kinds for span in (_glyph(kind, unicode=unicode), (f" {kind}  ", "dim"))]
    yield [(" " * len(head), ""), *legend]


def lanes(timeline: Timeline, columns: int, *, unicode: bool) -> list[list[Span]]:
    """When chunks were ready, above what a listener heard."""
    end = f" {timeline.end_ms / 1000:,.1f} s"
    cells = max(1, columns - GUTTER_CELLS - len(end) - 1)
    ready, heard = _Lane(timeline, cells, unicode=unicode), _Lane(timeline, cells, unicode=unicode)
    for chunk in timeline.chunks:
        ready.mark("ready", chunk.ready_ms, chunk.ready_ms)
    if timeline.is_heard:
        heard.mark("waits", 0, timeline.chunks[0].plays_ms)
        heard.play(timeline.chunks)
    return [
        [(f"{'chunks':>{GUTTER_CELLS - 2}}  ", "dim"), *merged(ready.cells)],
        [(f"{'playback':>{GUTTER_CELLS - 2}}  ", "dim"), *merged(heard.cells), (end, "dim")],
    ]


def _axis(timeline: Timeline, cells: int) -> str:
    return "0" + f"{timeline.end_ms / 1000:,.2f} s".rjust(cells - 1)
