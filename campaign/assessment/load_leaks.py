"""Whether a soak shows a leak. It is the `memory_growth` trial's decision, over more requests and under load."""

from statistics import median
from typing import NamedTuple

from campaign.arms.frozen import Configuration
from campaign.assessment.model import MemorySlope
from campaign.assessment.trials.memory_growth import Growth, growths_in
from campaign.evidence.trials import Holdings
from monitors.sizes import GIB, MIB, round_size

_MOST_READINGS = 1024
_FEWEST_READINGS = 16  # each after other requests than the last; with fewer, only the trial's decision stands
_STRAIGHT_R_SQUARED, _STEEP_BYTES_PER_HOUR, _LEAST_RISE_BYTES = 0.98, GIB, 16 * MIB
_DAY_HOURS = 24


class SoakReadings:
    """What the server held as it served: evenly spaced readings, which are thinned as they become too many."""

    def __init__(self) -> None:
        self.kept: list[tuple[int, Holdings]] = []  # each with the requests that had ended by then
        self._served, self._offered, self._stride = -1, 0, 1

    def add(self, served: int, holdings: Holdings) -> None:
        if served == self._served:  # or one slow request's rise would look like many
            return
        if self._offered % self._stride == 0:
            self.kept.append((served, holdings))
        self._served, self._offered = served, self._offered + 1
        if len(self.kept) > _MOST_READINGS:
            self.kept, self._stride = self.kept[::2], 2 * self._stride


class SoakLeak(NamedTuple):
    """The leak that was found, in words; or else what was growing at the end, and may be one."""

    found: str | None = None
    suspected: str | None = None


def leak_in(readings: SoakReadings, slope: MemorySlope | None, arm: Configuration) -> SoakLeak:
    """Overlapping requests make an arena grow in steps, so a leak must also show without the soak's last quarter."""
    kept, needed = readings.kept, arm.service.requests
    if len(kept) < _FEWEST_READINGS:
        return SoakLeak()
    growths, earlier = _growths(kept, arm), _growths(kept[: len(kept) * 3 // 4], arm)
    leaks = [growth for growth in growths if growth.is_leak(needed)]
    were_growing = {growth.what for growth in earlier if growth.per_request}
    if steady := [growth.words for growth in leaks if growth.what in were_growing]:
        return SoakLeak(found=f"{'; '.join(steady)}; the service needs {needed:,}")
    memory = next((growth for growth in growths if growth.what == "memory"), None)
    if slope and memory and "requests" not in arm.service.beyond_defaults() and (words := _by_the_hour(slope, memory)):
        return SoakLeak(found=words)
    late = (growth.what for growth in growths if growth in leaks or _ends_rising(growth, needed))
    return SoakLeak(suspected=next(late, None))


def _ends_rising(growth: Growth, requests: int) -> bool:
    """Whether the last readings rose, one after another, fast enough to be a leak that has only begun."""
    return growth.may_be_leak(requests) and median(growth.rises[len(growth.rises) * 3 // 4 :]) * requests > growth.room


def _growths(kept: list[tuple[int, Holdings]], arm: Configuration) -> list[Growth]:
    each = (kept[-1][0] - kept[0][0]) / (len(kept) - 1)
    return list(growths_in([holdings for _, holdings in kept], arm.limits, requests_per_reading=each))


def _by_the_hour(slope: MemorySlope, memory: Growth) -> str | None:
    """A steep, straight rise that reaches a gate within a day, however many requests a quick server fits into it."""
    is_straight = (slope.r_squared or 0) >= _STRAIGHT_R_SQUARED and any(memory.rises)
    rise_bytes = slope.last_bytes - slope.first_bytes
    is_steep = slope.bytes_per_hour >= _STEEP_BYTES_PER_HOUR and rise_bytes >= _LEAST_RISE_BYTES
    if not (is_straight and is_steep) or (hours := memory.room / slope.bytes_per_hour) >= _DAY_HOURS:
        return None
    rate = round_size(slope.bytes_per_hour)
    return f"memory grew by {rate} an hour, which reaches {memory.limit} in {60 * hours:,.0f} minutes"
