"""One screenful about a run, laid out for the room that there is. Pure: it reads no file and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from campaign.views.model.follow import RunState
from campaign.views.model.loose import Loose
from campaign.views.model.series import Series, parse_rows
from campaign.views.model.timeline import timeline_of
from campaign.views.terminal.output import Span, clock
from campaign.views.terminal.progress import bar, limit_words
from campaign.views.terminal.timeline_cells import lanes
from campaign.views.terminal.watch_chart import GUTTER_CELLS, STEPS_PER_CELL, Steps, chart, later_of, merged
from monitors.gates import GATES, GPU, Gate

Line = list[Span]

_FULL_COLUMNS = 74  # below this, words are left out to keep the figures
_FULL_ROWS = 20  # below this, so are blank lines
_FEWEST_CHART_COLUMNS = 30
_FEWEST_CHART_ROWS, _MOST_CHART_ROWS = 2, 12
_AXIS_SPANS_S = (15, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, 2700, 3600, 5400)


@dataclass(frozen=True)
class Scene:
    run_id: str
    state: RunState
    series: Series
    text_lengths: Sequence[int]
    is_live: bool
    silent_s: float | None = None  # set once the trace has stopped growing
    replayed_s: float | None = None  # how much of a finished trace is shown so far


def frame(scene: Scene, size: tuple[int, int], *, unicode: bool) -> list[Line]:
    columns, rows = size
    gap: list[Line] = [[]] if rows >= _FULL_ROWS else []
    head = [_title(scene, columns), _cases(scene, columns, unicode=unicode), [("Now".ljust(7), "bold"), _now(scene)]]
    leave = "q or Ctrl-C leaves; the run goes on" if scene.is_live else "any key skips to the verdict"
    has_room = rows >= _FULL_ROWS and columns >= _FULL_COLUMNS
    foot = [
        *(_last_case(scene, columns, unicode=unicode) if has_room else ()),
        *_failures(scene.state, 1 + len(gap)),
        [(leave, "dim")],
    ]
    middle = charts(scene, (columns, rows - len(head + gap + foot)), unicode=unicode)
    return head + gap + middle + foot


def _last_case(scene: Scene, columns: int, *, unicode: bool) -> list[Line]:
    """Its chunks against the playback clock, once the server has been seen to stream."""
    if not (scene.is_live and scene.state.has_streamed):
        return []
    return _drawn(scene.state.last_case_line, columns, unicode)


@lru_cache(maxsize=1)  # a case changes far less often than the frame
def _drawn(line: bytes, columns: int, unicode: bool) -> list[Line]:
    row = Loose(next(parse_rows([line]), None))
    timeline = timeline_of(row)
    heading = [("Last".ljust(7), "bold"), (f"{row['case_id']}: {timeline.words if timeline else 'no chunks'}", "")]
    return [heading, *(lanes(timeline, columns, unicode=unicode) if timeline else ([], []))]


def charts(scene: Scene, size: tuple[int, int], *, unicode: bool) -> list[Line]:
    (columns, rows), state, series = size, scene.state, scene.series
    span_s = _axis_span_s(series.end_s) if scene.is_live else series.end_s or 1
    cells = max(1, columns - GUTTER_CELLS - len(f" {clock(span_s)} "))
    gates = [g for g in GATES.values() if g is not GPU or g.name in state.limits or series.extremes(g.figure)]
    drawn = [gate for gate in gates if _is_worth_a_chart(scene, gate)]
    height = min(_MOST_CHART_ROWS, (rows - len(gates) - 1) // max(1, len(drawn)))
    if height < _FEWEST_CHART_ROWS or columns < _FEWEST_CHART_COLUMNS:
        drawn = []
    lines = []
    for gate in gates:
        steps: Steps = series.columns(gate.figure, cells * STEPS_PER_CELL, until_s=span_s)
        reading = state.latest.get(gate.figure) if scene.is_live else None
        if scene.replayed_s is not None:
            shown = steps[: int(len(steps) * scene.replayed_s / span_s) + 1]
            reading = later_of(shown[-1]) if shown[-1] else None
            steps = [*shown, *[None] * (len(steps) - len(shown))]
        lines.append(_heading(scene, gate, reading, steps, columns))
        if gate in drawn:
            lines += chart(gate, steps, _live_limit(state, gate), rows=height, unicode=unicode)
    return [*lines, _axis(state, span_s, cells, unicode=unicode)] if drawn else lines


def status(scene: Scene) -> str:
    state = scene.state
    counts = f"{state.finished} of {state.expected}" + (f", {state.failed} failed" if state.failed else "")
    return "; ".join(filter(None, (_now(scene)[0], counts, _time_left(scene))))


def seconds_left(state: RunState, text_lengths: Sequence[int]) -> float | None:
    """At the pace of the warm cases so far, by character: a corpus may keep its long texts for last."""
    done, to_do = text_lengths[: state.finished], text_lengths[state.finished :]
    if state.warm_from_s is None or not sum(done) or not to_do:
        return None
    pace = max(0, state.warm_until_s - state.warm_from_s) / sum(done)
    spent_on_this_one = max(0, state.elapsed_s - state.warm_until_s)
    return pace * sum(to_do) - min(spent_on_this_one, pace * to_do[0])


def _title(scene: Scene, columns: int) -> Line:
    mode = "live" if scene.is_live else "replay"
    time = clock(scene.state.elapsed_s if scene.replayed_s is None else scene.replayed_s)
    line = [(scene.state.arm, "bold"), (f"  {mode}", "green" if scene.is_live else "cyan"), (f" {time}", "")]
    room = columns - 1 - _width(line)
    return [*line, (scene.run_id.rjust(room), "dim")] if room >= len(scene.run_id) + 2 else line


def _cases(scene: Scene, columns: int, *, unicode: bool) -> Line:
    state, line = scene.state, [("Cases".ljust(7), "bold")]
    if columns >= _FULL_COLUMNS:
        line += [*bar(state.finished / max(1, state.expected), 24, "cyan", unicode=unicode), ("  ", "")]
    line += [(f"{state.finished} of {state.expected}", ""), (f", {state.failed} failed" if state.failed else "", "red")]
    return [*line, (f"  {_time_left(scene)}".rstrip(), "")]


def _time_left(scene: Scene) -> str:
    state = scene.state
    if not scene.is_live or state.is_ending:
        return ""
    load_s = state.load.total_s - state.load.done_s(state.elapsed_s)
    if state.finished >= state.expected:
        return f"about {clock(max(1, load_s))} of load left" if load_s > 0 else ""
    left_s = seconds_left(state, scene.text_lengths)
    return "time left unknown" if left_s is None else f"about {clock(max(1, left_s + load_s))} left"


def _now(scene: Scene) -> Span:
    state = scene.state
    if state.stop:
        return f"stopped: {state.stop.get('message') or 'no reason was recorded'}", "red"
    if scene.silent_s is not None and not state.is_ending:
        return f"no sample for {scene.silent_s:.0f} s; last seen: {state.activity}", "yellow"
    if state.in_flight and scene.is_live:
        return (
            f"{state.activity}, in flight for {max(0, state.elapsed_s - state.in_flight['elapsed_seconds']):.1f} s",
            "",
        )
    return state.activity, ""


def _failures(state: RunState, room: int) -> list[Line]:
    """The room is kept while it is empty, so that the first failure does not move the charts."""
    lines: list[Line] = [
        [(f"x {case['case_id']} {case['failure']['kind']}", "red"), (f": {case['failure']['message']}", "")]
        for case in state.failures[-room:]
    ]
    return lines + [[]] * (room - len(lines))


def _live_limit(state: RunState, gate: Gate) -> float | None:
    return None if gate.name in state.cannot_fire else state.limits.get(gate.name)


def _is_worth_a_chart(scene: Scene, gate: Gate) -> bool:
    """A gate that cannot fire, and whose figure never moved, leaves its rows to the others."""
    extremes = scene.series.extremes(gate.figure)
    return gate.name not in scene.state.cannot_fire or bool(extremes and extremes.low.value != extremes.high.value)


def _heading(scene: Scene, gate: Gate, reading: float | None, steps: Steps, columns: int) -> Line:
    values = [point.value for step in steps if step for point in step]
    worst = (min if gate.is_floor else max)(values, default=None)
    limit = _live_limit(scene.state, gate)
    is_breached = worst is not None and limit is not None and gate.beyond(worst, limit)
    now = "unknown" if reading is None else gate.show(reading)
    peak = f"{'lowest' if gate.is_floor else 'peak'} {'unknown' if worst is None else gate.show(worst)}"
    has_now, alarm = scene.is_live or scene.replayed_s is not None, "red" if is_breached else ""
    line = [(gate.label.ljust(15), "bold")]
    if columns >= _FULL_COLUMNS:
        line += [(f"{now:<11}" if has_now else "", ""), (f"{peak:<17}", alarm), limit_words(scene.state, gate)]
        return [*line, ("  BREACH" if is_breached else "", alarm)]
    why_no_limit = "not_applicable" if gate.name in scene.state.cannot_fire else "no limit"
    brief_limit = why_no_limit if limit is None else f"limit {gate.show(limit)}"
    for text, style in ((now if has_now else "", ""), (peak, alarm), (brief_limit, "dim")):
        if text and _width(line) + len(text) <= columns:
            line.append((f"{text}  "[: columns - _width(line)], style))
    return line


def _width(line: Line) -> int:
    return sum(len(text) for text, _ in line)


def _axis_span_s(end_s: float) -> float:
    """In round steps, so that the picture holds still between them."""
    return next((span for span in _AXIS_SPANS_S if span > end_s), 3600 * (end_s // 3600 + 1))


def _axis(state: RunState, span_s: float, cells: int, *, unicode: bool) -> Line:
    """Time, with a mark for each failed case and for the stop."""
    corner, rule, pointer = "\u2514\u2500\u25b2" if unicode else "+-^"
    axis = [(rule, "dim")] * cells
    marks = [(case, "x") for case in state.failures] + ([(state.stop, pointer)] if state.stop else [])
    for row, mark in marks:
        axis[min(cells - 1, max(0, int(cells * row["elapsed_seconds"] / span_s)))] = (mark, "red")
    return [(f"{clock(0):>{GUTTER_CELLS - 2}} {corner}", "dim"), *merged(axis), (f" {clock(span_s)}", "dim")]
