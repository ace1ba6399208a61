"""Decoding, in blocks: the length, the onset, and the canonical 16 kHz WAV."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from campaign.speech.checks import LevelMeter, Levels
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.compressed import whole_files
from campaign.speech.containers import Layout, require_plausible_rate
from campaign.speech.failure import InvalidAudio

LONGEST_AUDIO_S = 1800  # a small FLAC can hold hours
_BLOCK_FRAMES = 65536
_UNKNOWN_LENGTH = 2**40
_ONSET_RMS = 10 ** (-45 / 20)

Samples = NDArray[np.float32]


class AudioTooLong(Exception):
    pass


@dataclass(frozen=True)
class Measured:
    sample_rate: int
    samples: int
    onset_sample: int | None

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate


@dataclass(frozen=True)
class Decoded(Measured):
    canonical_wav: bytes
    levels: Levels


class OnsetFinder:
    """Finds where the sound starts.

    That is the first of two consecutive 20 ms windows, 10 ms apart, whose RMS about their mean reaches -45 dBFS.
    """

    def __init__(self, sample_rate: int) -> None:
        self._window, self._hop = round(sample_rate * 0.02), round(sample_rate * 0.01)
        self._pending: Samples = np.empty(0, np.float32)
        self._pending_at = 0
        self.onset: int | None = None

    def feed(self, block: Samples) -> None:
        step = 16 * self._hop  # the onset is usually early, and the search is costly
        for at in range(0, len(block), step):
            if self.onset is None:
                self._search(block[at : at + step])

    def _search(self, block: Samples) -> None:
        self._pending = np.concatenate([self._pending, block])
        if len(self._pending) < self._window + self._hop:
            return
        windows = np.lib.stride_tricks.sliding_window_view(self._pending, self._window)[:: self._hop]
        loud = windows.std(axis=1, dtype=np.float64) >= _ONSET_RMS
        if len(pairs := np.flatnonzero(loud[:-1] & loud[1:])):
            self.onset = self._pending_at + int(pairs[0]) * self._hop
        judged = (len(loud) - 1) * self._hop
        self._pending, self._pending_at = self._pending[judged:], self._pending_at + judged


def measure(body: bytes, layout: Layout | None) -> Measured:
    """Finds only the length and the onset, which is cheap enough to do while other requests are being timed."""
    return _measure_blocks(*read_blocks(body, layout), lambda block, mono: None)


def decode(body: bytes, layout: Layout | None) -> Decoded:
    """Decodes a body in full: its length, onset and levels, and a 16 kHz mono WAV."""
    rate, blocks = read_blocks(body, layout)
    meter, resampler = LevelMeter(rate), soxr.ResampleStream(rate, CANONICAL_RATE, 1, dtype="float32")
    canonical = io.BytesIO()
    with soundfile.SoundFile(canonical, "w", CANONICAL_RATE, 1, "PCM_16", format="WAV") as sink:

        def write(mono: Samples, *, last: bool = False) -> None:
            resampled = resampler.resample_chunk(mono, last=last)
            sink.write(np.rint(resampled * 32768).clip(-32768, 32767).astype(np.int16))

        def keep(block: Samples, mono: Samples) -> None:
            meter.feed(block)
            write(mono)

        measured = _measure_blocks(rate, blocks, keep)
        write(np.empty(0, np.float32), last=True)
    return Decoded(rate, measured.samples, measured.onset_sample, canonical.getvalue(), meter.levels())


def samples_of(file: bytes, rate: int = CANONICAL_RATE, *, longest_s: float = 600) -> Samples:
    """The start of an audio file, as mono at this rate. Raises InvalidAudio."""
    with _open(file, None) as source:
        mono = source.read(int(longest_s * source.samplerate), dtype="float32", always_2d=True).mean(axis=1)
        return np.asarray(soxr.resample(np.nan_to_num(mono).clip(-1, 1), source.samplerate, rate))


def _measure_blocks(rate: int, blocks: Iterator[Samples], on_block: Callable[[Samples, Samples], None]) -> Measured:
    finder, samples = OnsetFinder(rate), 0
    for block in blocks:
        samples += len(block)
        mono = block.clip(-1, 1).mean(axis=1)
        finder.feed(mono)
        on_block(block, mono)
    if not samples:
        raise InvalidAudio("the audio has no samples")
    return Measured(rate, samples, finder.onset)


def read_blocks(body: bytes, layout: Layout | None) -> tuple[int, Iterator[Samples]]:
    """Decodes a body to its rate, and blocks with a column for each channel. With no `layout`, it is compressed."""
    if layout:
        files = [b"".join(memoryview(body)[start:end] for start, end in layout.spans)]
    elif not (files := whole_files(body)):
        raise InvalidAudio("the audio has no samples")
    with _open(files[0], layout) as first:
        rate: int = first.samplerate
    return rate, _blocks(files, layout, rate)


def _blocks(files: list[bytes], layout: Layout | None, rate: int) -> Iterator[Samples]:
    total = 0
    for file in files:
        with _open(file, layout) as source:
            if source.samplerate != rate:
                raise InvalidAudio("the segments differ in rate")
            began = total
            while len(block := source.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise InvalidAudio("the audio holds NaN or infinite samples")
                total += len(block)
                if total > LONGEST_AUDIO_S * rate:
                    raise AudioTooLong(f"the audio is longer than {LONGEST_AUDIO_S} s")
                yield block
            if source.format == "FLAC" and total - began < source.frames < _UNKNOWN_LENGTH:
                raise InvalidAudio(f"the audio is cut short: {total - began} of {source.frames} samples came")


class _ReadOnce(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """False, or each read would end in a seek, which fails at the end of a FLAC of unstated length."""
        return False


@contextmanager
def _open(file: bytes, layout: Layout | None) -> Iterator[Any]:
    raw: tuple[object, ...] = ()
    if layout:
        require_plausible_rate(layout.pcm.sample_rate)
        raw = (layout.pcm.sample_rate, layout.pcm.channels, layout.pcm.encoding, "LITTLE", "RAW")
    try:
        with _ReadOnce(io.BytesIO(file), "r", *raw) as source:
            require_plausible_rate(source.samplerate)
            yield source
    except soundfile.LibsndfileError as error:
        raise InvalidAudio(f"the audio cannot be decoded: {error.error_string}") from None
