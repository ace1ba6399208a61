"""What can be heard to be wrong without a model. A finding flags a case for listening, and never fails it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from campaign.arms.corpus import Case
from campaign.speech.findings import AudioChecks, Finding

_FULL_SCALE = 0.999
_QUIET_RMS = 10 ** (-45 / 20)


class Levels(NamedTuple):
    clipped_fraction: float
    longest_silence_s: float


class LevelMeter:
    def __init__(self, sample_rate: int) -> None:
        self._window = round(sample_rate * 0.02)
        self._pending: NDArray[np.float32] = np.empty(0, np.float32)
        self._frames = self._clipped = self._quiet = self._longest_quiet = 0

    def feed(self, block: NDArray[np.float32]) -> None:
        """`block` has a column for each channel."""
        self._frames += len(block)
        self._clipped += int((np.abs(block) >= _FULL_SCALE).any(axis=1).sum())
        samples = np.concatenate([self._pending, block.mean(axis=1)])
        whole = len(samples) - len(samples) % self._window
        self._pending = samples[whole:]
        for is_quiet in samples[:whole].reshape(-1, self._window).std(axis=1) < _QUIET_RMS:
            self._quiet = self._quiet + 1 if is_quiet else 0
            self._longest_quiet = max(self._longest_quiet, self._quiet)

    def levels(self) -> Levels:
        return Levels(self._clipped / max(1, self._frames), round(self._longest_quiet * 0.02, 2))


def check_audio(levels: Levels, audio_s: float, case: Case) -> AudioChecks:
    findings = []
    if levels.clipped_fraction > 0.001:
        findings.append(Finding(kind="clipping", message=f"{levels.clipped_fraction:.1%} of the samples are clipped"))
    if levels.longest_silence_s > 2:
        findings.append(Finding(kind="long_silence", message=f"a silence of {levels.longest_silence_s:.1f} s"))
    return AudioChecks(**levels._asdict(), findings=findings)
