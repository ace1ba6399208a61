"""The cycles of a synthesiser that adds up sine waves, as eSpeak does.

The second half of each cycle is the first half, backwards and upside down, and the sound stops only between cycles.
A throat rings after each pulse and not before it, and so does a voice that was learnt from one.
"""

import numpy as np
import soxr

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import FRAME_S, LOW_RATE, TICKS_A_FRAME, Passage, centred, decibels
from campaign.speech.tracks import Array

_SHORTEST_HOLE, _LONGEST_CLOSURE = 12, 52  # ticks
_CLOSURE_DB = 13  # allowed, as a vowel falls into the silence of a "t" or a "p" too steeply to be even
_WHOLE_BEFORE_DB, _WHOLE_AFTER_DB = -37.5, -22.5  # a pause's edges; the second is often the burst of a consonant
_FAINTEST = (0.003, 0.01, 0.02, 0.06)  # the sizes at which a sound may begin, as a codec rings a little before it
_HOP = 240  # edges are resampled to so many samples a frame, or a cycle's middle would fall too far from one
_EDGE = 600  # the samples that give an edge its level


def symmetry(passage: Passage) -> Peak | None:
    """From 0 to 1, how well the typical frame of a vowel mirrors itself. Weak harmonics count nearly as strong ones."""
    frames, hop = np.flatnonzero(passage.is_voiced & (passage.levels > -10)), round(LOW_RATE * FRAME_S)
    if not len(frames):
        return None
    windows = centred(passage.low, hop, 2 * hop)[frames[:: len(frames) // 40 + 1]]
    spectra = np.fft.rfft(windows * np.hanning(2 * hop), 512)[:, :220]
    squares = spectra**2 / (abs(spectra) + 1e-9) ** 1.5
    return passage.whole(np.median(-1024 * np.fft.irfft(squares, 2048).min(axis=1) / abs(squares).sum(axis=1)))


def broken_cycle(passage: Passage) -> Peak:
    """How loud and how uneven the cycles at the two edges of a silence are. A pause leaves them whole."""
    peaks = [passage.whole(_WHOLE_BEFORE_DB + _WHOLE_AFTER_DB)]
    for first, end in (each for each in passage.silences if each[1] - each[0] > _SHORTEST_HOLE):
        stop, start = (tick * passage.hop // TICKS_A_FRAME for tick in (first + 3, end))
        before, after = (_edge(side, passage.hop) for side in (passage.signal[:stop][::-1], passage.signal[start:]))
        value = max(before, _WHOLE_BEFORE_DB) + max(after, _WHOLE_AFTER_DB)
        value -= _CLOSURE_DB * (end - first <= _LONGEST_CLOSURE)
        peaks.append(passage.at(value, first / TICKS_A_FRAME, end / TICKS_A_FRAME))
    return max(peaks)


def _edge(samples: Array, hop: int) -> float:
    """For samples that lead from a silence into sound: how uneven the first cycle is, weighted by its level, in dB."""
    samples = soxr.resample(samples[: 10 * hop].copy(), hop, _HOP)
    reached = np.maximum.accumulate(abs(samples))
    sounds = [np.pad(samples[reached > faintest], (0, 6 * _HOP)) for faintest in _FAINTEST]
    periods = [_period(sounds[0][: 4 * _HOP]), _period(sounds[2][: 6 * _HOP])]  # either may take two cycles for one
    lengths = np.concatenate([np.arange(int(0.9 * period), int(1.1 * period) + 1) for period in periods])
    unevenness = np.min([_unevenness(sound[: 3 * _HOP], lengths) for sound in sounds])
    is_heard = np.maximum.accumulate(abs(np.diff(samples, prepend=samples[:1]))) > 0.001  # a codec's slow drift is not
    power = np.sum(samples[is_heard][:_EDGE] ** 2) / _EDGE
    return float(decibels(unevenness) + 1.5 * decibels(power))


def _unevenness(samples: Array, lengths: Array) -> Array:
    """How far the first so many samples are from a whole cycle, which is mirrored and loudest in its middle."""
    energies = np.cumsum(samples**2) + 1e-9
    unmirrored = 1 + np.convolve(samples, samples)[lengths] / energies[lengths]
    return np.asarray(unmirrored.clip(0) + 2 * (energies[lengths // 4] / energies[lengths] - 0.25).clip(0))


def _period(samples: Array) -> int:
    """In samples, from 3 to 20 ms."""
    shortest = 3 * _HOP // 10
    return shortest + int(np.correlate(np.pad(samples, (0, 2 * _HOP)), samples)[shortest:].argmax())
