"""One screenful about a run, laid out for the room that there is. It reads no clock, and writes nothing."""

from dataclasses import dataclass
from functools import lru_cache

from campaign.views.model.cases import CaseList
from campaign.views.model.progress import RunProgress, figure_in
from campaign.views.model.run import RunView
from campaign.views.terminal.memory_chart import STEPS_PER_CELL, Steps, chart, later_of
from campaign.views.terminal.output import GUTTER_CELLS, Span, merged
from campaign.views.terminal.progress import bar, case_counts, limit_words
from campaign.views.terminal.timeline_chart import lanes
from campaign.views.text import UNKNOWN, clock, or_unknown
from monitors.gates import ALL_GATES, GPU, STALL, Gate

Line = list[Span]

_FULL_COLUMNS = 74  # below this, words are left out to keep the figures
_FULL_ROWS = 20  # below this, so are blank lines
_FEWEST_CHART_COLUMNS = 30
_FEWEST_CHART_ROWS, _MOST_CHART_ROWS = 2, 12
_AXIS_SPANS_S = (15, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, 2700, 3600, 5400)


@dataclass(frozen=True)
class Scene:
    """A run at one moment."""

    run: RunView
    progress: RunProgress  # the run's own, or in a replay how far that has got
    is_live: bool
    silent_s: float | None = None  # set once the trace has stopped growing
    replayed_s: float | None = None  # how much of a finished trace is shown so far


def frame(scene: Scene, size: tuple[int, int], *, unicode: bool) -> list[Line]:
    """The whole screen, for a terminal of so many columns and rows."""
    columns, rows = size
    gap: list[Line] = [[]] if rows >= _FULL_ROWS else []
    head = [_title(scene, columns), _cases(scene, columns, unicode=unicode), [_label("Now"), _now(scene)]]
    foot: list[Line] = []
    if scene.is_live and scene.progress.has_streamed and rows >= _FULL_ROWS and columns >= _FULL_COLUMNS:
        foot += _last_case(scene.run.cases, len(scene.run.cases.ended), columns, unicode)
    foot += _failures(scene.progress, room=1 + len(gap))
    foot.append([("q or Ctrl-C leaves; the run goes on" if scene.is_live else "any key skips to the verdict", "dim")])
    middle = charts(scene, (columns, rows - len(head + gap + foot)), unicode=unicode)
    return head + gap + middle + foot


