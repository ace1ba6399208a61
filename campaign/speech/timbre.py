"""Tells speakers apart with no model, by their mean cepstra and pitch.

A distance is the squared difference of two means, in units of how much the features vary from one syllable to the
next. What the words change therefore counts for little, and what stays put in one voice counts for much.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.spectra import PITCH_WINDOW_S, filter_bank, mel_edges, pitch_track
from campaign.speech.tracks import Array, running_max

Floats = NDArray[np.floating]

FRAME_S = 0.02
OTHER_SPEAKER = 0.25  # the distance from which two sets of synthetic speech are different speakers
SYLLABLE = 10  # frames

_HOP, _WINDOW, _FFT = 320, np.hanning(round(PITCH_WINDOW_S * CANONICAL_RATE)).astype(np.float32), 1024
_FRAMES_AT_ONCE = 3000
_BANDS, _CEPSTRA = 64, 40
_MEL_BANK = filter_bank(mel_edges(60, 7600, _BANDS), np.fft.rfftfreq(_FFT, 1 / CANONICAL_RATE))
_VOICED = 0.5
_SILENT_DB, _PAUSE_DB, _NEAR_PAUSE_DB, _FLOOR_DB = -60, -45, -30, -75  # the first of full scale, the rest of the peaks
_EMPTY_BAND_DB = -55
_FEWEST_FRAMES, _FEWEST_TO_COMPARE = 25, 75
_CHANCE = 22  # over a count of frames: a distance that the choice of words alone seldom gives their mean


class Profile(NamedTuple):
    """The frames of a clip that hold speech."""

    times_s: Floats  # of each frame's start
    bands: Floats  # log mel power, relative to the clip's peaks
    voicing: Floats  # from 0 to 1
    pitch: Floats  # log2 Hz, carried across unvoiced frames
    level_db: float  # of the speech alone, in dBFS

    @property
    def speech_s(self) -> float:
        return len(self.times_s) * FRAME_S


def profile_of(samples: NDArray[np.float32]) -> Profile | None:
    """Analyses 16 kHz mono samples. None for a clip with less than half a second of speech."""
    if len(samples) < _FEWEST_FRAMES * _HOP:
        return None
    frames = sliding_window_view(np.pad(samples, (_HOP // 2, _HOP)), len(_WINDOW))[::_HOP]
    blocks = [_analysed(frames[at : at + _FRAMES_AT_ONCE]) for at in range(0, len(frames), _FRAMES_AT_ONCE)]
    bands, level_db, periodicity, pitch = map(np.concatenate, zip(*blocks, strict=True))
    peak_db = np.percentile(level_db, 95)
    is_loud = level_db > np.maximum(
        _highest_within(25, level_db) + _NEAR_PAUSE_DB, max(peak_db + _PAUSE_DB, _SILENT_DB)
    )
    is_voiced = is_loud & (periodicity > _VOICED)
    spoken = np.flatnonzero(is_loud & (_highest_within(SYLLABLE, is_voiced * 1) > 0))
    if len(spoken) < _FEWEST_FRAMES:
        return None
    return Profile(
        times_s=spoken * FRAME_S,
        bands=np.log(bands[spoken] / 10 ** (peak_db / 10) + 10 ** (_FLOOR_DB / 10)).astype(np.float32),
        voicing=1 / (1 + np.exp(-12 * (periodicity[spoken] - _VOICED))),
        pitch=np.interp(spoken, np.flatnonzero(is_voiced), pitch[is_voiced]),
        level_db=float(10 * np.log10(np.mean(10 ** (level_db[spoken] / 10)))),
    )


def _analysed(frames: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Each frame's mel power, level in dBFS, periodicity and pitch."""
    spectra = np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * _WINDOW, _FFT)
    power = np.abs(spectra) ** 2 / np.float32(_FFT / 2 * (_WINDOW**2).sum())
    pitch_hz, periodicity = pitch_track(power, CANONICAL_RATE / _FFT)
    return power @ _MEL_BANK, 10 * np.log10(power.sum(axis=1) + 1e-12), periodicity, np.log2(pitch_hz)


