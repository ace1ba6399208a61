"""Loudness as ITU-R BS.1770 defines it for one channel, and matching two clips by it."""

import numpy as np
from numpy.typing import NDArray

from campaign.speech.audio import Samples

TARGET_LUFS = -23.0
_HIGHEST_PEAK = 10 ** (-1 / 20)
_SILENCE_LUFS = -70.0
_RELATIVE_GATE_LU = -10.0
_OFFSET_LU = -0.691
_K_FILTERS = (  # the standard's shelf and high-pass, at its 48 kHz
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1.0, -1.69065929318241, 0.73248077421585)),
    ((1.0, -2.0, 1.0), (1.0, -1.99004745483398, 0.99007225036621)),
)


def loudness_lufs(samples: Samples, rate: int) -> float | None:
    """The gated loudness of a clip, or None for silence.

    Each 400 ms block is weighted in its spectrum, which needs no filter design for each rate.
    """
    block = min(len(samples), round(0.4 * rate))
    weights = _k_weights(np.fft.rfftfreq(block, 1 / rate))
    starts = range(0, len(samples) - block + 1, round(0.1 * rate))
    spectra = (np.fft.rfft(samples[at : at + block]) / block for at in starts)
    powers = np.array([2 * np.abs(spectrum) ** 2 @ weights for spectrum in spectra])
    audible = powers[powers > 10 ** ((_SILENCE_LUFS - _OFFSET_LU) / 10)]
    if not len(audible):
        return None
    gated = audible[audible > audible.mean() * 10 ** (_RELATIVE_GATE_LU / 10)]
    return float(_OFFSET_LU + 10 * np.log10(gated.mean()))


def _k_weights(hertz: NDArray[np.floating]) -> NDArray[np.floating]:
    """The gain in power of the standard's K filter, at each frequency."""
    z = np.exp(2j * np.pi * np.minimum(hertz, 24_000) / 48_000)
    weights: NDArray[np.floating] = np.prod([abs(np.polyval(b, z) / np.polyval(a, z)) ** 2 for b, a in _K_FILTERS], 0)
    return weights


def at_equal_loudness(clips: list[Samples], rate: int) -> list[Samples]:
    """The clips at the target loudness, or all lower by as much as keeps the highest peak from clipping."""
    levels = [loudness_lufs(clip, rate) for clip in clips]
    gains = [1 if level is None else 10 ** ((TARGET_LUFS - level) / 20) for level in levels]
    peak = max(float(np.abs(clip).max()) * gain for clip, gain in zip(clips, gains, strict=True))
    room = _HIGHEST_PEAK / max(peak, _HIGHEST_PEAK)
    return [clip * np.float32(gain * room) for clip, gain in zip(clips, gains, strict=True)]
