import random

import pytest

from monitors.gates import Sample
from monitors.trace import Moment, Thinner

LOWS = ("free_percentage", "swap_used_bytes")
HIGHS = tuple(figure for figure in Sample._fields if figure != "free_percentage")


def thin(samples, *, step_s=0.001, forced=()):
    """The last sample is kept, as the guard keeps it."""
    thinner, forced = Thinner(), {*forced, len(samples) - 1}
    moments = (Moment(number * step_s, 0, sample, {}) for number, sample in enumerate(samples))
    return [kept for number, moment in enumerate(moments) for kept in thinner.offer(moment, keep=number in forced)]


def random_samples(dice, count):
    def figure():
        return None if dice.random() < 0.1 else dice.randrange(10**6)

    samples = (Sample(*(figure() for _ in Sample._fields)) for _ in range(count))
    return [s._replace(swap_growth_bytes=s.swap_used_bytes and s.swap_used_bytes - 1000) for s in samples]


def readings(samples, figure):
    return [reading for sample in samples if (reading := getattr(sample, figure)) is not None]


@pytest.mark.parametrize("seed", range(20))
def test_extremes_and_forced_samples_survive_in_order(seed):
    dice = random.Random(seed)
    samples = random_samples(dice, dice.randrange(100, 2000))
    breach = dice.randrange(len(samples))
    kept = thin(samples, step_s=dice.choice([0.001, 0.045]), forced=[breach])
    rows, times = [moment.sample for moment in kept], [moment.elapsed_s for moment in kept]

    for pick, figures in ((min, LOWS), (max, HIGHS)):
        for figure in figures:
            assert pick(readings(rows, figure)) == pick(readings(samples, figure)), figure
    assert {samples[0], samples[breach], samples[-1]} <= set(rows)
    assert times == sorted(set(times))


@pytest.mark.parametrize("step_s", [0.001, 0.045])
def test_a_steady_climb_gives_a_few_rows_a_second_at_any_rate(step_s):
    samples = [Sample(rss_bytes=number) for number in range(round(10 / step_s))]
    assert 30 <= len(thin(samples, step_s=step_s)) <= 50


def test_of_equal_extremes_the_first_is_kept():
    kept = thin([Sample(rss_bytes=size) for size in (1, 9, 9, 2)], step_s=0.01)
    assert [moment.elapsed_s for moment in kept] == [0, 0.01, 0.03]


def test_a_row_has_its_time_its_figures_and_its_phase():
    row = Moment(1.5, 86_400, Sample(free_percentage=28), {"phase": "warm"}).row()
    assert (row["at"], row["elapsed_seconds"]) == ("1970-01-02T00:00:00.000000+00:00", 1.5)
    assert (row["free_percentage"], row["swap_used_bytes"], row["phase"]) == (28, None, "warm")
