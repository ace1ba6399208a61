"""Whether a comparison shows a regression, for `--fail-on-regression`. Pure."""

from collections.abc import Iterator
from typing import Literal

from campaign.assessment.contention import RUN_WHEN_QUIET
from campaign.comparison.host_speed import describe_slowdown
from campaign.comparison.measures import (
    ALL_MEASURES,
    CAPACITIES,
    FAILURES,
    GPU_MEMORY,
    MEDIANS,
    NATURALNESS,
    PEAKS,
    STALLS,
    START,
    Measure,
)
from campaign.comparison.model import ComparedConfiguration, Comparison, Difference, RegressionCheck

_RUN_BOTH_AGAIN = "run both again, in turns"
_LEEWAY = 0.1  # beyond the margin: a rise that pairs of runs must rule out before they pass
_PEAK_SCATTER = 1 / 3  # allocators grow in steps: identical Piper runs have peaked at 393 and at 518 MiB

Remark = tuple[Literal["regression", "unknown", "not_judged"], str]


def check_regression(comparison: Comparison, margin: float) -> RegressionCheck:
    """Judge every candidate against the control. `margin` is the rise that is allowed, as a fraction."""
    entries = comparison.configurations
    remarks = list(dict.fromkeys(remark for entry in entries for remark in _remarks(entry, entries[0], margin)))
    regressions, unknown, not_judged = (
        [words for kind, words in remarks if kind == wanted] for wanted in ("regression", "unknown", "not_judged")
    )
    if not (regressions or unknown or any(entry.against_control for entry in entries)):
        unknown.append("there is no candidate to set against the control")
    return RegressionCheck(
        margin=margin,
        status=_status(regressions, unknown),
        regressions=regressions,
        unknown=unknown,
        not_judged=not_judged,
    )


def _status(regressions: list[str], unknown: list[str]) -> Literal["pass", "fail", "not_evaluated"]:
    if regressions:
        return "fail"
    return "not_evaluated" if unknown else "pass"


def _remarks(entry: ComparedConfiguration, control: ComparedConfiguration, margin: float) -> Iterator[Remark]:
    yield from _on_the_runs(entry)
    yield from _on_the_speech(entry, margin)
    differences = [*(entry.against_control or ()), *(entry.under_load or ())]
    for found in differences:
        if not found.host_busy:
            yield from judge_figure(entry.name, found, margin)
    if any(found.host_busy for found in differences):
        causes = {side.name: run.host_summary for side in (control, entry) for run in side.runs if run.host_busy}
        for name, cause in (causes or {entry.name: "the host was busy for some of every case's timings"}).items():
            yield "unknown", f"{name}: {cause}, so its timings decide nothing; {RUN_WHEN_QUIET}"
    if entry.unshared_load_phases:
        yield "not_judged", f"{entry.name}: load phases that only one side has: {', '.join(entry.unshared_load_phases)}"


def _on_the_runs(entry: ComparedConfiguration) -> Iterator[Remark]:
    for run in entry.runs:
        name, is_its_fault = f"{entry.name}: run {run.run_id}", run.promotion == "rejected" and not entry.is_control
        if run.outcome != "complete":
            on_a_busy_host = f", and {run.host_summary}" if run.host_busy and not is_its_fault else ""
            yield "regression" if is_its_fault else "unknown", f"{name} is {run.outcome}{on_a_busy_host}"
        elif is_its_fault:
            yield "regression", f"{name} was {run.rejection}"
        if run.outcome == "complete" and run.host_busy is None:
            yield "not_judged", f"{entry.name}: whether the host was busy: {run.host_summary}"


def is_less_natural(found: Difference, margin: float) -> bool:
    """Whether this is naturalness, and it clearly fell by more than the margin."""
    is_worse = found.figure == NATURALNESS.key and found.finding == "worse"
    return is_worse and found.ratio is not None and found.ratio < 1 - margin


def _on_the_speech(entry: ComparedConfiguration, margin: float) -> Iterator[Remark]:
    """Another speaker for the same request regresses, and so does naturalness. A listener weighs any other change."""
    if voice := entry.voice:
        if voice.is_unasked:
            yield "regression", f"{entry.name}: another speaker answers the same request ({voice.basis})"
        elif voice.finding == "another_speaker" and voice.may_be_default:
            why = (
                "may be the server's default, in place of the voice that was asked for; `campaign listen` settles that"
            )
            yield "unknown", f"{entry.name}: another speaker answers, who {why}"
        elif voice.finding == "unknown":
            yield "not_judged", f"the voice: {voice.basis}"
        elif not voice.same_request:
            yield "not_judged", f"{entry.name}: the voice, as it asks for another than the control does"
        elif voice.finding == "changed":
            yield "not_judged", f"{entry.name}: the timbre changed ({voice.basis})"
    for found in entry.speech or ():
        if found.finding in ("changed", "worse") and found.control is not None and found.candidate is not None:
            measure = ALL_MEASURES[found.figure]
            shown = f"from {measure.show(found.control)} to {measure.show(found.candidate)}"
            words = f"{entry.name}: {measure.label} went {shown}"
            yield "regression" if is_less_natural(found, margin) else "not_judged", words


