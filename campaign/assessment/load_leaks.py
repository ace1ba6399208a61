"""Whether a soak shows a leak. It is the `memory_growth` trial's decision, over more requests and under load."""

from statistics import fmean, median
from typing import NamedTuple

from campaign.arms.frozen import Configuration
from campaign.assessment.model import MemorySlope
from campaign.assessment.trials.cache import most_cached_bytes
from campaign.assessment.trials.memory_growth import (
    ENOUGH_FOR_A_SOAK,
    FILES,
    Growth,
    growths,
    growths_in,
    may_be_filling,
    spares_repeats,
)
from campaign.assessment.trials.tried import Tried
from campaign.evidence.trials import Holdings
from monitors.sizes import GIB, MIB, round_size

_MOST_READINGS = 1024
_FEWEST_READINGS = 16  # each after other requests than the last; with fewer, only the trial's decision stands
_STRAIGHT_R_SQUARED, _STEEP_BYTES_PER_HOUR, _LEAST_RISE_BYTES = 0.98, GIB, 16 * MIB
_YOUNG_REQUESTS, _SETTLED_REQUESTS = 10, 100  # for each client: an arena grows at every request, and then in rare jumps
_STEADY = 0.5  # the usual rise, as a share of the mean one
_SLOWED = 1.5  # the whole soak's growth for a request, over its later half's
_MORE_IN_A_SOAK = 4  # times what a cache kept in the trial, where it may have filled what the allocator held free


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
    """In words, the leak that was found, or else the growth that may be one."""

    found: str | None = None
    suspected: str | None = None
    levelled_off: list[str] | None = None


class KnownCache(NamedTuple):
    """What the trials showed of a cache."""

    bytes_per_answer: float = 0  # at most, if it answers repeats
    filled_for: int = 0  # requests, if one may still have been filling when they ended
    for_new_texts: tuple[tuple[str, float], ...] = ()  # what kept nothing for repeats, and its most for a request

    def explains(self, growth: Growth, served: int, needed: int) -> bool:
        """Whether it could be all of this growth, after so many requests of the soak."""
        most = max(self.bytes_per_answer, dict(self.for_new_texts).get(growth.what, 0))
        if most and growth.may_be_a_cache(most) and served < needed:
            return True
        return self.filled_for > 0 and not growth.outlasts_a_history(self.filled_for + served)


NO_CACHE = KnownCache()


def known_cache(tried: Tried) -> KnownCache:
    keyed = [growth for growth in growths(tried) if spares_repeats(growth, tried)]
    most = tuple((growth.what, _MORE_IN_A_SOAK * _longer_in_a_soak(tried) * growth.per_request) for growth in keyed)
    return KnownCache(most_cached_bytes(tried), tried.served if may_be_filling(tried) else 0, most)


def _longer_in_a_soak(tried: Tried) -> float:
    """How many times longer the whole corpus's texts are than those of the trial, and at least 1."""
    usual = fmean(row.text_characters for row in tried.answers("plain"))
    return max(1, fmean(len(case.text) for case in tried.corpus) / usual)


def leak_in(readings: SoakReadings, slope: MemorySlope | None, arm: Configuration, cache: KnownCache) -> SoakLeak:
    """Overlapping requests make an arena grow in steps, so a leak must also show without the soak's last quarter."""
    kept, needed = readings.kept, arm.service.requests
    if len(kept) < _FEWEST_READINGS:
        return SoakLeak()
    latest, earlier = _growths(kept, arm), _growths(kept[: len(kept) * 3 // 4], arm)
    were_growing = {growth.what for growth in earlier if growth.may_be_leak(needed) and growth.per_request}
    suspected = None
    for growth in latest:
        words = None
        if growth.is_leak(needed) and growth.what in were_growing:
            words = f"{growth.words}; the service needs {needed:,}"
        elif slope and growth.what == "memory" and "requests" not in arm.service.beyond_defaults():
            words = _by_the_hour(slope, growth)
        if words and growth.what != FILES and _may_be_an_arena(growth, kept, arm.load.soak_concurrency):
            suspected = f"{growth.what} was still growing unevenly when the soak ended"
        elif words and not cache.explains(growth, kept[-1][0], needed):
            return SoakLeak(found=words)
        elif words:
            suspected = f"in the soak, {words}; that may be a cache that is still filling"
        elif growth.is_leak(needed) or _ends_rising(growth, needed):
            suspected = f"{growth.what} grew late in the soak"
    enough = [growth for growth in latest if growth.is_long_enough or kept[-1][0] >= ENOUGH_FOR_A_SOAK]
    level = [growth.what for growth in enough if not growth.may_be_leak(needed)]
    return SoakLeak(suspected=suspected, levelled_off=None if suspected else level)


def _may_be_an_arena(growth: Growth, kept: list[tuple[int, Holdings]], clients: int) -> bool:
    """Whether it grows as an arena does: in a jump at each new worst mix of requests, and so ever more slowly."""
    (began, first), (served, _), late = kept[0], kept[-1], fmean(growth.rises)
    if median(growth.rises) >= _STEADY * late:
        return served < _YOUNG_REQUESTS * clients
    at_first = (first.memory_bytes if growth.what == "memory" else first.gpu_memory_bytes) or 0
    return served < _SETTLED_REQUESTS * clients or (growth.held - at_first) / (served - began) > _SLOWED * late


def _ends_rising(growth: Growth, requests: int) -> bool:
    """Whether the last readings rose, one after another, fast enough to be a leak that has only begun."""
    return (
        growth.may_be_leak(requests)
        and median(growth.rises[len(growth.rises) * 3 // 4 :]) * requests > growth.allowance
    )


def _growths(kept: list[tuple[int, Holdings]], arm: Configuration) -> list[Growth]:
    each = (kept[-1][0] - kept[0][0]) / (len(kept) - 1)
    return list(growths_in([holdings for _, holdings in kept], arm.limits, requests_per_reading=each))


def _by_the_hour(slope: MemorySlope, memory: Growth) -> str | None:
    """A steep, straight rise, however many requests a quick server fits into the hour."""
    is_straight = (slope.r_squared or 0) >= _STRAIGHT_R_SQUARED and any(memory.rises)
    rise_bytes = slope.last_bytes - slope.first_bytes
    is_steep = slope.bytes_per_hour >= _STEEP_BYTES_PER_HOUR and rise_bytes >= _LEAST_RISE_BYTES
    if not (is_straight and is_steep):
        return None
    rate, hours = round_size(slope.bytes_per_hour), memory.room / slope.bytes_per_hour
    return f"memory grew by {rate} an hour, which reaches {memory.limit} in {60 * hours:,.0f} minutes"
