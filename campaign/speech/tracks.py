"""Running figures and stretches of a track, which is an array with a row for each frame of a clip."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def running_mean(values: Array, width: int) -> Array:
    """The mean of each `width` rows in a row. Empty if there are fewer."""
    sums = np.cumsum(np.concatenate([np.zeros_like(values[:1]), values]), axis=0, dtype=float)
    return np.asarray((sums[width:] - sums[:-width]) / width)


def running_min(values: Array, width: int) -> Array:
    """The least of each `width` rows in a row. Empty if there are fewer."""
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values, covered = np.minimum(values[step:], values[:-step]), covered + step
    return values


def running_max(values: Array, width: int) -> Array:
    return -running_min(-values, width)


def stretches(marks: Array) -> list[list[int]]:
    """The start and the end of each run of True."""
    return list(np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2).tolist())


def best_stretch(gains: Array) -> tuple[int, int]:
    """The start and the end of the stretch with the highest sum."""
    totals = np.cumsum(np.r_[0, gains])
    end = int(np.argmax(totals - np.minimum.accumulate(totals)))
    return end - int(totals[end::-1].argmin()), end


def stretch_about(marks: Array, place: int) -> tuple[int, int]:
    """The start and the end of the run of True that holds `place`."""
    gaps = np.flatnonzero(~marks)
    return int(gaps[gaps < place].max(initial=-1)) + 1, int(gaps[gaps > place].min(initial=len(marks)))
