"""What is read from the power spectra of a clip's frames: mel bands, and the pitch."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from campaign.speech.tracks import Array

PITCH_WINDOW_S = 0.04
_PERIODS_S = np.arange(31, 268) / 16_000  # 500 down to 60 Hz, and one more at either end
_HARMONICS_HZ = 2020  # above this they add only noise


def mel_edges(low_hz: float, high_hz: float, bands: int) -> Array:
    """Frequencies that are evenly spaced on the mel scale: the middle of each band, and the two ends."""
    return np.asarray(np.geomspace(low_hz + 700, high_hz + 700, bands + 2) - 700)


def filter_bank(edges_hz: Array, frequencies: Array) -> Array:
    """Overlapping triangles, with a row for each frequency and a column for each band."""
    triangles = [np.interp(frequencies, edges, (0, 1, 0)) for edges in sliding_window_view(edges_hz, 3)]
    return np.stack(triangles, axis=1, dtype=np.float32)


def pitch_track(powers: Array, bin_hz: float) -> tuple[Array, Array]:
    """Each frame's pitch in Hz, and how well it repeats at that pitch, from 0 to about 1.

    `powers` has a row for each frame, made with a Hann window of PITCH_WINDOW_S.
    """
    weights = _autocorrelation_weights(bin_hz)
    correlation = powers[:, : len(weights)] ** 0.7 @ weights  # the root keeps one formant from ruling it
    strength = correlation[:, 1:] / (correlation[:, :1] + 1e-20)
    leaning = 0.06 * np.log2(_PERIODS_S)  # a multiple of the period fits nearly as well
    best = 1 + np.argmax((strength - leaning)[:, 1:-1], axis=1)
    before, top, after = (strength[np.arange(len(best)), best + step] for step in (-1, 0, 1))
    between = ((after - before) / np.maximum(2 * (2 * top - before - after), 1e-9)).clip(-0.5, 0.5)
    return 1 / np.interp(best + between, np.arange(len(_PERIODS_S)), _PERIODS_S), top


@cache
def _autocorrelation_weights(bin_hz: float) -> Array:
    """From a spectrum to its autocorrelation at no lag and at each period, with the window's own divided out."""
    lags_s = np.r_[0, _PERIODS_S]
    weights = np.cos(2 * np.pi * np.outer(np.arange(0, _HARMONICS_HZ, bin_hz), lags_s))
    weights[0] /= 2
    turns = 2 * np.pi * lags_s / PITCH_WINDOW_S
    of_the_window = (1 - turns / (2 * np.pi)) * (2 + np.cos(turns)) / 3 + np.sin(turns) / (2 * np.pi)
    return np.asarray(weights / of_the_window, np.float32)
