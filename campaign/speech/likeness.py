"""How far two clips are from saying the same thing, without a model, and whatever their pace and pauses.

Each clip becomes the shape of its spectrum every 20 ms. Dynamic time warping pairs the frames of one with those of
the other, and the distance is that of the half second that pairs worst, so a wrong stretch is not averaged away.
"""

import io
from functools import cache

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.tracks import running_mean

Shapes = NDArray[np.float64]

_WINDOW, _HOP = 512, 320
_BANDS, _COEFFICIENTS = 32, 13  # few enough to leave the pitch out
_LONGEST_S = 30
_PAUSE_DB = 30  # under the loudest frame
_DEPTH_DB = 45  # under a frame's strongest band; what is weaker is noise
_STRETCH_FRAMES = 25
_LONGEST_STEP = 3


def shapes_of(canonical_wav: bytes) -> Shapes:
    """A row for each frame that is not a pause, with the smoothed spectrum in decibels, less its level."""
    samples, _ = soundfile.read(io.BytesIO(canonical_wav), frames=_LONGEST_S * CANONICAL_RATE)
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    frames = sliding_window_view(samples, _WINDOW)[::_HOP] * np.hanning(_WINDOW)
    bands = np.einsum("tf,bf->tb", np.abs(np.fft.rfft(frames)) ** 2, _mel_bands()) + 1e-12
    power = bands.sum(axis=1)
    levels = 10 * np.log10(bands[power >= power.max() * 10 ** (-_PAUSE_DB / 10)])
    levels = np.maximum(levels, levels.max(axis=1, keepdims=True) - _DEPTH_DB)
    cosines = np.cos(np.pi / _BANDS * np.outer(np.arange(1, _COEFFICIENTS), np.arange(_BANDS) + 0.5))
    shapes: Shapes = np.einsum("tb,cb->tc", levels, cosines) * np.sqrt(2) / _BANDS
    return shapes


def distance(first: Shapes, second: Shapes) -> float:
    """The root mean square difference, in decibels, over the stretch of either clip that the other matches worst."""
    costs = np.array([np.linalg.norm(second - frame, axis=1) for frame in first])
    return round(max(_worst_stretch(costs), _worst_stretch(costs.T)), 2)


def _worst_stretch(costs: Shapes) -> float:
    """Gives each row a column, in order and at the least cost, and returns the highest running mean of that cost."""
    rows, columns = costs.shape
    totals = np.full((rows, _LONGEST_STEP + columns), np.inf)
    totals[0, _LONGEST_STEP:] = costs[0]
    reachable = sliding_window_view(totals, columns, axis=1)  # a view, so it follows the totals
    for row in range(1, rows):
        totals[row, _LONGEST_STEP:] = costs[row] + reachable[row - 1].min(axis=0)
    column, path = int(totals[-1].argmin()) - _LONGEST_STEP, []
    for row in reversed(range(rows)):
        path.append(costs[row, column])
        column += int(totals[row - 1, column : column + _LONGEST_STEP + 1].argmin()) - _LONGEST_STEP
    return float(running_mean(np.array(path), min(rows, _STRETCH_FRAMES)).max())


@cache
def _mel_bands() -> Shapes:
    mels = np.log1p(np.fft.rfftfreq(_WINDOW, 1 / CANONICAL_RATE) / 700)
    centres, width = np.linspace(mels[2], mels[-16], _BANDS, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(mels - centres[:, None]) / width))
