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
    memory_stall_percent: float | None = None  # see monitors.pressure


class Gate(NamedTuple):
    """A limit on one figure of a sample."""

    name: str  # its key in an arm
    figure: str  # the field of Sample that it judges
    label: str
    is_floor: bool = False
    is_percent: bool = False

    @property
    def side(self) -> str:
        """Where a reading lies that breaches this gate."""
        return "below" if self.is_floor else "above"

    def parse(self, typed: object) -> float | None:
        """The limit that a user typed, or None for a gate that is switched off."""
        if typed is False or str(typed).strip().lower() == "off":
            return None
        return parse_percent(typed) if self.is_percent else parse_size(typed)

    def beyond(self, reading: float, limit: float) -> bool:
        return reading < limit if self.is_floor else reading > limit

    def stop_reason(self, limit: float) -> str:
        """The stored name of a breach of this limit, like `swap_growth_above_512MiB`."""
        amount = f"{limit:g}_percent" if self.is_percent else spell_size(int(limit))
        return f"{self.label.lower().replace(' ', '_')}_{self.side}_{amount}"

    def show(self, amount: float) -> str:
        """A reading or a limit, for a reader."""
        return f"{round(amount, 2):g}%" if self.is_percent else round_size(amount)


SWAP = Gate("max_swap_growth", "swap_growth_bytes", "swap growth")
FREE = Gate("min_free_percent", "free_percentage", "free memory", is_floor=True, is_percent=True)
SERVER = Gate("max_server_memory", "server_memory_bytes", "server memory")
GPU = Gate("max_gpu_memory", "gpu_memory_bytes", "GPU memory")
STALL = Gate("max_memory_stall", "memory_stall_percent", "memory stall", is_percent=True)
GATES = {gate.name: gate for gate in (SWAP, FREE, SERVER, GPU)}  # on amounts of memory, which are charted
ALL_GATES = GATES | {STALL.name: STALL}
# The swap limit holds for the server alone too: a neighbour that frees swap hides the server's in the host's figure.
OWN_SWAP = Gate(SWAP.name, "server_swap_bytes", "the server's own swap")
CHECKS = (SWAP, OWN_SWAP, FREE, SERVER, GPU, STALL)  # of several breached at once, the first is named

Limits = Mapping[str, float]  # by gate name; a gate that is off is absent
DEFAULT_LIMITS: Limits = {SWAP.name: 512 * MIB, FREE.name: 15.0, STALL.name: 2.0}


class Breach(NamedTuple):
    """A reading that is beyond its gate's limit."""

    gate: Gate
    observed: float
    limit: float

    @property
    def stop_reason(self) -> str:
        return ALL_GATES[self.gate.name].stop_reason(self.limit)

    def __str__(self) -> str:
        gate, side = self.gate, self.gate.side
        observed, limit = gate.show(self.observed), gate.show(self.limit)
        if gate is STALL:
            return f"the host was thrashing: it waited for memory {observed} of the time, above the limit of {limit}"
        if observed == limit:  # the guard often stops a server within the rounding
            return f"{gate.label} went just {side} the limit of {limit}"
        return f"{gate.label} reached {observed}, {side} the limit of {limit}"


def find_breach(sample: Sample, limits: Limits) -> Breach | None:
    """The first gate that this sample breaches, if any. An unknown figure breaches nothing."""
    for gate in CHECKS:
        if (limit := limits.get(gate.name)) is not None:
            reading = getattr(sample, gate.figure)
            if reading is not None and gate.beyond(reading, limit):
                return Breach(gate, reading, limit)
    return None


def describe_silence(neighbour: str, timeout_s: float) -> str:
    return f"{neighbour} gave no answer for {timeout_s:g} s"


def seconds_to_reach(gate: Gate, reading: float, limit: float, pool_bytes: int) -> float:
    """How soon the fastest allocator could take a reading to its limit."""
    headroom = (reading - limit) / 100 * pool_bytes if gate.is_floor else limit - reading
    return headroom / FASTEST_GROWTH_BYTES_PER_S


def next_pause_s(sample: Sample, limits: Limits, *, pool_bytes: int) -> float:
    """How long to wait for the next sample: as long as the fastest allocator needs to reach the nearest limit."""
    pause = LONGEST_PAUSE_S
    for name, limit in limits.items():
        if (gate := GATES.get(name)) and (reading := getattr(sample, gate.figure)) is not None:
            pause = min(pause, seconds_to_reach(gate, reading, limit, pool_bytes))
    return max(pause, SHORTEST_PAUSE_S)


def why_swap_cannot_fire(swap_room_bytes: int | None, limit_bytes: float) -> str | None:
    """In words, why swap cannot grow past the limit on this host. None if it can."""
    if swap_room_bytes is None or swap_room_bytes > limit_bytes:
        return None
    if swap_room_bytes == 0:
        return "no swap is available"
    return f"only {round_size(swap_room_bytes)} of swap is free, so it cannot grow past the limit"
