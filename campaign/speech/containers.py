"""Where the samples lie in a body. Pure, and applied to the whole body, so how it was split cannot matter."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from campaign.speech.compressed import untagged_format
from campaign.speech.failure import InvalidAudio

_PLACEHOLDER_SIZE = 2**30  # a streaming server writes 0, 0xFFFFFFFF or about 2e9 for a length it does not know
_WAV_START = re.compile(rb"RIFF....WAVE", re.DOTALL)
_CHUNK_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_TEXT_AT_THE_END = re.compile(rb"[ -~\t\r\n]{24}")
_JSON_AT_THE_END = re.compile(rb'\{ ?"[A-Za-z_]{3,}" ?:[ -~]+\}\s*\Z')  # an error too short for that
_FEWEST_STEPS, _SMALL_STEP = 8, 3  # of a sample's highest byte
_EXTENSIBLE = 0xFFFE
_ENCODINGS = {  # by format tag and bits, libsndfile's name
    (1, 8): "PCM_U8",
    (1, 16): "PCM_16",
    (1, 24): "PCM_24",
    (1, 32): "PCM_32",
    (3, 32): "FLOAT",
    (3, 64): "DOUBLE",
    (6, 8): "ALAW",
    (7, 8): "ULAW",
}
_SIGNATURES = {b"RIFF": "wav", b"fLaC": "flac", b"OggS": "ogg", b"ID3\x03": "mp3", b"ID3\x04": "mp3"}


class Pcm(NamedTuple):
    sample_rate: int
    channels: int = 1
    encoding: str = "PCM_16"
    frame_bytes: int = 2


class Layout(NamedTuple):
    """The format of a body's uncompressed samples, and where they lie."""

    pcm: Pcm
    spans: list[tuple[int, int]]  # where the samples start and end

    def playable(self, offsets: Iterable[int]) -> Iterator[int]:
        """For each rising offset, the whole samples that lie before it."""
        passed = index = 0
        for offset in offsets:
            while index < len(self.spans) and self.spans[index][1] <= offset:
                passed += self.spans[index][1] - self.spans[index][0]
                index += 1
            begun = max(0, offset - self.spans[index][0]) if index < len(self.spans) else 0
            yield (passed + begun) // self.pcm.frame_bytes


def container_of(body: bytes, *, raw_expected: bool) -> str | None:
    """Tells a body's format by its content. Returns a file suffix, or None for something that is not audio."""
    if known := _SIGNATURES.get(body[:4]):
        return known
    if not body or (_is_text(body) and not (raw_expected and _starts_as_sound(body))):
        return None
    return untagged_format(body) or ("pcm" if raw_expected else None)


def _is_text(data: bytes) -> bool:
    """Whether it is text, such as an error that would pass for raw samples. Half of audio's bytes are no letters."""
    start = data[:4096].decode("utf-16" if data[:2] == b"\xff\xfe" and not any(data[3:64:2]) else "utf-8", "replace")
    letters = sum(letter != "\ufffd" and (letter >= " " or letter in "\t\r\n") for letter in start)
    return letters >= 0.9 * len(start) and len(set(start)) >= min(len(start), 4)


def _starts_as_sound(body: bytes) -> bool:
    return not body.startswith(b"\xff\xfe") and _is_waveform(body[:4096], Pcm(sample_rate=0))  # unlike UTF-16


def _is_waveform(data: bytes, pcm: Pcm) -> bool:
    """Whether whole frames move as sound does. With a DC offset, every byte of a quiet passage may be a letter.

    A sample's highest byte then hardly moves from one frame to the next, while the letters of a text jump about.
    """
    width = pcm.frame_bytes // pcm.channels
    samples = [data[at : at + width] for at in range(0, len(data) - width + 1, width)]
    pairs = zip(samples, samples[pcm.channels :], strict=False)
    steps = [abs(a[-1] - b[-1]) for a, b in pairs if len(set(a + b)) > 1]  # a rule of dashes tells nothing
    return len(steps) >= _FEWEST_STEPS and sum(step <= _SMALL_STEP for step in steps) >= 0.85 * len(steps)


def require_plausible_rate(sample_rate: object) -> int:
    if not isinstance(sample_rate, int | float) or not 1000 <= sample_rate <= 768_000:
        shown = sample_rate if isinstance(sample_rate, int | float) else "no number of"
        raise InvalidAudio(f"the audio declares a rate of {shown} Hz")
    return round(sample_rate)


