"""Where the marks of a timeline go: audio received and audio played, against time. Its size is bounded by its grid."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from campaign.views.html.report_chart import Band, Mark, round_steps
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
    steps, end_ms, top_ms = timeline.steps, timeline.end_ms * 1.01, max(1, timeline.audio_ms) * 1.04

    def x(ms: float) -> float:
        return round(_COLUMNS * min(1, max(0, ms / end_ms))) * 100 / _COLUMNS

    def y(audio_ms: float) -> float:
        return round(HEIGHT * (1 - audio_ms / top_ms), 1)

    def stairs(times_ms: Iterable[float]) -> str:
        heights = {x(ms): y(step.audio_before_ms + step.audio_ms) for ms, step in zip(times_ms, steps, strict=True)}
        return f"M0 {HEIGHT}" + "".join(f"H{at:g}V{height:g}" for at, height in heights.items()) + "H100"

    def line(points: list[tuple[float, float]]) -> str:
        return "M" + "L".join(f"{at:g} {height:g}" for at, height in {x(ms): y(a) for ms, a in points}.items())

    stalled = [step for step in steps if step.stall_ms]
    pauses = [(ms, step.audio_before_ms) for step in stalled for ms in (step.plays_ms - step.stall_ms, step.plays_ms)]
    last = (steps[-1].ends_ms, timeline.audio_ms)
    was_decoded = any(step.arrived_ms < step.ready_ms for step in steps)
    return TimelineChart(
        received=stairs(step.ready_ms for step in steps),
        arrived=stairs(step.arrived_ms for step in steps) if was_decoded else None,
        played=line([(steps[0].plays_ms, 0), *pauses, last]) if timeline.is_heard else None,
        safe=line([(timeline.safe_start_ms, 0), last]) if stalled else None,
        stalls=_bands([(x(step.plays_ms - step.stall_ms), x(step.plays_ms)) for step in stalled]),
        sound_x=None if timeline.sound_ms is None else x(timeline.sound_ms),
        levels=[Mark(y=y(ms), label=f"{ms / 1000:g} s") for ms in round_steps(top_ms, count=3)],
        times=[Mark(x=x(ms), label=f"{ms / 1000:g} s") for ms in round_steps(end_ms, count=6)],
    )


def _bands(stretches: list[tuple[float, float]]) -> list[Band]:
    """Those that touch become one, and none is too thin to see."""
    cell = 100 / _COLUMNS
    covered = sorted(
        {n for a, b in stretches for n in range(round(a / cell), max(round(a / cell) + 1, round(b / cell)))}
    )
    runs = ([n for _, n in run] for _, run in groupby(enumerate(covered), lambda pair: pair[1] - pair[0]))
    return [Band(round(run[0] * cell, 1), round(len(run) * cell, 1), "stall") for run in runs]
