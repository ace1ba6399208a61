"""95% intervals for the difference and the ratio of two configurations. Pure, and seeded so that they repeat."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Statistic = Callable[[Values], Values]  # from (..., cases, parts) to (...)

RESAMPLES = 4000
SEED = 20_260_060
FEWEST_CASES = 6  # with fewer, even a difference of one sign in every case is chance more than 5% of the time
_VALUES_AT_ONCE = 500_000
# Student's t at 97.5%, by degrees of freedom. Between two entries the lower applies, which only widens an interval.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 8: 2.306, 10: 2.228, 15: 2.131, 30: 2.042}
_Z = 1.96


class Interval(NamedTuple):
    low: float
    high: float


class Intervals(NamedTuple):
    difference: Interval
    ratio: Interval | None  # None where the control's figure may be zero


def percentile(percent: int) -> Statistic:
    """The nearest-rank percentile across cases, as in the assessment."""

    def statistic(values: Values) -> Values:
        place = math.ceil(percent * values.shape[-2] / 100) - 1
        return np.partition(values[..., 0], place, axis=-1)[..., place]

    return statistic


def mean(values: Values) -> Values:
    return np.asarray(values[..., 0].mean(axis=-1))


def pooled_rate(values: Values) -> Values:
    """All errors over all the length, which are a case's two parts."""
    return np.asarray(values[..., 0].sum(axis=-1) / np.maximum(values[..., 1].sum(axis=-1), 1))


def estimate(runs: Values, statistic: Statistic) -> float:
    """The statistic of an array of (runs, cases, parts). Each case counts with its mean over the runs."""
    return float(statistic(runs.mean(axis=0)))


def paired(control: Values, candidate: Values, statistic: Statistic) -> Intervals | None:
    """Intervals by a percentile bootstrap. Both sides get the same draw of cases, and each its own draw of its runs."""
    cases = control.shape[1]
    if cases < FEWEST_CASES:
        return None
    random = np.random.RandomState(SEED)  # numpy keeps this generator's stream the same in every release
    batch, draws = max(1, _VALUES_AT_ONCE // cases), []
    for done in range(0, RESAMPLES, batch):
        picks = random.randint(cases, size=(min(batch, RESAMPLES - done), cases))
        draws.append([statistic(_resampled(runs, picks, random)) for runs in (control, candidate)])
    before, after = np.concatenate(draws, axis=1)
    return Intervals(_middle_95(after - before), _middle_95(after / before) if before.min() > 0 else None)


def _middle_95(draws: Values) -> Interval:
    low, high = np.percentile(draws, (2.5, 97.5))
    return Interval(float(low), float(high))


def _resampled(runs: Values, picks: NDArray[np.int_], random: np.random.RandomState) -> Values:
    if (count := len(runs)) == 1:
        return np.take(runs[0], picks, axis=0)
    # One draw fewer than there are runs: a plain bootstrap of two or three would understate their spread.
    weights = random.multinomial(count - 1, [1 / count] * count, size=len(picks)) / (count - 1)
    return np.take_along_axis(np.tensordot(weights, runs, axes=1), picks[..., None], axis=1)


def from_repeats(control: Sequence[float], candidate: Sequence[float]) -> Intervals | None:
    """Welch's intervals, for a figure that a run has only one of. The ratio's is from their logarithms."""
    if min(len(control), len(candidate)) < 2:
        return None
    ratio = None
    if min(*control, *candidate) > 0:
        low, high = _welch([math.log(value) for value in control], [math.log(value) for value in candidate])
        ratio = Interval(math.exp(low), math.exp(high))
    return Intervals(_welch(control, candidate), ratio)


def _welch(control: Sequence[float], candidate: Sequence[float]) -> Interval:
    sides = [(statistics.variance(values) / len(values), len(values)) for values in (control, candidate)]
    variance = sum(part for part, _ in sides)
    difference = statistics.fmean(candidate) - statistics.fmean(control)
    if not variance:
        return Interval(difference, difference)
    freedom = variance**2 / sum(part**2 / (count - 1) for part, count in sides)
    return _students(difference, variance, freedom)


def interval_of_mean(values: Sequence[float]) -> Interval:
    """Student's interval, from two values or more."""
    return _students(statistics.fmean(values), statistics.variance(values) / len(values), len(values) - 1)


def _students(middle: float, variance: float, freedom: float) -> Interval:
    reach = _T[max(known for known in _T if known <= freedom + 1e-9)] * math.sqrt(variance)
    return Interval(middle - reach, middle + reach)


def interval_of_shares(count_before: int, total_before: int, count: int, total: int) -> Interval:
    """Newcombe's interval for the later share less the earlier. It holds where a count is zero."""
    before, after = count_before / total_before, count / total
    old, new = _wilson(before, total_before), _wilson(after, total)
    return Interval(
        after - before - math.hypot(after - new.low, old.high - before),
        after - before + math.hypot(new.high - after, before - old.low),
    )


def _wilson(share: float, total: int) -> Interval:
    pull = _Z**2 / total
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(middle - reach, middle + reach)
