"""How far two clips are from saying the same thing, without a model, and whatever their pace and pauses.

Each clip becomes the shape of its spectrum every 20 ms. Dynamic time warping pairs the frames of one with those of
the other, and the distance is that of the half second that pairs worst, so a wrong stretch is not averaged away.
A shorter piece of another clip shows by being more like something in that clip than like anything in its own.
"""

import io
from collections.abc import Sequence

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.spectra import filter_bank, mel_edges
from campaign.speech.tracks import running_mean

Shapes = NDArray[np.float64]

_WINDOW, _HOP = 512, 320
_BANDS, _COEFFICIENTS = 32, 13  # few enough to leave the pitch out
_MEL_BANK = filter_bank(mel_edges(0, 8200, _BANDS), np.fft.rfftfreq(_WINDOW, 1 / CANONICAL_RATE))
_LONGEST_S = 30
_PAUSE_DB = 30  # under the loudest frame
_DEPTH_DB = 45  # under a frame's strongest band; what is weaker is noise
_STRETCH_FRAMES = 25
_LONGEST_STEP = 3
_PIECE_FRAMES, _WORD_FRAMES = 10, 30
_NEAREST_DB = 0.5  # is added to a distance before another is divided by it
_SHIFT_DB = 3.0  # between a piece and itself, framed from elsewhere


def shapes_of(canonical_wav: bytes) -> Shapes:
    """A row for each frame that is not a pause, with the smoothed spectrum in decibels, less its level."""
    samples, _ = soundfile.read(io.BytesIO(canonical_wav), frames=_LONGEST_S * CANONICAL_RATE)
    samples = np.pad(samples, (0, max(0, _WINDOW - len(samples))))
    frames = sliding_window_view(samples, _WINDOW)[::_HOP] * np.hanning(_WINDOW)
    bands = np.einsum("tf,fb->tb", np.abs(np.fft.rfft(frames)) ** 2, _MEL_BANK) + 1e-12
    power = bands.sum(axis=1)
    levels = 10 * np.log10(bands[power >= power.max() * 10 ** (-_PAUSE_DB / 10)])
    levels = np.maximum(levels, levels.max(axis=1, keepdims=True) - _DEPTH_DB)
    cosines = np.cos(np.pi / _BANDS * np.outer(np.arange(1, _COEFFICIENTS), np.arange(_BANDS) + 0.5))
    shapes: Shapes = np.einsum("tb,cb->tc", levels, cosines) * np.sqrt(2) / _BANDS
    return shapes


def distance(first: Shapes, second: Shapes) -> float:
    """The root mean square difference, in decibels, over the stretch of either clip that the other matches worst."""
    costs = _costs(first, second)
    return round(max(_worst_stretch(costs), _worst_stretch(costs.T)), 2)


def distance_within(part: Shapes, whole: Shapes) -> float:
    """The same, where `whole` may say more before or after."""
    return round(_worst_stretch(_costs(part, whole)), 2)


def without_first_word(shapes: Shapes) -> Shapes:
    """Leaves out more than a short word lasts, and at most half."""
    return shapes[min(_WORD_FRAMES, len(shapes) // 2) :]


def foreignness(heard: Shapes, own: Sequence[Shapes], others: Sequence[Shapes], *, is_shifted: bool = False) -> float:
    """How many times nearer some fifth of a second of `heard` is to a piece of `others` than to any piece of `own`.

    `is_shifted` says that `own` has a word before it. Its frames then fall elsewhere in the speech, while another text
    that starts with the same words may match exactly. So no piece counts as nearer than such a shift allows.
    """
    to_own, to_others = (np.min([_nearest_pieces(heard, clip) for clip in clips], axis=0) for clips in (own, others))
    return round(float((to_own / np.maximum(to_others + _NEAREST_DB, _SHIFT_DB * is_shifted)).max()), 2)


def _costs(first: Shapes, second: Shapes) -> Shapes:
    """The distance from each frame of one clip, by row, to each of the other's."""
    return np.array([np.linalg.norm(second - frame, axis=1) for frame in first])


def _nearest_pieces(first: Shapes, second: Shapes) -> Shapes:
    """For the piece that starts at each frame of one clip, its distance from the nearest anywhere in the other."""
    totals = costs = _costs(first, second)
    frames = min(len(first), _PIECE_FRAMES)
    for frame in range(1, frames):
        before = np.pad(totals[:-1], ((0, 0), (2, 0)), constant_values=np.inf)
        totals = costs[frame:] + np.minimum.reduce([before[:, 2:], before[:, 1:-1], before[:, :-2]])
    return np.asarray(totals.min(axis=1) / frames)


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
