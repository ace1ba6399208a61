"""What no voice sounds like: a fixed pitch, a metallic ring, an echo, distortion, or speech that runs backwards."""

import numpy as np
import soxr

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import FRAME_S, SHORTEST_FRAMES, Passage, centred, decibels, highest
from campaign.speech.tracks import Array, running_mean, running_min


def monotone(passage: Passage) -> Peak:
    """The most voice at one pitch, in seconds. Each frame at another pitch takes three off."""
    octaves, is_voiced = np.log2(passage.pitches_hz), passage.is_voiced
    pitches, counts = np.unique(octaves[is_voiced], return_counts=True)
    peaks = [passage.whole(0)]
    for pitch in pitches[np.argsort(counts)[-4:]]:
        totals = np.cumsum(np.r_[0, np.where(abs(octaves - pitch) < 0.012, 1, -3) * is_voiced])
        gains = totals - np.minimum.accumulate(totals)
        end = int(gains.argmax())
        peaks.append(passage.at(gains[end] * FRAME_S, end - int(totals[end::-1].argmin()), end))
    return max(peaks)


def comb(passage: Passage) -> Peak | None:
    """From 0 to 1, how steadily one ripple runs through the spectrum for 0.7 s. A voice's own moves with its pitch."""
    frames, width = np.flatnonzero(passage.levels > -35)[::2], 35
    logs = np.log(passage.spectra[frames][:, passage.frequencies < min(7000, 0.45 * passage.rate)] + 1e-8)
    logs = (logs - logs.mean(axis=1, keepdims=True)) * np.hanning(logs.shape[1]).astype(np.float32)
    cepstra = np.fft.irfft(logs, 2 * len(passage.frequencies) - 2)[:, passage.hop // 5 : 2 * passage.hop]
    ripples = running_mean((cepstra / 0.03).clip(-1, 1), width)
    return highest(abs(ripples).max(axis=1), frames, width)


def echo(passage: Passage) -> Peak | None:
    """The strongest delay from 40 to 600 ms in the whole passage's cepstrum, in standard deviations."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    rate = 8000
    signal = soxr.resample(passage.signal, passage.rate, rate, "LQ")
    magnitudes = abs(np.fft.rfft(signal, 1 << len(signal).bit_length()))
    logs = np.log(magnitudes + 1e-3 * magnitudes.mean())
    cepstrum = np.fft.irfft((logs - logs.mean()) * np.hanning(len(logs)))[round(0.04 * rate) : round(0.6 * rate)]
    return passage.whole(abs(cepstrum).max() / (cepstrum.std() + 1e-12))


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


def _regular_swing(passage: Passage, changes: Array) -> Peak | None:
    """How far one rate from 5 to 45 Hz stands above its neighbours in the spectrum of a track's changes, in dB."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    powers = abs(np.fft.rfft(changes, 4096)) ** 2
    rates_hz = np.fft.rfftfreq(4096, FRAME_S)
    around = np.interp(rates_hz, rates_hz[::20], np.median(centred(powers, 20, 300), axis=1))
    return passage.whole(decibels(powers / (around + 1e-9))[(rates_hz > 5) & (rates_hz < 45)].max())


def flutter(passage: Passage) -> Peak | None:
    """A regular swing in the level."""
    return _regular_swing(passage, np.diff(passage.levels).clip(-2, 2))


def warble(passage: Passage) -> Peak | None:
    """A regular swing in the pitch."""
    changes = np.diff(np.log2(passage.pitches_hz)).clip(-0.04, 0.04)
    return _regular_swing(passage, changes * passage.is_voiced[1:] * passage.is_voiced[:-1])
