"""Telling speakers apart with no model."""

import numpy as np
import pytest
import soxr
from simulator.speakers import ANNA, BETH, CARL, RATE, babble

from campaign.speech.timbre import are_other_speakers, profile_of


def spoken(speaker, seeds, change=lambda samples: samples):
    return [profile_of(change(babble(speaker, seed=seed))) for seed in seeds]


def by_telephone(samples):
    return soxr.resample(soxr.resample(samples, RATE, 8000), 8000, RATE)


@pytest.mark.parametrize("other", [BETH, CARL])
def test_another_speaker_is_told_apart_on_the_same_words(other):
    assert are_other_speakers(spoken(ANNA, [1, 2]), spoken(other, [1, 2])) is True


@pytest.mark.parametrize("change", [np.copy, lambda samples: samples / 10, by_telephone])
def test_other_words_another_level_or_a_lower_rate_make_no_other_speaker(change):
    assert are_other_speakers(spoken(ANNA, [1, 2]), spoken(ANNA, [3, 4], change)) is False


def test_too_little_speech_decides_nothing():
    hiss = np.random.RandomState(0).normal(0, 0.1, RATE).astype(np.float32)
    assert [profile_of(samples) for samples in (hiss[:100], 0 * hiss, babble(ANNA, 0.4))] == [None] * 3
    assert are_other_speakers([profile_of(babble(ANNA, 1))], spoken(CARL, [1])) is None
    assert are_other_speakers([], []) is None
