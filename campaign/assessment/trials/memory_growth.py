"""`memory_growth`: no leak, of memory or of open files, would reach its limit or add 8 GiB within `service.requests`.

What counts is what the server never gave back, over the later half of its requests. A leak adds to that again and
again, in both halves of this window. An arena adds to it in a few jumps, and a cache until it is full.
Long texts make an arena grow, so what happens around those is left out.
A cache that is still filling looks like a leak, but keeps nothing more when a text comes again. So growth fails only
if it goes on for such repeats, and has kept too much to be a list of the latest requests.
On a GPU a framework takes memory in blocks, so a leak there is level for many requests, and then jumps.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean, median
from typing import NamedTuple

from campaign.assessment.model import Trial
from campaign.assessment.trials.cache import most_cached_bytes
from campaign.assessment.trials.tried import Figure, Tried, failed, not_applicable, passed, undecided
from campaign.evidence.trials import Holdings, TrialRequest
from monitors.gates import FREE, GPU, SERVER
from monitors.sizes import GIB, KIB, MIB, round_size

LONG_TEXT = 1.5  # times the median length
FILES, ON_THE_GPU = "open files", "GPU memory"
_FIGURES = {"memory": "memory_bytes", ON_THE_GPU: "gpu_memory_bytes", FILES: "open_files"}  # of `Holdings`
FEWEST_REPEATS = 12
_FEWEST_READINGS, _SHORTEST_WINDOW, _SETTLING_READINGS = 6, 12, 2
_ENOUGH_READINGS = 36
_ENOUGH_BLOCKS = 8  # taken on a GPU, for a rate that leaves two of them out to be near the truth
LEVEL_ON_A_GPU = 300  # requests in a row that take no block, and so rule out a leak there
ENOUGH_FOR_A_SOAK = 4 * _ENOUGH_READINGS  # requests, which a quick server fits between few readings
_EVEN = 4  # a leak grows in each half by at least a quarter of what it does in the other
_LEAST_SEEN, _OF_A_JUMP = 0.4, 0.5  # of a young leak; and how much of a lone jump counts
_FINEST_BYTES, _FINEST_FILES = 16 * KIB, 0.02  # a request; less cannot be told from an allocator's settling
_MOST_LEAKED_BYTES = 8 * GIB  # or the same leak would pass on a large host, and fail on a small one
_LONGEST_HISTORY_BYTES = 512 * MIB
_OF_THE_ROOM_LEFT = 2  # a list of the latest requests may keep so many times the room that it has left
MOST_OPEN_FILES = 65_536  # a container's limit of a million will not be the service's


class Growth(NamedTuple):
    """How one thing that the server holds grows with each request, and how far it may."""

    what: str  # "memory", "GPU memory" or "open files"
    rises: Sequence[float]  # a request, at each reading of the window
    held: float
    room: float  # infinite with no limit
    limit: str  # in words

    @property
    def per_request(self) -> float:
        """The growth that goes on. Each half's largest jump is left out, and of uneven halves the lesser counts.

        A young arena jumps often, so in a short window most requests must have added something.
        """
        low, high = sorted(map(_without_largest_jump, self._halves))
        rate = (low + high) / 2 if _EVEN * low >= high else low
        is_shown = self.is_long_enough or median(self.rises) >= rate / 2
        return rate if is_shown and rate >= self._finest else 0

    @property
    def is_long_enough(self) -> bool:
        """Whether there are enough readings to tell jumps that go on from jumps that end."""
        return len(self.rises) >= _ENOUGH_READINGS

    @property
    def has_paused(self) -> bool:
        """Whether the latest readings added next to nothing, as when a cache has just filled."""
        two_blocks_apart = 2 * len(self.rises) // self.blocks if self.blocks else 0
        return _EVEN * fmean(self.rises[-max(_FEWEST_READINGS, two_blocks_apart) :]) < self.per_request

    @property
    def blocks(self) -> int:
        """How many times it took more of a GPU."""
        return sum(map(bool, self.rises)) if self.what == ON_THE_GPU else 0

    @property
    def is_too_early_to_tell(self) -> bool:
        """Whether it has too few readings for a rate, or on a GPU takes blocks again and again, but too few."""
        return not self.is_long_enough or 1 < self.blocks < _ENOUGH_BLOCKS

    @property
    def _halves(self) -> tuple[Sequence[float], Sequence[float]]:
        return self.rises[: len(self.rises) // 2], self.rises[len(self.rises) // 2 :]

    @property
    def requests_left(self) -> int | None:
        """Before its limit."""
        return int(self.room / self.per_request) if self.per_request and self.room < math.inf else None

    @property
    def allowance(self) -> float:
        """How much more a leak may take."""
        return min(self.room, _MOST_LEAKED_BYTES)

    @property
    def requests_allowed(self) -> float:
        """Before it has taken that. Only for what grows."""
        return self.allowance / self.per_request

    @property
    def words(self) -> str:
        rate = self.per_request
        size = f"{rate / KIB:.0f} KiB" if rate < MIB else round_size(round(rate))
        amount = f"{round(rate, 2):g}" if self.what == FILES else size
        ends = [f"reaches {self.limit} in {self.requests_left:,} more"] if self.requests_left is not None else []
        if self.allowance < self.room:
            ends.append(f"adds {self.allowance / GIB:g} GiB in {int(self.requests_allowed):,}")
        return f"{self.what} grew by {amount} a request, which {', and '.join(ends)}"

    @property
    def _finest(self) -> float:
        return _FINEST_FILES if self.what == FILES else _FINEST_BYTES

    def is_leak(self, requests: int) -> bool:
        return self.per_request * requests > self.allowance

    def may_be_a_cache(self, cached_bytes: float) -> bool:
        """Whether a cache that keeps so much for each answer explains it."""
        return self.what != FILES and self.per_request <= cached_bytes

    def outlasts_a_history(self, served: int) -> bool:
        """Whether it goes on, though so many requests have kept more than a list of the latest would."""
        most = min(_LONGEST_HISTORY_BYTES, _OF_THE_ROOM_LEFT * self.room)
        return self.what == FILES or (self.per_request * served >= most and not self.has_paused)

    def may_be_leak(self, requests: int) -> bool:
        """Whether either half, if it went on, would use up the room too soon.

        A leak first fills what the allocator holds free, so a steady part of that rate is enough. A lone jump is
        more often an arena's, and counts for less.
        """
        rate = max(max(_OF_A_JUMP * fmean(half), _without_largest_jump(half) / _LEAST_SEEN) for half in self._halves)
        return rate > self._finest and rate * requests > self.allowance


def _without_largest_jump(rises: Sequence[float]) -> float:
    return fmean(sorted(rises)[:-1] or rises)


def growths_in(
    readings: Sequence[Holdings],
    limits: Mapping[str, float],
    *,
    memory_before: Sequence[float] = (),
    requests_per_reading: float = 1,
) -> Iterator[Growth]:
    """The growth of whatever was read, evenly spaced. `memory_before` is how memory changed at each earlier reading."""
    if not readings:
        return
    for what, (room, limit) in (
        ("memory", _memory_room(readings[-1], limits)),
        (ON_THE_GPU, _gpu_room(readings[-1], limits)),
        (FILES, _files_room(readings[-1])),
    ):
        levels = _levels(readings, what)
        if len(levels) >= _FEWEST_READINGS and room is not None:
            changes = [*(memory_before if what == "memory" else ()), *(b - a for a, b in pairwise(levels))]
            window = list(accumulate(changes, initial=0))[-max(_SHORTEST_WINDOW, len(changes) // 2) :]
            kept = list(accumulate(reversed(window), min))[_SETTLING_READINGS:]  # never given back; the latest first
            rises = [(later - earlier) / requests_per_reading for earlier, later in pairwise(reversed(kept))]
            yield Growth(what, rises, levels[-1], max(0, room), limit)


def _levels(readings: Iterable[Holdings | None], what: str) -> list[int]:
    return [level for reading in readings if reading and (level := getattr(reading, _FIGURES[what])) is not None]


def _memory_room(now: Holdings, limits: Mapping[str, float]) -> tuple[float | None, str]:
    rooms = []
    if SERVER.name in limits and now.memory_bytes is not None:
        rooms.append((limits[SERVER.name] - now.memory_bytes, f"the {SERVER.label} gate"))
    if now.free_percentage is not None and now.pool_bytes:
        limit = f"the {FREE.label} gate" if FREE.name in limits else "the end of the host's memory"
        rooms.append(((now.free_percentage - limits.get(FREE.name, 0)) / 100 * now.pool_bytes, limit))
    if now.cgroup_room_bytes is not None:
        rooms.append((now.cgroup_room_bytes, "its cgroup's memory limit"))
    return min(rooms) if rooms else (None, "")


def _gpu_room(now: Holdings, limits: Mapping[str, float]) -> tuple[float, str]:
    return limits.get(GPU.name, math.inf) - (now.gpu_memory_bytes or 0), f"the {GPU.label} gate"


def _files_room(now: Holdings) -> tuple[float | None, str]:
    limit = min(now.open_files_limit or MOST_OPEN_FILES, MOST_OPEN_FILES)
    return None if now.open_files is None else limit - now.open_files, f"a limit of {limit:,}"


def growths(tried: Tried) -> list[Growth]:
    """Over the warm cases and the plain requests after them."""
    readings = [row.holdings for row in tried.answers("plain") if row.holdings]
    long_text = LONG_TEXT * median(len(case.text) for case in tried.corpus)
    levels = [None if (row.text_characters or 0) > long_text else row.server_memory_bytes for row in tried.warm]
    before = [after - level for level, after in pairwise(levels) if level and after]
    return list(growths_in(readings, tried.arm.limits, memory_before=before))


def requests_level_on_the_gpu(tried: Tried) -> tuple[int, int] | None:
    """Of the plain requests, how many have come since GPU memory last rose, and how many in all. None with no GPU."""
    peaks = list(accumulate(_levels((row.holdings for row in tried.answers("plain")), ON_THE_GPU), max))
    return (peaks.count(peaks[-1]), len(peaks)) if any(peaks) else None


def still_needed(tried: Tried) -> int:
    """How many of `service.requests` it has yet to serve."""
    return max(0, tried.arm.service.requests - tried.served)


def may_be_filling(tried: Tried) -> bool:
    """Whether there is growth that would fail, all of which could be a cache that is not yet full."""
    leaks = [growth for growth in growths(tried) if growth.is_leak(still_needed(tried))]
    return bool(leaks) and all(_may_be_filling(growth, tried) for growth in leaks)


def _may_be_filling(growth: Growth, tried: Tried) -> bool:
    is_small = growth.may_be_a_cache(most_cached_bytes(tried)) or not growth.outlasts_a_history(tried.served)
    return is_small or spares_repeats(growth, tried)


def levels_in_repeats(growth: Growth, tried: Tried) -> list[int]:
    """What the server held just before one text came again and again, and then after each time."""
    rows = tried.of_kind(TrialRequest)
    first = next((place for place, row in enumerate(rows) if row.role == "same_text"), len(rows))
    before = _levels((row.holdings for row in rows[:first]), growth.what)
    return before[-1:] + _levels((row.holdings for row in tried.answers("same_text")), growth.what)


def kept_for_repeats(growth: Growth, tried: Tried) -> float:
    """What those repeats added and never gave back, without the largest jump, which may be an arena's."""
    kept = accumulate(reversed(levels_in_repeats(growth, tried)), min)
    return sum(sorted(later - earlier for later, earlier in pairwise(kept))[:-1])


