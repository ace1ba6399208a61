"""The `load` section: each phase, and the highest load that stayed within the playout limits."""

import statistics
from collections import Counter, defaultdict
from itertools import takewhile

from campaign.arms.streaming import Playout
from campaign.assessment.playout import judge_playout
from campaign.assessment.section import spread_of
from campaign.assessment.streaming_model import LoadResults, MemorySlope, PhaseResult, PlayoutLimits
from campaign.evidence.probes import LoadMemory, LoadPhase, LoadRequest
from campaign.evidence.records import Evidence
from campaign.speech.arrivals import phases_of

_FIGURES = ("ttfa_ms", "audible_ttfa_ms", "playback_start_ms", "stall_at_ttfa_ms", "longest_stall_ms", "rtf")
_NOT_THE_SERVERS = {"aborted", "not_run"}
_TOLERABLE_LAG_MS = 10
_LAG_SHARE = 0.1
_BUSY_PERCENT = 85


def judge_load(evidence: Evidence, *, rules: int) -> LoadResults | None:
    arm = evidence.arm.parsed()
    if not arm.load.has_phases:
        return None
    requests: dict[str, list[LoadRequest]] = defaultdict(list)
    memory: dict[str, list[LoadMemory]] = defaultdict(list)
    phases = []
    for row in evidence.load:
        if isinstance(row, LoadRequest):
            requests[row.phase].append(row)
        elif isinstance(row, LoadMemory):
            memory[row.phase].append(row)
        else:
            phases.append(_phase(row, requests[row.phase], memory[row.phase], arm.playout))
    concurrency = _highest({p.concurrency: p for p in phases if p.kind == "closed_loop" and p.concurrency})
    arrivals = _highest({p.arrivals_per_s: p for p in phases if p.arrivals_per_s})
    return LoadResults(
        phases=phases,
        phases_not_run=len(phases_of(arm.load)) - len(phases),
        highest_concurrency_within_limits=None if concurrency is None else int(concurrency),
        highest_arrivals_per_s_within_limits=arrivals,
        summary=_summary(phases, concurrency, arrivals, has_limits=bool(arm.playout.beyond_defaults())),
    )


def _phase(phase: LoadPhase, requests: list[LoadRequest], memory: list[LoadMemory], limits: Playout) -> PhaseResult:
    # Also one from the warm-up that is still open: a starved client may never get to send another.
    measured = [request for request in requests if request.due_s >= 0 or (request.ended_s or 0) > 0]
    successes = [request for request in measured if not request.failure]
    failures = Counter(request.failure.kind for request in measured if request.failure)
    playout = judge_playout(limits, successes)
    received = [request.audio_in_window_s for request in requests if request.audio_in_window_s is not None]
    has_failed = bool(failures.keys() - _NOT_THE_SERVERS) or playout.passed is False
    return PhaseResult(
        name=phase.phase,
        **phase.model_dump(include={"kind", "concurrency", "arrivals_per_s", "measured_s", "finished"}),
        requests=len(measured),
        failures={str(kind): count for kind, count in failures.items()},
        rtfx=sum(received) / phase.measured_s if received and phase.finished else None,
        figures={figure: spread_of(successes, figure) for figure in _FIGURES},
        playout=playout,
        within_limits=False if has_failed else playout.passed if phase.finished and not failures else None,
        client_bottleneck=_bottleneck(phase, measured, failures["not_run"], playout),
        memory_slope=_slope(memory),
    )


def _bottleneck(phase: LoadPhase, measured: list[LoadRequest], unsent: int, playout: PlayoutLimits) -> str | None:
    if unsent:
        return f"{unsent} requests were not sent, as our client was at its limit of open requests"
    lag_ms = max(phase.client_lag_p95_ms or 0, spread_of(measured, "late_ms").p95 or 0)
    excesses_ms = [
        (limit.observed or 0) - limit.limit
        for limit in playout.limits
        if limit.status == "fail" and limit.name.endswith("_ms")
    ]
    matters_from_ms = min([_LAG_SHARE * (spread_of(measured, "ttfa_ms").median or 0), *excesses_ms])
    if lag_ms > max(_TOLERABLE_LAG_MS, matters_from_ms):
        return f"our client ran {lag_ms:.0f} ms late (p95), which may be in these timings"
    if (phase.client_cpu_percent or 0) > _BUSY_PERCENT:
        return f"our client used {phase.client_cpu_percent:.0f}% of a core"
    if (phase.decoder_busy_percent or 0) > _BUSY_PERCENT:
        return f"our codec decoder was busy {phase.decoder_busy_percent:.0f}% of the time"
    return None


def _slope(memory: list[LoadMemory]) -> MemorySlope | None:
    times, sizes = [row.at_s for row in memory], [row.server_memory_bytes for row in memory]
    if len(set(times)) < 3:
        return None
    return MemorySlope(
        samples=len(memory),
        first_bytes=sizes[0],
        last_bytes=sizes[-1],
        bytes_per_hour=statistics.linear_regression(times, sizes).slope * 3600,
        r_squared=statistics.correlation(times, sizes) ** 2 if len(set(sizes)) > 1 else None,
    )


def _highest(by_level: dict[float, PhaseResult]) -> float | None:
    """With every lower level within the limits too: a pass above a failure is luck."""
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
    if slowed := [phase.name for phase in phases if phase.client_bottleneck]:
        words += f"; our client was the bottleneck in {', '.join(slowed)}"
    return words
