"""What a listener is played, made from the audio as the server sent it."""

import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from campaign.evidence.records import CaseRow, Evidence
from campaign.listening.loudness import at_equal_loudness
from campaign.speech.audio import Samples, read_blocks
from campaign.speech.containers import stored_layout
from campaign.speech.failure import InvalidAudio
from campaign.support.errors import CampaignError


class Waveform(NamedTuple):
    """Mono audio, decoded."""

    samples: Samples
    rate: int


class Recordings:
    """The audio of a verified run's successful cases and samples. A file that has changed since is never played."""

    def __init__(self, folder: Path, evidence: Evidence) -> None:
        self._folder = folder
        self._rows = {row.case_id: row for row in evidence.cases if row.phase == "warm" and not row.failure}
        self._rows |= {case.id: row for case, row in evidence.sample_clips()}
        self.playable = [case_id for case_id, row in self._rows.items() if row.canonical_audio]

    @property
    def has_audio(self) -> bool:
        """Whether every successful case has audio, as opposed to codec tokens alone."""
        return len(self.playable) == len(self._rows)

    def duration_s(self, case_id: str) -> float:
        audio_s = self._rows[case_id].audio_s
        assert audio_s is not None
        return audio_s

    def clip(self, case_id: str) -> Waveform:
        """Reads and decodes a case's audio. Its errors name no run, as they are shown on the blind page."""
        row = self._rows[case_id]
        assert row.source_audio
        try:
            body = (self._folder / row.source_audio.file).read_bytes()
            if hashlib.sha256(body).hexdigest() == row.source_audio.sha256:
                return _decoded(body, row)
            fault = "it has changed"
        except OSError as error:
            fault = str(error.strerror)
        except InvalidAudio:
            fault = "it cannot be decoded"
        raise CampaignError(f"a recording of this case cannot be played: {fault}; `campaign verify` the runs")


def _decoded(body: bytes, row: CaseRow) -> Waveform:
    assert row.source_audio
    assert row.sample_rate
    layout = stored_layout(body, row.source_audio.file, row.sample_rate)
    rate, blocks = read_blocks(body, layout)
    return Waveform(np.concatenate([block.clip(-1, 1).mean(axis=1) for block in blocks]), rate)


def as_wav(clip: Waveform) -> bytes:
    whole = np.rint(clip.samples * 32768).clip(-32768, 32767).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, whole, clip.rate, "PCM_16", format="WAV")
    return file.getvalue()


def blinded(clips: list[Waveform]) -> list[bytes]:
    """WAV files that differ in their samples alone: one rate, one loudness and, by silence at the end, one length."""
    rate = max(clip.rate for clip in clips)
    resampled = [soxr.resample(clip.samples, clip.rate, rate, "VHQ") for clip in clips]
    levelled = at_equal_loudness(resampled, rate)
    length = max(map(len, levelled))
    return [as_wav(Waveform(np.pad(samples, (0, length - len(samples))), rate)) for samples in levelled]
