"""The framing of MP3, Ogg and FLAC.

The decoders take a cut file for a short one, stop after the first of several, and guess an untagged MP3's length from
its first frame. So the frames are walked here, and each file of a stream is handed over whole.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from campaign.speech.failure import InvalidAudio

_MPEG_1_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG_2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MP3_LENGTH = re.compile(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](....)", re.DOTALL)  # flags, frames
_MP3_TRAILERS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_FLAC_START = re.compile(rb"fLaC[\x00\x80]\0\0\x22")
_OGG_LAST_PAGE = 4


def untagged_format(body: bytes) -> str | None:
    """ "mp3" or "aac" for a body that opens with bare frames of one."""
    formats = {"mp3": _mp3_frame_bytes, "aac": _aac_frame_bytes}
    return next((name for name, frame_bytes in formats.items() if _opens_with_frames(body, frame_bytes)), None)


def whole_files(body: bytes) -> list[bytes]:
    """Splits a compressed body into files: one, or one for each segment that the server encoded."""
    if body.startswith(b"OggS"):
        return list(_ogg_files(body))
    if body.startswith(b"fLaC"):
        starts = [0, *(found.start() for found in _FLAC_START.finditer(body, 1)), len(body)]
        return [body[start:end] for start, end in pairwise(starts)]
    if untagged_format(body) == "aac":
        raise InvalidAudio("AAC cannot be decoded; set response_format to wav or pcm")
    return [_with_length(frames) for frames in _mp3_files(body) if frames]


def _opens_with_frames(body: bytes, frame_bytes: Callable[[bytes], int]) -> bool:
    """Whether it starts with a chain of frame headers. One alone is not enough: a raw sample of -1 looks like one."""
    at = 0
    for _ in range(3):
        header = body[at : at + 6]
        if len(header) < 6 or header[0] != 0xFF or not (length := frame_bytes(header)):
            return False
        at += length
    return True


def _mp3_frame_bytes(header: bytes) -> int:
    """The length of the frame with this header, or 0 if it is no header."""
    version, bitrate, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if header[1] & 0xE6 != 0xE2 or version == 1 or bitrate in (0, 15) or rate == 3:
        return 0
    hertz = (44_100, 48_000, 32_000)[rate] >> {3: 0, 2: 1, 0: 2}[version]
    slots = 144_000 * _MPEG_1_KBPS[bitrate - 1] if version == 3 else 72_000 * _MPEG_2_KBPS[bitrate - 1]
    return slots // hertz + (header[2] >> 1 & 1)


def _aac_frame_bytes(header: bytes) -> int:
    length = int.from_bytes(header[3:6], "big") >> 5 & 0x1FFF
    return length if header[1] & 0xF6 == 0xF0 and header[2] >> 2 & 15 < 13 and length > 7 else 0


def _ogg_files(body: bytes) -> Iterator[bytes]:
    start = at = 0
    while body.startswith(b"OggS", at) and at + 27 <= len(body):
        flags, table_end = body[at + 5], at + 27 + body[at + 26]
        at = table_end + sum(body[at + 27 : table_end])
        if flags & _OGG_LAST_PAGE:
            yield body[start:at]
            start = at
    if start != len(body):
        raise InvalidAudio("the Ogg stream is cut short: it lacks its last page")


def _mp3_files(body: bytes) -> Iterator[list[bytes]]:
    frames: list[bytes] = []
    at = 0
    while at < len(body):
        header = body[at : at + 10]
        length = _mp3_frame_bytes(header) if len(header) > 3 and header[0] == 0xFF else 0
        if length and at + length <= len(body):
            frame = body[at : at + length]
            if _MP3_LENGTH.search(frame, 4, 50):
                yield frames
                frames = []
            frames.append(frame)
            at += length
        elif header.startswith(b"ID3") and len(header) == 10:
            yield frames
            frames = []
            at += 10 + sum(byte << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
        elif header.startswith(_MP3_TRAILERS[0]):
            at += 128
        elif body.startswith(_MP3_TRAILERS, at):
            break
        elif header[0] == 0:  # padding
            at += 1
        else:
            raise InvalidAudio("the MP3 is cut short inside a frame" if length else f"the MP3 is damaged at byte {at}")
    yield frames


def _with_length(frames: list[bytes]) -> bytes:
    """Joins the frames of one MP3, behind a header that gives their true number."""
    if header := _MP3_LENGTH.search(frames[0], 4, 50):
        if (promised := int.from_bytes(header[1], "big")) > len(frames):  # some encoders count the header's own
            raise InvalidAudio(
                f"the MP3 is cut short: its header promises {promised} frames, and {len(frames) - 1} came"
            )
        if promised >= len(frames) - 1:
            return b"".join(frames)
    sound = frames[1:] if header else frames
    first = bytes([0xFF, frames[0][1] | 1, 0x90 | frames[0][2] & 0x0C, frames[0][3]])  # no checksum, a roomy bit rate
    is_mpeg_1, is_mono = first[1] & 0x18 == 0x18, first[3] >> 6 == 3
    side_bytes = ((17, 9), (32, 17))[is_mpeg_1][is_mono]
    tag = first + bytes(side_bytes) + b"Xing\0\0\0\1" + len(sound).to_bytes(4, "big")
    return b"".join([tag.ljust(_mp3_frame_bytes(first), b"\0"), *sound])
