"""Settle the figures that one run a side leaves within the noise, from repeats. Pure.

Where both sides can run, they run in turns. Two neighbours in time are a pair, and the interval is across the pairs'
ratios, so it covers the host's drift and whatever else differs from one launch to the next. The pair that raised the
question is not among them.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from campaign.comparison.compare import compare
from campaign.comparison.conditions import kind_of_host
from campaign.comparison.differences import difference_in, finding_of, paired_difference
from campaign.comparison.host_speed import host_slowdown
from campaign.comparison.intervals import Interval, interval_of_mean
from campaign.comparison.measures import (
    ALL_MEASURES,
    CAPACITIES,
    ERRORS,
    MEASURES,
    MEDIANS,
    PEAKS,
    SMALLEST_SHARE,
    busy_cases,
    by_case,
    cached_cases,
    transcripts_of,
)
from campaign.comparison.model import Comparison, Difference
from campaign.comparison.regression import check_regression, judge_figure
from campaign.comparison.under_load import differences_under_load, load_side
from campaign.custody.verified import VerifiedRun

FEWEST_PAIRS, MOST_PAIRS = 3, 16
_DRIFT = 1.5  # identical Piper runs on shared hardware have differed by 1.35 times
_CHANCE_ERRORS = 0.01  # two runs of one Piper voice have had error rates of 3% and 6%, with an interval from 0.3%
_FEWEST_READINGS = 3  # of the host's speed. Their error is part of the interval, so few will do

_Key = tuple[str, str | None]  # a figure, and its load phase


class Pair(NamedTuple):
    """One figure of a baseline's repeat and of the candidate's beside it."""

    found: Difference
    log_ratio: float
    log_slowdown: float  # the part of that which the host's own speed explains


def against_baseline(baseline: VerifiedRun, candidate: VerifiedRun, margin: float) -> Comparison:
    """The two runs side by side, without the figures that would tell of something other than the upgrade."""
    comparison = compare([baseline, candidate], control={baseline.evidence.runtime.run_id})
    recognisers = {(step := transcripts_of(run)) and step.recogniser.get("model") for run in (baseline, candidate)}
    is_elsewhere, withdrawn = kind_of_host(baseline) != kind_of_host(candidate), []
    for found in _figures(comparison):
        measure = ALL_MEASURES[found.figure]
        if measure is ERRORS and found.candidate is None:
            withdrawn.append(_unknown(found, "the candidate was not transcribed", keeps_values=False))
        elif measure is ERRORS and len(recognisers) > 1:
            model = (step := transcripts_of(candidate)) and step.recogniser.get("model")
            why = f"{model} has not heard the baseline; `campaign transcribe` that with the candidate's recogniser"
            withdrawn.append(_unknown(found, why, keeps_values=True))
        elif measure is ERRORS and found.finding == "no_interval":
            withdrawn.append(_unknown(found, found.basis, keeps_values=False))
        elif is_elsewhere and found.difference is not None and (measure.is_timing or measure in CAPACITIES.values()):
            withdrawn.append(
                _unknown(found, "the baseline ran on another kind of host; run it here", keeps_values=True)
            )
    return with_figures(comparison, withdrawn, margin)


def _unknown(found: Difference, why: str, *, keeps_values: bool) -> Difference:
    control, candidate = (found.control, found.candidate) if keeps_values else (None, None)
    return Difference(
        figure=found.figure, phase=found.phase, control=control, candidate=candidate, finding="unknown", basis=why
    )


def _figures(comparison: Comparison) -> list[Difference]:
    entry = comparison.configurations[1]
    return [*(entry.against_control or ()), *(entry.under_load or ())]


def _key(found: Difference) -> _Key:
    return found.figure, found.phase


def with_figures(comparison: Comparison, figures: Iterable[Difference], margin: float) -> Comparison:
    """The comparison with these in place of its own, and checked again."""
    (control, entry), new = comparison.configurations, {_key(found): found for found in figures}
    lists = {"against_control": entry.against_control, "under_load": entry.under_load}
    update = {name: old and [new.get(_key(found), found) for found in old] for name, old in lists.items()}
    comparison = comparison.model_copy(update={"configurations": [control, entry.model_copy(update=update)]})
    return comparison.model_copy(update={"regression_check": check_regression(comparison, margin)})


def undecided(comparison: Comparison, margin: float) -> list[Difference]:
    """The timings and peaks that neither pass nor regress."""
    return [found for found in _repeatable(comparison) if verdict_on(found, margin) == "unknown"]


def within_the_noise(comparison: Comparison, margin: float) -> list[Difference]:
    """Those, and the timings that drift alone could have put on either side of the margin.

    None at all if something else has regressed, as no repeat could then change the answer.
    """
    doubted = [
        found
        for found in _repeatable(comparison)
        if verdict_on(found, margin) == "unknown" or _may_be_drift(found, margin)
    ]
    rest = with_figures(comparison, (_unknown(found, "", keeps_values=False) for found in doubted), margin)
    return [] if rest.regression_check and rest.regression_check.regressions else doubted


def _repeatable(comparison: Comparison) -> list[Difference]:
    measured = (found for found in _figures(comparison) if found.host_busy or None not in _values(found))
    return [found for found in measured if (measure := ALL_MEASURES[found.figure]).is_timing or measure in PEAKS]


def _values(found: Difference) -> tuple[float | None, float | None]:
    return found.control, found.candidate


def verdict_on(found: Difference, margin: float) -> str:
    """`regression`, `unknown`, `not_judged` or `pass`."""
    return "unknown" if found.host_busy else next(judge_figure("", found, margin), ("pass", ""))[0]


def _may_be_drift(found: Difference, margin: float) -> bool:
    measure = ALL_MEASURES[found.figure]
    if not (measure.is_timing and found.control and found.ratio):
        return False
    if verdict_on(found, margin) == "regression":
        return found.ratio < (1 + margin) * _DRIFT
    worst = found.ratio * _DRIFT - 1
    return measure in MEDIANS and worst > max(margin, measure.resolution / found.control)


def words_may_be_chance(comparison: Comparison, margin: float) -> bool:
    """Whether the error rate regressed so narrowly that an engine which never speaks twice alike could explain it."""
    return any(
        found.interval[0] <= margin * (found.control or 0) + _CHANCE_ERRORS
        for found in _figures(comparison)
        if found.figure == ERRORS.key and found.interval and verdict_on(found, margin) == "regression"
    )


def pooled_words(baseline: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]) -> Difference:
    """The error rates of transcribed runs. Each case counts with its mean, as it is spoken anew in each."""
    before, after = by_case(baseline, ERRORS), by_case(candidate, ERRORS)
    assert before is not None
    assert after is not None
    found = paired_difference(ERRORS, before.mean(axis=0, keepdims=True), after.mean(axis=0, keepdims=True))
    return found.model_copy(update={"basis": f"across cases, {len(after)} runs against {len(before)}"})


def pairs_of(baseline: VerifiedRun, candidate: VerifiedRun) -> list[Pair]:
    """Each figure that two complete repeats of the same cases both measured, on a host that was not busy."""
    slowdown = host_slowdown([baseline], [candidate], fewest_readings=_FEWEST_READINGS) or 1
    pairs = []
    for found in pooled([baseline], [candidate]):
        measure = ALL_MEASURES[found.figure]
        if found.difference is None or found.control is None or found.candidate is None:
            continue
        before, after = np.array(found.control), np.array(found.candidate)
        is_warm_timing = measure.is_timing and not found.phase
        if is_warm_timing and measure in MEDIANS:  # a median of few unlike cases would be one case's timing
            spoilt = busy_cases([baseline, candidate]) | cached_cases([baseline, candidate])
            before, after = (np.array(by_case([run], measure, leave_out=spoilt)) for run in (baseline, candidate))
        ratios = np.maximum(after, measure.resolution) / np.maximum(before, measure.resolution)
        pairs.append(Pair(found, float(np.median(np.log(ratios))), math.log(slowdown) if is_warm_timing else 0))
    return pairs


def pooled(baseline: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]) -> list[Difference]:
    """The timings and peaks of complete runs of one corpus, as `compare` has them."""
    found = [difference_in(m, baseline, candidate) for m in MEASURES.values() if m.is_timing or m in PEAKS]
    under_load = differences_under_load(load_side(baseline), load_side(candidate))
    return [*found, *(each for each in under_load if ALL_MEASURES[each.figure].is_timing)]


def across_pairs(pairs: Iterable[Pair]) -> list[Difference]:
    """A difference for each figure that enough pairs have."""
    by_figure: dict[_Key, list[Pair]] = {}
    for pair in pairs:
        by_figure.setdefault(_key(pair.found), []).append(pair)
    return [_across(each) for each in by_figure.values() if len(each) >= FEWEST_PAIRS]


def _across(pairs: Sequence[Pair]) -> Difference:
    first, changes = pairs[0].found, [pair.log_ratio - pair.log_slowdown for pair in pairs]
    resolution = ALL_MEASURES[first.figure].resolution
    control, ratio = fmean(pair.found.control or 0 for pair in pairs), math.exp(fmean(changes))
    low, high = map(math.exp, interval_of_mean(changes))
    unit = max(control, resolution)
    difference, interval = unit * (ratio - 1), Interval(unit * (low - 1), unit * (high - 1))
    return Difference(
        figure=first.figure,
        phase=first.phase,
        control=control,
        candidate=max(0, control + difference),
        finding=finding_of(difference, interval, smallest=max(resolution, SMALLEST_SHARE * control)),
        difference=difference,
        interval=interval,
        ratio=ratio,
        ratio_interval=(low, high),
        host_in_doubt=any(pair.found.host_in_doubt or _is_ours(pair.found) for pair in pairs),
        host_slowdown=math.exp(fmean(pair.log_slowdown for pair in pairs)),
        pairs=len(pairs),
        basis=f"across {len(pairs)} pairs of runs, made in turns",
    )


def _is_ours(found: Difference) -> bool:
    """Whether our own client held a load phase back."""
    return bool(found.phase) and found.finding == "not_comparable"
