"""Allow for a host whose own speed changed between two sides. Pure.

Drift moves every case of a run alike, so an interval across cases cannot see it. The reference work can, but only
roughly. It therefore withholds a finding that it could explain, and never makes one.
"""

import math
import statistics
from collections.abc import Sequence

from campaign.comparison.conditions import kind_of_host
from campaign.comparison.measures import SMALLEST_SHARE, contention_of, successes
from campaign.comparison.model import Difference
from campaign.custody.verified import VerifiedRun

_FEWEST_READINGS = 8  # in each run; one reading is often 10% off
_MOST_EXAGGERATION = 0.15  # of the log of a ratio; see `_damped`


def host_slowdown(
    control: Sequence[VerifiedRun], candidate: Sequence[VerifiedRun], *, fewest_readings: int = _FEWEST_READINGS
) -> float | None:
    """How many times longer the candidate would take for the host's speed alone. None if that was not measured."""
    runs = [*control, *candidate]
    readings = [
        [row.cpu.reference_work for row in successes(run) if row.cpu and row.cpu.reference_work] for run in runs
    ]
    methods = {work.method for of_run in readings for work in of_run}
    if min(map(len, readings)) < fewest_readings or len(methods) > 1:
        return None
    if len({kind_of_host(run) for run in runs}) > 1:  # then the host is what is being compared
        return None
    means = [statistics.fmean(work.cpu_ms for work in of_run) for of_run in readings]
    if not min(means):
        return None
    ratio = statistics.fmean(means[len(control) :]) / statistics.fmean(means[: len(control)])
    return 1 + (_damped(ratio) - 1) * max(map(_share_spent_computing, runs))


def _damped(ratio: float) -> float:
    """The part of a change in the reference work that a model would feel.

    Pure arithmetic feels a neighbour on its core about twice as much as Piper does. A large change is more likely one
    of the clock's speed, which both feel alike.
    """
    change = math.log(ratio)
    exaggeration = min(abs(change) / 2, _MOST_EXAGGERATION)
    return math.exp(change - math.copysign(exaggeration, change))


def _share_spent_computing(run: VerifiedRun) -> float:
    """A server that mostly waits, as for a GPU, hardly feels the speed of the cores."""
    cores: float | None = contention_of(run).get("server_cores")
    return 1 if cores is None else min(1, cores)


def with_host_slowdown(found: Difference, slowdown: float | None) -> Difference:
    """Note the slowdown on a timing, and withdraw a "better" or "worse" that it explains."""
    found = found.model_copy(update={"host_slowdown": slowdown})
    if slowdown is None or abs(slowdown - 1) <= SMALLEST_SHARE or not (found.ratio and found.ratio_interval):
        return found
    low, high = found.ratio_interval
    is_still_worse = low > slowdown and found.ratio / slowdown > 1 + SMALLEST_SHARE
    is_still_better = high < slowdown and found.ratio / slowdown < 1 - SMALLEST_SHARE
    if (found.finding == "worse" and not is_still_worse) or (found.finding == "better" and not is_still_better):
        return found.model_copy(update={"finding": "not_comparable", "basis": describe_slowdown(slowdown)})
    return found


def describe_slowdown(slowdown: float) -> str:
    direction = "slower" if slowdown > 1 else "faster"
    return f"the host itself ran {abs(slowdown - 1):.0%} {direction} than for the control"
