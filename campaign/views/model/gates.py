"""Each gate's worst reading, limit and status: as signed, or as far as the run has got."""

from typing import NamedTuple

from campaign.views.model.assessment import GateView, ResourceGateView, is_stop_reason_of
from campaign.views.model.run import RunView
from campaign.views.text import UNKNOWN, sentence
from monitors.gates import FREE, GATES, GPU, SERVER, STALL, SWAP, Gate

_IN_ORDER_OF_INTEREST = (SERVER, SWAP, FREE, GPU)


class GateLine(NamedTuple):
    gate: Gate
    worst: float | None
    limit: float | None
    status: str | None  # None while the run goes on
    reason: str | None = None

    @property
    def title(self) -> str:
        return sentence(self.gate.label)

    @property
    def worst_words(self) -> str:
        return UNKNOWN if self.worst is None else self.gate.show(self.worst)

    @property
    def limit_words(self) -> str:
        if self.limit is None:
            return "no limit" if self.status == "off" else f"limit {UNKNOWN}"
        return f"{'floor' if self.gate.is_floor else 'limit'} {self.gate.show(self.limit)}"


def signed_gates(section: ResourceGateView) -> list[GateLine]:
    """The gates that an assessment lists. The stall gate passes no run alone, so it is here only if it failed."""
    lines = [_line_of(GATES[result.name], result) for result in section.gates if result.name in GATES]
    if section.thrashing.status == "fail":
        lines.append(_line_of(STALL, section.thrashing))
    return lines


def _line_of(gate: Gate, result: GateView) -> GateLine:
    return GateLine(gate, result.observed, result.limit, result.status, result.reason)


def gates_of(run: RunView) -> list[GateLine]:
    """The gates for a report or a page, a breached one first. A GPU's is left out where nothing is known of one."""
    if run.assessment:
        known = {line.gate: line for line in signed_gates(run.assessment.resource_gate)}
    else:
        known = {gate: _gate_so_far(run, gate) for gate in (*_IN_ORDER_OF_INTEREST, STALL)}
    lines = [known.get(gate) or GateLine(gate, None, None, UNKNOWN) for gate in _IN_ORDER_OF_INTEREST]
    shown = [line for line in lines if line.gate is not GPU or (line.worst, line.limit) != (None, None)]
    if STALL in known and known[STALL].status == "fail":
        shown.append(known[STALL])
    return sorted(shown, key=lambda line: line.status != "fail")


def _gate_so_far(run: RunView, gate: Gate) -> GateLine:
    progress, worst = run.progress, run.series.worst(gate)
    limit = progress.limits.get(gate.name)
    if run.configuration is None:
        return GateLine(gate, worst, None, UNKNOWN)
    if progress.stop and is_stop_reason_of(gate, progress.stop.stop_reason):
        return GateLine(gate, worst, limit, "fail")
    if gate is SERVER and progress.why_unmeasured:
        return GateLine(gate, None, limit, None if limit else "off", progress.why_unmeasured)
    if limit is None:
        return GateLine(gate, worst, None, "off")
    reason = progress.cannot_fire.get(gate.name)
    return GateLine(gate, worst, limit, "not_applicable" if reason else None, reason)
