"""faster-whisper, with less of the padding that takes most of its time.

Whisper pads each clip to 30 s. A few seconds of padding give the same words in a third of the time, but now and then
it misses the end and starts over. A transcript that may have done so is made again with the whole window.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from threading import local
from typing import Any

import numpy as np
from faster_whisper import WhisperModel  # type: ignore[import-untyped]
from faster_whisper.audio import pad_or_trim  # type: ignore[import-untyped]
from faster_whisper.tokenizer import Tokenizer  # type: ignore[import-untyped]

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
        if language == "en" and (window_s := self._short_window_s(samples)) < _WHOLE_WINDOW_S:
            text = self._text(samples, language, window_s, max_new_tokens=int(_TOKENS_A_SECOND * window_s))
            if not may_have_looped(text):
                return text
        return self._text(samples, language, _WHOLE_WINDOW_S)

    def cost_of(self, samples: Floats, texts: Sequence[str]) -> list[float] | None:
        """How unlikely each English text is for a clip, in nats, by forced decoding. None if either is too long."""
        tokenizer = Tokenizer(self.hf_tokenizer, self.model.is_multilingual, "transcribe", "en")
        tokens, frames = [tokenizer.encode(f" {text}") for text in texts], len(samples) * _FRAMES_A_SECOND // _RATE
        if len(samples) > _WHOLE_WINDOW_S * _RATE or max(map(len, tokens)) > _TOKENS_A_SECOND * _WHOLE_WINDOW_S:
            return None
        self._window_s = self._short_window_s(samples)
        encoded = self.encode(pad_or_trim(self.feature_extractor(samples)))
        results = (self.model.align(encoded, tokenizer.sot_sequence, [each], frames)[0] for each in tokens)
        return [float(-np.log(np.add(result.text_token_probs, 1e-20)).sum()) for result in results]

    def encode(self, features: Floats) -> Any:
        return super().encode(features[..., : int(self._window_s * _FRAMES_A_SECOND)])

    def _short_window_s(self, samples: Floats) -> float:
        padded_s = len(samples) / _RATE + (self._padding_s or _WHOLE_WINDOW_S)
        return min(max(padded_s, _SHORTEST_WINDOW_S), _WHOLE_WINDOW_S)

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
