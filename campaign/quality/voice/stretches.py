"""Finds the main speaker of a set of clips, and the stretch of each clip that sounds least like them. Pure.

Each frame is set against the most similar frames that the main speaker said in other clips. Those are the same speech
sound, so the residual is the speaker's doing: in a stranger's frames it is larger, and points one way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from campaign.speech.timbre import FRAME_S, Floats, Profile, beyond_chance, cepstra, features, whitening
from campaign.speech.tracks import Array, best_stretch, running_mean

Mask = NDArray[np.bool_]

_SECOND = round(1 / FRAME_S)  # lengths are in frames of speech
_WINDOWS = (_SECOND, 3 * _SECOND)
_SHORTEST = _SECOND // 2
_FEWEST_KNOWN, _MOST_KNOWN = 6 * _SECOND, 150 * _SECOND
_NEIGHBOURS = 4
_SUSPECT = 4.0  # the deviations from which a window is no longer taken for the main speaker
_MOST_ROUNDS, _LEAST_GROWTH = 6, 1.05  # of the main speaker's frames, for another round
_LEAST_SPREAD = np.array([0.25, 0.05])  # of the two signs, in any voice
_TWO_CLUSTERS = 0.78  # the share of the variance that a cut explains; in one bell-shaped cluster it is 0.64
_NARROW_RANGE = 0.25  # octaves from the lower half of a pitch to its highest fifth
_HIGH_PITCHES = (0.5, 0.8, 0.95, 0.998)  # quantiles; nothing is assumed of a pitch above the last
_ENVELOPE = 26  # cepstra; the higher ones follow the pitch, which one speaker varies


class Stretch(NamedTuple):
    """A part of a clip, by its frames of speech."""

    first: int
    end: int
    distance: float  # from the main speaker, as `timbre` measures it
    deviations: float | None  # from the main speaker's own windows. None where there are too few of them
    clip_distance: float  # of all the clip's speech


def odd_stretches(profiles: Sequence[Profile], texts: Sequence[str] = ()) -> list[Stretch]:
    """For each clip, the stretch that is least like the speaker of most of the speech.

    Of the clips that have the same one of `texts`, only the first says what that speaker is like.
    """
    _, firsts, sources = np.unique(texts or range(len(profiles)), return_index=True, return_inverse=True)
    clips = [features(profile) for profile in profiles]
    examples = [clips[at] for at in firsts]
    matrix = whitening(examples, _rise_of_a_flat_voice(examples))
    clips = [rows @ matrix for rows in clips]
    if len(clips) == 1:
        return [_best_split(clips[0])]
    guesses, points = dict(zip(firsts, _likely_main([clips[at] for at in firsts]), strict=True)), _points(profiles)
    is_main = [guesses.get(at, np.zeros(len(rows), bool)) for at, rows in enumerate(clips)]
    residuals = deviations = None
    for turn in range(_MOST_ROUNDS):  # each has back what adjoins the main speaker's range, which a stranger does not
        counts = [mask.sum() for mask in is_main]
        if sum(counts) - max(counts) < _FEWEST_KNOWN:
            break
        residuals = _residuals(points, is_main, sources)
        deviations = _deviations(residuals, is_main)
        suspects = [_window_means(each.max(axis=0) > _SUSPECT, _SECOND) for each in deviations]
        is_main = [(shares == 0) & (at in guesses) for at, shares in enumerate(suspects)]
        if turn and sum(mask.sum() for mask in is_main) < _LEAST_GROWTH * sum(counts):
            break
    main = _chosen(clips, is_main)
    return [
        _stretch(
            rows - main.mean(axis=0),
            len(main),
            residuals[at] if residuals else None,
            deviations[at] if deviations else None,
        )
        for at, rows in enumerate(clips)
    ]


def _rise_of_a_flat_voice(clips: list[Floats]) -> Floats | None:
    """What changes in a voice that hardly moves its pitch, when it does. That would seem to be another speaker."""
    rises = []
    for rows in clips:
        middle, high = np.quantile(rows[:, -1], (0.5, 0.8), method="lower")
        is_low = (middle - _NARROW_RANGE <= rows[:, -1]) & (rows[:, -1] <= middle)  # any lower may be an octave out
        rises.append(rows[rows[:, -1] >= high].mean(axis=0) - rows[is_low].mean(axis=0))
    rise = np.median(rises, axis=0)
    return rise if rise[-1] < _NARROW_RANGE else None


def _best_split(rows: Floats) -> Stretch:
    """For a clip with no peers: the shorter side of the cut at which its speech changes most."""
    count, sums = len(rows), np.cumsum(rows, axis=0)
    differences = {
        cut: sums[cut - 1] / cut - (sums[-1] - sums[cut - 1]) / (count - cut) for cut in range(_SECOND, count - _SECOND)
    }
    if not differences:
        return Stretch(0, count, 0, None, 0)
    cut = max(differences, key=lambda at: float(differences[at] @ differences[at]) * at * (count - at))
    first, end = (0, cut) if 2 * cut < count else (cut, count)
    return Stretch(first, end, beyond_chance(differences[cut], cut, count - cut), None, 0)


def _chosen(clips: Sequence[Floats], masks: Sequence[Mask]) -> Floats:
    return np.concatenate([rows[mask] for rows, mask in zip(clips, masks, strict=True)])


def _window_means(rows: Floats | Mask, window: int) -> Floats:
    """For each frame, the mean of the window about it. Near an end, that is the clip's first or last window."""
    window = min(window, len(rows))
    firsts = np.clip(np.arange(len(rows)) - window // 2, 0, len(rows) - window)
    return np.asarray(running_mean(rows, window)[firsts])


def _likely_main(clips: list[Floats]) -> list[Mask]:
    """A first guess at the main speaker's frames. Another speaker would be a chief way in which windows differ."""
    means = np.concatenate([_window_means(rows, _SECOND) for rows in clips])
    is_kept = np.ones(len(means), bool)
    for _ in range(3):
        along = means @ np.linalg.eigh(np.cov(means[is_kept].T))[1][:, -1]
        low, high = _main_range(np.sort(along[is_kept]))
        is_kept &= (low <= along) & (along <= high)
    masks = np.split(is_kept, np.cumsum([len(rows) for rows in clips])[:-1])
    return [_window_means(mask, _SHORTEST) == 1 for mask in masks]  # a window may straddle a change


def _main_range(ordered: Floats) -> tuple[float, float]:
    """Where most of these values lie: in the larger of two clear clusters, or else about the densest half."""
    count, below = len(ordered), np.arange(1, len(ordered))
    between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * (count - below))  # the variance, for each cut
    if between.max() > _TWO_CLUSTERS * ordered.var():
        cut = int(np.argmax(between)) + 1
        return (ordered[0], ordered[cut - 1]) if 2 * cut > count else (ordered[cut], ordered[-1])
    half = count // 2
    at = np.argmin(ordered[half:] - ordered[: count - half])
    middle, reach = (ordered[at] + ordered[at + half]) / 2, 2.6 * (ordered[at + half] - ordered[at]) + 1e-6
    return middle - reach, middle + reach


