"""How one figure of a configuration differs from the control's. Pure."""

from collections.abc import Sequence
from statistics import fmean

from campaign.comparison import measures
from campaign.comparison.host_speed import host_slowdown, with_host_slowdown
from campaign.comparison.intervals import FEWEST_CASES, Interval, Intervals, Values, estimate, from_repeats, paired
from campaign.comparison.measures import SMALLEST_SHARE, STALLS, Measure
from campaign.comparison.model import Difference, Finding
from campaign.custody.verified import VerifiedRun


def difference_in(measure: Measure, control: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]) -> Difference:
    """Compare one figure. Both sides hold complete runs of one corpus."""
    before = measures.figure_of(control, measure)
    after = measures.figure_of(candidate, measure)
    if before is None or after is None:
        finding: Finding = "not_comparable" if measure is STALLS else "unknown"
        basis = _why_unknown(measure, name_sides(before is None, after is None))
        return Difference(figure=measure.key, control=before, candidate=after, finding=finding, basis=basis)
    if measure.statistic is None:
        return _peak_difference(measure, measures.peaks(control, measure), measures.peaks(candidate, measure))
    if measure.is_timing:
        return _timing_difference(measure, measures.quiet(control), measures.quiet(candidate), before, after)
    old, new = measures.by_case(control, measure), measures.by_case(candidate, measure)
    assert old is not None
    assert new is not None
    return paired_difference(measure, old, new)


def _peak_difference(measure: Measure, control: list[float], candidate: list[float]) -> Difference:
    intervals = from_repeats(control, candidate)
    basis = (
        f"across runs, {len(candidate)} against {len(control)}" if intervals else "an interval needs repeats of both"
    )
    return _difference(measure, fmean(control), fmean(candidate), intervals, basis)


def _timing_difference(
    measure: Measure, control: list[VerifiedRun], candidate: list[VerifiedRun], before: float, after: float
) -> Difference:
    """Compare the quiet runs of each side, without the cases that any of them timed at a busy moment."""
    busy_cases = measures.busy_cases([*control, *candidate])
    cached = measures.cached_cases([*control, *candidate])
    old = measures.by_case(control, measure, leave_out=busy_cases | cached)
    new = measures.by_case(candidate, measure, leave_out=busy_cases | cached)
    if cached and (old is None or new is None):
        basis = "a cache answered the cases"
        return Difference(figure=measure.key, control=before, candidate=after, finding="not_comparable", basis=basis)
    if old is None or new is None:
        return on_a_busy_host(measure, before, after, name_sides(not control, not candidate))
    found = paired_difference(measure, old, new)
    if busy_cases:
        found = found.model_copy(update={"basis": f"{found.basis}, less {len(busy_cases)} timed at a busy moment"})
    if cached:
        found = found.model_copy(update={"basis": f"{found.basis}, less {len(cached)} that a cache answered"})
    found = unless_in_doubt(found, measures.is_in_doubt(control), measures.is_in_doubt(candidate))
    return with_host_slowdown(found, host_slowdown(control, candidate))


def unless_in_doubt(found: Difference, control_in_doubt: bool, candidate_in_doubt: bool) -> Difference:
    """Withdraw a finding against a side whose host may have been busy: it can be shown quicker, and never slower."""
    is_slower = (found.difference or 0) > 0
    if not (candidate_in_doubt if is_slower else control_in_doubt):
        return found
    update: dict[str, object] = {"host_in_doubt": True}
    if found.finding in ("better", "worse"):
        basis = f"the host may have been busy for {name_sides(not is_slower, is_slower)}"
        update |= {"finding": "not_comparable", "basis": basis}
    return found.model_copy(update=update)


def name_sides(control: bool, candidate: bool) -> str:
    """The side, or sides, of which something is true."""
    if control == candidate:
        return "both"
    return "the control" if control else "this one"


def _why_unknown(measure: Measure, who: str) -> str:
    who = "either" if who == "both" else who
    if measure is STALLS:
        return f"no playback in pieces was measured for {who}, so compare playback start"
    return f"not measured for {who}"


def on_a_busy_host(measure: Measure, before: float | None, after: float | None, who: str) -> Difference:
    basis = f"the host was busy for {who}"
    return Difference(
        figure=measure.key, control=before, candidate=after, finding="not_comparable", host_busy=True, basis=basis
    )


def paired_difference(measure: Measure, control: Values, candidate: Values) -> Difference:
    """Compare case by case. Each side is (runs, cases, parts), over the same cases."""
    assert measure.statistic
    if (intervals := paired(control, candidate, measure.statistic)) is None:
        basis = f"an interval needs {FEWEST_CASES} cases"
    elif len(control) == len(candidate) == 1:
        basis = "across cases, one run each"
    else:
        basis = f"across cases and runs, {len(candidate)} against {len(control)}"
    before, after = (estimate(values, measure.statistic) for values in (control, candidate))
    return _difference(measure, before, after, intervals, basis)


def _difference(measure: Measure, before: float, after: float, intervals: Intervals | None, basis: str) -> Difference:
    interval, ratio_interval = intervals or (None, None)
    return Difference(
        figure=measure.key,
        control=before,
        candidate=after,
        finding=finding_of(after - before, interval, smallest=max(measure.resolution, SMALLEST_SHARE * before)),
        difference=after - before,
        interval=interval,
        ratio=after / before if before else None,
        ratio_interval=ratio_interval if before else None,
        basis=basis,
    )


def finding_of(difference: float, interval: Interval | None, *, smallest: float) -> Finding:
    if interval is None:
        return "no_interval"
    if interval.low > 0 and difference > smallest:
        return "worse"
    return "better" if interval.high < 0 and difference < -smallest else "no_clear_difference"
