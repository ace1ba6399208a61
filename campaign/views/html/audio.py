"""Puts clips in a page as MP3, which every browser plays, and keeps their total size bounded."""

import base64
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import soundfile

from campaign.evidence.bundle import UnreadableEvidence
from campaign.speech.audio import samples_of
from campaign.speech.failure import InvalidAudio
from campaign.views.model.clips import ClipView, SpokenText

ROOM_BYTES = 9_000_000  # of the page, which leaves a report of a few arms under 10 MB
BARS = 80  # of a waveform
_RATE = 24_000
_BITRATES_KBPS = (64, 56, 48, 40, 32)
_PADDING_S, _MARKUP_BYTES = 0.15, 1600  # what the encoder and the page add to each clip
_MOST_THREADS = 4


class EncodedClip(NamedTuple):
    url: str
    waveform: str  # an SVG path, `BARS` wide and 20 high


class Playlist(NamedTuple):
    """The texts that a page has room for, each clip with its audio or None."""

    texts: list[tuple[SpokenText, list[tuple[ClipView, EncodedClip | None]]]]
    kbps: int
    clips_left_out: int
    flagged_left_out: int


def playlist_of(texts: Sequence[SpokenText], room_bytes: int = ROOM_BYTES) -> Playlist:
    """Encodes what fits. Every clip gets the same bitrate, so that none sounds the better for it."""
    playable = [(text, clip) for text in texts for clip in text.clips if clip.file]
    fitting = (kbps for kbps in _BITRATES_KBPS if sum(_cost(*each, kbps) for each in playable) <= room_bytes)
    kbps = next(fitting, _BITRATES_KBPS[-1])
    chosen = _within(room_bytes, texts, kbps)
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        encoded = dict(zip(map(id, chosen), pool.map(lambda clip: _encoded(clip, kbps), chosen), strict=True))
    kept = [text for text in texts if any(id(clip) in encoded for clip in text.clips)]
    return Playlist(
        [(text, [(clip, encoded.get(id(clip))) for clip in text.clips]) for text in kept],
        kbps,
        clips_left_out=len(playable) - len(chosen),
        flagged_left_out=sum(bool(clip.status) and id(clip) not in encoded for _, clip in playable),
    )


def _cost(text: SpokenText, clip: ClipView, kbps: int) -> float:
    """The bytes that a clip adds to the page, where it stands in base64."""
    mp3_bytes = (clip.seconds + _PADDING_S) * kbps * 1000 / 8
    return mp3_bytes * 4 / 3 + _MARKUP_BYTES + len(text.text.encode(errors="replace"))


def _within(room_bytes: float, texts: Sequence[SpokenText], kbps: int) -> list[ClipView]:
    """Each flagged clip that fits, and then each text whose other clips all fit."""
    flagged = [(text, [clip]) for text in texts for clip in text.clips if clip.file and clip.status]
    others = [(text, [clip for clip in text.clips if clip.file and not clip.status]) for text in texts]
    chosen = []
    for text, clips in (*flagged, *others):
        if (cost := sum(_cost(text, clip, kbps) for clip in clips)) <= room_bytes:
            room_bytes -= cost
            chosen += clips
    return chosen


def _encoded(clip: ClipView, kbps: int) -> EncodedClip | None:
    """Only the samples are carried over, and nothing else that the server put in the file. None if it is unreadable."""
    try:
        samples = samples_of(clip.files.read(clip.file or ""), _RATE, longest_s=clip.seconds + 0.01)
    except (UnreadableEvidence, InvalidAudio):
        return None
    mp3 = io.BytesIO()
    level = (160 - kbps) / (160 - 8)  # libsndfile's scale, at this rate
    soundfile.write(mp3, samples, _RATE, format="MP3", bitrate_mode="CONSTANT", compression_level=level)
    peaks = np.array([np.abs(part).max(initial=0) for part in np.array_split(samples, BARS)])
    heights = np.rint(9 * peaks / (peaks.max() or 1)).astype(int)
    waveform = "".join(f"M{x} {10 - height}v{2 * height or 0.5}" for x, height in enumerate(heights))
    return EncodedClip(f"data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}", waveform)
