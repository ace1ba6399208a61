"""The `load` section: each phase, and the highest load that stayed within the playout limits."""

from itertools import takewhile

from campaign.arms.load_plan import phases_of
from campaign.arms.measurement import Playout
from campaign.assessment.contention import was_busy, was_in_doubt, who_took_what
from campaign.assessment.load_tally import FIGURES, PhaseTally, tally_phases
from campaign.assessment.model import LoadResults, PhaseResult, PlayoutLimits
from campaign.assessment.playout import ceilings_of, judge_spreads, undecided, unless_missed_when_quiet
from campaign.evidence.load import LoadPhase
from campaign.evidence.records import Evidence

_NOT_THE_SERVERS = {"aborted", "not_run"}
_TOLERABLE_LAG_MS = 10
_LAG_SHARE = 0.1
_BUSY_PERCENT = 85


def judge_load(evidence: Evidence, *, rules: int) -> LoadResults | None:
    """Judges each load phase against the playout limits. None for an arm with no load."""
    arm = evidence.arm.parsed()
    if not arm.load.has_phases:
        return None
    tallies = tally_phases(evidence.load, ceilings_of(arm.playout))
    phases = [_phase(phase, tally, arm.playout, rules=rules) for phase, tally in tallies]
    concurrency = _highest({p.concurrency: p for p in phases if p.kind == "closed_loop" and p.concurrency})
    arrivals = _highest({p.arrivals_per_s: p for p in phases if p.arrivals_per_s})
    return LoadResults(
        phases=phases,
        phases_not_run=len(phases_of(arm.load)) - len(phases),
        highest_concurrency_within_limits=None if concurrency is None else int(concurrency),
        highest_arrivals_per_s_within_limits=arrivals,
        summary=_summary(phases, concurrency, arrivals, has_limits=bool(arm.playout.beyond_defaults())),
    )


def _phase(phase: LoadPhase, tally: PhaseTally, limits: Playout, *, rules: int) -> PhaseResult:
    failures = tally.failures
    figures = {figure: tally.of_successes[figure].spread() for figure in FIGURES}
    answers, quiet = tally.requests - failures.total(), tally.quiet_misses
    playout = judge_spreads(limits, figures, answers)
    servers_faults = failures.keys() - _NOT_THE_SERVERS
    host_busy = was_busy(phase.cpu) if rules >= 3 else None
    in_doubt = rules >= 3 and was_in_doubt(phase.cpu)
    if (host_busy or in_doubt) and phase.cpu:
        playout = undecided(playout, who_took_what([phase.cpu]), only_misses=in_doubt)
        servers_faults -= {"timeout"}  # that is a timing too
    elif rules >= 3 and quiet.last_busy:
        cause = f"for {quiet.busy_s:.0f} s of this phase; at the last, {who_took_what([quiet.last_busy])}"
        playout = unless_missed_when_quiet(playout, answers, quiet.count, cause)
        if not quiet.count("timeout"):
            servers_faults -= {"timeout"}
    has_failed = bool(servers_faults) or playout.passed is False
    if_not_failed = playout.passed if phase.finished and not failures else None
    has_rate = tally.audio_in_window_s is not None and phase.finished
    return PhaseResult(
        name=phase.phase,
        **phase.model_dump(include={"kind", "concurrency", "arrivals_per_s", "measured_s", "finished"}),
        requests=tally.requests,
        failures=dict(failures),
        rtfx=(tally.audio_in_window_s or 0) / phase.measured_s if has_rate else None,
        figures=figures,
        playout=playout,
        within_limits=False if has_failed else if_not_failed,
        client_bottleneck=_bottleneck(phase, tally, playout),
        memory_slope=tally.memory.slope(),
        host_busy=host_busy,
    )


def _bottleneck(phase: LoadPhase, tally: PhaseTally, playout: PlayoutLimits) -> str | None:
    """In words, why this phase says more about our client than about the server. None if it does not."""
    if unsent := tally.failures["not_run"]:
        return f"{unsent} requests were not sent, as our client was at its limit of open requests"
    lag_ms = max(phase.client_lag_p95_ms or 0, tally.late_ms.spread().p95 or 0)
    excesses_ms = [
        (limit.observed or 0) - limit.limit
        for limit in playout.limits
        if limit.status == "fail" and limit.name.endswith("_ms")
    ]
    matters_from_ms = min([_LAG_SHARE * (tally.of_successes["ttfa_ms"].spread().median or 0), *excesses_ms])
    if lag_ms > max(_TOLERABLE_LAG_MS, matters_from_ms):
        return f"our client ran {lag_ms:.0f} ms late (p95), which may be in these timings"
    if (phase.client_cpu_percent or 0) > _BUSY_PERCENT:
        return f"our client used {phase.client_cpu_percent:.0f}% of a core"
    if (phase.decoder_busy_percent or 0) > _BUSY_PERCENT:
        return f"our codec decoder was busy {phase.decoder_busy_percent:.0f}% of the time"
    return None


def _highest(by_level: dict[float, PhaseResult]) -> float | None:
    """The highest level that is within the limits, as is every lower one: a pass above a failure is luck."""
    return max(takewhile(lambda level: by_level[level].within_limits, sorted(by_level)), default=None)


def _summary(phases: list[PhaseResult], concurrency: float | None, arrivals: float | None, *, has_limits: bool) -> str:
    held = [form.format(n) for n, form in ((concurrency, "{:g} at once"), (arrivals, "{:g} arrivals a second")) if n]
    if not phases:
        words = "no load phase was run"
    elif not has_limits:
        words = "the arm sets no [playout] limits, so no load can be said to stay within them"
    elif held:
        words = f"the playout limits held up to {' and '.join(held)}"
    elif all(phase.within_limits for phase in phases):
        words = "the playout limits held through the soak"
    else:
        words = "no load was shown to stay within the playout limits"
    for phase in phases:
        if failed := sum(count for kind, count in phase.failures.items() if kind not in _NOT_THE_SERVERS):
            words += f"; {failed} of {phase.requests} requests failed in {phase.name}"
        elif phase.kind == "soak" and phase.within_limits is False:
            words += "; the limits did not hold through the soak"
    if busy := [phase.name for phase in phases if phase.host_busy]:
        words += f"; the host was busy in {', '.join(busy)}, so those timings decide nothing"
    if slowed := [phase.name for phase in phases if phase.client_bottleneck]:
        words += f"; our client was the bottleneck in {', '.join(slowed)}"
    return words
