"""The `resource_gate` section, for a run and for a bare trace."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from campaign.assessment.blame import (
    MemoryAccount,
    MemoryKill,
    account_of,
    blame_for_stop,
    find_memory_kill,
    was_short_of_memory,
)
from campaign.assessment.model import BreachRecord, GateResult, Pressure, ResourceGate
from campaign.assessment.neighbours import NeighbourRecord, follow_neighbours
from campaign.assessment.outcome import ENGINE_UNCHECKED, last_followed, server_is_ours, server_is_remote
from campaign.assessment.trace_summary import TraceSummary, Worst
from campaign.evidence.records import Evidence, TraceRow
from monitors.causes import Cause
from monitors.gates import (
    ALL_GATES,
    FREE,
    GATES,
    GPU,
    OWN_SWAP,
    SERVER,
    STALL,
    SWAP,
    Breach,
    Gate,
    Limits,
    why_swap_cannot_fire,
)
from monitors.probes.base import CGROUP_SWAP
from monitors.probes.nvidia import BY_PROCESS

NEIGHBOURS = "neighbours"  # as a breach's gate
GPU_MEMORY_UNSEEN = "the server was running already, and NVML was not seen to list its processes"
UNMEASURED = "the server was not measured, as "
_STOP_REASONS = {"starved": "starved_of_memory", NEIGHBOURS: "neighbour_stopped_answering"}


class Resources(NamedTuple):
    """The section, and what promotion needs to know beside it."""

    gate: ResourceGate
    breach_rejects: bool
    kill: MemoryKill | None


def replay(rows: Iterable[TraceRow], limits: Limits) -> ResourceGate:
    """Judges a bare trace against these limits, with the guard's own gate code."""
    rows = iter(rows)
    opening = list(islice(rows, 1))
    is_old = any(row.format_version == 1 for row in opening)
    summary = TraceSummary(chain(opening, rows), limits, gates_own_swap=not is_old)
    unwatched = dict.fromkeys(summary.unread, "the trace lacks this figure, or loses it on the way")
    breach = _breach_record(*summary.first_breach) if summary.first_breach else None
    return _resource_gate(summary, breach, _cannot_fire(summary), unwatched, sources={})


def judge_resources(evidence: Evidence, causes: set[Cause], *, rules: int) -> Resources:
    """Judges a run against its arm's gates. `causes` are those of all of its stops."""
    baseline, down = evidence.guard_event("baseline"), evidence.guard_event("down")
    # The guard's events repeat the baseline and the breach, which a full disk may have kept from the trace.
    rows: Iterable[TraceRow] = chain((event.row for event in evidence.guard if event.row), evidence.trace)
    is_format_1 = bool(baseline and baseline.row and baseline.row.format_version is None)
    if rules >= 3 and is_format_1:
        rows = _with_swapped_pages(rows)
    summary = TraceSummary(rows, evidence.arm.parsed().limits, gates_own_swap=rules >= 3)
    sources = baseline.sources if baseline else {}
    cannot_fire = (baseline.cannot_fire if baseline else {}) | _cannot_fire(summary)
    if sources.get("swap_used_bytes") == CGROUP_SWAP and SWAP in summary.worst and summary.worst[SWAP].reading > 0:
        cannot_fire.pop(SWAP.name, None)  # there was swap after all
    is_ours = server_is_ours(evidence)
    account = account_of(evidence, summary) if rules >= 3 else None
    # The guard's event repeats the row in which a neighbour was lost.
    at_stops = (event.row for event in evidence.guard if event.cause == "neighbour" and event.row)
    neighbours = follow_neighbours(evidence.arm.parsed().neighbours, chain(evidence.trace, at_stops))
    breach = _stop_record(evidence, summary, account, neighbours)
    kill = find_memory_kill(evidence, causes, account) if account else None
    followed = last_followed(evidence)
    if not (is_ours or (followed and followed.processes)):
        why = f"{UNMEASURED}{followed.message}" if followed else None
        cannot_fire[SERVER.name] = why or "the server is outside our process tree"
        if not (summary.first_breach and summary.first_breach[0].gate is SERVER):
            summary.worst.pop(SERVER, None)  # that would be a launcher's memory
        summary.peaks.pop("server_swap_bytes", None)
    if rules >= 3 and _misses_what_the_gpu_held(evidence, summary):
        cannot_fire[GPU.name] = GPU_MEMORY_UNSEEN
        if followed and not followed.processes and evidence.arm.parsed().server.command:
            cannot_fire[GPU.name] = f"{UNMEASURED}{followed.message}"
    if server_is_remote(evidence):
        cannot_fire = dict.fromkeys(ALL_GATES, "the server is on another host")
    watched = down is not None and not causes & {"blind", "guard_stalled"}
    unwatched = {} if watched else dict.fromkeys(ALL_GATES, "the guard did not watch to the end")
    if evidence.ending.is_engine_unchecked:
        unwatched = dict.fromkeys((SERVER.name, GPU.name), ENGINE_UNCHECKED) | unwatched
    launched = evidence.guard_event("launched") and evidence.arm.parsed().server.command
    before_trials = {gate: peak for gate, peak in summary.peaks_before_trials.items() if gate in summary.worst}
    gate = _resource_gate(
        summary,
        breach,
        cannot_fire,
        unwatched,
        sources=sources,
        startup_transient_peaks_observed=bool(launched),
        attributable=is_ours,
        neighbours=[each.result(was_asked_at_the_end=watched and not causes) for each in neighbours] or None,
        maximum_observed_completed_generation_allocator_peak_bytes=_allocator_peak(evidence, completed=True),
        actual_aborted_generation_allocator_peak_bytes=_allocator_peak(evidence, completed=False),
        max_server_memory_before_trials_bytes=before_trials.get(SERVER) if evidence.trials else None,
        max_gpu_memory_before_trials_bytes=before_trials.get(GPU) if evidence.trials else None,
        managed_down_exit_code=_managed_down(evidence),
        **(down.model_dump(include={"samples", "failed_readings", "down_s", "server_exit_code"}) if down else {}),
    )
    # The release that wrote format 1 rejected for every breach, and a later step undoes no rejection.
    rejects = breach is not None and (breach.caused_by == "server" or (is_format_1 and breach.caused_by is None))
    return Resources(gate, rejects, kill)


