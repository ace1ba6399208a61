"""The interval across pairs of runs, and the rule that ends the repeats."""

import math
from collections import Counter

import numpy as np
import pytest

from campaign.comparison.measures import MEMORY, STALLS, START, START_TAIL
from campaign.comparison.model import Difference
from campaign.comparison.turns import MOST_PAIRS, Pair, across_pairs, verdict_on


def pair(ratio, *, measure=START, control=200, host=1, **facts):
    found = Difference(figure=measure.key, control=control, candidate=control * ratio, finding="worse", basis="")
    return Pair(found.model_copy(update=facts), math.log(ratio), math.log(host))


def verdict(pairs):
    return next((verdict_on(found, 0.1) for found in across_pairs(pairs)), "unknown")


@pytest.mark.parametrize(
    ("ratios", "facts", "expected"),
    [
        ([1.3, 1.3], {}, "unknown"),
        ([1.28, 1.3, 1.33], {}, "regression"),
        ([1.28, 1.3, 1.33], {"host_in_doubt": True}, "unknown"),
        ([1.28, 1.3, 1.33], {"control": 4}, "pass"),  # within the clock's error
        ([0.98, 1.0, 1.08], {}, "pass"),
        ([0.8, 1.0, 1.25], {}, "unknown"),
        ([1.28, 1.3, 1.33], {"host": 1.3}, "unknown"),  # the host's speed never decides alone
        ([0.99, 1.0, 1.01], {"host": 0.75}, "unknown"),
        ([0.8, 1.0, 1.25], {"measure": START_TAIL}, "pass"),
        ([1.0, 1.5, 2.0], {"measure": START_TAIL}, "unknown"),
        ([1.19, 1.2, 1.21], {"measure": MEMORY, "control": 2**30}, "regression"),
    ],
)
def test_pairs_decide_only_what_they_show(ratios, facts, expected):
    assert verdict([pair(ratio, **facts) for ratio in ratios]) == expected


def test_stalls_that_the_baseline_never_had_regress():
    assert verdict([pair(ratio, measure=STALLS, control=0) for ratio in (14, 15, 16)]) == "regression"


@pytest.mark.parametrize(("ratio", "wrong", "most"), [(1, "regression", 2), (1.1, "regression", 40), (1.3, "pass", 2)])
def test_looking_after_every_pair_keeps_the_error_rate(ratio, wrong, most):
    random, endings = np.random.RandomState(1), Counter()
    for _ in range(300):
        pairs = [pair(ratio * noise) for noise in random.lognormal(0, 0.11, MOST_PAIRS)]
        looks = (verdict(pairs[: count + 1]) for count in range(MOST_PAIRS))
        endings[next((each for each in looks if each != "unknown"), "unknown")] += 1
    assert endings[wrong] <= most
    assert ratio == 1.1 or endings["unknown"] <= 3
