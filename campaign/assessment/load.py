"""The `load` section: each phase, the highest load that held, and what of it counts against the arm."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Literal

from campaign.arms.frozen import Configuration
from campaign.arms.load_plan import is_beyond_the_need, phases_of
from campaign.arms.measurement import Service
from campaign.assessment.contention import RUN_WHEN_QUIET, was_busy, was_in_doubt, who_took_what
from campaign.assessment.load_leaks import NO_CACHE, KnownCache, leak_in
from campaign.assessment.load_tally import FIGURES, PhaseTally, tally_phases
from campaign.assessment.model import IndependentQuality, LoadResults, PhaseResult, PlayoutLimits
from campaign.assessment.playout import ceilings_of, judge_spreads, undecided, unless_missed_when_quiet
from campaign.evidence.load import LoadPhase
from campaign.evidence.records import Evidence
from campaign.evidence.steps import Transcripts

_NOT_THE_SERVERS = {"aborted", "not_run"}
_TOLERABLE_LAG_MS = 10
_LAG_SHARE = 0.1
_BUSY_PERCENT = 85
_SPEECH_REMARKS = {"wrong": "the speech was wrong in {}", "flagged": "clips from {} need listening"}

Speech = Literal["unchecked", "clean", "flagged", "wrong"]


def judge_load(
    evidence: Evidence, quality: IndependentQuality, *, rules: int, cache: KnownCache = NO_CACHE
) -> LoadResults | None:
    """Judges each phase against the playout limits, and by what `quality` says of its clips. None with no load."""
    arm = evidence.arm.parsed()
    if not arm.load.has_phases or evidence.runtime.sizing:
        return None
    tallies = tally_phases(evidence.load, ceilings_of(arm.playout))
    phases = [
        _phase(phase, tally, arm, _speech(phase, evidence, quality) if rules >= 3 else None, cache, rules=rules)
        for phase, tally in tallies
    ]
    concurrency = _highest({p.concurrency: p for p in phases if p.kind == "closed_loop" and p.concurrency})
    arrivals = _highest({p.arrivals_per_s: p for p in phases if p.arrivals_per_s})
    return LoadResults(
        phases=phases,
        phases_not_run=len(phases_of(arm.load)) - len(phases),
        highest_concurrency_within_limits=None if concurrency is None else int(concurrency),
        highest_arrivals_per_s_within_limits=arrivals,
        summary=_summary(phases, concurrency, arrivals, has_limits=bool(arm.playout.beyond_defaults())),
    )


def _speech(phase: LoadPhase, evidence: Evidence, quality: IndependentQuality) -> Speech:
    """What is known of a phase's speech, from the clips that it kept."""
    kept = {sample.clip_id for sample in evidence.samples if sample.source == phase.phase}
    flags = {case.status for case in quality.flagged_cases or () if case.case_id in kept}
    flags |= {flag.status for flag in quality.run_flags or () if kept.intersection(flag.case_ids)}
    if phase.mixed_up or "confirmed" in flags:
        return "wrong"
    if "open" in flags:
        return "flagged"
    heard = {case.case_id for step in evidence.steps if isinstance(step, Transcripts) for case in step.cases}
    return "clean" if kept and kept <= heard else "unchecked"


def _phase(
    phase: LoadPhase, tally: PhaseTally, arm: Configuration, speech: Speech | None, cache: KnownCache, *, rules: int
) -> PhaseResult:
    failures, limits = tally.failures, arm.playout
    figures = {figure: tally.of_successes[figure].spread() for figure in FIGURES}
    answers, quiet = tally.requests - failures.total(), tally.quiet_misses
    playout = judge_spreads(limits, figures, answers)
    excused = set(_NOT_THE_SERVERS)
    host_busy = was_busy(phase.cpu) if rules >= 3 else None
    in_doubt = rules >= 3 and was_in_doubt(phase.cpu)
    if (host_busy or in_doubt) and phase.cpu:
        playout = undecided(playout, who_took_what([phase.cpu]), only_misses=in_doubt)
        excused.add("timeout")  # that is a timing too
    elif rules >= 3 and quiet.last_busy:
        cause = f"for {quiet.busy_s:.0f} s of this phase; at the last, {who_took_what([quiet.last_busy])}"
        playout = unless_missed_when_quiet(playout, answers, quiet.count, cause)
        if not quiet.count("timeout"):
            excused.add("timeout")
    elif rules >= 3 and quiet.client_delay_ms:
        cause = f"our own client was held up for {quiet.client_delay_ms:.0f} ms"
        playout = unless_missed_when_quiet(playout, answers, quiet.count, cause)
    has_failed = bool(failures.keys() - excused) or playout.passed is False or speech == "wrong"
    if_not_failed = playout.passed if phase.finished and not failures and speech != "flagged" else None
    has_rate = tally.audio_in_window_s is not None and phase.finished
    result = PhaseResult(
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
        peak_memory_bytes=phase.peak_memory_bytes,
        server_cores=_server_cores(phase),
        mixed_up=phase.mixed_up,
        speech=speech,
    )
    if rules < 3:
        return result
    rejections = list(_rejections(result, tally, arm.service, excused))
    why = _why_undecided(result, arm.service, excused)
    leak = leak_in(tally.readings, result.memory_slope, arm, cache)
    if leak.found:
        rejections.append(f"in the soak, {leak.found}")
    elif leak.suspected:
        why = why or f"{leak.suspected}; a longer load.soak_s tells whether that goes on"
    return result.model_copy(update={"rejections": rejections, "undecided": why, "levelled_off": leak.levelled_off})


