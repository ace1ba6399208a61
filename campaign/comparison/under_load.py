"""Load results against the control's: failures and latency at each level that both ran, and capacity. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from campaign.assessment.contention import was_busy, was_in_doubt
from campaign.assessment.model import PhaseResult
from campaign.comparison.differences import finding_of, name_sides, on_a_busy_host, paired_difference, unless_in_doubt
from campaign.comparison.intervals import Values, interval_of_shares
from campaign.comparison.measures import (
    CAPACITIES,
    FAILURES,
    RTF,
    STALLS,
    START,
    START_TAIL,
    Measure,
    contention_of,
    was_streamed,
)
from campaign.comparison.model import Difference, Finding
from campaign.custody.verified import VerifiedRun
from campaign.evidence.load import LoadRequest, LoadStretch

_TIMINGS = (START, START_TAIL, RTF, STALLS)
_SOURCES = {measure.source for measure in _TIMINGS}
_NOT_THE_SERVERS = ("aborted", "not_run")

_Totals = dict[tuple[str, str], Values]  # a sum and a count, by figure and case


class RunPhase(NamedTuple):
    """One finished load phase of one run."""

    result: PhaseResult
    means: dict[str, dict[str, float]]  # by figure, then by case
    excused_timeouts: int  # those that a busy host may have caused
    in_doubt: bool  # the host may have been busy


class LoadSide(NamedTuple):
    """One configuration's complete runs under load."""

    phases: dict[tuple[str, int | None], list[RunPhase]]  # by name and concurrency; one for each run
    limits: object  # its [playout]
    streamed: bool


class _QuietTimings:
    """Sums one phase's timings, leaving out requests that were open in a busy stretch. A soak has millions of rows."""

    def __init__(self, *, keeps_doubtful: bool) -> None:
        self.busy_timeouts = 0
        self._keeps_doubtful = keeps_doubtful
        self._busy_until_s = -math.inf
        self._quiet: _Totals = defaultdict(lambda: np.zeros(2))
        self._this_stretch: _Totals = defaultdict(lambda: np.zeros(2))  # whose own row is still to come
        self._timeouts_in_this_stretch = 0

    def add(self, request: LoadRequest) -> None:
        timed_out = bool(request.failure and request.failure.kind == "timeout")
        if request.due_s < self._busy_until_s:
            self.busy_timeouts += timed_out
        elif request.failure:
            self._timeouts_in_this_stretch += timed_out
        else:
            for source in _SOURCES:
                if (value := getattr(request, source)) is not None:
                    self._this_stretch[source, request.case_id] += (value, 1)

    def end_stretch(self, row: LoadStretch) -> None:
        if was_busy(row.cpu) or (was_in_doubt(row.cpu) and not self._keeps_doubtful):
            self._busy_until_s = row.until_s
            self.busy_timeouts += self._timeouts_in_this_stretch
            self._this_stretch.clear()
        self._timeouts_in_this_stretch = 0
        self._keep_this_stretch()

    def _keep_this_stretch(self) -> None:
        for key, totals in self._this_stretch.items():
            self._quiet[key] += totals
        self._this_stretch.clear()

    def means(self) -> dict[str, dict[str, float]]:
        """The mean of each figure, for each case."""
        self._keep_this_stretch()
        means: dict[str, dict[str, float]] = defaultdict(dict)
        for (source, case), (total, count) in self._quiet.items():
            means[source][case] = total / count
        return means


def load_side(runs: Sequence[VerifiedRun]) -> LoadSide:
    phases = defaultdict(list)
    for run in runs:
        for phase in _finished_phases(run):
            phases[phase.result.name, phase.result.concurrency].append(phase)
    return LoadSide(dict(phases), runs[0].evidence.arm.parsed().playout, bool(was_streamed(runs)))


def _finished_phases(run: VerifiedRun) -> Iterator[RunPhase]:
    load = run.assessment.get("load") or {}
    results = [PhaseResult.model_validate(phase) for phase in load.get("phases", ()) if phase["finished"]]
    doubted = contention_of(run).get("load_phases_in_doubt", ())
    timings = {result.name: _QuietTimings(keeps_doubtful=result.name in doubted) for result in results}
    for row in run.evidence.load:
        if row.phase not in timings:
            continue
        if isinstance(row, LoadStretch):
            timings[row.phase].end_stretch(row)
        elif isinstance(row, LoadRequest) and row.is_measured:
            timings[row.phase].add(row)
    for result in results:
        quiet = timings[result.name]
        excused = result.failures.get("timeout", 0) if result.host_busy else quiet.busy_timeouts
        yield RunPhase(result, quiet.means(), excused, in_doubt=result.name in doubted)


def unshared_phases(control: LoadSide, candidate: LoadSide) -> list[str]:
    return sorted({name for name, _ in control.phases.keys() ^ candidate.phases.keys()})


def differences_under_load(control: LoadSide, candidate: LoadSide) -> list[Difference]:
    shared = [(before, candidate.phases[key]) for key, before in control.phases.items() if key in candidate.phases]
    timings = [m for m in _TIMINGS if m is not STALLS or (control.streamed and candidate.streamed)]
    found = list(_capacities(shared)) if control.limits == candidate.limits else []
    for before, after in shared:
        at_this_level = [_failures(before, after), *(_timing(measure, before, after) for measure in timings)]
        found += [difference.model_copy(update={"phase": before[0].result.name}) for difference in at_this_level]
    return found