def _misses_what_the_gpu_held(evidence: Evidence, summary: TraceSummary) -> bool:
    """Whether the GPU's figure is only growth since a baseline that had the server in it."""
    server, followed, fingerprint = evidence.arm.parsed().server, last_followed(evidence), evidence.fingerprint
    if not followed or GPU not in summary.worst:
        return False
    is_behind_a_client = fingerprint and fingerprint.is_of_a_client
    is_launched = server.command and (
        server.stop_command or (fingerprint and fingerprint.image and not is_behind_a_client)
    )
    is_listed = followed.processes and (summary.worst[GPU].row.gpu_memory_source or "").startswith(BY_PROCESS)
    return not (is_launched or is_listed)


def _with_swapped_pages(rows: Iterable[TraceRow]) -> Iterator[TraceRow]:
    """Adds the server's swapped pages to its memory, which a trace of format 1 does not."""
    for row in rows:
        if row.server_swap_bytes and row.server_memory_bytes:
            yield row.model_copy(update={"server_memory_bytes": row.server_memory_bytes + row.server_swap_bytes})
        else:
            yield row


def _allocator_peak(evidence: Evidence, *, completed: bool) -> int | None:
    """The highest peak that the server reported, over the requests that completed or over those that did not.

    A server that we killed cannot be asked, so an aborted generation has a peak only if the server outlived it.
    """
    peaks = (row.allocator_peak_bytes for row in evidence.cases if (row.failure is None) == completed)
    return max((peak for peak in peaks if peak is not None), default=None)


def _managed_down(evidence: Evidence) -> int | None:
    """0 if teardown confirmed that the server is gone, 1 if it is not, and None if that is unknown."""
    ending = evidence.ending
    if ending.processes_left:
        return 1
    if server_is_ours(evidence):
        return ending.processes_left
    if ending.stop_command_exit_code is None or ending.port_still_open is None:
        return None
    return int(ending.stop_command_exit_code != 0 or ending.port_still_open)


def _cannot_fire(summary: TraceSummary) -> dict[str, str]:
    """By gate name, why the trace shows that it could not have fired."""
    why = why_swap_cannot_fire(summary.swap_room_bytes, summary.limits.get(SWAP.name, 0))
    floorless = {FREE.name: "nothing can fall below 0%"} if summary.limits.get(FREE.name) == 0 else {}
    return floorless | ({SWAP.name: why} if why else {})


def _worst(gate: Gate, summary: TraceSummary) -> Worst | None:
    """A gate's worst reading. For swap, the worse of the host's growth and the server's own."""
    worst, own = summary.worst.get(gate), summary.worst.get(OWN_SWAP)
    return own if gate is SWAP and own and own.reading > (worst.reading if worst else 0) else worst


def _gate_result(
    gate: Gate, summary: TraceSummary, cannot_fire: str | None, unwatched: str | None, source: str | None
) -> GateResult:
    limit, worst = summary.limits.get(gate.name), _worst(gate, summary)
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


def _have_passed(gates: list[GateResult]) -> bool | None:
    """Whether a run with no breach passed: True if some gate held and none went unwatched, and else unknown."""
    statuses = {gate.status for gate in gates}
    return True if "pass" in statuses and "not_evaluated" not in statuses else None


