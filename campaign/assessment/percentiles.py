"""Exact nearest-rank percentiles: of a list, or of any number of values by going through them more than once.

The search counts values by their bits. When there are too many different ones, the lowest bits are dropped, so
neighbours share a bucket. That tells which bucket holds the wanted rank, and the next pass counts only what is in it.
"""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence

from campaign.assessment.model import SpreadWithTail

MOST_BUCKETS = 4096
_BITS_AT_A_TIME = 4


def nearest_rank(ordered: Sequence[float], percent: int) -> float | None:
    """A percentile of sorted values; None if there are none."""
    return ordered[math.ceil(percent * len(ordered) / 100) - 1] if ordered else None


def spread_of(rows: Iterable[object], figure: str) -> SpreadWithTail:
    """The median, p95 and maximum of one figure, over the rows that have it."""
    ordered = sorted(value for row in rows if (value := getattr(row, figure)) is not None)
    median, p95, highest = (nearest_rank(ordered, percent) for percent in (50, 95, 100))
    return SpreadWithTail(n=len(ordered), median=median, p95=p95, max=highest)


class SpreadSearch:
    """Finds a spread in bounded memory: `add` every value, then `end_pass`, and repeat until `is_done`."""

    def __init__(self) -> None:
        self._count = 0
        self._highest: float | None = None
        self._everything: _Buckets | None = _Buckets()  # for the first pass
        self._ranks: list[_RankSearch] = []

    @property
    def is_done(self) -> bool:
        return self._everything is None and all(rank.value is not None for rank in self._ranks)

    def add(self, values: Sequence[float]) -> None:
        if not values:
            return
        bits = array("q", array("d", values).tobytes())
        if self._everything:
            self._count += len(values)
            self._highest = max(values) if self._highest is None else max(self._highest, *values)
            self._everything.add(bits)
        for rank in self._ranks:
            rank.add(bits)

    def end_pass(self) -> None:
        for rank in self._ranks:
            rank.end_pass()
        if self._everything and self._count:
            self._ranks = [_RankSearch(self._everything, math.ceil(p * self._count / 100)) for p in (50, 95)]
        self._everything = None

    def spread(self) -> SpreadWithTail:
        median, p95 = [rank.value for rank in self._ranks] or (None, None)
        return SpreadWithTail(n=self._count, median=median, p95=p95, max=self._highest)


class _Buckets:
    """How many values there are with each pattern of leading bits."""

    def __init__(self) -> None:
        self.dropped_bits = 0
        self._counts: Counter[int] = Counter()

    def add(self, bits: Sequence[int]) -> None:
        dropped = self.dropped_bits
        self._counts.update([pattern >> dropped for pattern in bits])
        if len(self._counts) > MOST_BUCKETS:
            self._widen()

    def find(self, rank: int) -> tuple[int, int]:
        """The bucket that holds this rank, counted from 1, and the rank within that bucket."""
        negative = sorted((bucket for bucket in self._counts if bucket < 0), reverse=True)  # their bits run backwards
        for bucket in (*negative, *sorted(bucket for bucket in self._counts if bucket >= 0)):
            if rank <= self._counts[bucket]:
                return bucket, rank
            rank -= self._counts[bucket]
        raise ValueError("the values were not the same from one pass to the next")

    def _widen(self) -> None:
        more = _BITS_AT_A_TIME
        while len({bucket >> more for bucket in self._counts}) > MOST_BUCKETS:
            more += _BITS_AT_A_TIME
        wider: Counter[int] = Counter()
        for bucket, count in self._counts.items():
            wider[bucket >> more] += count
        self._counts, self.dropped_bits = wider, self.dropped_bits + more


class _RankSearch:
    """Narrows down the value of one rank."""

    def __init__(self, counted: _Buckets, rank: int) -> None:
        self.value: float | None = None
        self._narrow(counted, rank)

    def add(self, bits: Sequence[int]) -> None:
        if self.value is None:
            bucket, dropped = self._bucket, self._dropped_bits
            self._inside.add([pattern for pattern in bits if pattern >> dropped == bucket])

    def end_pass(self) -> None:
        if self.value is None:
            self._narrow(self._inside, self._rank)

    def _narrow(self, counted: _Buckets, rank: int) -> None:
        self._bucket, self._rank = counted.find(rank)
        self._dropped_bits, self._inside = counted.dropped_bits, _Buckets()
        if not self._dropped_bits:
            self.value = array("d", array("q", [self._bucket]).tobytes())[0]