def _quiet(phases: Sequence[RunPhase]) -> list[RunPhase]:
    return [phase for phase in phases if not phase.result.host_busy]


def _failures(control: Sequence[RunPhase], candidate: Sequence[RunPhase]) -> Difference:
    (failed_before, sent_before), (failed, sent) = _failed_of_sent(control), _failed_of_sent(candidate)
    before, after = failed_before / sent_before if sent_before else None, failed / sent if sent else None
    if before is None or after is None:
        basis = f"no request counts for {name_sides(before is None, after is None)}"
        return Difference(figure=FAILURES.key, control=before, candidate=after, finding="unknown", basis=basis)
    interval = interval_of_shares(failed_before, sent_before, failed, sent)
    found = Difference(
        figure=FAILURES.key,
        control=before,
        candidate=after,
        finding=finding_of(after - before, interval, smallest=FAILURES.resolution),
        difference=after - before,
        interval=interval,
        basis=f"{failed} of {sent} failed, against {failed_before} of {sent_before}",
    )
    return unless_in_doubt(found, _only_timed_out_in_doubt(control), _only_timed_out_in_doubt(candidate))


def _only_timed_out_in_doubt(phases: Sequence[RunPhase]) -> bool:
    failing = [phase for phase in phases if phase.result.failures.keys() - _NOT_THE_SERVERS]
    kinds = {kind for phase in failing for kind in phase.result.failures}.difference(_NOT_THE_SERVERS)
    return kinds == {"timeout"} and all(phase.in_doubt for phase in failing)


def _failed_of_sent(phases: Sequence[RunPhase]) -> tuple[int, int]:
    """How many requests failed, and how many count. A timeout is a timing, so on a busy host it counts neither way."""
    failed = sent = 0
    for phase in phases:
        failures = phase.result.failures
        left_out = phase.excused_timeouts + sum(failures.get(kind, 0) for kind in _NOT_THE_SERVERS)
        failed += sum(failures.values()) - left_out
        sent += phase.result.requests - left_out
    return failed, sent


def _timing(measure: Measure, control: Sequence[RunPhase], candidate: Sequence[RunPhase]) -> Difference:
    """Compare one timing of a phase. Requests are paired by their case, which counts with its mean over the phase."""
    quiet_before, quiet_after = _quiet(control), _quiet(candidate)
    if not (quiet_before and quiet_after):
        return on_a_busy_host(measure, None, None, name_sides(not quiet_before, not quiet_after))
    answered = [set(phase.means.get(measure.source, ())) for phase in (*quiet_before, *quiet_after)]
    if not (cases := sorted(set.intersection(*answered))):
        basis = "no case was timed on both sides"
        return Difference(figure=measure.key, control=None, candidate=None, finding="unknown", basis=basis)
    found = paired_difference(measure, *(_table(side, measure, cases) for side in (quiet_before, quiet_after)))
    slowed_by_us = any(phase.result.client_bottleneck for phase in quiet_after)
    flattered_by_us = any(phase.result.client_bottleneck for phase in quiet_before)
    if slowed_by_us if (found.difference or 0) > 0 else flattered_by_us:
        return found.model_copy(update={"finding": "not_comparable", "basis": "our client was the bottleneck"})
    return unless_in_doubt(found, *(any(phase.in_doubt for phase in side) for side in (quiet_before, quiet_after)))


def _table(phases: Sequence[RunPhase], measure: Measure, cases: Sequence[str]) -> Values:
    return np.array([[(phase.means[measure.source][case],) for case in cases] for phase in phases], dtype=float)


def _capacities(shared: Sequence[tuple[list[RunPhase], list[RunPhase]]]) -> Iterator[Difference]:
    """For each kind of load, the highest level within the limits, short of the first that a side left undecided."""
    for kind, measure in CAPACITIES.items():
        of_this_kind = [(before, after) for before, after in shared if before[0].result.kind == kind]  # lightest first
        levels = [(_level(before[0].result), _held(before), _held(after)) for before, after in of_this_kind]
        if not (decided := list(takewhile(lambda level: None not in level, levels))):
            continue
        control = _highest([(level, held) for level, held, _ in decided])
        candidate = _highest([(level, held) for level, _, held in decided])
        finding: Finding = "no_clear_difference"
        if candidate != control:
            finding = "worse" if candidate < control else "better"
        yield Difference(
            figure=measure.key,
            control=control,
            candidate=candidate,
            finding=finding,
            difference=candidate - control,
            basis="the highest level that both ran, with it and all below it within the playout limits",
        )


def _level(result: PhaseResult) -> float:
    return result.arrivals_per_s or result.concurrency or 0


def _held(phases: Sequence[RunPhase]) -> bool | None:
    """Whether every quiet run stayed within the limits. None where the arm sets none."""
    verdicts = {result.within_limits for result, *_ in _quiet(phases) if result.playout.limits}
    if False in verdicts:
        return False
    return True if verdicts == {True} else None


def _highest(levels: Sequence[tuple[float, bool | None]]) -> float:
    return max((level for level, _ in takewhile(lambda pair: pair[1], levels)), default=0)
