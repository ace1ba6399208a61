"""The plan of a load phase. It depends on the seed alone, on any host and in any release."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from campaign.arms.measurement import Load
from campaign.corpora.corpus import Case

PhaseKind = Literal["closed_loop", "poisson", "soak"]


class Phase(NamedTuple):
    name: str
    kind: PhaseKind
    measured_s: float
    concurrency: int | None = None
    arrivals_per_s: float | None = None


def phases_of(load: Load) -> list[Phase]:
    """Lightest first, so that a breach under a heavy load costs no lighter result."""
    return [
        *(Phase(f"closed-loop-{n}", "closed_loop", load.duration_s, n) for n in sorted(set(load.concurrency))),
        *(Phase(f"poisson-{r:.12g}", "poisson", load.duration_s, None, r) for r in sorted(set(load.arrivals_per_s))),
        *([Phase("soak", "soak", load.soak_s, load.soak_concurrency)] if load.soak_s else []),
    ]


def _uniform(seed: int, stream: str, index: int) -> float:
    return (int.from_bytes(hashlib.sha256(f"{seed}:{stream}:{index}".encode()).digest()[:8], "big") >> 11) / 2**53


def poisson_times(seed: int, phase: str, per_s: float) -> Iterator[float]:
    return itertools.accumulate(-math.log1p(-_uniform(seed, phase, index)) / per_s for index in itertools.count())


def shuffled(cases: Sequence[Case], seed: int) -> list[Case]:
    """A corpus is often sorted by category, and a short phase would never reach its long texts."""
    return [cases[index] for index in sorted(range(len(cases)), key=lambda index: _uniform(seed, "cases", index))]
