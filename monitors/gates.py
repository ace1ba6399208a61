"""Pure decisions: is this sample a breach, and how soon must the next one be taken?"""

from collections.abc import Mapping
from typing import NamedTuple

from monitors.sizes import GIB, MIB, parse_percent, parse_size, round_size, spell_size

FASTEST_GROWTH_BYTES_PER_S = 8 * GIB  # more than one process can fault in
SHORTEST_PAUSE_S = 0.001
LONGEST_PAUSE_S = 0.045  # leaves room for a late wake-up within 20 Hz
BLIND_LIMIT_S = 1.0


class Sample(NamedTuple):
    """One look at the host and the server. None is a figure that could not be read."""

    free_percentage: float | None = None
    swap_used_bytes: int | None = None
    swap_growth_bytes: int | None = None
    swap_rise_bytes: int | None = None  # above the lowest earlier reading
    rss_bytes: int | None = None
    server_memory_bytes: int | None = None
    server_swap_bytes: int | None = None
    gpu_memory_bytes: int | None = None
    gap_ms: float | None = None  # since the last sample in which every gated figure was read


class Gate(NamedTuple):
    name: str  # its key in an arm
    figure: str  # the field of Sample that it judges
    label: str
    is_floor: bool = False

    def parse(self, typed: object) -> float | None:
        if typed is False or str(typed).strip().lower() == "off":
            return None
        return parse_percent(typed) if self.is_floor else parse_size(typed)

    def beyond(self, reading: float, limit: float) -> bool:
        return reading < limit if self.is_floor else reading > limit

    def stop_reason(self, limit: float) -> str:
        spelled = f"below_{limit:g}_percent" if self.is_floor else f"above_{spell_size(int(limit))}"
        return f"{self.label.lower().replace(' ', '_')}_{spelled}"

    def show(self, amount: float) -> str:
        return f"{round(amount, 2):g}%" if self.is_floor else round_size(amount)


SWAP = Gate("max_swap_growth", "swap_growth_bytes", "swap growth")
FREE = Gate("min_free_percent", "free_percentage", "free memory", is_floor=True)
SERVER = Gate("max_server_memory", "server_memory_bytes", "server memory")
GPU = Gate("max_gpu_memory", "gpu_memory_bytes", "GPU memory")
GATES = {gate.name: gate for gate in (SWAP, FREE, SERVER, GPU)}

Limits = Mapping[str, float]  # by gate name; a gate that is off is absent
DEFAULT_LIMITS: Limits = {SWAP.name: 512 * MIB, FREE.name: 15.0}


class Breach(NamedTuple):
    gate: Gate
    observed: float
    limit: float

    def __str__(self) -> str:
        gate, side = self.gate, "below" if self.gate.is_floor else "above"
        observed, limit = gate.show(self.observed), gate.show(self.limit)
        if observed == limit:  # the guard often stops a server within the rounding
            return f"{gate.label} went just {side} the limit of {limit}"
        return f"{gate.label} reached {observed}, {side} the limit of {limit}"


def find_breach(sample: Sample, limits: Limits) -> Breach | None:
    for name, gate in GATES.items():
        if name in limits:
            reading = getattr(sample, gate.figure)
            if reading is not None and gate.beyond(reading, limits[name]):
                return Breach(gate, reading, limits[name])
    return None


def next_pause_s(sample: Sample, limits: Limits, *, pool_bytes: int) -> float:
    """As long as the fastest allocator would need to reach the nearest limit."""
    pause = LONGEST_PAUSE_S
    for name, limit in limits.items():
        gate = GATES[name]
        reading = getattr(sample, gate.figure)
        if reading is not None:
            headroom = (reading - limit) / 100 * pool_bytes if gate.is_floor else limit - reading
            pause = min(pause, headroom / FASTEST_GROWTH_BYTES_PER_S)
    return max(pause, SHORTEST_PAUSE_S)


def why_swap_cannot_fire(swap_room_bytes: int | None, limit_bytes: float) -> str | None:
    if swap_room_bytes is None or swap_room_bytes > limit_bytes:
        return None
    if swap_room_bytes == 0:
        return "no swap is available"
    return f"only {round_size(swap_room_bytes)} of swap is free, so it cannot grow past the limit"
