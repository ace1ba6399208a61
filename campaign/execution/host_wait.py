"""Has the host settled since the last run? Pure, so that one arm's mess is not charged to the next."""

from collections import deque
from typing import NamedTuple

from monitors.sizes import MIB, round_size

STEADY_SWAP_BYTES = 16 * MIB
STEADY_FREE_POINTS = 2
MEMORY_BACK_POINTS = 5


def kind_of_reason(why: str) -> str:
    """Its words alone, so that a reason to wait is told once and not for each new figure."""
    return "".join(filter(str.isalpha, why))


class MemoryReading(NamedTuple):
    at_s: float
    free_percentage: float | None
    swap_used_bytes: int | None


class Settling:
    def __init__(self, window_s: float, free_before: float | None = None) -> None:
        self._window_s = window_s
        self._readings: deque[MemoryReading] = deque()
        self._free_before = free_before

    def note_busy(self) -> None:
        """A run is going, ours or another's. What was free just before it is what should come back."""
        if self._readings:
            self._free_before = self._readings[0].free_percentage
            self._readings.clear()

    def forget_last_run(self) -> None:
        self._free_before = None

    def note(self, reading: MemoryReading) -> None:
        self._readings.append(reading)
        while len(self._readings) > 1 and reading.at_s - self._readings[1].at_s >= self._window_s:
            self._readings.popleft()

    def why_not(self) -> str | None:
        readings = self._readings
        swaps = [reading.swap_used_bytes for reading in readings if reading.swap_used_bytes is not None]
        frees = [reading.free_percentage for reading in readings if reading.free_percentage is not None]
        if swaps and (moved := max(swaps) - min(swaps)) > STEADY_SWAP_BYTES:
            return f"swap moved by {round_size(moved)} in the last {self._window_s:g} s"
        if frees and self._free_before is not None and frees[-1] < self._free_before - MEMORY_BACK_POINTS:
            return f"free memory is {frees[-1]:.0f}%, and was {self._free_before:.0f}% before the last run"
        if frees and max(frees) - min(frees) > STEADY_FREE_POINTS:
            return f"free memory moved between {min(frees):.0f}% and {max(frees):.0f}% in the last {self._window_s:g} s"
        if not readings or readings[-1].at_s - readings[0].at_s < self._window_s:
            return f"it has been watched for under {self._window_s:g} s"
        return None
