"""What is unusual for one voice in one run, whatever the cause.

Each frame of speech is described by its spectrum, pitch and texture, and not by its level. The voice's own passages
then say what such frames are usually like, and how loud.
"""

from typing import NamedTuple

import numpy as np

from campaign.evidence.sound import Peak
from campaign.quality.sound.delivery import step_in
from campaign.quality.sound.passage import BAND_EDGES_HZ, FRAME_S, Passage, decibels, highest
from campaign.speech.tracks import Array, running_mean

_STRETCH = 70  # frames: enough sounds that their mean says more of the voice than of the words
_FEWEST_STRETCHES = 1000
_MOST_EXAMPLES = 3000
# Rounds leave out the stretches that are least like the rest, and then have back those that adjoin it. A habit, such
# as a high start to each sentence, comes back by degrees, and damage does not.
_TRIMMING_ROUNDS = _WIDENING_ROUNDS = 4
_RIPPLE_BANDS_HZ = ((100, 1000), (1000, 2500), (2500, 3900), (4200, 7500))


class Frames(NamedTuple):
    """A passage's frames of speech."""

    numbers: Array
    levels: Array
    features: Array


def frames_of(passage: Passage) -> Frames:
    levels, is_voiced = passage.levels, passage.is_voiced
    numbers = np.flatnonzero(levels > -28)
    bands = decibels(passage.bands + 1e-8)
    shapes = np.full((len(levels), len(BAND_EDGES_HZ) - 1), -70.0)
    shapes[:, : bands.shape[1]] = (bands - levels[:, None]).clip(-70)
    voiced = np.flatnonzero(is_voiced) if is_voiced.any() else numbers
    windows = passage.windows(passage.signal, 2)
    forwards, backwards = passage.spikiness
    textures = np.c_[
        passage.periodicity,
        np.interp(np.arange(len(levels)), voiced, np.log2(passage.pitches_hz[voiced])),
        abs(bands - np.roll(bands, 2, axis=0)).mean(axis=1),
        abs(levels - np.roll(levels, 2)).clip(max=15),
        decibels(abs(windows).max(axis=1) ** 2) - levels,
        forwards,
        ((backwards - forwards) * is_voiced).clip(-0.5, 0.5),
    ]
    logs = np.log(passage.spectra[numbers] + 1e-10)
    ripples, frequencies = abs(logs[:, 2:] - logs[:, :-2]), passage.frequencies[1:-1]
    weights = np.array([(frequencies >= low) & (frequencies < high) for low, high in _RIPPLE_BANDS_HZ], np.float32)
    depths = ripples @ weights.T / weights.sum(axis=1).clip(1)
    return Frames(numbers, levels[numbers], np.c_[shapes[numbers], textures[numbers], depths].astype(np.float32))


class UsualVoice:
    """Learns from some of a voice's passages, of which a minority may be damaged."""

    def __init__(self, passages: list[Frames]) -> None:
        means = np.vstack([running_mean(each.features, _STRETCH)[::4] for each in passages])
        is_typical = np.ones(len(means), bool)
        for turn in range(_TRIMMING_ROUNDS + _WIDENING_ROUNDS):
            self._mean, covariance = means[is_typical].mean(axis=0), np.cov(means[is_typical].T)
            covariance += np.diag(0.01 * np.diag(covariance) + 1e-6)
            self._whitening = np.linalg.cholesky(np.linalg.inv(covariance))
            distances = self._distances(means)
            is_typical = distances <= (
                np.quantile(distances, 0.7) if turn < _TRIMMING_ROUNDS else 2 * np.median(distances)
            )
        self._whitening /= np.median(distances) + 1e-9

        self._owners = np.concatenate([np.full(len(each.levels), id(each)) for each in passages])
        kept = np.flatnonzero(np.concatenate([self._is_ordinary(each) for each in passages]))
        kept = kept[:: len(kept) // _MOST_EXAMPLES + 1]
        examples = np.vstack([each.features for each in passages])[kept]
        self._centre, self._scales = examples.mean(axis=0), examples.std(axis=0) + 0.01
        self._examples, self._owners = self._scaled(examples), self._owners[kept]
        self._levels = np.concatenate([each.levels for each in passages])[kept]

    @staticmethod
    def can_learn_from(passages: list[Frames]) -> bool:
        stretches = [len(each.levels) - _STRETCH for each in passages if len(each.levels) > _STRETCH]
        return len(stretches) >= 5 and sum(stretches) >= _FEWEST_STRETCHES

    def _scaled(self, features: Array) -> Array:
        """Centred too, or a band that a low rate leaves empty would be so large that rounding hid the rest."""
        return np.asarray((features - self._centre) / self._scales)

    def _distances(self, means: Array) -> Array:
        """Mahalanobis distances, of which the median stretch's is 1."""
        return np.asarray(np.linalg.norm((means - self._mean) @ self._whitening, axis=-1))

    def _is_ordinary(self, frames: Frames) -> Array:
        distances = self._distances(running_mean(frames.features, _STRETCH))
        if not len(distances):
            return np.ones(len(frames.levels), bool)
        return np.pad(distances < 2.5, (_STRETCH // 2, _STRETCH // 2 - 1), "edge")

    def peaks(self, frames: Frames, twins: list[Frames | None]) -> dict[str, Peak | None]:
        """How far a passage is from the usual: in a stretch, as a whole, sound by sound, and in its levels.

        Its sounds are not sought in `twins`, the other takes of its text.
        """
        numbers, half = frames.numbers[::2], _STRETCH // 2
        points = self._scaled(frames.features[::2])
        closeness = points @ self._examples.T - (self._examples**2).sum(axis=1) / 2
        closeness[:, np.isin(self._owners, [id(each) for each in (frames, *twins)])] = -np.inf
        nearest = closeness.argmax(axis=1)
        strangeness = (points - self._examples[nearest]).std(axis=1)
        gains = frames.levels[::2] - self._levels[nearest]  # over the same sound, said elsewhere
        whole = float(self._distances(frames.features.mean(axis=0))) * min(1, len(frames.levels) / 350) ** 0.5
        span_s = numbers[0] * FRAME_S, numbers[-1] * FRAME_S
        return {
            "odd_stretch": highest(self._distances(running_mean(frames.features, _STRETCH)), frames.numbers, _STRETCH),
            "odd_whole": Peak(whole, *span_s) if len(numbers) > 110 else None,
            "odd_sounds": highest(running_mean(strangeness, half), numbers, half),
            "level_step": step_in(gains, numbers, shortest=35),
            "level_swell": highest(abs(running_mean(gains - np.median(gains), 25)), numbers, 25),
            "level_swings": Peak(float(running_mean(gains, 8).std()), *span_s) if len(numbers) > 50 else None,
        }
