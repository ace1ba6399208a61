"""Each gate's worst reading, limit and status: as signed, or as far as the run has got."""

from typing import NamedTuple

from campaign.views.model.loose import Loose
from campaign.views.model.phrases import UNKNOWN, sentence
from campaign.views.model.report_facts import RunFacts
from monitors.gates import FREE, GPU, SERVER, STALL, SWAP, Gate

_WORST_KEYS = {
    SERVER: "max_observed_server_memory_bytes",
    SWAP: "max_observed_host_swap_growth_bytes",
    FREE: "minimum_observed_free_percentage",
    GPU: "max_observed_gpu_memory_bytes",
}


class GateLine(NamedTuple):
    gate: Gate
    worst: float | None
    limit: float | None
    status: str | None  # None while the run goes on
    reason: str | None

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


def gates_of(run: RunFacts) -> list[GateLine]:
    """A breached gate comes first."""
    make = _gate_so_far if run.assessment.value is None else _signed_gate
    lines = [make(run, gate) for gate in _WORST_KEYS]
    shown = [line for line in lines if line.gate is not GPU or (line.worst, line.limit) != (None, None)]
    if (stall := run.assessment["resource_gate"]["thrashing"])["status"].text == "fail":
        shown.append(GateLine(STALL, stall["observed"].number, stall["limit"].number, "fail", None))
    return sorted(shown, key=lambda line: line.status != "fail")


def _signed_gate(run: RunFacts, gate: Gate) -> GateLine:
    section = run.assessment["resource_gate"]
    for result in section["gates"]:
        if result["name"].text == gate.name:
            worst, limit = result["observed"].number, result["limit"].number
            return GateLine(gate, worst, limit, str(result["status"]), result["reason"].text)
    limit = section["swap_growth_limit_bytes"].number if gate is SWAP else None  # all that a hand-written one has
    status = "fail" if _stopped_by(gate, section["stop_reason"]) else UNKNOWN
    return GateLine(gate, section[_WORST_KEYS[gate]].number, limit, status, None)


def _gate_so_far(run: RunFacts, gate: Gate) -> GateLine:
    limit, extremes = run.arm["configuration"]["gates"][gate.name].number, run.series.extremes(gate.figure)
    worst = (extremes.low if gate.is_floor else extremes.high).value if extremes else None
    is_breached = _stopped_by(gate, run.guard.get("breach", Loose(None))["stop_reason"])
    if gate is SERVER and run.arm["configuration"]["server"]["stop_command"].value and not is_breached:
        return GateLine(gate, None, limit, None if limit else "off", "the server may be outside our process tree")
    if limit is None:
        return GateLine(gate, worst, None, UNKNOWN if run.arm.value is None else "off", None)
    if is_breached:
        return GateLine(gate, worst, limit, "fail", None)
    reason = run.guard.get("baseline", Loose(None))["cannot_fire"][gate.name].text
    return GateLine(gate, worst, limit, "not_applicable" if reason else None, reason)


def _stopped_by(gate: Gate, stop_reason: Loose) -> bool:
    return str(stop_reason).startswith(gate.label.lower().replace(" ", "_"))