def charts(scene: Scene, size: tuple[int, int], *, unicode: bool) -> list[Line]:
    """A heading for each gate, its chart if there is room, and one time axis for them all."""
    columns, rows = size
    progress, series = scene.progress, scene.run.series
    span_s = _axis_span_s(series.end_s) if scene.is_live else series.end_s or 1
    cells = max(1, columns - GUTTER_CELLS - len(f" {clock(span_s)} "))
    gates = [gate for gate in ALL_GATES.values() if _has_a_heading(scene, gate)]
    drawn = [gate for gate in gates if _is_worth_a_chart(scene, gate)]
    height = min(_MOST_CHART_ROWS, (rows - len(gates) - 1) // max(1, len(drawn)))
    if height < _FEWEST_CHART_ROWS or columns < _FEWEST_CHART_COLUMNS:
        drawn = []
    lines = []
    for gate in gates:
        steps: Steps = series.columns(gate.figure, cells * STEPS_PER_CELL, until_s=span_s)
        reading = figure_in(progress.latest, gate) if scene.is_live else None
        if scene.replayed_s is not None:
            shown = steps[: int(len(steps) * scene.replayed_s / span_s) + 1]
            reading = later_of(shown[-1]) if shown[-1] else None
            steps = [*shown, *[None] * (len(steps) - len(shown))]
        lines.append(_heading(scene, gate, reading, steps, columns))
        if gate in drawn:
            lines += chart(gate, steps, progress.live_limit(gate), rows=height, unicode=unicode)
    return [*lines, _axis(progress, span_s, cells, unicode=unicode)] if drawn else lines


def status_line(scene: Scene) -> str:
    """What the run is doing and how far it has got, for a pipe."""
    counts = "".join(text for text, _ in case_counts(scene.progress))
    return "; ".join(filter(None, (_now(scene)[0], counts, _time_left(scene))))


def _label(word: str) -> Span:
    return word.ljust(7), "bold"


def _title(scene: Scene, columns: int) -> Line:
    mode = ("  live", "green") if scene.is_live else ("  replay", "cyan")
    time = clock(scene.progress.elapsed_s if scene.replayed_s is None else scene.replayed_s)
    line = [(scene.run.arm_name, "bold"), mode, (f" {time}", "")]
    room, run_id = columns - 1 - _width(line), scene.run.name
    return [*line, (run_id.rjust(room), "dim")] if room >= len(run_id) + 2 else line


def _cases(scene: Scene, columns: int, *, unicode: bool) -> Line:
    progress, line = scene.progress, [_label("Cases")]
    if columns >= _FULL_COLUMNS:
        line += [*bar(progress.finished / max(1, progress.expected), 24, "cyan", unicode=unicode), ("  ", "")]
    return [*line, *case_counts(progress), (f"  {_time_left(scene)}".rstrip(), "")]


def _time_left(scene: Scene) -> str:
    progress = scene.progress
    if not scene.is_live or progress.is_ending:
        return ""
    load_s = progress.load.total_s - progress.load.done_s(progress.elapsed_s)
    if progress.finished >= progress.expected:
        after = ", after the trials" if progress.trial else ""
        return f"about {clock(max(1, load_s))} of load left{after}" if load_s > 0 else ""
    left_s = progress.seconds_left([len(case.text or "") for case in scene.run.cases.corpus.values()])
    if left_s is None:
        return "time left unknown"
    return f"about {clock(max(1, left_s + load_s))} left{'' if progress.failed else ', and the trials'}"


def _now(scene: Scene) -> Span:
    progress = scene.progress
    if progress.stop:
        return f"stopped: {progress.stop.message or 'no reason was recorded'}", "red"
    if scene.silent_s is not None and not progress.is_ending:
        return f"no sample for {scene.silent_s:.0f} s; last seen: {progress.activity}", "yellow"
    if progress.in_flight and scene.is_live:
        in_flight_s = max(0, progress.elapsed_s - progress.in_flight.elapsed_s)
        return f"{progress.activity}, in flight for {in_flight_s:.1f} s", ""
    if progress.trial and scene.is_live:
        return f"{progress.activity}, for {clock(max(0, progress.elapsed_s - progress.trial.elapsed_s))}", ""
    return progress.activity, ""


@lru_cache(maxsize=1)  # its chunks are read from the file, and a case changes far less often than the frame
def _last_case(cases: CaseList, count: int, columns: int, unicode: bool) -> list[Line]:
    """The latest of `count` cases, with its chunks against the playback clock."""
    case = cases.ended[count - 1]
    timeline = cases.timeline(case.request_id)
    if timeline is None:
        return [[_label("Last"), (f"{case.case_id}: no chunks", "")], [], []]
    return [[_label("Last"), (f"{case.case_id}: {timeline.words}", "")], *lanes(timeline, columns, unicode=unicode)]


def _failures(progress: RunProgress, *, room: int) -> list[Line]:
    """The latest failures. Their room is kept while it is empty, so that the first does not move the charts."""
    lines: list[Line] = [
        [(f"x {ended.case.case_id} {failure.kind}", "red"), (f": {or_unknown(failure.message)}", "")]
        for ended in progress.failures[-room:]
        if (failure := ended.case.failure)
    ]
    return lines + [[]] * (room - len(lines))


def _has_a_heading(scene: Scene, gate: Gate) -> bool:
    """Whether the gate is worth a heading. Not every host has a GPU, or tells of memory stalls."""
    was_read = scene.run.series.extremes(gate.figure) is not None
    if gate is GPU:
        return was_read or gate.name in scene.progress.limits
    return was_read or gate is not STALL


def _is_worth_a_chart(scene: Scene, gate: Gate) -> bool:
    """Stalls that never came, and a still figure whose gate cannot fire, leave their rows to the others."""
    extremes = scene.run.series.extremes(gate.figure)
    if gate is STALL:
        return extremes is not None and extremes.high.value > 0
    has_moved = extremes is not None and extremes.low.value != extremes.high.value
    return has_moved or gate.name not in scene.progress.cannot_fire


def _heading(scene: Scene, gate: Gate, reading: float | None, steps: Steps, columns: int) -> Line:
    """The gate's present reading, its worst and its limit, or as many of them as fit."""
    values = [point.value for step in steps if step for point in step]
    worst = (min if gate.is_floor else max)(values, default=None)
    limit = scene.progress.live_limit(gate)
    is_breached = worst is not None and limit is not None and gate.beyond(worst, limit)
    alarm = "red" if is_breached else ""
    peak = f"{'lowest' if gate.is_floor else 'peak'} {UNKNOWN if worst is None else gate.show(worst)}"
    now = ""
    if scene.is_live or scene.replayed_s is not None:
        now = UNKNOWN if reading is None else gate.show(reading)
    line = [(gate.label.ljust(15), "bold")]
    if columns >= _FULL_COLUMNS:
        line += [(now and f"{now:<11}", ""), (f"{peak:<17}", alarm), limit_words(scene.progress, gate)]
        return [*line, ("  BREACH" if is_breached else "", alarm)]
    why_no_limit = "not_applicable" if gate.name in scene.progress.cannot_fire else "no limit"
    brief_limit = why_no_limit if limit is None else f"limit {gate.show(limit)}"
    for text, style in ((now, ""), (peak, alarm), (brief_limit, "dim")):
        if text and _width(line) + len(text) <= columns:
            line.append((f"{text}  "[: columns - _width(line)], style))
    return line


def _width(line: Line) -> int:
    return sum(len(text) for text, _ in line)


def _axis_span_s(end_s: float) -> float:
    """The length of the time axis. It grows in round steps, so that the picture holds still between them."""
    return next((span for span in _AXIS_SPANS_S if span > end_s), 3600 * (end_s // 3600 + 1))


def _axis(progress: RunProgress, span_s: float, cells: int, *, unicode: bool) -> Line:
    """Time, with a mark for each failed case and for the stop."""
    corner, rule, pointer = "\u2514\u2500\u25b2" if unicode else "+-^"
    axis = [(rule, "dim")] * cells
    marks = [(ended.elapsed_s, "x") for ended in progress.failures]
    if progress.stop:
        marks.append((progress.stop.elapsed_s, pointer))
    for elapsed_s, mark in marks:
        cell = int(cells * elapsed_s / span_s)
        axis[min(cells - 1, max(0, cell))] = (mark, "red")
    return [(f"{clock(0):>{GUTTER_CELLS - 2}} {corner}", "dim"), *merged(axis), (f" {clock(span_s)}", "dim")]
