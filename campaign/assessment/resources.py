"""The `resource_gate` section, for a run and for a bare trace."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from campaign.assessment.resource_model import BreachRecord, GateResult, Pressure, ResourceGate
from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.guard_rows import TraceRow
from campaign.evidence.records import Evidence
from monitors.causes import Cause
from monitors.gates import FREE, GATES, GPU, SERVER, SWAP, Gate, Limits, why_swap_cannot_fire


def replay(rows: Iterable[TraceRow], limits: Limits) -> ResourceGate:
    summary = TraceSummary(rows, limits)
    unwatched = dict.fromkeys(summary.unread, "the trace lacks this figure, or loses it on the way")
    return _resource_gate(summary, _cannot_fire(summary), unwatched, sources={})


def judge_resources(evidence: Evidence, causes: set[Cause], *, rules: int) -> ResourceGate:
    # The guard's events repeat the baseline and the breach, which a full disk may have kept from the trace.
    rows = chain((event.row for event in evidence.guard if event.row), evidence.trace)
    summary = TraceSummary(rows, evidence.arm.parsed().limits)
    baseline, breach, down = (evidence.guard_event(name) for name in ("baseline", "breach", "down"))
    cannot_fire = (baseline.cannot_fire if baseline else {}) | _cannot_fire(summary)
    is_ours = server_is_ours(evidence)
    if not is_ours:
        cannot_fire[SERVER.name] = "the server is outside our process tree"
        if not (summary.first_breach and summary.first_breach[0].gate is SERVER):
            summary.worst.pop(SERVER.name, None)  # that would be a launcher's memory
        summary.peaks.pop("server_swap_bytes", None)
    if evidence.ending.readiness and evidence.ending.readiness.listener == "remote":
        cannot_fire = dict.fromkeys(GATES, "the server is on another host")
    watched = down is not None and not causes & {"blind", "guard_stalled"}
    unwatched = {} if watched else dict.fromkeys(GATES, "the guard did not watch to the end")
    launched = evidence.guard_event("launched") and evidence.arm.parsed().server.command
    return _resource_gate(
        summary,
        cannot_fire,
        unwatched,
        sources=baseline.sources if baseline else {},
        reaction_ms=breach.reaction_ms if breach else None,
        startup_transient_peaks_observed=bool(launched),
        attributable=is_ours,
        maximum_observed_completed_generation_allocator_peak_bytes=_allocator_peak(evidence, completed=True),
        actual_aborted_generation_allocator_peak_bytes=_allocator_peak(evidence, completed=False),
        managed_down_exit_code=_managed_down(evidence),
        **(down.model_dump(include={"samples", "failed_readings", "down_s", "server_exit_code"}) if down else {}),
    )


def _allocator_peak(evidence: Evidence, *, completed: bool) -> int | None:
    """A server that we killed cannot be asked, so an aborted generation has a peak only if the server outlived it."""
    peaks = (row.allocator_peak_bytes for row in evidence.cases if (row.failure is None) == completed)
    return max((peak for peak in peaks if peak is not None), default=None)


def server_is_ours(evidence: Evidence) -> bool:
    readiness, server = evidence.ending.readiness, evidence.arm.parsed().server
    if readiness:
        return readiness.listener in ("ours", "unverified")
    return server.command is not None and server.stop_command is None


def _managed_down(evidence: Evidence) -> int | None:
    ending, server = evidence.ending, evidence.arm.parsed().server
    if ending.processes_left:
        return 1
    if server_is_ours(evidence):
        return ending.processes_left
    if server.stop_command is None or ending.stop_command_exit_code is None or ending.port_still_open is None:
        return None
    return int(ending.stop_command_exit_code != 0 or ending.port_still_open)


def _cannot_fire(summary: TraceSummary) -> dict[str, str]:
    why = why_swap_cannot_fire(summary.swap_room_bytes, summary.limits.get(SWAP.name, 0))
    floorless = {FREE.name: "nothing can fall below 0%"} if summary.limits.get(FREE.name) == 0 else {}
    return floorless | ({SWAP.name: why} if why else {})


def _gate_result(
    gate: Gate, summary: TraceSummary, cannot_fire: str | None, unwatched: str | None, source: str | None
) -> GateResult:
    limit, worst = summary.limits.get(gate.name), summary.worst.get(gate.name)
    facts: dict[str, Any] = {"name": gate.name, "limit": limit, "observed": worst and worst.reading, "source": source}
    if limit is None:
        return GateResult(status="off", **facts)
    if worst and gate.beyond(worst.reading, limit):
        return GateResult(status="fail", **facts)
    if cannot_fire:
        return GateResult(status="not_applicable", reason=cannot_fire, **facts)
    if unwatched or worst is None:
        return GateResult(status="not_evaluated", reason=unwatched or "no reading was taken", **facts)
    return GateResult(status="pass", **facts)


def _resource_gate(
    summary: TraceSummary,
    cannot_fire: Mapping[str, str],
    unwatched: Mapping[str, str],
    *,
    sources: dict[str, str],
    reaction_ms: float | None = None,
    startup_transient_peaks_observed: bool | None = None,
    attributable: bool = True,
    **facts: Any,
) -> ResourceGate:
    worst = summary.worst
    if GPU.name in worst and (gpu_source := worst[GPU.name].row.gpu_memory_source):
        sources = sources | {GPU.figure: gpu_source}
    gates = [
        _gate_result(
            gate,
            summary,
            cannot_fire.get(name),
            unwatched.get(name),
            sources.get("swap_used_bytes" if gate is SWAP else gate.figure),
        )
        for name, gate in GATES.items()
        if gate is not GPU or name in summary.limits
    ]
    statuses = {gate.status for gate in gates}
    breach = _breach_record(summary, reaction_ms)
    extremum, swap = worst.get(breach.gate if breach else SWAP.name), worst.get(SWAP.name)

    def size(name: str) -> int | None:
        return int(worst[name].reading) if name in worst else None

    def peak(figure: str) -> int | None:
        return int(summary.peaks[figure]) if figure in summary.peaks else None

    def stalled_s(counter: str) -> float | None:
        return None if (microseconds := summary.increase(counter)) is None else microseconds / 1e6

    return ResourceGate(
        passed=False if breach else (True if "pass" in statuses and "not_evaluated" not in statuses else None),
        stop_reason=GATES[breach.gate].stop_reason(breach.limit) if breach else None,
        breach=breach,
        gates=gates,
        extremum_at=extremum.row.at if extremum else None,
        swap_growth_limit_bytes=int(summary.limits[SWAP.name]) if SWAP.name in summary.limits else None,
        baseline_swap_used_bytes=summary.baseline_swap_bytes,
        max_observed_host_swap_growth_bytes=size(SWAP.name),
        max_observed_host_swap_rise_bytes=peak("swap_rise_bytes"),
        max_observed_server_swap_bytes=peak("server_swap_bytes"),
        all_host_swap_growth_attributed_to_arm=bool(
            attributable and swap and 0 < swap.reading <= (swap.row.server_swap_bytes or 0)
        ),
        minimum_observed_free_percentage=worst[FREE.name].reading if FREE.name in worst else None,
        max_observed_server_memory_bytes=size(SERVER.name),
        max_observed_gpu_memory_bytes=size(GPU.name),
        startup_transient_peaks_observed=startup_transient_peaks_observed,
        longest_sample_gap_ms=summary.peaks.get("gap_ms"),
        pressure=Pressure(
            some_stalled_s=stalled_s("pressure_some_us"),
            full_stalled_s=stalled_s("pressure_full_us"),
            highest_level=peak("pressure_level"),
            oom_kills=summary.increase("oom_kills"),
        ),
        sources=sources,
        **facts,
    )


def _breach_record(summary: TraceSummary, reaction_ms: float | None) -> BreachRecord | None:
    if summary.first_breach is None:
        return None
    breach, row = summary.first_breach
    return BreachRecord(
        gate=breach.gate.name,
        limit=breach.limit,
        observed=breach.observed,
        message=str(breach),
        reaction_ms=reaction_ms,
        **row.model_dump(include={"at", "elapsed_seconds", "phase", "request_id", "case_id"}),
    )
