"""Faults of sound and voice, planted in clean speech. They were written without sight of the checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RATE = 24_000
HOP = 240  # a frame of 10 ms
Samples = NDArray[np.float64]


@dataclass
class Source:
    """What a fault is made from."""

    clip: Samples
    stranger: Samples  # the same text in another voice
    other_text: Samples  # another text in the same voice
    random: np.random.Generator

    def between(self, low: float, high: float) -> float:
        return float(self.random.uniform(low, high))

    def samples(self, shortest_s: float, longest_s: float) -> int:
        return round(self.between(shortest_s, longest_s) * RATE)

    def stretch(self, shortest_s: float, longest_s: float) -> tuple[int, int]:
        """A stretch away from the clip's ends that is mostly speech: the fullest of five."""
        length = min(self.samples(shortest_s, longest_s), len(self.clip) - RATE)
        starts = self.random.integers(RATE // 2, len(self.clip) - length - RATE // 2, size=5, endpoint=True)
        start = int(max(starts, key=lambda at: rms(self.clip[at : at + length])))
        return start, start + length

    def loud_moments(self, count: int) -> list[int]:
        """Moments in vowels, away from the clip's ends."""
        levels = frame_levels(self.clip)
        loud = np.flatnonzero(levels[50:-50] > np.percentile(levels, 70)) + 50
        return sorted(int(frame) * HOP for frame in self.random.choice(loud, count, replace=False))

    def gap_near_the_middle(self) -> int:
        middle = round(self.between(0.35, 0.65) * len(self.clip))
        return quietest(self.clip, middle - RATE // 4, middle + RATE // 4)

    def noise(self, length: int, level: float) -> Samples:
        """From white to pink."""
        spectrum = np.fft.rfft(self.random.normal(size=length))
        tilt = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 100) ** -self.between(0, 0.5)
        return at_level(np.fft.irfft(spectrum * tilt, length), level)

    def speech_level(self, lowest_db: float, highest_db: float) -> float:
        """A level relative to the clip's."""
        return rms(self.clip) * gain(self.between(lowest_db, highest_db))


class Damaged(NamedTuple):
    """A clip and the place of its fault, in samples. A fault of the whole clip has no place."""

    clip: Samples
    stretches: Sequence[tuple[int, int]] = ()  # what a flag may mark
    moments: Sequence[int] = ()  # where the sound changes


Fault = Callable[[Source], Damaged]


def gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.mean(samples**2)))


def at_level(samples: Samples, level: float) -> Samples:
    return samples * level / rms(samples)


def frame_levels(clip: Samples) -> Samples:
    return np.sqrt((sliding_window_view(clip, 2 * HOP)[::HOP] ** 2).mean(axis=1))


def quietest(clip: Samples, start: int, end: int) -> int:
    return start + (int(frame_levels(clip[start:end]).argmin()) + 1) * HOP


def speech_bounds(clip: Samples) -> tuple[int, int]:
    """From the first to the last frame within 25 dB of the loudest."""
    levels = frame_levels(clip)
    frames = np.flatnonzero(levels > levels.max() * gain(-25))
    return int(frames[0]) * HOP, (int(frames[-1]) + 2) * HOP


def pause_around(clip: Samples, at: int) -> tuple[int, int]:
    """Where the speech before a moment ends, and where that after it begins. A listener cannot tell these apart."""
    levels = frame_levels(clip)
    spoken = (np.flatnonzero(levels > levels.max() * gain(-35)) + 1) * HOP
    return int(spoken[spoken <= at].max(initial=0)), int(spoken[spoken >= at].min(initial=len(clip)))


def faded(samples: Samples) -> Samples:
    """With 5 ms ramps, so that a join does not give another fault away by a click."""
    steps = np.arange(len(samples))
    return samples * np.minimum(1, np.minimum(steps, steps[::-1]) / (HOP / 2))


def joined(*parts: Samples) -> Samples:
    return np.concatenate([faded(part) for part in parts])


def inserted(clip: Samples, at: int, extra: Samples) -> Damaged:
    before, after = pause_around(clip, at)
    starts = [before, at] if at > 0 else []
    ends = [at + len(extra), after + len(extra)] if at < len(clip) else []
    return Damaged(joined(clip[:at], extra, clip[at:]), [(before, after + len(extra))], starts + ends)


def replaced(clip: Samples, stretch: tuple[int, int], changed: Samples) -> Damaged:
    """Cross-fades to a changed copy of the clip, and back."""
    share = np.zeros(len(clip))
    share[slice(*stretch)] = faded(np.ones(stretch[1] - stretch[0]))
    return Damaged(clip * (1 - share) + changed * share, [stretch], stretch)


def changed_from(at: int, first: Samples, second: Samples) -> Damaged:
    """`first` up to a moment, and then `second`. Either side of a lasting change may be called the fault."""
    before, after = pause_around(first, at)[0], at + pause_around(second, 0)[1]
    return Damaged(joined(first[:at], second), [(0, after), (before, at + len(second))], [before, at, after])


