"""Sound that is not speech: noise, hum and tones."""

from typing import NamedTuple

import numpy as np
import soxr

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import BAND_EDGES_HZ, FRAME_S, SHORTEST_FRAMES, Passage, centred, decibels
from campaign.speech.tracks import Array, running_max, running_mean, running_min, stretch_about, stretches

_AUDIBLE_DB = -36
_NO_TONE_DB = -60


def is_pure_tones(passage: Passage) -> bool:
    """Whether most frames hold one frequency alone. No voice does, and the other measures would say nothing useful."""
    spectra = passage.spectra[passage.spoken[::3]]
    shares = running_mean(spectra.T, 9).max(axis=0, initial=0) * 9 / (spectra.sum(axis=1) + 1e-12)
    return bool(2 * np.sum(shares > 0.999) >= len(shares))


def drone(passage: Passage) -> Peak:
    """The longest audible stretch whose spectrum stands still, in seconds. Speech never does for long."""
    width = 25
    bands = decibels(running_mean(passage.bands, 5) + 1e-7)
    variances = (running_mean(bands**2, width) - running_mean(bands, width) ** 2).mean(axis=1)
    is_still = (variances < 2.2**2) & (running_mean(passage.levels, width + 4) > _AUDIBLE_DB - 2)
    return passage.longest(running_max(np.pad(is_still * 1, width + 3), width + 4) > 0)


def voiceless(passage: Passage) -> Peak | None:
    """The most sound, in seconds, between one voiced stretch and the next."""
    is_voice = running_max(np.pad(running_min((passage.is_voiced | _is_creak(passage)) * 1, 5), 4), 5) > 0
    is_audible = passage.levels > _AUDIBLE_DB
    heard = (first + np.flatnonzero(is_audible[first:end]) for first, end in stretches(~is_voice))
    return max((passage.at(len(each) * FRAME_S, each[0], each[-1] + 1) for each in heard if len(each)), default=None)


def breathy(passage: Passage) -> Peak | None:
    """The share of the speech that has no voice in it."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    return passage.whole(1 - (passage.is_voiced | _is_creak(passage))[passage.spoken].mean())


def _is_creak(passage: Passage) -> Array:
    """The frames of a vowel whose pulses are sharp, though too uneven to have a pitch. Noise has no pulses."""
    is_low = 2 * passage.spectra[:, passage.frequencies < 1500].sum(axis=1) > passage.spectra.sum(axis=1)
    return np.asarray(is_low & (passage.spikiness[0] > 1.8) & (passage.levels > -15))


def static(passage: Passage) -> Peak | None:
    """The level of the loudest 50 ms that fills the whole spectrum evenly. An "s" or an "f" leaves part of it weak.

    A telephone's narrow band is easier to fill, and counts for less.
    """
    widths_hz = np.diff(BAND_EDGES_HZ)[: passage.bands.shape[1]]
    densities = decibels(running_mean(passage.bands * (8000 / widths_hz), 5))[:, 2:-1]
    levels = densities.min(axis=1) - 2 * (densities.std(axis=1) - 3).clip(0)
    levels += 20 * np.log10(min(1, passage.rate / 16_000))
    top = int(levels.argmax())
    first, end = stretch_about(levels > levels[top] - 8, top)
    return passage.at(levels[top], first + 2, end + 2)


def background(passage: Passage) -> Peak | None:
    """The level of what is always there, from each band's quietest moments."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    return passage.whole(float(decibels(np.quantile(running_mean(passage.bands, 3), 0.02, axis=0).sum())))


def noise_floor(passage: Passage) -> Peak | None:
    """The highest level that the bands, on average, stay above for 0.9 s."""
    width = 90
    floors = decibels(running_min(running_mean(passage.bands, 5), width) + 1e-7).mean(axis=1)
    if not len(floors):
        return None
    top = int(floors.argmax())
    first, end = stretch_about(floors > floors[top] - 2, top)
    return passage.at(floors[top], first, end + width)


class _Lines(NamedTuple):
    """Long spectra, a row for each `step` frames. A line in them is a frequency that holds still."""

    powers: Array
    prominences: Array  # over the bins on both sides
    frequencies: Array
    step: int


def _lines(signal: Array, hop: int, frames: int) -> _Lines:
    taper, step = np.hanning(frames * hop).astype(np.float32), frames // 4
    powers = abs(np.fft.rfft(centred(signal, step * hop, len(taper)) * taper)) ** 2 * (2 / taper.sum() ** 2)
    sides = running_mean(np.pad(powers.T, ((9, 9), (0, 0)), mode="reflect"), 7).T
    prominences = powers / (np.maximum(sides[:, : powers.shape[1]], sides[:, 12:]) + 1e-12)
    return _Lines(powers, prominences, np.fft.rfftfreq(len(taper), FRAME_S / hop), step)


def _loudest_line(passage: Passage, lines: _Lines, marks: Array) -> Peak:
    """The level of the loudest line that is marked in two spectra in a row."""
    marked = lines.powers * marks
    lasting = np.minimum(marked, np.roll(marked, -1, axis=0))
    row, column = np.unravel_index(lasting.argmax(), lasting.shape)
    power = lasting[row, column]
    first, end = stretch_about(lines.powers[:, column] >= power / 4, int(row))
    return passage.at(max(_NO_TONE_DB, float(decibels(power))), first * lines.step, end * lines.step)


def beep(passage: Passage) -> Peak:
    """A line above a voice's pitch. A vowel on one note makes lines too, but also one at its pitch."""
    lines = _lines(passage.signal, passage.hop, 20)
    is_high = lines.frequencies > 420
    has_pitch = ((lines.prominences > 300) & (lines.powers > 0.003))[:, ~is_high].any(axis=1, keepdims=True)
    return _loudest_line(passage, lines, (lines.prominences > 300) & is_high & ~has_pitch)


def shrill(passage: Passage) -> Peak:
    """The level of the loudest narrow band of treble in 40 ms, less how much of the treble lies outside it."""
    treble = running_mean(passage.spectra[:, passage.frequencies > 2500], 4)
    width = round(350 / passage.frequencies[1])
    narrow = running_mean(treble.T, width).max(axis=0) * width
    levels = decibels(narrow**2 / (treble.sum(axis=1) + 1e-9))
    first, end = stretch_about(levels > levels.max() - 10, int(levels.argmax()))
    return passage.at(levels.max(), first + 1, end + 2)


def hum(passage: Passage) -> Peak | None:
    """A line below 2 kHz that outlasts any vowel."""
    hop, frames = 40, 80
    if len(passage.levels) < frames:
        return None
    lines = _lines(soxr.resample(passage.signal, passage.hop, hop, "LQ"), hop, frames)
    return _loudest_line(passage, lines, (lines.prominences > 100) & (lines.frequencies > 40))
