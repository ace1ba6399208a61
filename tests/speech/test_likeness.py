"""Whether a clip holds a piece of another, where its own text was spoken with a word before it."""

import numpy as np
import pytest
from simulator.sound import wav
from simulator.speakers import ANNA, CARL, babble, pcm

from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.likeness import foreignness, shapes_of

ODD = 1.3
WORD = 4160  # samples: thirteen frames


def shapes(*parts):
    return shapes_of(wav(pcm(np.concatenate(parts)), CANONICAL_RATE))


@pytest.mark.parametrize("is_spliced", [False, True])
def test_a_start_that_two_texts_share_is_not_foreign_and_a_splice_is(is_spliced):
    word, start, rest, other = (babble(speaker, 2, seed=n) for n, speaker in enumerate([ANNA, ANNA, ANNA, CARL]))
    heard = shapes(start, rest[:8000], (other if is_spliced else rest)[8000:16_000], rest[16_000:])
    own = [shapes(word[: WORD + shift], start, rest) for shift in (120, 160, 200)]
    beside = [shapes(start, other)]

    assert foreignness(heard, own, beside) > ODD
    assert (foreignness(heard, own, beside, is_shifted=True) > ODD) == is_spliced