def _highest_within(reach: int, values: Array) -> Array:
    return running_max(np.pad(values, reach, mode="edge"), 2 * reach + 1)


def cepstra(profile: Profile, bands: int = _BANDS) -> Floats:
    """Each frame's cepstrum, from the lowest `bands`. The level is left out."""
    orders = np.arange(1, _CEPSTRA * bands // _BANDS + 1)
    return profile.bands[:, :bands] @ np.cos(np.pi * np.outer(np.arange(bands) + 0.5, orders) / bands)


def features(profile: Profile, bands: int = _BANDS) -> Floats:
    """A row for each frame: its cepstrum, voiced and unvoiced apart, with its voicing and pitch."""
    shape, voicing = cepstra(profile, bands), profile.voicing[:, None]
    return np.column_stack([shape * voicing, shape * (1 - voicing), voicing, profile.pitch])


def whitening(clips: Sequence[Floats], allowed: Floats | None = None) -> Floats:
    """The matrix after which the squared length of a difference of features is a distance.

    It is learnt from neighbouring syllables, so a change of speaker hardly enters it. `allowed` is a difference
    that one speaker makes too, though not from one syllable to the next.
    """
    size = clips[0].shape[1]
    scatter, count = np.zeros((size, size)), 0
    for rows in clips:
        sums = np.cumsum(rows, axis=0)
        syllables = (sums[SYLLABLE:] - sums[:-SYLLABLE]) / SYLLABLE
        steps = syllables[SYLLABLE:] - syllables[:-SYLLABLE]
        scatter, count = scatter + steps.T @ steps, count + len(steps)
    covariance = scatter / (2 * count)
    doubt = max(0.05, size / (size + count / 4))  # little speech says little about how features vary together
    covariance = (1 - doubt) * covariance + np.diag(doubt * covariance.diagonal() + 1e-4)
    if allowed is not None:
        covariance += np.outer(allowed, allowed)
    return np.asarray(np.linalg.cholesky(np.linalg.inv(covariance * size)))


def distance_between(first: Sequence[Profile], second: Sequence[Profile]) -> float | None:
    """How unlike two sets of clips sound, less what chance would give. None if a side has under 1.5 s of speech."""
    counts = [sum(len(profile.times_s) for profile in side) for side in (first, second)]
    if min(counts) < _FEWEST_TO_COMPARE:
        return None
    bands = min(_bands_in_use(first), _bands_in_use(second))
    ours, theirs = ([features(profile, bands) for profile in side] for side in (first, second))
    difference = np.concatenate(ours).mean(axis=0) - np.concatenate(theirs).mean(axis=0)
    # Each side gets about the same say in what varies, however short it is.
    evenly = [side * min(8, max(1, max(counts) // count)) for side, count in zip((ours, theirs), counts, strict=True)]
    return beyond_chance(difference @ whitening([*evenly[0], *evenly[1]]), *counts)


def beyond_chance(difference: Floats, *counts: int) -> float:
    """The distance for a whitened difference between means of so many frames."""
    return max(0.0, float(difference @ difference) - sum(_CHANCE / count for count in counts))


def _bands_in_use(profiles: Sequence[Profile]) -> int:
    """How many bands lie below the cut-off of a low sample rate or a codec, which says nothing of the speaker."""
    loudest = np.percentile(np.concatenate([profile.bands for profile in profiles]), 98, axis=0)
    used = np.count_nonzero(np.maximum.accumulate(loudest[::-1]) > _EMPTY_BAND_DB / 10 * np.log(10))
    return _BANDS if used == _BANDS else max(_BANDS // 2, int(used) - 2)


def are_other_speakers(first: Sequence[Profile], second: Sequence[Profile]) -> bool | None:
    """Whether two sets of synthetic clips are clearly by different speakers. None if there is too little speech."""
    distance = distance_between(first, second)
    return None if distance is None else distance > OTHER_SPEAKER