def _resource_gate(
    summary: TraceSummary,
    breach: BreachRecord | None,
    cannot_fire: Mapping[str, str],
    unwatched: Mapping[str, str],
    *,
    sources: dict[str, str],
    startup_transient_peaks_observed: bool | None = None,
    attributable: bool = True,
    **facts: Any,
) -> ResourceGate:
    """Builds the section. `cannot_fire` and `unwatched` give reasons by gate name; `facts` are further fields."""
    worst = summary.worst
    if GPU in worst and (gpu_source := worst[GPU].row.gpu_memory_source):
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
    unmeasured = None if STALL in worst else "the host gives no figure for memory stalls"
    thrashing = _gate_result(
        STALL, summary, cannot_fire.get(STALL.name, unmeasured), unwatched.get(STALL.name), sources.get("pressure")
    )
    extremum = worst.get(summary.first_breach[0].gate if summary.first_breach else SWAP)
    swap = worst.get(SWAP)
    stop_reason = _STOP_REASONS.get(breach.gate) if breach else None
    if summary.first_breach:
        stop_reason = summary.first_breach[0].stop_reason

    def size(gate: Gate) -> int | None:
        return int(worst[gate].reading) if gate in worst else None

    def peak(figure: str) -> int | None:
        return int(summary.peaks[figure]) if figure in summary.peaks else None

    def stalled_s(counter: str) -> float | None:
        return None if (microseconds := summary.increase(counter)) is None else microseconds / 1e6

    return ResourceGate(
        passed=False if breach else _have_passed(gates),
        stop_reason=stop_reason,
        breach=breach,
        gates=gates,
        thrashing=thrashing,
        extremum_at=extremum.row.at if extremum else None,
        swap_growth_limit_bytes=int(summary.limits[SWAP.name]) if SWAP.name in summary.limits else None,
        baseline_swap_used_bytes=summary.baseline_swap_bytes,
        max_observed_host_swap_growth_bytes=size(SWAP),
        max_observed_host_swap_rise_bytes=peak("swap_rise_bytes"),
        max_observed_server_swap_bytes=peak("server_swap_bytes"),
        all_host_swap_growth_attributed_to_arm=bool(
            attributable and swap and 0 < swap.reading <= (swap.row.server_swap_bytes or 0)
        ),
        minimum_observed_free_percentage=worst[FREE].reading if FREE in worst else None,
        max_observed_server_memory_bytes=size(SERVER),
        max_observed_gpu_memory_bytes=size(GPU),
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


def _stop_record(
    evidence: Evidence, summary: TraceSummary, account: MemoryAccount | None, neighbours: Iterable[NeighbourRecord]
) -> BreachRecord | None:
    """What a run was stopped for; and given an `account`, who caused it."""
    gate: Gate | None = None
    if summary.first_breach:
        (breach, row), event = summary.first_breach, evidence.guard_event("breach")
        gate, record = breach.gate, _breach_record(breach, row, event.reaction_ms if event else None)
    elif starved := _starving(evidence, summary):
        record, row = starved
    elif lost := _silence(neighbours):
        record, row = lost
        if not was_short_of_memory(summary):  # it may have been restarted, or left no processor time
            return record
    else:
        return None
    if account is None:
        return record
    caused_by, words = blame_for_stop(evidence, account, gate, row)
    message = f"{record.message} ({words})" if words else record.message
    return record.model_copy(update={"caused_by": caused_by, "message": message})


def _starving(evidence: Evidence, summary: TraceSummary) -> tuple[BreachRecord, TraceRow] | None:
    """The record of a stop for starvation, and the row at which it came.

    The guard tells of a starved supervisor. The supervisor tells of a starved guard, whose trace ends there.
    """
    told = [(event.message or "", event.row) for event in evidence.guard if event.cause == "starved"]
    told += [(stop.message, summary.last) for stop in evidence.ending.stops if stop.cause == "starved"]
    if not told:
        return None
    message, row = told[0][0], told[0][1] or TraceRow()
    record = BreachRecord(gate="starved", limit=None, observed=None, message=message, reaction_ms=None, **_place(row))
    return record, row


def _silence(neighbours: Iterable[NeighbourRecord]) -> tuple[BreachRecord, TraceRow] | None:
    """The record of a stop for a neighbour that fell silent, and the row at which it came."""
    for each in neighbours:
        if row := each.lost_at:
            figures = {"limit": each.timeout_s, "observed": each.longest_silence_s, "reaction_ms": None}
            return BreachRecord(gate=NEIGHBOURS, message=each.message, **figures | _place(row)), row
    return None


def _breach_record(breach: Breach, row: TraceRow, reaction_ms: float | None = None) -> BreachRecord:
    return BreachRecord(
        gate=breach.gate.name,
        limit=breach.limit,
        observed=breach.observed,
        message=str(breach),
        reaction_ms=reaction_ms,
        **_place(row),
    )


def _place(row: TraceRow) -> dict[str, Any]:
    """When in the run a row was taken."""
    return row.model_dump(include={"at", "elapsed_seconds", "phase", "request_id", "case_id"})
