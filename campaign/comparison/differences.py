"""How one figure of a configuration differs from the control's. Pure."""

from collections.abc import Sequence

from campaign.comparison import measures
from campaign.comparison.intervals import FEWEST_CASES, Interval, Intervals, Values, estimate, from_repeats, paired
from campaign.comparison.measures import STALLS, Measure
from campaign.comparison.model import Difference, Finding
from campaign.custody.verified import VerifiedRun

SMALLEST_SHARE = 0.05  # of the control's figure: two runs of one arm often differ by less, in every case alike


def difference_in(measure: Measure, control: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun]) -> Difference:
    """Both sides hold complete runs of one corpus."""
    before, after = (measures.figure_of(runs, measure) for runs in (control, candidate))
    if before is None or after is None:
        finding: Finding = "not_comparable" if measure is STALLS else "unknown"
        basis = _why_unknown(measure, who_is(before is None, after is None))
        return Difference(figure=measure.key, control=before, candidate=after, finding=finding, basis=basis)
    if measure.statistic is None:
        first, second = (measures.peaks(runs, measure) for runs in (control, candidate))
        intervals = from_repeats(first, second)
        basis = f"across runs, {len(second)} against {len(first)}" if intervals else "an interval needs repeats of both"
        return _difference(measure, before, after, intervals, basis)
    spoilt: set[str] = set()
    if measure.is_timing:
        control, candidate = measures.quiet(control), measures.quiet(candidate)
        spoilt = measures.busy_cases([*control, *candidate])
    old, new = (measures.by_case(runs, measure, leave_out=spoilt) for runs in (control, candidate))
    if old is None or new is None:
        return on_a_busy_host(measure, before, after, who_is(not control, not candidate))
    found = paired_difference(measure, old, new)
    but = f", less {len(spoilt)} timed at a busy moment" if spoilt else ""
    doubts = (any(measures.contention_of(run).get("warm_in_doubt") for run in side) for side in (control, candidate))
    found = found.model_copy(update={"basis": found.basis + but})
    return unless_in_doubt(found, *doubts) if measure.is_timing else found


def unless_in_doubt(found: Difference, control_in_doubt: bool, candidate_in_doubt: bool) -> Difference:
    """A side that may have been timed on a busy host can be shown to be quicker, and never to be slower."""
    is_slower = (found.difference or 0) > 0
    if not (candidate_in_doubt if is_slower else control_in_doubt):
        return found
    update: dict[str, object] = {"host_in_doubt": True}
    if found.finding in ("better", "worse"):
        basis = f"the host may have been busy for {who_is(not is_slower, is_slower)}"
        update |= {"finding": "not_comparable", "basis": basis}
    return found.model_copy(update=update)


def who_is(control: bool, candidate: bool) -> str:
    return "both" if control == candidate else "the control" if control else "this one"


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
    """Each side is (runs, cases, parts), over the same cases."""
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