def _server_cores(phase: LoadPhase) -> float | None:
    cpu = phase.cpu
    return round(cpu.server_s / cpu.wall_s, 2) if cpu and cpu.server_s is not None and cpu.wall_s else None


def _is_needed(phase: PhaseResult, service: Service) -> bool:
    """Whether the service must meet its playout limits at this load. A soak is the need, unless the arm states one."""
    if phase.kind == "soak" and service.listeners is None:
        return True
    return phase.concurrency is not None and phase.concurrency <= (service.listeners or 1)


def _rejections(phase: PhaseResult, tally: PhaseTally, service: Service, excused: set[str]) -> Iterator[str]:
    """The faults of a phase that reject the arm. Any other only bounds the load that held."""
    is_needed, need = _is_needed(phase, service), service.listeners or 1
    failed = {key: count for key, count in tally.failures_by_crowd.items() if key[0] not in excused}
    # A timeout among arrivals may be for work that an earlier crowd left behind.
    uncrowded = sum(count for (kind, crowd), count in failed.items() if kind != "timeout" and crowd and crowd <= need)
    if failed and (is_needed or phase.kind == "soak"):
        in_warm_up = tally.failures_by_crowd.total() - tally.failures.total()
        yield f"{sum(failed.values())} of {phase.requests + in_warm_up} requests failed in {phase.name}"
    elif phase.kind == "poisson" and uncrowded:
        yield f"{uncrowded} request(s) failed in {phase.name}, with no more than {need} open at once"
    if phase.mixed_up and not is_beyond_the_need(phase.concurrency, service):
        yield f"{phase.mixed_up} answer(s) in {phase.name} were another request's speech"
    if is_needed and phase.finished and not phase.client_bottleneck:
        yield from (f"in {phase.name}, {limit.message}" for limit in phase.playout.limits if limit.status == "fail")


def _why_undecided(phase: PhaseResult, service: Service, excused: set[str]) -> str | None:
    """Why a phase that is needed has neither held nor failed."""
    is_needed = _is_needed(phase, service)
    if "timeout" in excused and (late := phase.failures.get("timeout")) and (is_needed or phase.kind == "soak"):
        return f"{late} request(s) timed out in {phase.name} while the cores were in heavy use; {RUN_WHEN_QUIET}"
    if not (is_needed and phase.finished):
        return None
    for limit in phase.playout.limits:
        if limit.status == "not_evaluated":
            return f"in {phase.name}, {limit.message}"
        if limit.status == "fail" and phase.client_bottleneck:
            return f"in {phase.name}, {limit.message}, but {phase.client_bottleneck}; {RUN_WHEN_QUIET}"
    return None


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
    for speech, form in _SPEECH_REMARKS.items():
        if names := [phase.name for phase in phases if phase.speech == speech]:
            words += f"; {form.format(', '.join(names))}"
    if held and any(phase.within_limits and phase.speech == "unchecked" for phase in phases):
        words += "; its speech is not yet transcribed"
    if busy := [phase.name for phase in phases if phase.host_busy]:
        words += f"; the host was busy in {', '.join(busy)}, so those timings decide nothing"
    if slowed := [phase.name for phase in phases if phase.client_bottleneck]:
        words += f"; our client was the bottleneck in {', '.join(slowed)}"
    return words
