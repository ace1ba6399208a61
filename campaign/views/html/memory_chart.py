"""Where the marks of a run's memory chart go. Across is a percentage, to fit any width; down is in pixels."""

import math
from itertools import chain, groupby, repeat
from typing import NamedTuple

from campaign.views.model.gates import GateLine, gates_of
from campaign.views.model.progress import figure_in
from campaign.views.model.run import RunView
from campaign.views.model.series import PhaseSpan, Point
from campaign.views.text import clock
from monitors.gates import Gate
from monitors.sizes import GIB, MIB

_LEAD_HEIGHT, _HEIGHT = 170, 84
_MOST_BANDS = 150
_TIME_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_PHASES = {
    "startup": "start-up",
    "cold": "cold",
    "warm": "cases",
    "trial": "trials",
    "setup": "setup",
    "probe": "probe",
}
_PERCENT_PER_LETTER = 0.7  # at the width of a laptop's window


class Mark(NamedTuple):
    """A labelled place on a chart."""

    x: float = 0
    y: float = 0
    label: str = ""


class Band(NamedTuple):
    """A labelled stretch across a chart."""

    x: float
    width: float
    label: str


class GatePlot(NamedTuple):
    line: GateLine
    height: int
    strokes: list[str]  # SVG paths; none if the figure was never read
    fills: list[str]
    levels: list[Mark]
    limit_y: float | None
    breach: Mark | None


class MemoryChart(NamedTuple):
    panels: list[GatePlot]
    cases: list[Band]
    stages: list[Band]  # start-up, the cold request, then each category
    times: list[Mark]


class _PlotScale(NamedTuple):
    end_s: float
    low: float
    high: float
    height: int

    def x(self, elapsed_s: float) -> float:
        return round(100 * min(1, max(0, elapsed_s / self.end_s)), 2)

    def y(self, value: float) -> float:
        return round(self.height * (self.high - value) / (self.high - self.low), 1)


def memory_chart(run: RunView) -> MemoryChart:
    """A plot for each gate, with the cases and stages of the run marked along the time that they share."""
    end_s = max(run.series.end_s, 1) * 1.01  # room for a mark on the last row
    heights = chain([_LEAD_HEIGHT], repeat(_HEIGHT))
    panels = [_panel(run, line, end_s, height) for line, height in zip(gates_of(run), heights, strict=False)]
    across = _PlotScale(end_s, 0, 1, 0)
    spans = run.series.spans
    stride = len(spans) // _MOST_BANDS + 1
    names = [
        (span.start_s, f"from {_name(span)}" if stride > 1 and span.phase == "warm" else _name(span))
        for place, span in enumerate(spans)
        if place % stride == 0 or span.phase in ("trial", "load", "probe")
    ]
    by_stage = groupby(spans, lambda span: _stage(run, span))
    stages = [(next(group).start_s, stage) for stage, group in by_stage]
    labelled = [_fitted(band) for band in _bands(stages, run, across) if band.label and band.width >= 1]
    return MemoryChart(panels, _bands(names, run, across), labelled, _times(across))


def _fitted(band: Band) -> Band:
    """The band, with its label cut to its width."""
    room = int(band.width / _PERCENT_PER_LETTER) - 1
    if len(band.label) <= room:
        return band
    return band._replace(label=band.label[: room - 1] + "\u2026" if room > 3 else "")


def _name(span: PhaseSpan) -> str:
    """The case, the trial or the load phase, or else the phase."""
    return span.case_id if span.phase in ("warm", "trial", "load", "size") and span.case_id else str(span.phase)


def _stage(run: RunView, span: PhaseSpan) -> str:
    if span.phase in ("load", "size"):
        return span.case_id or span.phase
    category = run.cases.category_of(span.case_id) if span.phase == "warm" else None
    return category or _PHASES.get(span.phase or "", "")


def _bands(starts: list[tuple[float, str]], run: RunView, scale: _PlotScale) -> list[Band]:
    edges = [scale.x(start_s) for start_s, _ in starts] + [scale.x(run.series.end_s)]
    return [Band(edges[n], round(max(0, edges[n + 1] - edges[n]), 2), label) for n, (_, label) in enumerate(starts)]


def _times(scale: _PlotScale) -> list[Mark]:
    step_s = next((s for s in _TIME_STEPS_S if scale.end_s / s <= 7), math.ceil(scale.end_s / 6 / 3600) * 3600)
    return [Mark(x=scale.x(at_s), label=clock(at_s)) for at_s in range(0, int(scale.end_s * 0.97) + 1, step_s)]


def _panel(run: RunView, line: GateLine, end_s: float, height: int) -> GatePlot:
    # Where the assessment has no figure, the trace's is not the server's: it is a launcher's, say.
    lines = [] if line.worst is None else run.series.lines(line.gate.figure)
    if not lines:
        return GatePlot(line, 0, [], [], [], None, None)
    breach = _breach(run, line)
    values = [point.value for points in lines for point in points]
    values += [value for value in (line.limit, breach and breach.value) if value is not None]
    high, levels = levels_of(line.gate, max(values), count=4 if height == _LEAD_HEIGHT else 2)
    scale = _PlotScale(end_s, min(0, *values), high, height)
    strokes = ["M" + "L".join(f"{scale.x(at_s):g} {scale.y(value):g}" for at_s, value in points) for points in lines]
    return GatePlot(
        line,
        height,
        strokes=[f"{stroke}h0" for stroke in strokes],  # so that a lone reading shows as a dot
        fills=[
            f"{stroke}V{scale.y(0):g}H{scale.x(points[0].elapsed_s):g}Z"
            for stroke, points in zip(strokes, lines, strict=True)
        ],
        levels=[Mark(y=scale.y(v), label=label) for v, label in levels if v in (0, high) or scale.low > -high],
        limit_y=None if line.limit is None else scale.y(line.limit),
        breach=_breach_mark(breach, scale) if breach else None,
    )


def _breach_mark(breach: Point, scale: _PlotScale) -> Mark:
    return Mark(scale.x(breach.elapsed_s), scale.y(breach.value), f"breach at {clock(breach.elapsed_s)}")


def _breach(run: RunView, line: GateLine) -> Point | None:
    if line.status != "fail":
        return None
    if run.assessment:
        breach = run.assessment.resource_gate.breach
        if breach.gate != line.gate.name:
            return None
        at_s, value = breach.elapsed_seconds, breach.observed
    else:
        row = run.progress.stop.row if run.progress.stop else None
        at_s, value = row["elapsed_seconds"] if row else None, figure_in(row, line.gate)
    return None if at_s is None or value is None else Point(at_s, value)


def levels_of(gate: Gate, highest: float, *, count: int) -> tuple[float, list[tuple[float, str]]]:
    """The top of the axis, and round values to rule across it."""
    if gate.is_floor:
        return max(100, highest), [(percent, f"{percent}%") for percent in range(0, 101, 100 // count)]
    if gate.is_percent:
        top = max(highest * 1.14, 1)
        return top, [(percent, f"{percent:g}%") for percent in round_steps(top, count=count)]
    unit, name = (GIB, "GiB") if highest >= 4 * GIB else (MIB, "MiB")
    top = max(highest * 1.14, MIB) / unit
    return top * unit, [(step * unit, f"{step:g} {name}" if step else "0") for step in round_steps(top, count=count)]


def round_steps(top: float, *, count: int) -> list[float]:
    """Zero, and at most `count` round values up to `top`."""
    decade = 10 ** math.floor(math.log10(top / (count + 1)))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if top / (decade * factor) < count + 1)
    return [n * step for n in range(int(top / step) + 1)]
