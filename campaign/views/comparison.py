"""A comparison in a reader's terms, for the terminal, the page and Markdown alike."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from campaign.quality.comparison_model import Comparison, Configuration, Difference, RegressionCheck
from campaign.quality.differences import SMALLEST_SHARE
from campaign.quality.measures import ERRORS, GPU_MEMORY, MEASURES, MEMORY, RTF, STALLS, START, Measure
from campaign.views.phrases import Fact, sentence
from campaign.views.terminal import Screen
from campaign.views.verdict import show_facts

CHANGE_HEADER = ("Figure", "control", "this", "change", "95% interval", "finding")
_COLUMNS = {MEMORY: "memory", GPU_MEMORY: "GPU", START: "start", RTF: "RTF", STALLS: "stalls", ERRORS: "errors"}
_TONES = {"better": "good", "worse": "bad", "unknown": "warn"}
_LEGEND = {
    MEMORY: "Memory is the server's peak.",
    START: "Start is the earliest playback with no gap; it and RTF are medians.",
    STALLS: "Stalls are the mean time a case.",
    ERRORS: "Errors are the normalised rate.",
}


class Change(NamedTuple):
    cells: tuple[str, ...]  # under CHANGE_HEADER
    tone: str
    whisker: tuple[float, float, float] | None  # low, estimate and high, in percent across


class Row(NamedTuple):
    entry: Configuration
    cells: list[str]
    stops: list[str]
    changes: list[Change]
    notes: list[str]


class ComparisonView(NamedTuple):
    comparison: Comparison
    header: list[str]
    rows: list[Row]
    caveats: list[str]
    legend: str


def comparison_view(comparison: Comparison) -> ComparisonView:
    entries = comparison.configurations
    shown = [m for m in _COLUMNS if m in (MEMORY, START) or any(e.figures[m.key] is not None for e in entries)]
    holders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for words in dict.fromkeys(words for run in entry.runs for words in run.caveats):
            holders[words].append(entry.name)
    caveats = [words if len(who) == len(entries) else f"{', '.join(who)}: {words}" for words, who in holders.items()]
    header = ["Arm", "complete", *(_COLUMNS[measure] for measure in shown)]
    legend = " ".join(_LEGEND[measure] for measure in shown if measure in _LEGEND)
    if not all(entry.complete_runs for entry in entries):
        legend += " Figures in brackets are as far as an incomplete run got, and are not compared."
    return ComparisonView(comparison, header, [_row(entry, shown) for entry in entries], caveats, legend)


def _row(entry: Configuration, shown: list[Measure]) -> Row:
    name = entry.name + (" (control)" if entry.is_control else "")
    stops = [
        ("one run, " if len(entry.runs) > 1 else "")
        + f"{run.outcome} after {run.successful_warm_cases} of {run.expected_warm_cases} cases: {run.outcome_reason}"
        for run in entry.runs
        if run.outcome != "complete"
    ]
    differences = entry.against_control or []
    return Row(
        entry,
        [name, f"{entry.complete_runs} of {len(entry.runs)}", *(_cell(entry, measure) for measure in shown)],
        stops,
        [_change(found) for found in differences if found.control is not None or found.candidate is not None],
        list(_notes(differences)),
    )


def _cell(entry: Configuration, measure: Measure) -> str:
    if (figure := entry.figures[measure.key]) is None:
        return "buffered" if measure is STALLS and entry.streamed is False else "-"
    return measure.show(figure) if entry.complete_runs else f"({measure.show(figure)})"


def _change(found: Difference) -> Change:
    measure, base = MEASURES[found.figure], found.control
    # A rate's change is in points, and nothing is a share of zero.
    scale = None if measure is ERRORS or not base else base
    if scale and found.interval and found.interval[0] < -scale:  # a fall of over 100% would read as nonsense
        scale = None

    def signed(amount: float) -> str:
        if scale:
            return f"{amount / scale:+.{0 if abs(amount / scale) >= 0.1 else 1}%}"
        return f"{100 * amount:+.1f} pt" if measure is ERRORS else "+" * (amount >= 0) + measure.show(amount)

    whisker = None
    if base and found.difference is not None:
        low, high = found.interval or (found.difference, found.difference)
        whisker = (_across(low / base), _across(found.difference / base), _across(high / base))
    cells = (
        measure.label,
        *("-" if figure is None else measure.show(figure) for figure in (found.control, found.candidate)),
        "-" if found.difference is None else signed(found.difference),
        " to ".join(map(signed, found.interval)) if found.interval else "-",
        found.finding.replace("_", " "),
    )
    return Change(cells, _TONES.get(found.finding, "plain"), whisker)


def _across(change: float) -> float:
    """A change's place on a scale of ratios that runs from half the control's figure to twice it."""
    return round(50 + 50 * math.log2(min(2, max(0.5, 1 + change))), 1)


def _notes(differences: list[Difference]) -> Iterator[str]:
    """What the intervals are across, and why a figure has none."""
    labels: dict[str, list[str]] = defaultdict(list)
    for found in differences:
        if found.figure == START.key and found.interval:
            yield f"Intervals are {found.basis}."
        if found.figure not in (GPU_MEMORY.key, STALLS.key) or (found.control, found.candidate) != (None, None):
            labels[found.basis].append(MEASURES[found.figure].label)
    for basis, figures in labels.items():
        if not (START.label in figures and basis.startswith("across")):
            yield f"{sentence(', '.join(figures))}: {basis}."
    if any(found.finding == "no_clear_difference" and _leaves_out_zero(found) for found in differences):
        yield f"A change of {SMALLEST_SHARE:.0%} or less, or too small to measure, is never called clear."


def _leaves_out_zero(found: Difference) -> bool:
    return found.interval is not None and (found.interval[0] > 0 or found.interval[1] < 0)


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    view = comparison_view(comparison)
    screen.table(view.header, [row.cells for row in view.rows])
    screen.paragraph(view.legend, style="dim")
    for row in view.rows:
        if row.changes:
            screen.line()
            screen.line(f"{row.entry.name} against {comparison.control}", style="bold")
            screen.table(CHANGE_HEADER, [change.cells for change in row.changes], spare=1)
            screen.paragraph(" ".join(row.notes), style="dim")
    remarks = [("Not ranked", f"{row.entry.name}: {words}") for row in view.rows for words in row.stops]
    remarks += [*(("Warning", words) for words in comparison.warnings), *(("Note", words) for words in view.caveats)]
    if remarks:
        screen.line()
    show_facts(screen, (Fact(*remark) for remark in remarks))
    if comparison.regression_check:
        _show_check(screen, comparison.regression_check)


def _show_check(screen: Screen, check: RegressionCheck) -> None:
    margin = f"{100 * check.margin:g}%"
    meaning = {
        "pass": f"no figure is clearly worse than the control's by more than {margin}",
        "fail": f"worse than the control, at a margin of {margin}",
        "not_evaluated": "what cannot be judged does not pass",
    }
    screen.line()
    screen.field("Regression", meaning[check.status], status=check.status)
    for words in (*check.regressions, *check.unknown, *(f"not judged: {words}" for words in check.not_judged)):
        screen.field("", words, mark="- ")