def spares_repeats(growth: Growth, tried: Tried) -> bool:
    """Whether only new texts add to it, as to a cache of any size."""
    repeats = len(levels_in_repeats(growth, tried)) - 1
    is_level = _EVEN * kept_for_repeats(growth, tried) < repeats * growth.per_request
    return growth.what != FILES and repeats >= FEWEST_REPEATS and is_level


def _soak_to_tell(growth: Growth, tried: Tried) -> int:
    """The seconds of a soak in whose first half a large cache would fill, in whole minutes."""
    to_fill = min(_LONGEST_HISTORY_BYTES, growth.room) / growth.per_request
    requests = max(ENOUGH_FOR_A_SOAK, 2 * tried.served, 2 * to_fill)
    return 60 * math.ceil(requests * fmean(row.total_s or 0 for row in tried.answers("plain")) / 60)


def judge(tried: Tried) -> Trial:
    found, needed = growths(tried), still_needed(tried)
    if not any(row.holdings for row in tried.answers("plain")):
        return not_applicable("no process of the server could be measured between requests")
    if not found:
        return undecided("the server's memory could not be read often enough")
    served, soak = tried.served, tried.soak
    levelled_off = (soak.levelled_off or []) if soak and soak.requests >= served else []
    cleared = [growth.what for growth in found if growth.what in levelled_off and growth.may_be_leak(needed)]
    found = [growth for growth in found if growth.what not in cleared]
    rates = {growth.what: growth.per_request for growth in found}
    growing = sorted((each for each in found if each.per_request), key=lambda each: each.requests_allowed)
    figures: dict[str, Figure] = {
        "requests": served,
        "bytes_per_request": rates.get("memory") and round(rates["memory"]),
        "gpu_bytes_per_request": rates.get(ON_THE_GPU) and round(rates[ON_THE_GPU]),
        "open_files_per_request": rates.get(FILES) and round(rates[FILES], 3),
        "requests_left": growing[0].requests_left if growing else None,
    }
    need = f"the service needs {tried.arm.service.requests:,}"
    if leaks := [growth for growth in growing if growth.is_leak(needed)]:
        message = f"{'; '.join(growth.words for growth in leaks)}; {need}"
        if all(_may_be_filling(growth, tried) for growth in leaks):
            soak_s = (soak.measured_s if soak else 0) + _soak_to_tell(leaks[0], tried)
            advice = f"limit the cache's size, or see whether it levels off in a load.soak_s of {soak_s:.0f} or more"
            doubt = "A repeated text adds little, so that" if spares_repeats(leaks[0], tried) else "That"
            return undecided(f"{message}. {doubt} may be a cache that is still filling: {advice}", **figures)
        return failed(f"{message}. If the server limits what it keeps, a long load.soak_s shows it", **figures)
    for growth in found:
        if growth.may_be_leak(needed) and growth.is_too_early_to_tell:
            advice = "give it more cases, more room or a load.soak_s"
            return undecided(f"{growth.what} rose unevenly, over too few requests to tell a leak; {advice}", **figures)
    if growing:
        return passed(f"{growing[0].words}; {need}", **figures)
    if cleared:
        return passed(
            f"{' and '.join(cleared)} still grew after {served:,} requests, and levelled off in the soak", **figures
        )
    names = [growth.what for growth in found if growth.held or growth.what != ON_THE_GPU] or list(rates)
    held = " and ".join(names).replace(" and ", ", ", len(names) - 2)
    message = f"{held} had levelled off after {served:,} requests"
    if (level := requests_level_on_the_gpu(tried)) and level[0] < LEVEL_ON_A_GPU:
        message += (
            f". A GPU leak that takes less than a block in {level[0]:,} requests would show only in a load.soak_s"
        )
    return passed(message, **figures)
