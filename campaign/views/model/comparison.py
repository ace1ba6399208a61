"""A comparison in a reader's terms, for the terminal, the page and Markdown alike."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from campaign.comparison.measures import (
    ALL_MEASURES,
    CAPACITIES,
    ERRORS,
    FAILURES,
    GPU_MEMORY,
    MEMORY,
    NATURALNESS,
    RTF,
    SMALLEST_SHARE,
    STALLS,
    START,
    Measure,
)
from campaign.comparison.model import ComparedConfiguration, Comparison, Difference, VoiceChange
from campaign.views.text import Tone, sentence

CHANGE_HEADER = ("Figure", "control", "this", "change", "95% interval", "finding")
_COLUMNS = {
    MEMORY: "memory",
    GPU_MEMORY: "GPU",
    START: "start",
    RTF: "RTF",
    STALLS: "stalls",
    ERRORS: "errors",
    NATURALNESS: "natural",
}
_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "changed": "warn", "unknown": "warn"}
_LEGEND = {
    MEMORY: "Memory is the server's peak.",
    START: "Start is the earliest playback with no gap; it and RTF are medians.",
    STALLS: "Stalls are the mean time a case.",
    ERRORS: "Errors are the normalised rate.",
    NATURALNESS: "Natural is a predicted opinion from 1 to 5, where higher is better.",
}


class ChangeRow(NamedTuple):
    """One figure against the control's."""

    cells: tuple[str, ...]  # under CHANGE_HEADER
    tone: Tone
    ratios: tuple[float, float, float] | None  # to the control's figure: low, estimate and high

    def places(self, reach: int) -> list[float]:
        """The ratios in percent across a scale that runs from the control's figure over `reach` to `reach` times it."""
        within = (min(reach, max(1 / reach, ratio)) for ratio in self.ratios or ())
        return [round(50 + 50 * math.log(ratio, reach), 1) for ratio in within]


class ArmRow(NamedTuple):
    """One configuration: its row in the main table, and how it differs from the control."""

    entry: ComparedConfiguration
    cells: list[str]
    stops: list[str]
    changes: list[ChangeRow]
    notes: list[str]

    @property
    def reach(self) -> int:
        """The smallest round factor within which every interval lies. A fall to nothing is at the end of any scale."""
        ratios = [ratio for change in self.changes for ratio in change.ratios or () if 0 < ratio < math.inf]
        widest = max((max(ratio, 1 / ratio) for ratio in ratios), default=1)
        return next((reach for reach in (2, 4, 10, 30) if widest <= reach), 10 ** math.ceil(math.log10(widest)))


class ComparisonView(NamedTuple):
    """A comparison as text, ready to be laid out."""

    comparison: Comparison
    header: list[str]
    rows: list[ArmRow]
    caveats: list[str]
    legend: str


def comparison_view(comparison: Comparison) -> ComparisonView:
    entries = comparison.configurations
    measured = {key for entry in entries for key, figure in entry.figures.items() if figure is not None}
    shown = [measure for measure in _COLUMNS if measure in (MEMORY, START) or measure.key in measured]
    header = ["Arm", "complete", *(_COLUMNS[measure] for measure in shown)]
    rows = [_row(entry, shown) for entry in entries]
    return ComparisonView(comparison, header, rows, _caveats(entries), _legend(entries, shown))


def _caveats(entries: list[ComparedConfiguration]) -> list[str]:
    """Each caveat once, with the configurations that it is about, unless that is all of them."""
    holders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        for caveat in dict.fromkeys(caveat for run in entry.runs for caveat in run.caveats):
            holders[caveat].append(entry.name)
    return [caveat if len(who) == len(entries) else f"{', '.join(who)}: {caveat}" for caveat, who in holders.items()]


def _legend(entries: list[ComparedConfiguration], shown: list[Measure]) -> str:
    sentences = [_LEGEND[measure] for measure in shown if measure in _LEGEND]
    if models := dict.fromkeys(
        run.naturalness_model for entry in entries for run in entry.runs if run.naturalness_model
    ):
        sentences.append(f"It is by {' or '.join(models)}.")
    if not all(entry.complete_runs for entry in entries):
        sentences.append("Figures in brackets are as far as an incomplete run got, and are not compared.")
    if any(entry.timed_on_busy_host for entry in entries):
        sentences.append("Timings in brackets are from a busy host, and are not compared.")
    return " ".join(sentences)


