"""faster-whisper, with less of the padding that takes most of its time.

Whisper pads each clip to 30 s. A few seconds of padding give the same words in a third of the time, but now and then
it misses the end and starts over. A transcript that may have done so is made again with the whole window.
"""

import re
from pathlib import Path
from threading import local
from typing import Any

from faster_whisper import WhisperModel  # type: ignore[import-untyped]

from campaign.quality.acoustic.wav2vec2 import CLIPS_AT_ONCE, THREADS_A_CLIP, Floats

_RATE, _FRAMES_A_SECOND = 16_000, 100
_WHOLE_WINDOW_S, _SHORTEST_WINDOW_S = 30, 8
_TOKENS_A_SECOND = 8  # of the window: more than speech has, so that only a loop is cut
_WORDS_OF_A_LOOP = 3


class Whisper(WhisperModel):  # type: ignore[misc]
    """`padding_s` is for English. Any other language gets the whole window, as do all without it."""

    def __init__(self, folder: Path, decoding: dict[str, Any], padding_s: int | None) -> None:
        super().__init__(
            str(folder), device="cpu", compute_type="int8", cpu_threads=THREADS_A_CLIP, num_workers=CLIPS_AT_ONCE
        )
        self._decoding, self._padding_s = decoding, padding_s
        self._of_this_thread = local()

    @property
    def _window_s(self) -> float:
        return float(self._of_this_thread.window_s)

    @_window_s.setter
    def _window_s(self, seconds: float) -> None:
        self._of_this_thread.window_s = seconds

    def hear(self, samples: Floats, language: str | None) -> str:
        if language is None and self.model.is_multilingual:
            self._window_s = _WHOLE_WINDOW_S
            language, *_ = self.detect_language(samples)
        if self._padding_s and language == "en":
            window_s = max(_SHORTEST_WINDOW_S, len(samples) / _RATE + self._padding_s)
            if window_s < _WHOLE_WINDOW_S:
                text = self._text(samples, language, window_s, max_new_tokens=int(_TOKENS_A_SECOND * window_s))
                if not may_have_looped(text):
                    return text
        return self._text(samples, language, _WHOLE_WINDOW_S)

    def encode(self, features: Floats) -> Any:
        return super().encode(features[..., : int(self._window_s * _FRAMES_A_SECOND)])

    def _text(self, samples: Floats, language: str | None, window_s: float, **limits: int) -> str:
        self._window_s = window_s
        segments, _ = self.transcribe(samples, language=language, **self._decoding, **limits)
        return "".join(segment.text for segment in segments).strip()


def may_have_looped(text: str) -> bool:
    """Whether a few words in a row come twice, or half of a shorter text does. So may a text of no words."""
    words = re.findall(r"\w+", text.lower())
    size = max(1, min(_WORDS_OF_A_LOOP, len(words) // 2))
    runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
    return not runs or len(set(runs)) < len(runs)
