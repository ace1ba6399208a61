"""How loud and how quick the speech is."""

import math

import numpy as np

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import FRAME_S, Passage
from campaign.speech.tracks import Array, running_max


def loud(passage: Passage) -> Peak:
    """The speech's level, in dBFS."""
    return passage.whole(10 * math.log10(passage.speech_power))


def quiet(passage: Passage) -> Peak:
    return passage.whole(-loud(passage).value)


def hurried(passage: Passage) -> Peak | None:
    """The letters in each second of speech, as a power of two."""
    if not passage.letters:
        return None
    return passage.whole(math.log2(passage.letters / (len(passage.spoken) * FRAME_S)))


def dragging(passage: Passage) -> Peak | None:
    pace = hurried(passage)
    return pace and passage.whole(-pace.value)


def envelope_step(passage: Passage) -> Peak | None:
    """The largest step in the syllables' peaks. It needs no other clip, and is blunter than `usual`'s."""
    peaks = running_max(np.pad(passage.levels, 12, "edge"), 25)
    frames = np.flatnonzero(peaks > -35)[:-25]  # without the last sound, which may take long to die away
    return step_in(peaks[frames], frames, shortest=55)


def step_in(levels: Array, frames: Array, *, shortest: int) -> Peak | None:
    """The difference between the mean levels before and after the frame that best splits them."""
    count = len(levels)
    splits = np.arange(shortest, count - shortest)
    if not len(splits):
        return None
    totals = np.cumsum(levels, dtype=float)
    steps = abs(totals[splits - 1] / splits - (totals[-1] - totals[splits - 1]) / (count - splits))
    best = int(np.argmax(steps * np.sqrt(splits * (count - splits))))
    before, after = frames[splits[best] - 1], frames[splits[best]]
    return Peak(float(steps[best]), float(before - 10) * FRAME_S, float(after + 10) * FRAME_S)
