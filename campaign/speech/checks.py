"""What can be heard to be wrong without a model. A finding flags a case for listening, and never fails it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from campaign.corpora.corpus import Case
from campaign.speech.findings import AudioChecks, Finding
from campaign.speech.pace import plausible_duration

_FULL_SCALE = 0.999
_FLAT_TOP_SAMPLES = 3  # audio that was normalised touches full scale too, for a sample or two
_MOST_CLIPPED = 0.001
_LARGEST_OFFSET = 0.02  # of full scale; a player starts and stops such a clip with a click
_WINDOW_S = 0.02
_QUIET_RMS = 10 ** (-45 / 20)
_LONGEST_SILENCE_S = 2.0


class Levels(NamedTuple):
    clipped_fraction: float
    longest_silence_s: float
    dc_offset: float | None = None  # the mean of the channel that is furthest from zero


class _Stretches:
    """Measures the stretches of True in a sequence that comes in blocks."""

    def __init__(self, shortest: int = 1) -> None:
        self._shortest = shortest
        self._open = 0  # the length of the one that the last block ended in
        self.total = self.longest = 0

    def feed(self, marks: NDArray[np.bool_]) -> None:
        if not len(marks):
            return
        edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
        lengths = edges[1::2] - edges[::2]
        if marks[0]:
            lengths[0] += self._open
            self.total -= self._open if self._open >= self._shortest else 0
        self.total += int(lengths[lengths >= self._shortest].sum())
        self.longest = max(self.longest, int(lengths.max(initial=0)))
        self._open = int(lengths[-1]) if marks[-1] else 0


class LevelMeter:
    """Measures clipping, silence and DC offset in audio that comes in blocks."""

    def __init__(self, sample_rate: int) -> None:
        self._sample_rate, self._window = sample_rate, round(sample_rate * _WINDOW_S)
        self._pending: NDArray[np.float32] = np.empty(0, np.float32)
        self._frames = 0
        self._sums: NDArray[np.float64] = np.zeros(1)
        self._clipped, self._quiet = _Stretches(_FLAT_TOP_SAMPLES), _Stretches()

    def feed(self, block: NDArray[np.float32]) -> None:
        """`block` has a column for each channel."""
        self._frames += len(block)
        self._sums = self._sums + block.clip(-1, 1).sum(axis=0, dtype=np.float64)
        self._clipped.feed(np.abs(block).max(axis=1) >= _FULL_SCALE)
        samples = np.concatenate([self._pending, block.clip(-1, 1).mean(axis=1)])
        whole = len(samples) - len(samples) % self._window
        self._pending = samples[whole:]
        self._quiet.feed(samples[:whole].reshape(-1, self._window).std(axis=1) < _QUIET_RMS)

    def levels(self) -> Levels:
        silence_s = self._quiet.longest * self._window / self._sample_rate
        frames = max(1, self._frames)
        offset = float(max(self._sums, key=abs)) / frames
        return Levels(self._clipped.total / frames, round(silence_s, 2), round(offset, 4))


def check_audio(levels: Levels, audio_s: float, case: Case) -> AudioChecks:
    """Turns a clip's levels and length into findings."""
    least_s, most_s = plausible_duration(case.text)
    lasts = f"{audio_s:.1f} s of audio, for a text that takes"
    offset = levels.dc_offset or 0
    checks = (
        (
            "clipping",
            levels.clipped_fraction > _MOST_CLIPPED,
            f"{levels.clipped_fraction:.1%} of the samples are clipped",
        ),
        (
            "long_silence",
            levels.longest_silence_s > _LONGEST_SILENCE_S,
            f"a silence of {levels.longest_silence_s:.1f} s",
        ),
        ("dc_offset", abs(offset) > _LARGEST_OFFSET, f"a DC offset of {offset:+.0%} of full scale"),
        ("too_short", audio_s < least_s, f"{lasts} at least {least_s:.1f} s"),
        ("too_long", audio_s > most_s, f"{lasts} at most {most_s:.1f} s"),
    )
    findings = [Finding(kind=kind, message=message) for kind, is_found, message in checks if is_found]
    return AudioChecks(**levels._asdict(), findings=findings)
