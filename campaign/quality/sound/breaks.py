"""Breaks in the signal: clicks, dropouts, loops, cut edges and pauses."""

import numpy as np

from campaign.evidence.sound import Peak
from campaign.quality.sound.passage import (
    FRAME_S,
    SHORTEST_FRAMES,
    SILENT_DB,
    SPEECH_DB,
    TICKS_A_FRAME,
    Passage,
    centred,
    decibels,
)
from campaign.speech.tracks import Array, running_max, running_mean, stretch_about

_FEWEST_SEAMS = 4
_FEWEST_DIPS, _MOST_DIPS = 6, 30
_INTERVALS = np.geomspace(100, 1100, 3000)  # in ticks
_ONE_FAULT_S = 0.6
_WITHIN_A_CYCLE_DB = 18  # from between a voice's pulses to its level


def _at_ticks(passage: Passage, value: float, first: int, end: int) -> Peak:
    return passage.at(value, first / TICKS_A_FRAME, end / TICKS_A_FRAME)


def click(passage: Passage) -> Peak:
    """The height of the sharpest impulse, in dB."""
    tick = int(passage.impulses.argmax())
    return _at_ticks(passage, passage.impulses[tick], tick - 20, tick + 20)


def crackle(passage: Passage) -> Peak:
    """The mean height of the four sharpest impulses, or in a long passage of one for each 1.5 s."""
    heights = running_max(passage.impulses, 50)[::50]
    worst = np.argsort(heights)[-max(4, len(heights) // 30) :]
    return _at_ticks(passage, heights[worst].mean(), 50 * worst.min(), 50 * worst.max() + 50)


def overflow(passage: Passage) -> Peak:
    """How far a leap from a crest to the opposite sign stands above the steps on both sides, in dB.

    Samples that overflow their integers leap so. They do it in every cycle, so that none stands out as an impulse.
    """
    signal, leaps = passage.signal, abs(np.diff(passage.signal))
    places = np.flatnonzero((signal[1:] * signal[:-1] < -0.25) & (leaps > 1.5))
    about = centred(signal, 1, passage.hop // 4)[places]
    is_at_a_crest = leaps[places] > 1.6 * abs(about).max(axis=1)
    steps = np.max([np.median(side, axis=1) for side in np.array_split(abs(np.diff(about)), 2, axis=1)], axis=0)
    heights = decibels(leaps[places] ** 2 / (steps**2 + 1e-4)) * is_at_a_crest
    if not heights.any():
        return passage.whole(0)
    frames = places[heights >= 0.7 * heights.max()] / passage.hop
    return passage.at(heights.max(), frames[0] - 2, frames[-1] + 2)


def _seam_ticks(passage: Passage) -> Array:
    """The seams between chunks that lie in speech."""
    ticks = np.rint(passage.seams_s * passage.rate / passage.hop * TICKS_A_FRAME).astype(int)
    ticks = ticks[(ticks >= 40) & (ticks < len(passage.tick_powers) - 40)]
    return np.asarray(ticks[running_max(passage.levels, 5)[ticks // TICKS_A_FRAME - 2] > SPEECH_DB])


def seam_clicks(passage: Passage) -> Peak | None:
    """The mean height of the impulses at the sharper half of the seams. Chance gives 0 dB or less."""
    if len(ticks := _seam_ticks(passage)) < _FEWEST_SEAMS:
        return None
    heights = np.sort(running_max(passage.impulses, 3)[ticks - 1])
    return _at_ticks(passage, heights[len(ticks) // 2 :].mean(), ticks[0] - 20, ticks[-1] + 20)


def seam_dips(passage: Passage) -> Peak | None:
    """How far most seams lie below the quieter of their sides, in dB, as when each chunk is faded or padded.

    It is the dip just short of the median, as half of a few seams can fall on a "t" or a "p" by chance.
    """
    if len(ticks := _seam_ticks(passage)) < _FEWEST_SEAMS:
        return None
    levels = decibels(running_mean(passage.tick_powers, 10))
    sides = np.minimum(levels[ticks - 35], levels[ticks + 25])
    seams = np.min([levels[ticks - 10], levels[ticks - 5], levels[ticks]], axis=0)
    dip = np.sort(sides - seams)[len(ticks) // 2 - 1]
    return _at_ticks(passage, float(dip), ticks[0] - 20, ticks[-1] + 20)


def regular_dips(passage: Passage) -> Peak | None:
    """The depth that five in six dips reach, at the interval from the start where that is most, in dB.

    It finds faded chunks in an answer that was sent whole, and so has no seams to look at.
    """
    if not passage.opens_clip:
        return None
    levels = decibels(running_mean(np.pad(passage.tick_powers, 45), 10))
    count = len(passage.tick_powers)
    sides = np.minimum(levels[:count], levels[80 : 80 + count])
    dips = np.where(sides > SPEECH_DB, sides - levels[40 : 40 + count], np.inf)
    ticks = np.rint(np.outer(_INTERVALS, np.arange(1, _MOST_DIPS + 1))).astype(int)
    depths = np.sort(np.append(dips, np.inf)[ticks.clip(max=count)])
    counts = np.isfinite(depths).sum(axis=1)
    reached = depths[np.arange(len(depths)), counts // _FEWEST_DIPS][counts >= _FEWEST_DIPS]
    return passage.whole(reached.max()) if len(reached) else None


def dropout(passage: Passage) -> Peak:
    """The level at the quieter edge of a silence. Speech dies away before a pause, and does not before a dropout.

    It is placed over the like silences that follow closely on one another.
    """
    sides = decibels(running_mean(np.pad(passage.tick_powers, 10), 10)).clip(SILENT_DB, 0)
    gaps = passage.silences
    peaks = [_at_ticks(passage, min(sides[first], sides[end + 12]), first, end + 2) for first, end in gaps]
    worst = max(peaks, default=passage.whole(SILENT_DB))
    alike = [each for each in peaks if each.value > SPEECH_DB]
    for each in (*alike, *reversed(alike)):
        if each.start_s - _ONE_FAULT_S < worst.end_s and worst.start_s < each.end_s + _ONE_FAULT_S:
            worst = Peak(worst.value, min(worst.start_s, each.start_s), max(worst.end_s, each.end_s))
    return worst


def _falls(passage: Passage) -> tuple[Array, Array]:
    """By tick, the level of the next 12 ms, and how far below it lies the level 16 ms later."""
    levels = decibels(running_mean(passage.tick_powers, 12)).clip(-60, 0)
    return levels, levels[:-16] - levels[16:]


def fall(passage: Passage) -> Peak:
    """The deepest fall in level within a few milliseconds, in dB. It lasts until the sound is back."""
    levels, falls = _falls(passage)
    tick = int(falls.argmax())
    _, end = stretch_about(levels < levels[tick + 16] + 10, tick + 16)
    return _at_ticks(passage, falls[tick], tick, end + 12 if end < len(levels) else tick + 40)


def lone_fall(passage: Passage) -> Peak | None:
    """The deepest fall, less the fifth deepest. A formant synthesiser falls to silence at every "t" and "p"."""
    if len(passage.spoken) < SHORTEST_FRAMES:
        return None
    deepest = fall(passage)
    falls = np.sort(running_max(_falls(passage)[1], 150)[::150])
    return deepest._replace(value=deepest.value - float(falls[-5 - len(falls) // 40]))


def cut_start(passage: Passage) -> Peak | None:
    """The level of the first 8 ms of sound, unless it rises within them, as a vowel does after a glottal stop."""
    if not passage.opens_clip:
        return None
    first = int(np.argmax(decibels(passage.tick_powers) > SILENT_DB))
    at_once, soon = (float(decibels(passage.tick_powers[first : first + ticks].mean())) for ticks in (3, 8))
    return _at_ticks(passage, min(soon, at_once + _WITHIN_A_CYCLE_DB), first, first + 100)


def cut_end(passage: Passage) -> Peak | None:
    """The level of the last 25 ms of sound."""
    if not passage.closes_clip:
        return None
    end = len(passage.tick_powers) - int(np.argmax(decibels(passage.tick_powers[::-1]) > SILENT_DB))
    return _at_ticks(passage, float(decibels(passage.tick_powers[:end][-25:].mean())), end - 100, end)


def cut_off(passage: Passage) -> Peak | None:
    """The level of the clip's last 25 ms, whether sound or silence."""
    if not passage.closes_clip:
        return None
    end = len(passage.tick_powers)
    return _at_ticks(passage, float(decibels(passage.tick_powers[-25:].mean()).clip(SILENT_DB)), end - 100, end)


def pause(passage: Passage) -> Peak:
    """The longest wait between two stretches of speech, in seconds."""
    is_quiet = passage.levels < SPEECH_DB + 3
    loud = np.flatnonzero(~is_quiet)
    is_quiet[: loud.min(initial=len(is_quiet))] = is_quiet[loud.max(initial=0) :] = False
    return passage.longest(is_quiet)


def loop(passage: Passage) -> Peak:
    """The longest stretch of speech that is a copy of the one just before it, in seconds.

    Each frame's highest sample is a landmark. Two with the same shape about them suggest a lag, which is then tried.
    """
    hop, slopes = passage.hop, np.diff(passage.signal, prepend=passage.signal[:1])
    marks = passage.spoken * hop + passage.windows(passage.signal, 1)[passage.spoken].argmax(axis=1)
    shapes = centred(slopes, 1, hop | 1)[marks]
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-9
    likeness = np.tril(np.triu(shapes @ shapes.T, -200), -2)
    best = likeness.max(axis=1, initial=0)
    powers = (passage.windows(slopes, 1) ** 2).sum(axis=1)
    copies = [passage.whole(0)]
    for later in (mark for mark in np.argsort(best)[-8:] if best[mark] > 0.98):
        nearest = np.flatnonzero(likeness[later] > best[later] - 0.002)[-1]
        lag = marks[later] - marks[nearest]
        changes = passage.windows(slopes - np.pad(slopes, (lag, 0))[: len(slopes)], 1)
        first, end = stretch_about((changes**2).sum(axis=1) <= 0.01 * powers, marks[later] // hop)
        if (end - first + 2) * hop >= 0.7 * lag:
            copied_s = np.sum(passage.levels[first:end] > SPEECH_DB) * FRAME_S
            copies.append(passage.at(copied_s, first - lag / hop, end))
    return max(copies)
