"""What no voice sounds like: a fixed or shaking pitch, a ring, an echo, distortion, or speech that runs backwards."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import (
    FRAME_S,
    LOW_RATE,
    SHORTEST_FRAMES,
    SPEECH_DB,
    Passage,
    centred,
    decibels,
    highest,
)
from campaign.speech.tracks import Array, best_stretch, running_mean, running_min

_LONGEST_VOWEL = 40  # frames


def monotone(passage: Passage) -> Peak:
    """The most voice at one pitch, in seconds. Each frame at another pitch takes three off."""
    octaves, is_voiced = np.log2(passage.pitches_hz), passage.is_voiced
    pitches, counts = np.unique(octaves[is_voiced].round(2), return_counts=True)
    peaks = [passage.whole(0)]
    for pitch in pitches[np.argsort(counts)[-4:]]:
        gains = np.where(abs(octaves - pitch) < 0.012, 1, -3) * is_voiced
        first, end = best_stretch(gains)
        peaks.append(passage.at(gains[first:end].sum() * FRAME_S, first, end))
    return max(peaks)


def comb(passage: Passage) -> Peak | None:
    """From 0 to 1, how steadily one ripple runs through the spectrum for 0.7 s. A voice's own moves with its pitch."""
    frames, width = np.flatnonzero(passage.levels > -35)[::2], 35
    logs = np.log(passage.spectra[frames][:, passage.frequencies < min(7000, 0.45 * passage.rate)] + 1e-8)
    logs = (logs - logs.mean(axis=1, keepdims=True)) * np.hanning(logs.shape[1]).astype(np.float32)
    cepstra = np.fft.irfft(logs, 2 * len(passage.frequencies) - 2)[:, passage.hop // 5 : 2 * passage.hop]
    ripples = running_mean((cepstra / 0.03).clip(-1, 1), width)
    return highest(abs(ripples).max(axis=1), frames, width)


def flange(passage: Passage) -> Peak:
    """How long and how strongly a ripple glides through the spectrum, other than that of the pitch's harmonics.

    It is the best path through the frames' cepstra, from 1.5 to 11 ms, on which each frame and each step has a cost.
    A path within one vowel counts for less, as evenly spaced formants ripple too.
    """
    lags, hop = np.arange(12, 90), round(LOW_RATE * FRAME_S)
    frames = centred(passage.low, hop, 2 * hop)[: len(passage.levels)] * np.hanning(2 * hop).astype(np.float32)
    cepstra = _cepstra(np.log(abs(np.fft.rfft(frames, 512)) ** 2 + 1e-4))[:, lags]
    cepstra -= np.median(cepstra[passage.spoken], axis=0)
    spreads = cepstra[passage.spoken].std(axis=0) + 1e-6
    cepstra /= np.maximum(1, spreads / (1.4 * np.median(spreads)))  # formants ripple at the shortest lags
    periods = LOW_RATE / passage.pitches_hz[:, None]
    is_pitch = (abs((lags + periods / 2) % periods - periods / 2) < 2 + 0.05 * lags) & (lags > periods / 2)
    total, first, end = _best_path((cepstra * ~is_pitch * (passage.levels[:, None] > -35)).clip(-0.3, 0.3) - 0.1)
    return passage.at(total * min(1, (end - first) / _LONGEST_VOWEL), first, end)


def _best_path(gains: Array) -> tuple[float, int, int]:
    """The highest sum along a path that glides from column to column, with the rows at which it starts and ends."""
    step_costs = np.array([0.05, 0.01, 0, 0.01, 0.05])
    totals = np.zeros((len(gains) + 1, gains.shape[1] + 4))
    nearby = sliding_window_view(totals, len(step_costs), axis=1)  # a view, so it follows the totals
    for row, gain in enumerate(gains):
        totals[row + 1, 2:-2] = np.maximum(0, (nearby[row].T - step_costs[:, None]).max(axis=0) + gain)
    end, column = divmod(int(totals.argmax()), totals.shape[1])
    first = end
    while totals[first, column] > 0:
        first -= 1
        column += int((nearby[first, column - 2] - step_costs).argmax()) - 2
    return float(totals.max()), first, end


def _cepstra(logs: Array) -> Array:
    """The cepstrum of each log spectrum."""
    taper = np.hanning(logs.shape[-1]).astype(np.float32) ** 0.5
    return np.asarray(np.fft.irfft((logs - logs.mean(axis=-1, keepdims=True)) * taper))


def _strongest_delays(windows: Array) -> Array:
    """For each window, the strongest delay from 40 to 600 ms, in standard deviations of those about it."""
    sizes = abs(np.fft.rfft(windows, 1 << windows.shape[1].bit_length()))
    cepstra = _cepstra(np.log(sizes + 1e-3 * sizes.mean(axis=1, keepdims=True) + 1e-6))
    delays = cepstra[:, round(0.04 * LOW_RATE) : round(0.6 * LOW_RATE)].T
    spreads = running_mean(np.pad(delays**2, ((200, 199), (0, 0)), "reflect"), 400).clip(0) ** 0.5
    return np.asarray((abs(delays) / (spreads + 1e-4)).max(axis=0))


def echo(passage: Passage) -> Peak | None:
    """An echo throughout the passage, however faint."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    return passage.whole(_strongest_delays(passage.low[None])[0])


def brief_echo(passage: Passage) -> Peak:
    """An echo in any 1.1 s that is not a pause."""
    step = 30  # frames
    windows = centred(passage.low, round(step * FRAME_S * LOW_RATE), 9000)
    strengths = _strongest_delays(windows) * (decibels(windows.var(axis=1)) > SPEECH_DB)
    first, end = best_stretch(strengths - 0.6 * strengths.max())
    return passage.at(strengths.max(), first * step, end * step)


def smear(passage: Passage) -> Peak | None:
    """How little the bands fall in 50 ms where they fall most, in dB below zero. Reverberation fills every dip."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    bands = decibels(running_mean(passage.bands[:, 2:18], 2) + 1e-6)
    changes = bands[5:] - bands[:-5]
    return passage.whole(np.quantile(changes[passage.spoken[passage.spoken < len(changes)]], 0.05))


def muffled(passage: Passage) -> Peak | None:
    """The kilohertz that are empty, of the first eight or of those that the rate allows."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    levels = decibels(running_mean(passage.spectra.mean(axis=0), 9) * len(passage.frequencies))
    top_hz = passage.frequencies[np.flatnonzero(levels > -55).max(initial=0)]
    return passage.whole(max(0, min(8000, passage.rate / 2) - top_hz) / 1000)


def _share_of_loud_samples(passage: Passage, marks: Array) -> Peak | None:
    """The largest share of marked samples in 0.3 s, counting only those in loud frames. A row is two frames."""
    shares = marks.mean(axis=1) * (passage.levels[::2] > -10)
    return highest(running_mean(shares, 15), np.arange(0, len(passage.levels), 2), 15)


def flat_tops(passage: Passage) -> Peak | None:
    """The share of samples near the highest about them, which clipping raises at whatever level it took place."""
    sizes = abs(passage.windows(passage.signal, 4)[::2])
    return _share_of_loud_samples(passage, sizes > 0.95 * sizes.max(axis=1, keepdims=True))


def held(passage: Passage) -> Peak | None:
    """The share of samples that repeat the one before, as when a rate is raised with no filter."""
    return _share_of_loud_samples(passage, np.diff(passage.windows(passage.signal, 2)[::2]) == 0)


def coarse(passage: Passage) -> Peak | None:
    """The level of the smallest step between samples in 0.3 s of speech. Too few bits make it large."""
    steps, width = abs(np.diff(passage.windows(passage.signal, 1)[passage.spoken])), 30
    smallest = running_min(np.where(steps > 0, steps, 1).min(axis=1), width)
    if not len(smallest):
        return None
    frames = np.flatnonzero(smallest >= smallest.max() / 2)
    return passage.at(float(decibels(smallest.max() ** 2)), *passage.spoken[[frames[0], frames[-1] + width - 1]])


def backwards(passage: Passage) -> Peak | None:
    """How much better 0.6 s of voice is predicted from its future than its past. A pulse rings after, not before."""
    forwards, reverse = passage.spikiness
    leads, width = ((reverse - forwards) * passage.is_voiced).clip(-0.5, 0.5), 60
    return highest(running_mean(leads, width), np.arange(len(leads)), width)


def phasey(passage: Passage) -> Peak | None:
    """How little of the voice's pulses is left, as after a vocoder that loses the phase. Noise gives about -1.1."""
    if passage.is_voiced.sum() < SHORTEST_FRAMES / 2:
        return None
    return passage.whole(-passage.spikiness[0][passage.is_voiced].mean())


def _regular_swing(passage: Passage, changes: Array, weights: Array, width: int) -> Peak:
    """The power of the strongest one rate from 4.3 to 45 Hz, in any `width` frames of a track's changes.

    Syllables swing too, but slowly and out of step.
    """
    step, rates_hz, changes = 20, np.fft.rfftfreq(512, FRAME_S), np.tanh(changes) * weights
    spectra = np.fft.rfft(centred(changes, step, width), 512)
    powers = abs(spectra) ** 2 * (rates_hz > 4.3) * (rates_hz < 45) * np.minimum(1, rates_hz / 10) ** 0.5
    trusted = centred(weights, step, width).sum(axis=1) + 10
    row, column = divmod(int((powers / trusted[:, None]).argmax()), len(rates_hz))
    turns = (np.arange(len(changes)) - row * step + (width - step) // 2) * rates_hz[column] * FRAME_S
    in_step = changes * np.cos(2 * np.pi * turns + np.angle(spectra[row, column]))
    half_depth = abs(spectra[row, column]) / trusted[row] / 2
    return passage.at(powers[row, column] / trusted[row], *best_stretch(in_step - half_depth * weights - 0.01))


def _level_changes(passage: Passage) -> tuple[Array, Array]:
    return np.diff(passage.levels) / 3, (passage.levels[1:] > -30) * 1.0


def _pitch_changes(passage: Passage) -> tuple[Array, Array]:
    """The pitch's changes, less the slow ones of intonation, and how far each can be trusted."""
    sure = ((passage.periodicity - 0.45) / 0.3).clip(0, 1) * ((passage.levels + 25) / 15).clip(0, 1)
    changes = np.diff(np.log2(passage.pitches_hz))
    weights, taper = np.minimum(sure[1:], sure[:-1]) * (abs(changes) < 0.1), np.hanning(21)
    trend = centred(changes * weights, 1, len(taper)) @ taper / (centred(weights, 1, len(taper)) @ taper + 1e-6)
    return (changes - trend) / 0.05, weights


def flutter(passage: Passage) -> Peak:
    """A regular swing in the level, for 4 s."""
    return _regular_swing(passage, *_level_changes(passage), 400)


def brief_flutter(passage: Passage) -> Peak:
    return _regular_swing(passage, *_level_changes(passage), 130)


def warble(passage: Passage) -> Peak:
    """A regular swing in the pitch, for 4 s."""
    return _regular_swing(passage, *_pitch_changes(passage), 400)


def brief_warble(passage: Passage) -> Peak:
    return _regular_swing(passage, *_pitch_changes(passage), 150)


def deep_warble(passage: Passage) -> Peak:
    """A swing of semitones, for 1.5 s. The pitch then glides within each frame, so less of it can be asked."""
    sure = ((passage.periodicity - 0.25) / 0.2).clip(0, 1) * ((passage.levels + 25) / 15).clip(0, 1)
    changes = np.diff(np.log2(passage.pitches_hz))
    return _regular_swing(passage, changes / 0.1, np.minimum(sure[1:], sure[:-1]) * (abs(changes) < 0.35), 150)