def in_part_or_all(change: Callable[[Source], Samples]) -> Fault:
    """A change of timbre at the same level: in the whole clip one time in three, and otherwise in a stretch."""

    def fault(source: Source) -> Damaged:
        changed = at_level(change(source), rms(source.clip))
        if source.between(0, 3) < 1:
            return Damaged(changed)
        return replaced(source.clip, source.stretch(1, 2), changed)

    return fault


def spectra(clip: Samples, size: int, hop: int) -> NDArray[np.complex128]:
    return np.fft.rfft(sliding_window_view(np.pad(clip, size // 2), size)[::hop] * np.hanning(size))


def with_phases(clip: Samples, size: int, hop: int, phases: Callable[[tuple[int, ...]], Samples]) -> Samples:
    magnitudes = abs(spectra(clip, size, hop))
    frames = np.fft.fftshift(np.fft.irfft(magnitudes * np.exp(1j * phases(magnitudes.shape))), axes=1)
    result = np.zeros(len(clip) + size)
    for number, frame in enumerate(frames * np.hanning(size)):
        result[number * hop : number * hop + size] += frame
    return result[size // 2 : -size // 2]


def same_moment(at: int, clip: Samples, other: Samples) -> int:
    """Where `other` says what `clip` says at a moment, by dynamic time warping."""

    def features(samples: Samples) -> Samples:
        bands = np.add.reduceat(abs(spectra(samples, 512, HOP)) ** 2, np.geomspace(4, 170, 14).astype(int), axis=1)
        logs = np.log(bands + 1e-3)
        return (logs - logs.mean(axis=0)) / logs.std(axis=0)

    def cheapest(costs: Samples) -> Samples:
        total = np.r_[costs[0, 0], np.full(costs.shape[1] - 1, np.inf)]
        for row in costs[1:]:
            before = np.r_[np.inf, np.inf, total]
            total = row + np.minimum.reduce([before[2:] + 1, before[1:-1], before[:-2] + 1])
        return total

    costs = np.linalg.norm(features(clip)[:, None] - features(other)[None], axis=2)
    frame = at // HOP
    return int((cheapest(costs[: frame + 1]) + cheapest(costs[frame:][::-1, ::-1])[::-1]).argmin()) * HOP


def voice_within(source: Source) -> Damaged:
    at, stranger = source.gap_near_the_middle(), at_level(source.stranger, rms(source.clip))
    return changed_from(at, source.clip, stranger[same_moment(at, source.clip, stranger) :])


def voice_between(source: Source) -> Damaged:
    return Damaged(at_level(source.stranger, rms(source.clip)))


def with_pops(source: Source, moments: Sequence[int]) -> Damaged:
    clip, width = source.clip.copy(), source.samples(0.0003, 0.002)
    for at in moments:
        height = source.between(0.4, 0.8) * source.random.choice([-1, 1])
        clip[at : at + 5 * width] += height * np.exp(-np.arange(5 * width) / width)
    return Damaged(clip, [(moments[0], moments[-1])], moments)


def pops(source: Source) -> Damaged:
    moments = source.random.integers(RATE // 2, len(source.clip) - RATE // 2, size=source.random.integers(1, 6))
    return with_pops(source, sorted(map(int, moments)))


def level_step(source: Source) -> Damaged:
    at, lower = source.gap_near_the_middle(), gain(-source.between(12, 22))
    before, after = source.random.permutation([1, lower])
    return changed_from(at, source.clip * before, source.clip[at:] * after)


def stall(source: Source) -> Damaged:
    hiss = source.noise(source.samples(1.8, 4), gain(source.between(-55, -36)))
    return inserted(source.clip, source.gap_near_the_middle(), hiss)


def cut_ending(source: Source) -> Damaged:
    end = speech_bounds(source.clip)[1] - source.samples(0.15, 0.35)
    return Damaged(source.clip[:end], [(end, end)], [end])


def cut_beginning(source: Source) -> Damaged:
    return Damaged(source.clip[speech_bounds(source.clip)[0] + source.samples(0.15, 0.3) :], [(0, 0)], [0])


def last_words(clip: Samples, length: int) -> Samples:
    return clip[quietest(clip, len(clip) - length - RATE // 6, len(clip) - length + RATE // 6) :]


def leaked_prompt(source: Source) -> Damaged:
    return inserted(source.clip, 0, last_words(source.other_text, source.samples(0.7, 1.3)))


def noise_tail(source: Source) -> Damaged:
    return inserted(source.clip, len(source.clip), source.noise(source.samples(0.6, 2.5), source.speech_level(-14, 3)))


def babble_tail(source: Source) -> Damaged:
    """The voice goes on, in no language."""
    return inserted(source.clip, len(source.clip), last_words(source.other_text, source.samples(0.8, 2))[::-1])


def repeat(source: Source) -> Damaged:
    start, end = (quietest(source.clip, at - RATE // 10, at + RATE // 10) for at in source.stretch(0.5, 0.9))
    again = 2 * end - start
    return Damaged(joined(source.clip[:end], source.clip[start:]), [(start, again)], [start, end, again])


def dropouts(source: Source) -> Damaged:
    """Packets are lost."""
    clip, length = source.clip.copy(), source.samples(0.05, 0.12)
    moments = source.loud_moments(int(source.random.integers(3, 7)))
    for at in moments:
        clip[at : at + length] = 0
    return Damaged(clip, [(moments[0], moments[-1] + length)], moments)


def stuck(source: Source) -> Damaged:
    """One token is generated over and over."""
    (at,) = source.loud_moments(1)
    grain = faded(source.clip[at : at + source.samples(0.04, 0.09)])
    return inserted(source.clip, at, np.resize(grain, source.samples(0.7, 1.6)))


def whistle(source: Source) -> Damaged:
    tone = np.sin(2 * np.pi * source.between(900, 7000) * np.arange(len(source.clip)) / RATE)
    return replaced(source.clip, source.stretch(0.5, 1.5), source.clip + at_level(tone, source.speech_level(-14, -4)))


def static(source: Source) -> Damaged:
    noise = source.noise(len(source.clip), source.speech_level(-8, 2))
    return replaced(source.clip, source.stretch(0.3, 1.2), source.clip + noise)


def odd_byte(source: Source) -> Damaged:
    """One chunk is read a byte out of step."""
    clip, (start, end) = source.clip.copy(), source.stretch(0.08, 0.3)
    data = (clip[start : end + 1].clip(-1, 1) * 32767).astype("<i2").tobytes()
    clip[start:end] = np.frombuffer(data[1:-1], "<i2") / 32768
    return Damaged(clip, [(start, end)], [start, end])


def garbled(source: Source) -> Damaged:
    clip, (start, end) = source.clip, source.stretch(0.7, 1.4)
    grains = np.array_split(clip[start:end], (end - start) // source.samples(0.06, 0.12))
    shuffled = (grains[number][::-1] for number in source.random.permutation(len(grains)))
    return Damaged(joined(clip[:start], *shuffled, clip[end:]), [(start, end)], [start, end])


def wrong_rate(source: Source) -> Damaged:
    return Damaged(soxr.resample(source.clip, float(source.random.choice([16_000, 18_000, 32_000])), RATE))


def echo(source: Source) -> Damaged:
    delay = source.samples(0.09, 0.25)
    return Damaged(np.pad(source.clip, (0, delay)) + np.pad(source.clip, (delay, 0)) * gain(source.between(-8, -3)))


def buzz(source: Source) -> Samples:
    """Every frame has the same phases, so the voice drones on one note."""
    size, hop = int(source.random.choice([512, 768])), source.samples(0.005, 0.012)
    return with_phases(source.clip, size, hop, lambda shape: source.random.uniform(-2, 2, shape[1]))


def hoarse(source: Source) -> Samples:
    """The voice loses its pitch."""
    return with_phases(source.clip, 192, 48, lambda shape: source.random.uniform(0, 2 * np.pi, shape))


def overdriven(source: Source) -> Samples:
    limit = source.speech_level(-14, -6)
    return source.clip.clip(-limit, limit)


def muffled(source: Source) -> Samples:
    hertz = np.fft.rfftfreq(len(source.clip), 1 / RATE)
    return np.fft.irfft(np.fft.rfft(source.clip) / (1 + (hertz / source.between(900, 1600)) ** 8), len(source.clip))


def warble(source: Source) -> Samples:
    """The pitch shakes by two to four semitones each way."""
    steps, turn = np.arange(len(source.clip)), 2 * np.pi * source.between(7, 12) / RATE
    moments = steps + source.between(0.12, 0.25) / turn * np.sin(turn * steps)
    fine = soxr.resample(source.clip, RATE, 8 * RATE)
    return np.interp(8 * moments, np.arange(len(fine)), fine)


FAULTS: dict[str, Fault] = {
    **{fault.__name__: fault for fault in (voice_within, voice_between, pops, level_step, stall, repeat)},
    **{fault.__name__: fault for fault in (cut_ending, cut_beginning, leaked_prompt, noise_tail, babble_tail)},
    **{fault.__name__: fault for fault in (dropouts, stuck, whistle, static, odd_byte, garbled, wrong_rate, echo)},
    **{change.__name__: in_part_or_all(change) for change in (buzz, hoarse, overdriven, muffled, warble)},
}


def chunk_pops(source: Source) -> Damaged:
    chunk = source.samples(0.3, 0.8)
    return with_pops(source, range(chunk, len(source.clip) - HOP, chunk))


def hum(source: Source) -> Damaged:
    turns = 2 * np.pi * 60 * np.arange(len(source.clip)) / RATE
    return Damaged(source.clip + at_level(sum(np.sin(n * turns) / n for n in range(1, 30)), rms(source.clip) / 5))


# Each is planted in every clip of a run.
RUN_FAULTS: dict[str, Fault] = {
    "chunk_pops": chunk_pops,
    "buzz": lambda source: Damaged(at_level(buzz(source), rms(source.clip))),
    "hum": hum,
    "leaked_prompt": lambda source: inserted(source.clip, 0, last_words(source.other_text, RATE)),
    "noise_tail": noise_tail,
    "cut_ending": cut_ending,
}
