"""Where the marks go of memory against length and against listeners. Across is a percentage, on a scale of ratios."""

import math
from typing import NamedTuple

from campaign.views.html.memory_chart import Mark, levels_of
from campaign.views.model.assessment import AssessmentView
from campaign.views.model.capacity import Ladder, ladders_of
from monitors.gates import SERVER

_HEIGHT = 170
_MARGIN_PERCENT = 3
_MOST_TICKS = 6
_TONES = ("live", "plain", "warn")


class ProbeDot(NamedTuple):
    x: float
    y: float
    label: str
    status: str


class Curve(NamedTuple):
    title: str
    tone: str
    path: str  # in SVG
    dots: list[ProbeDot]


class CapacityPlot(NamedTuple):
    across: str
    height: int
    curves: list[Curve]
    levels: list[Mark]
    ticks: list[Mark]
    limit: Mark | None


def capacity_plots(assessment: AssessmentView) -> list[CapacityPlot]:
    """A plot for length and one for listeners, on one scale of memory. None of what has no memory measured."""
    ladders = [
        ladder._replace(steps=steps)
        for ladder in (ladders_of(assessment.capacity) if assessment.capacity else ())
        if (steps := [(level, probe) for level, probe in ladder.steps if (probe.memory_bytes or 0) > 0])
    ]
    most = max((probe.memory_bytes or 0 for ladder in ladders for _, probe in ladder.steps), default=0)
    limit = next((gate.limit for gate in assessment.resource_gate.gates if gate.name == SERVER.name), None)
    limit = limit if limit and 0 < limit < 2 * most else None  # one far above would flatten the curves
    by_axis = [[ladder for ladder in ladders if ladder.across == across] for across in ("characters", "listeners")]
    return [_plot(alike, max(most, limit or 0), limit) for alike in by_axis if alike]


def _plot(ladders: list[Ladder], most_bytes: float, limit_bytes: float | None) -> CapacityPlot:
    top, levels = levels_of(SERVER, most_bytes, count=4)
    first = min(ladder.steps[0][0] for ladder in ladders)
    doublings = max(1, math.log2(max(ladder.steps[-1][0] for ladder in ladders) / first))

    def x(level: float) -> float:
        return round(_MARGIN_PERCENT + (100 - 2 * _MARGIN_PERCENT) * math.log2(level / first) / doublings, 2)

    def y(size: float | None) -> float:
        return round(_HEIGHT * (1 - (size or 0) / top), 1)

    curves = []
    for place, ladder in enumerate(ladders):
        dots = [
            ProbeDot(x(level), y(probe.memory_bytes), f"{probe.name}: {probe.message or probe.status}", probe.status)
            for level, probe in ladder.steps
        ]
        path = "M" + "L".join(f"{dot.x:g} {dot.y:g}" for dot in dots)
        curves.append(Curve(ladder.title, _TONES[place % len(_TONES)], path, dots))
    ticks = [first * 2**step for step in range(0, int(doublings) + 1, math.ceil((doublings + 1) / _MOST_TICKS))]
    return CapacityPlot(
        ladders[0].across,
        _HEIGHT,
        curves,
        levels=[Mark(y=y(size), label=label) for size, label in levels],
        ticks=[Mark(x=x(level), label=f"{level:,}") for level in ticks],
        limit=Mark(y=y(limit_bytes), label=f"limit {SERVER.show(limit_bytes)}") if limit_bytes else None,
    )
