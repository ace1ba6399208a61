"""One configuration against the control, and whether that is a regression. Pure."""

from collections.abc import Sequence

from campaign.custody.amend import VerifiedRun
from campaign.quality import measures
from campaign.quality.comparison_model import Comparison, Difference, Finding, RegressionCheck
from campaign.quality.intervals import FEWEST_CASES, Interval, interval_from_repeats, paired_interval
from campaign.quality.measures import GPU_MEMORY, MEASURES, STALLS, START, Measure

SMALLEST_SHARE = 0.05  # of the control's figure: two runs of one arm often differ by less, in every case alike


def difference_in(measure: Measure, control: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]) -> Difference:
    """Both sides hold complete runs of one corpus."""
    before, after = (measures.figure_of(runs, measure) for runs in (control, candidate))
    if before is None or after is None:
        finding: Finding = "not_comparable" if measure is STALLS else "unknown"
        basis = _why_unknown(measure, before, after)
        return Difference(figure=measure.key, control=before, candidate=after, finding=finding, basis=basis)
    interval, basis = _interval(measure, control, candidate)
    return Difference(
        figure=measure.key,
        control=before,
        candidate=after,
        finding=finding_of(after - before, interval, smallest=max(measure.resolution, SMALLEST_SHARE * before)),
        difference=after - before,
        interval=interval,
        basis=basis,
    )


def finding_of(difference: float, interval: Interval | None, *, smallest: float) -> Finding:
    if interval is None:
        return "no_interval"
    if interval.low > 0 and difference > smallest:
        return "worse"
    return "better" if interval.high < 0 and difference < -smallest else "no_clear_difference"


def _why_unknown(measure: Measure, before: float | None, after: float | None) -> str:
    who = "either" if before is None and after is None else "the control" if before is None else "this one"
    if measure is STALLS:
        return f"no playback in pieces was measured for {who}, so compare playback start"
    return f"not measured for {who}"


def _interval(
    measure: Measure, control: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]
) -> tuple[Interval | None, str]:
    if measure.statistic is None:
        first, second = (measures.peaks(runs, measure) for runs in (control, candidate))
        interval = interval_from_repeats(first, second)
        return (
            interval,
            f"across runs, {len(second)} against {len(first)}" if interval else "an interval needs repeats of both",
        )
    before, after = (measures.by_case(runs, measure) for runs in (control, candidate))
    assert before is not None
    assert after is not None
    if (interval := paired_interval(before, after, measure.statistic)) is None:
        return None, f"an interval needs {FEWEST_CASES} cases"
    if len(before) == len(after) == 1:
        return interval, "across cases, one run each"
    return interval, f"across cases and runs, {len(after)} against {len(before)}"


def check_regression(comparison: Comparison, margin: float) -> RegressionCheck:
    regressions: list[str] = []
    unknown: list[str] = []
    not_judged: list[str] = []
    for entry in comparison.configurations:
        for run in entry.runs:
            if run.outcome != "complete":
                words = f"{entry.name}: run {run.run_id} is {run.outcome}"
                is_its_fault = run.promotion == "rejected" and not entry.is_control
                (regressions if is_its_fault else unknown).append(words)
            elif run.promotion == "rejected" and not entry.is_control:
                regressions.append(f"{entry.name}: run {run.run_id} was rejected by listening")
        for found in entry.against_control or ():
            measure = MEASURES[found.figure]
            if found.control is None and found.candidate is None and measure is not START:
                not_judged += [] if measure in (GPU_MEMORY, STALLS) else [f"{measure.label}: {found.basis}"]
            elif found.finding == "unknown" or (found.finding == "no_interval" and measure.statistic):
                unknown.append(f"{entry.name}: {measure.label}: {found.basis}")
            elif rise := _beyond(found, measure, margin):
                # A peak is one reading a run, so it counts as read; more repeats must not make it easier to pass.
                is_clear = measure.statistic is None or (found.interval and found.interval[0] > 0)
                if is_clear:
                    regressions.append(f"{entry.name}: {rise}")
                else:
                    not_judged.append(f"{entry.name}: {rise}, but the interval reaches zero")
    if not (regressions or unknown or any(entry.against_control for entry in comparison.configurations)):
        unknown.append("there is no candidate to set against the control")
    return RegressionCheck(
        margin=margin,
        status="fail" if regressions else "not_evaluated" if unknown else "pass",
        regressions=regressions,
        unknown=unknown,
        not_judged=list(dict.fromkeys(not_judged)),
    )


def _beyond(found: Difference, measure: Measure, margin: float) -> str | None:
    if found.control is None or found.candidate is None:
        return None
    if found.candidate - found.control <= max(margin * found.control, measure.resolution):
        return None
    return f"{measure.label} rose from {measure.show(found.control)} to {measure.show(found.candidate)}"
