"""Decoding, in blocks: the length, the onset, and the canonical 16 kHz WAV."""

import io
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from campaign.speech.checks import LevelMeter, Levels
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.containers import InvalidAudio, Layout

LONGEST_AUDIO_S = 1800  # a small FLAC can hold hours
_BLOCK_FRAMES = 65536
_UNKNOWN_LENGTH = 2**40
_ONSET_RMS = 10 ** (-45 / 20)


class AudioTooLong(Exception):
    pass


class Decoded(NamedTuple):
    sample_rate: int
    samples: int
    onset_sample: int | None
    canonical_wav: bytes
    levels: Levels


class OnsetFinder:
    """The first of two consecutive 20 ms windows, 10 ms apart, whose RMS about their mean reaches -45 dBFS."""

    def __init__(self, sample_rate: int) -> None:
        self._window, self._hop = round(sample_rate * 0.02), round(sample_rate * 0.01)
        self._pending: NDArray[np.float32] = np.empty(0, np.float32)
        self._pending_at = 0
        self.onset: int | None = None

    def feed(self, block: NDArray[np.float32]) -> None:
        if self.onset is not None:
            return
        self._pending = np.concatenate([self._pending, block])
        if len(self._pending) < self._window + self._hop:
            return
        windows = np.lib.stride_tricks.sliding_window_view(self._pending, self._window)[:: self._hop]
        loud = windows.std(axis=1, dtype=np.float64) >= _ONSET_RMS
        if len(pairs := np.flatnonzero(loud[:-1] & loud[1:])):
            self.onset = self._pending_at + int(pairs[0]) * self._hop
        judged = (len(loud) - 1) * self._hop
        self._pending, self._pending_at = self._pending[judged:], self._pending_at + judged


def decode(body: bytes, layout: Layout | None) -> Decoded:
    """`layout` locates plain samples; without one, `body` is a compressed file."""
    try:
        with _open(body, layout) as source:
            decoded = _convert(source)
            if source.format == "FLAC" and decoded.samples < source.frames < _UNKNOWN_LENGTH:
                raise InvalidAudio(f"the audio is cut short: {decoded.samples} of {source.frames} samples came")
            return decoded
    except soundfile.LibsndfileError as error:
        raise InvalidAudio(f"the audio cannot be decoded: {error.error_string}") from None


def _open(body: bytes, layout: Layout | None) -> Any:
    if layout is None:
        return soundfile.SoundFile(io.BytesIO(body))
    _check_rate(layout.pcm.sample_rate)
    samples = io.BytesIO(b"".join(memoryview(body)[start:end] for start, end in layout.spans))
    rate, channels, encoding, _ = layout.pcm
    return soundfile.SoundFile(samples, "r", rate, channels, encoding, "LITTLE", "RAW")


def _check_rate(sample_rate: int) -> None:
    if not 1000 <= sample_rate <= 768_000:
        raise InvalidAudio(f"the audio declares a rate of {sample_rate} Hz")


def _convert(source: Any) -> Decoded:
    _check_rate(rate := source.samplerate)
    finder, resampler = OnsetFinder(rate), soxr.ResampleStream(rate, CANONICAL_RATE, 1, dtype="float32")
    canonical, meter, samples, ended = io.BytesIO(), LevelMeter(rate), 0, False
    with soundfile.SoundFile(canonical, "w", CANONICAL_RATE, 1, "PCM_16", format="WAV") as sink:
        while not ended:
            block = source.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)
            if not np.isfinite(block).all():
                raise InvalidAudio("the audio holds NaN or infinite samples")
            samples, ended = samples + len(block), len(block) < _BLOCK_FRAMES
            if samples > LONGEST_AUDIO_S * rate:
                raise AudioTooLong(f"the audio is longer than {LONGEST_AUDIO_S} s")
            mono = block.clip(-1, 1).mean(axis=1)
            finder.feed(mono)
            meter.feed(block)
            scaled = np.rint(resampler.resample_chunk(mono, last=ended) * 32768)
            sink.write(scaled.clip(-32768, 32767).astype(np.int16))
    if not samples:
        raise InvalidAudio("the audio has no samples")
    return Decoded(rate, samples, finder.onset, canonical.getvalue(), meter.levels())