def _points(profiles: Sequence[Profile]) -> list[Floats]:
    """The frames, scaled so that those of one speech sound lie near each other."""
    clips = [np.column_stack([cepstra(profile), profile.voicing, profile.pitch]) for profile in profiles]
    root_spread = np.sqrt(np.concatenate(clips)[:, :-2].std(axis=0) + 1e-3)
    scale = np.append(1 / (root_spread * root_spread.mean()), (3, 10))
    return [(rows * scale).astype(np.float32) for rows in clips]


def _residuals(clips: list[Floats], is_main: list[Mask], sources: Array) -> list[Floats]:
    """For each frame, which way it lies from the main speaker's nearest frames, and in the last column how far."""
    step = 1 + sum(mask.sum() for mask in is_main) // _MOST_KNOWN
    known = _chosen(clips, is_main)[::step]
    owners = np.repeat(sources, [mask.sum() for mask in is_main])[::step]
    residuals = [(rows - _nearest(rows, known[owners != sources[at]]))[:, :_ENVELOPE] for at, rows in enumerate(clips)]
    covariance = np.cov(_chosen(residuals, is_main).T)
    matrix = np.linalg.cholesky(np.linalg.inv(0.9 * covariance + np.diag(0.1 * covariance.diagonal() + 1e-6)))
    residuals = [rows @ matrix for rows in residuals]
    sizes = [np.square(rows).sum(axis=1, keepdims=True) + 1e-6 for rows in residuals]
    directions = [rows / np.sqrt(size) for rows, size in zip(residuals, sizes, strict=True)]
    white = whitening(directions)
    residuals = [np.hstack([rows @ white, np.log(size)]) for rows, size in zip(directions, sizes, strict=True)]
    return _beyond_pitch(residuals, [rows[:, -1] for rows in clips], is_main)


