"""Runs wav2vec2 on a clip. It is a CTC model: no language model completes a cut word for it, or drops a repeat."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from campaign.arms.assets import fetch_asset
from campaign.arms.model import Asset
from campaign.quality.acoustic import damage
from campaign.quality.converted import converted
from campaign.support.files import sha256_of

MODEL = "facebook/wav2vec2-base-960h"
_REVISION = "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
_WEIGHTS, _SHA256 = "model.safetensors", "8aa76ab2243c81747a1f832954586bc566090c83a0ac167df6f31f0fa917d74a"
_CONVERSION_VERSION = 3
_GRAPH = "model.onnx"

LETTERS = "____ etaonihsrdlumwcfgypbvk'xjqz"  # the columns of `log_probs`. The first is CTC's blank
FRAME_S = damage.FRAME_S
_HOP, _FRAME_SAMPLES = 320, 400
# In frames. Memory grows with a window's length, and time with its square.
_LONGEST_WINDOW = 600
_CONTEXT = 60  # heard on either side of a window, and dropped

# Two clips side by side, each on half the cores, take a third less CPU than one clip after another on all of them.
CLIPS_AT_ONCE = 2
THREADS_A_CLIP = min(4, max(1, (os.cpu_count() or 1) // CLIPS_AT_ONCE))

Floats = NDArray[np.float32]


class Hearing(NamedTuple):
    """Each has a row for every 20 ms."""

    log_probs: Floats  # of LETTERS
    damage: Floats  # the log odds of each of the damage model's faults


class Wav2Vec2:
    """The model on this machine's CPU. It is fetched at once, and loads at the first clip."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._folder = fetch_asset(Asset(repo=MODEL, revision=_REVISION, sha256={_WEIGHTS: _SHA256}), Path()).path
        self._tell = tell
        with damage.WEIGHTS.open("rb") as file:
            damage_model = sha256_of(file)
        self.identity: dict[str, Any] = {
            "model": MODEL,
            "revision": _REVISION,
            "sha256": _SHA256,
            "damage_model_sha256": damage_model,
            "versions": {"onnxruntime": version("onnxruntime")},
        }

    def hear(self, samples: Floats) -> Hearing:
        """What the model makes of 16 kHz samples."""
        parts = [(log_probs, damage.log_odds(features)) for log_probs, features in self.windows(samples)]
        return Hearing(*map(np.concatenate, zip(*parts, strict=True)))

    def windows(self, samples: Floats) -> Iterator[list[Floats]]:
        """The log probabilities and the features of each window in turn. A long clip has several, which overlap."""
        count = max(1, len(samples) // _HOP)
        samples = np.pad(samples, (0, _FRAME_SAMPLES))
        edges = np.linspace(0, count, -(-count // _LONGEST_WINDOW) + 1, dtype=int)
        return (self._window(samples, start, end, count) for start, end in pairwise(edges))

    def _window(self, samples: Floats, start: int, end: int, count: int) -> list[Floats]:
        """The rows for the frames from `start` to `end`, of `count` in all."""
        first, last = max(0, start - _CONTEXT), min(count, end + _CONTEXT)
        heard = samples[first * _HOP : (last - 1) * _HOP + _FRAME_SAMPLES]
        heard = (heard - heard.mean()) / np.sqrt(heard.var() + 1e-7)
        outputs = self._session.run(["log_probs", "features"], {"samples": heard[None, None]})
        return [rows[0, start - first : end - first] for rows in outputs]

    @cached_property
    def _session(self) -> Any:
        folder = converted(MODEL, [_CONVERSION_VERSION, _SHA256], self._convert, self._tell)
        return open_session(folder / _GRAPH, threads=THREADS_A_CLIP)

    def _convert(self, output: Path) -> None:
        from campaign.quality.acoustic.wav2vec2_conversion import convert

        convert(self._folder / _WEIGHTS, output / _GRAPH)


def open_session(graph: Path, *, threads: int = 0) -> Any:
    """Loads an ONNX graph that takes turns with other models on the CPU. With no `threads`, it has every core."""
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