def wav_header(sample_rate: int, channels: int, *, bits: int, is_float: bool = False) -> bytes:
    """A header for samples of unstated length."""
    tag = 3 if is_float else 1
    form = (16, tag, channels, sample_rate, sample_rate * channels * bits // 8, channels * bits // 8, bits)
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 2**32 - 1, b"WAVEfmt ", *form, b"data", 2**32 - 1)


def stored_layout(body: bytes, file_name: str, sample_rate: int) -> Layout | None:
    """The layout of an answer that a run stored, by its suffix. None for a format that only a decoder can read."""
    if file_name.endswith(".wav"):
        return wav_layout(body)
    return raw_layout(body, sample_rate) if file_name.endswith(".pcm") else None


def raw_layout(body: bytes, sample_rate: int) -> Layout:
    """The layout of a body that is all mono 16-bit samples. Raises InvalidAudio."""
    return _checked(Layout(Pcm(sample_rate), [(0, len(body))]), body)


def wav_layout(body: bytes) -> Layout:
    """Finds the samples in one WAV, or in several back to back. Raises InvalidAudio."""
    pcm: Pcm | None = None
    spans: list[tuple[int, int]] = []
    at, awaits_samples = 0, False
    while at < len(body):
        if _WAV_START.match(body, at):
            at, awaits_samples = at + 12, True
            continue
        is_last_tag = len(body) - at == 128 and body.startswith(b"TAG", at)  # ID3v1
        if spans and (body.startswith(b"ID3", at) or is_last_tag):
            break
        if len(body) - at < 8 or not _CHUNK_NAME.match(body, at):
            beyond = f"{len(body) - at} bytes follow the length that the WAV header gives"
            raise InvalidAudio(beyond if spans else "the WAV header is damaged or cut short")
        name, size = struct.unpack_from("<4sI", body, at)
        at += 8
        if name == b"data" and (size == 0 or size >= _PLACEHOLDER_SIZE):
            following = _WAV_START.search(body, at)
            size = (following.start() if following else len(body)) - at
        if at + size > len(body):
            raise InvalidAudio(f"the WAV is cut short: its header promises {size} bytes, and {len(body) - at} came")
        if name == b"fmt ":
            declared = _read_format(body[at : at + min(size, 40)])
            if pcm not in (None, declared):
                raise InvalidAudio("the WAV segments differ in format")
            pcm = declared
        elif name == b"data":
            spans.append((at, at + size))
            awaits_samples = False
        at += size
        if size % 2 and body.startswith(b"\0", at):
            at += 1
    if pcm is None or not spans:
        raise InvalidAudio("the WAV has no samples")
    if awaits_samples:
        raise InvalidAudio("the last WAV segment is cut short, in its header")
    return _checked(Layout(pcm, spans), body)


def _read_format(chunk: bytes) -> Pcm:
    if len(chunk) < 16:
        raise InvalidAudio("the WAV header is damaged or cut short")
    tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunk)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(chunk[24:26], "little")
    if (tag, bits) not in _ENCODINGS or not 1 <= channels <= 32:
        raise InvalidAudio(f"the WAV's encoding cannot be read (format {tag}, {bits} bits, {channels} channels)")
    return Pcm(rate, channels, _ENCODINGS[tag, bits], channels * bits // 8)


def _ends_in_text(layout: Layout, body: bytes) -> bool:
    pcm, (begin, finish) = layout.pcm, layout.spans[-1]
    if pcm.frame_bytes == pcm.channels:  # 8-bit samples look like letters at any level
        return False
    tail = body[max(begin, finish - 24) : finish]
    if _JSON_AT_THE_END.search(tail):
        return True
    if not (_TEXT_AT_THE_END.fullmatch(tail) and _is_text(tail)):
        return False
    frames = max(len(tail) // pcm.frame_bytes, _FEWEST_STEPS // pcm.channels + 2)
    return not _is_waveform(body[max(begin, finish - frames * pcm.frame_bytes) : finish], pcm)


def _checked(layout: Layout, body: bytes) -> Layout:
    if _ends_in_text(layout, body):
        raise InvalidAudio("the audio ends in text, as when a server reports an error inside its stream")
    if any((end - start) % layout.pcm.frame_bytes for start, end in layout.spans):
        raise InvalidAudio("the audio ends inside a sample")
    if all(start == end for start, end in layout.spans):
        raise InvalidAudio("the WAV has no samples")
    return layout
