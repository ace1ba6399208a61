"""The plan of a load phase. It depends on the seed alone, on any host and in any release."""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from campaign.arms.measurement import Load, Service
from campaign.corpora.corpus import Case

PhaseKind = Literal["closed_loop", "poisson", "soak"]


class Phase(NamedTuple):
    name: str
    kind: PhaseKind
    measured_s: float
    concurrency: int | None = None
    arrivals_per_s: float | None = None


def phases_of(load: Load) -> list[Phase]:
    """The phases that a `[load]` asks for, lightest first, so that a breach costs no lighter result."""
    phases = [
        Phase(f"closed-loop-{count}", "closed_loop", load.duration_s, concurrency=count)
        for count in sorted(set(load.concurrency))
    ]
    phases += [
        Phase(f"poisson-{rate:.12g}", "poisson", load.duration_s, arrivals_per_s=rate)
        for rate in sorted(set(load.arrivals_per_s))
    ]
    if load.soak_s:
        phases.append(Phase("soak", "soak", load.soak_s, concurrency=load.soak_concurrency))
    return phases


def is_beyond_the_need(concurrency: int | None, service: Service) -> bool:
    """Whether a phase has more clients than the arm says that it will meet. Only then is wrong speech no rejection."""
    return bool(concurrency and service.listeners and concurrency > service.listeners)


def uniform(seed: int, stream: str, index: int) -> float:
    """A random number from 0 up to 1, which depends on its arguments alone."""
    digest = hashlib.sha256(f"{seed}:{stream}:{index}".encode()).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / 2**53


def poisson_times(seed: int, phase: str, per_s: float) -> Iterator[float]:
    """The endless arrival times of a Poisson phase, in seconds from its start."""
    return itertools.accumulate(-math.log1p(-uniform(seed, phase, index)) / per_s for index in itertools.count())


def shuffled(cases: Sequence[Case], seed: int) -> list[Case]:
    """The cases in a seeded order. A corpus is often sorted, and a short phase would never reach its long texts."""
    return [cases[index] for index in sorted(range(len(cases)), key=lambda index: uniform(seed, "cases", index))]