def _beyond_pitch(residuals: Sequence[Floats], pitches: list[Floats], is_main: list[Mask]) -> list[Floats]:
    """Takes off what is usual for the main speaker at each pitch, as a raised voice has another timbre."""
    *bends, highest = np.quantile(_chosen(pitches, is_main), _HIGH_PITCHES)
    rises = [np.maximum(np.minimum(each, highest)[:, None] - bends, 0) for each in pitches]
    terms = [np.column_stack([np.ones(len(each)), each]) for each in rises]
    usual = np.linalg.lstsq(_chosen(terms, is_main), _chosen(residuals, is_main), rcond=None)[0]
    return [rows - each @ usual for rows, each in zip(residuals, terms, strict=True)]


def _nearest(rows: Floats, known: Floats) -> Floats:
    """For each row, the mean of its nearest known ones."""
    means = []
    for block in np.array_split(rows, 1 + len(rows) // 1000):
        distances, found = np.square(known).sum(axis=1) - 2 * block @ known.T, []
        for _ in range(_NEIGHBOURS):
            found.append(distances.argmin(axis=1))
            distances[np.arange(len(block)), found[-1]] = np.inf
        means.append(known[np.array(found)].mean(axis=0))
    return np.concatenate(means)


def _deviations(residuals: list[Floats], is_main: list[Mask]) -> list[Floats]:
    """For each clip, window and frame: how many of the main speaker's standard deviations it is from being usual."""
    by_window = []
    for window in _WINDOWS:
        signs = [_signs(rows, window) for rows in residuals]
        usual = _chosen(signs, [_window_means(mask, window) == 1 for mask in is_main])
        if len(usual) < 2 * window:  # too few windows are the main speaker's from end to end
            usual = _chosen(signs, is_main)
        middle, spread = np.median(usual, axis=0), np.maximum(usual.std(axis=0), _LEAST_SPREAD)
        together = max(np.sqrt(2), ((usual - middle) / spread).sum(axis=1).std())
        by_window.append([((each - middle) / spread).sum(axis=1) / together for each in signs])
    return [np.array(of_a_clip) for of_a_clip in zip(*by_window, strict=True)]


def _signs(residuals: Floats, window: int) -> Floats:
    """The two signs of a stranger in each window: residuals that point one way, and that are large."""
    means, share = _window_means(residuals, window), min(1, len(residuals) / window)  # a short clip varies more
    agreement = np.log(share * np.square(means[:, :-1]).sum(axis=1) + 1e-6)
    return np.column_stack([agreement, np.sqrt(share) * means[:, -1]])


def _stretch(rows: Floats, main_frames: int, residuals: Floats | None, deviations: Floats | None) -> Stretch:
    """Grows a clip's oddest window to the stretch of frames that are odd in the same way."""
    telling = 1.5 * rows / np.sqrt(1 + np.square(rows).sum(axis=1, keepdims=True))  # no single frame may rule
    oddness = np.square(_window_means(telling, _SECOND)).sum(axis=1)[None] if deviations is None else deviations
    if residuals is not None:
        telling = np.column_stack([telling, residuals[:, :-1], 0.7 * residuals[:, -1]])
    which, middle = divmod(int(np.argmax(oddness)), len(rows))
    first = max(0, min(middle - _WINDOWS[which] // 2, len(rows) - _WINDOWS[which]))
    first, end = _grown(telling, first, min(len(rows), first + _WINDOWS[which]))
    distance = beyond_chance(rows[first:end].mean(axis=0), end - first, main_frames)
    clip_distance = beyond_chance(rows.mean(axis=0), len(rows), main_frames)
    return Stretch(first, end, distance, None if deviations is None else float(deviations.max()), clip_distance)


def _grown(rows: Floats, first: int, end: int) -> tuple[int, int]:
    """The run of rows that lie nearer to the mean of these than to zero. One that nearly reaches an end takes it."""
    for _ in range(4):
        mean = rows[first:end].mean(axis=0)
        nearness = np.clip(rows @ mean / (mean @ mean + 1e-9), -0.5, 1.5) - 0.45
        start, last = best_stretch(nearness)
        if last - start >= _SHORTEST:
            first, end = start, last
    return (0 if first < _SECOND // 5 else first), (len(rows) if len(rows) - end < _SECOND // 5 else end)
