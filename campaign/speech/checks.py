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

Place = tuple[float, float]  # its start and end, in seconds


class Levels(NamedTuple):
    clipped_fraction: float
    longest_silence_s: float
    dc_offset: float | None = None  # the mean of the channel that is furthest from zero
    clipped_at: Place | None = None  # from the first flat top to the last
    silence_at: Place | None = None


class _Stretches:
    """Measures the stretches of True in a sequence that comes in blocks."""

    def __init__(self, shortest: int = 1) -> None:
        self._shortest = shortest
        self._fed = 0
        self._open = 0  # the length of the one that the last block ended in
        self.total = 0
        self.longest = (0, 0)  # its start and end
        self.extent: tuple[int, int] | None = None  # from the start of the first to the end of the last

    def feed(self, marks: NDArray[np.bool_]) -> None:
        if not len(marks):
            return
        edges = self._fed + np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)
        if marks[0]:
            edges[0, 0] -= self._open
            self.total -= self._open if self._open >= self._shortest else 0
        lengths = edges[:, 1] - edges[:, 0]
        self._fed += len(marks)
        self._open = int(lengths[-1]) if marks[-1] else 0
        if len(counted := edges[lengths >= self._shortest]):
            self.total += int(lengths[lengths >= self._shortest].sum())
            self.extent = (self.extent[0] if self.extent else int(counted[0, 0]), int(counted[-1, 1]))
            start, end = edges[lengths.argmax()].tolist()
            if end - start > self.longest[1] - self.longest[0]:
                self.longest = (start, end)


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
        start_s, end_s = (windows * self._window / self._sample_rate for windows in self._quiet.longest)
        frames = max(1, self._frames)
        offset = float(max(self._sums, key=abs)) / frames
        extent = self._clipped.extent
        return Levels(
            clipped_fraction=self._clipped.total / frames,
            longest_silence_s=round(end_s - start_s, 2),
            dc_offset=round(offset, 4),
            clipped_at=(extent[0] / self._sample_rate, extent[1] / self._sample_rate) if extent else None,
            silence_at=(start_s, end_s),
        )


def check_audio(levels: Levels, audio_s: float, case: Case) -> AudioChecks:
    """Turns a clip's levels and length into findings."""
    least_s, most_s = plausible_duration(case.text)
    lasts = f"{audio_s:.1f} s of audio, for a text that takes"
    offset = levels.dc_offset or 0
    findings = []

    def flag(kind: str, message: str, place: Place | None = None) -> None:
        start_s, end_s = place or (0, audio_s)
        findings.append(Finding(kind=kind, message=message, start_s=round(start_s, 2), end_s=round(end_s, 2)))

    if levels.clipped_fraction > _MOST_CLIPPED:
        flag("clipping", f"{levels.clipped_fraction:.1%} of the samples are clipped", levels.clipped_at)
    if levels.longest_silence_s > _LONGEST_SILENCE_S:
        flag("long_silence", f"a silence of {levels.longest_silence_s:.1f} s", levels.silence_at)
    if abs(offset) > _LARGEST_OFFSET:
        flag("dc_offset", f"a DC offset of {offset:+.0%} of full scale")
    if audio_s < least_s:
        flag("too_short", f"{lasts} at least {least_s:.1f} s")
    if audio_s > most_s:
        flag("too_long", f"{lasts} at most {most_s:.1f} s")
    return AudioChecks(**levels._asdict(), findings=findings)