def judge_figure(name: str, found: Difference, margin: float) -> Iterator[Remark]:
    """What keeps one figure from passing, if anything does."""
    measure = ALL_MEASURES[found.figure]
    label = f"{measure.label} in {found.phase}" if found.phase else measure.label
    if found.control is None and found.candidate is None and measure is not START:
        if measure not in (GPU_MEMORY, STALLS):
            yield "not_judged", f"{label}: {found.basis}"
    elif found.finding == "unknown" or (found.finding == "no_interval" and measure.statistic):
        yield "unknown", f"{name}: {label}: {found.basis}"
    elif found.control is not None and found.candidate is not None:
        shown = f"from {measure.show(found.control)} to {measure.show(found.candidate)}"
        if measure in CAPACITIES.values():
            if found.candidate < found.control:
                yield "regression", f"{name}: {label} fell {shown}"
        elif found.pairs:
            yield from _across_pairs(f"{name}: {label} went {shown}", found, measure, margin)
        elif found.candidate - found.control > max(margin * found.control, measure.resolution):
            counts = f" ({found.basis})" if measure is FAILURES else ""
            yield _on_a_rise(f"{name}: {label} rose {shown}{counts}", found, measure, margin)
        elif slowdown := _speedup_that_hides_a_rise(found, measure, margin):
            yield "unknown", f"{name}: {label} went {shown}, but {describe_slowdown(slowdown)}; {_RUN_BOTH_AGAIN}"


def _across_pairs(change: str, found: Difference, measure: Measure, margin: float) -> Iterator[Remark]:
    """Judge a figure from runs in turns. It must lie on one side of the margin with the host's speed and without."""
    assert found.ratio
    assert found.ratio_interval
    assert found.interval
    (low, high), as_timed = found.ratio_interval, found.ratio * (found.host_slowdown or 1)
    if min(low, as_timed) > 1 + margin and found.interval[0] > measure.resolution:
        doubted: Remark = "unknown", f"{change}, but the host may have been busy; {RUN_WHEN_QUIET}"
        yield doubted if found.host_in_doubt else ("regression", f"{change}, {found.basis}")
        return
    is_bounded = high < 1 + margin + _LEEWAY or measure not in MEDIANS  # tails and peaks scatter more
    is_too_small = (found.interval[1] if measure in MEDIANS else found.difference or 0) <= measure.resolution
    if not (is_too_small or (is_bounded and max(found.ratio, as_timed) <= 1 + margin)):
        yield "unknown", f"{change}, and {found.pairs} pairs of runs leave that too near the margin; {RUN_WHEN_QUIET}"


def _on_a_rise(rise: str, found: Difference, measure: Measure, margin: float) -> Remark:
    """Judge a figure that rose by more than the margin."""
    if slowdown := _slowdown_that_explains(found, margin) or _speedup_that_hides_a_rise(found, measure, margin):
        return "unknown", f"{rise}, but {describe_slowdown(slowdown)}; {_RUN_BOTH_AGAIN}"
    if measure in MEDIANS and found.finding == "no_clear_difference":  # tails and stalls scatter more
        return "unknown", f"{rise}, but the interval is too wide to tell; {_RUN_BOTH_AGAIN}"
    if doubt := _doubt(found, measure):
        return "not_judged", f"{rise}, but {doubt}"
    if found.host_in_doubt:
        return "unknown", f"{rise}, but the host may have been busy; {RUN_WHEN_QUIET}"
    if measure.is_timing and found.ratio_interval and found.ratio_interval[0] <= 1 + margin:
        return "unknown", f"{rise}, but the interval reaches within the margin; {_RUN_BOTH_AGAIN}"
    if measure in PEAKS and _may_be_scatter(found):
        return "unknown", f"{rise}, but one run's peak can differ from the next by as much; {_RUN_BOTH_AGAIN}"
    return "regression", rise


def _may_be_scatter(peak: Difference) -> bool:
    """Whether a higher peak is one that an allocator can give by chance, and that no repeats confirm."""
    is_confirmed = peak.interval is not None and peak.interval[0] > 0
    return not is_confirmed and peak.ratio is not None and peak.ratio <= 1 + _PEAK_SCATTER


def _slowdown_that_explains(found: Difference, margin: float) -> float | None:
    """The host's slowdown, if a clear rise is not clearly beyond the margin once that is allowed for."""
    if not (found.host_slowdown and found.ratio_interval):
        return None
    low = found.ratio_interval[0]
    is_explained = found.host_slowdown > 1 and 1 < low <= (1 + margin) * found.host_slowdown
    return found.host_slowdown if is_explained else None


def _speedup_that_hides_a_rise(found: Difference, measure: Measure, margin: float) -> float | None:
    """The host's slowdown, below 1, if a timing is clearly beyond the margin only once that is allowed for."""
    if not (found.host_slowdown and found.ratio_interval and found.control):
        return None
    low = found.ratio_interval[0]
    smallest_rise = low / found.host_slowdown - 1
    is_hidden = low <= 1 + margin and smallest_rise > max(margin, measure.resolution / found.control)
    return found.host_slowdown if is_hidden else None


def _doubt(found: Difference, measure: Measure) -> str | None:
    """Why a rise beyond the margin is no regression, if it is none."""
    if found.finding == "not_comparable" and not (found.host_in_doubt or found.host_slowdown):
        return found.basis
    if measure is FAILURES and not found.control:  # the control shows that none need fail
        return None
    if measure.statistic is None and measure is not FAILURES:
        return None  # a peak is one reading a run, so a wide interval must not let it pass
    if not found.interval or found.interval[0] <= 0:
        return "the interval reaches zero"
    if measure.is_timing and found.interval[0] <= measure.resolution:
        return "the interval reaches within the clock's error"
    return None
