"""Where the marks of a timeline go: audio received and audio played, against time. Its size is bounded by its grid."""

from collections.abc import Iterable
from typing import NamedTuple

from campaign.views.html.memory_chart import Band, Mark, round_steps
from campaign.views.model.timeline import Timeline

HEIGHT = 120
_COLUMNS = 500


class TimelineChart(NamedTuple):
    received: str  # SVG paths
    arrived: str | None  # codes, before we decoded them
    played: str | None
    safe: str | None  # a player that waits just long enough never to stall
    stalls: list[Band]
    sound_x: float | None
    levels: list[Mark]
    times: list[Mark]
    height: int = HEIGHT


def timeline_chart(timeline: Timeline) -> TimelineChart:
    chunks = timeline.chunks
    end_ms, top_ms = timeline.end_ms * 1.01, max(1, timeline.audio_ms) * 1.04  # with a margin

    def x(ms: float) -> float:
        return round(_COLUMNS * min(1, max(0, ms / end_ms))) * 100 / _COLUMNS

    def y(audio_ms: float) -> float:
        return round(HEIGHT * (1 - audio_ms / top_ms), 1)

    def stairs(times_ms: Iterable[float]) -> str:
        heights = {x(ms): y(chunk.audio_before_ms + chunk.audio_ms) for ms, chunk in zip(times_ms, chunks, strict=True)}
        return f"M0 {HEIGHT}" + "".join(f"H{at:g}V{height:g}" for at, height in heights.items()) + "H100"

    def line(points: list[tuple[float, float]]) -> str:
        heights = {x(ms): y(audio_ms) for ms, audio_ms in points}
        return "M" + "L".join(f"{at:g} {height:g}" for at, height in heights.items())

    stalled = [chunk for chunk in chunks if chunk.stall_ms]
    stalls = [(chunk.plays_ms - chunk.stall_ms, chunk.plays_ms) for chunk in stalled]
    pauses = [(ms, chunk.audio_before_ms) for chunk, stall in zip(stalled, stalls, strict=True) for ms in stall]
    last = (chunks[-1].ends_ms, timeline.audio_ms)
    return TimelineChart(
        received=stairs(chunk.ready_ms for chunk in chunks),
        arrived=stairs(chunk.arrived_ms for chunk in chunks) if timeline.was_decoded else None,
        played=line([(chunks[0].plays_ms, 0), *pauses, last]) if timeline.is_heard else None,
        safe=line([(timeline.safe_start_ms, 0), last]) if stalled else None,
        stalls=_bands([(x(start_ms), x(until_ms)) for start_ms, until_ms in stalls]),
        sound_x=None if timeline.sound_ms is None else x(timeline.sound_ms),
        levels=[Mark(y=y(ms), label=f"{ms / 1000:g} s") for ms in round_steps(top_ms, count=3)],
        times=[Mark(x=x(ms), label=f"{ms / 1000:g} s") for ms in round_steps(end_ms, count=6)],
    )


def _bands(stretches: list[tuple[float, float]]) -> list[Band]:
    """A band for each stretch. Those that touch become one, and none is too thin to see."""
    cell = 100 / _COLUMNS
    covered: set[int] = set()
    for left, right in stretches:
        first = round(left / cell)
        covered.update(range(first, max(first + 1, round(right / cell))))
    starts = sorted(column for column in covered if column - 1 not in covered)
    ends = sorted(column + 1 for column in covered if column + 1 not in covered)
    return [
        Band(round(start * cell, 1), round((end - start) * cell, 1), "stall")
        for start, end in zip(starts, ends, strict=True)
    ]