def _row(entry: ComparedConfiguration, shown: list[Measure]) -> ArmRow:
    name = entry.name + (" (control)" if entry.is_control else "")
    stops = [
        ("one run, " if len(entry.runs) > 1 else "")
        + f"{run.outcome} after {run.successful_warm_cases} of {run.expected_warm_cases} cases: {run.outcome_reason}"
        for run in entry.runs
        if run.outcome != "complete"
    ]
    differences, under_load = [*(entry.against_control or ()), *(entry.speech or ())], entry.under_load or []
    shown_changes = [found for found in differences if found.control is not None or found.candidate is not None]
    voices = [entry.voice] if entry.voice else []
    return ArmRow(
        entry,
        [name, f"{entry.complete_runs} of {len(entry.runs)}", *(_cell(entry, measure) for measure in shown)],
        stops,
        [*map(_change, shown_changes), *map(_speaker, voices), *map(_change, under_load)],
        [*_notes(differences), *map(_speaker_note, voices), *_load_notes(under_load)],
    )


def _cell(entry: ComparedConfiguration, measure: Measure) -> str:
    if (figure := entry.figures[measure.key]) is None:
        return "buffered" if measure is STALLS and entry.streamed is False else "-"
    is_ranked = entry.complete_runs and not (measure.is_timing and entry.timed_on_busy_host)
    return measure.show(figure) if is_ranked else f"({measure.show(figure)})"


def _change(found: Difference) -> ChangeRow:
    measure = ALL_MEASURES[found.figure]
    ratios = None
    if found.ratio is not None:
        low, high = found.ratio_interval or (found.ratio, found.ratio)
        ratios = (low, found.ratio, high)
    cells = (
        f"{found.phase}: {measure.label}" if found.phase else measure.label,
        *("-" if figure is None else measure.show(figure) for figure in (found.control, found.candidate)),
        *_change_and_interval(found, measure),
        "busy host" if found.host_busy else found.finding.replace("_", " "),
    )
    return ChangeRow(cells, "warn" if found.host_busy else _TONES.get(found.finding, "plain"), ratios)


def _speaker(voice: VoiceChange) -> ChangeRow:
    finding = "another" if voice.finding == "another_speaker" else voice.finding
    return ChangeRow(
        ("speaker", "", "", "", "", finding), "bad" if voice.is_unasked else _TONES.get(finding, "plain"), None
    )


def _speaker_note(voice: VoiceChange) -> str:
    return f"Speaker: {voice.basis}{'' if voice.same_request else '; the two ask for different voices'}."


def _change_and_interval(found: Difference, measure: Measure) -> tuple[str, str]:
    """The change and its interval: in points for a rate, else as shares where both have one, else as amounts."""
    if found.difference is None:
        return "-", "-"
    if measure in (ERRORS, FAILURES):
        words = [f"{100 * amount:+.1f} pt" for amount in (found.difference, *(found.interval or ()))]
    elif found.ratio is not None and bool(found.interval) == bool(found.ratio_interval):
        words = [_percent(ratio - 1) for ratio in (found.ratio, *(found.ratio_interval or ()))]
    else:
        words = ["+" * (amount >= 0) + measure.show(amount) for amount in (found.difference, *(found.interval or ()))]
    return words[0], " to ".join(words[1:]) or "-"


def _percent(change: float) -> str:
    return f"{change:+.{0 if abs(change) >= 0.1 else 1}%}"


def _notes(differences: list[Difference]) -> Iterator[str]:
    """What the intervals are across, and why a figure has none."""
    labels: dict[str, list[str]] = defaultdict(list)
    for found in differences:
        if found.figure == START.key and found.basis.startswith("across"):
            yield f"Intervals are {found.basis}."
        if found.figure not in (GPU_MEMORY.key, STALLS.key) or (found.control, found.candidate) != (None, None):
            labels[found.basis].append(ALL_MEASURES[found.figure].label)
    for basis, figures in labels.items():
        if not (START.label in figures and basis.startswith("across")):
            yield f"{sentence(', '.join(figures))}: {basis}."
    if any(found.finding == "no_clear_difference" and _leaves_out_zero(found) for found in differences):
        yield f"A change of {SMALLEST_SHARE:.0%} or less, or too small to measure, is never called clear."


def _load_notes(differences: list[Difference]) -> Iterator[str]:
    phases: dict[str, dict[str, None]] = defaultdict(dict)
    for found in differences:
        needs_a_note = found.difference if found.figure == FAILURES.key else _was_not_judged(found)
        if found.phase and needs_a_note:
            phases[found.basis][found.phase] = None
    yield from (f"In {', '.join(names)}: {basis}." for basis, names in phases.items())
    if any(found.phase for found in differences):
        yield "Under load, a case counts with its mean over the phase."
    if any(ALL_MEASURES[found.figure] in CAPACITIES.values() for found in differences):
        yield "Capacity is the highest level, of those that both ran, within the playout limits."


def _was_not_judged(found: Difference) -> bool:
    return found.finding in ("no_interval", "not_comparable", "unknown")


def _leaves_out_zero(found: Difference) -> bool:
    return found.interval is not None and (found.interval[0] > 0 or found.interval[1] < 0)
