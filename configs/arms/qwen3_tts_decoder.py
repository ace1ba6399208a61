"""The decoder of `vllm-omni-codec`: the one in the fork's own example client, behind campaign's contract.

It runs under the fork's Python, and imports nothing of campaign's.
"""

import copy
import functools
import importlib.util
import runpy
from pathlib import Path

SCHEDULE = [2, 4, 8, 16, 25]  # the decoder plans its caches by it, so it must be the arm's codec.schedule
CLIENT = "examples/online_serving/text_to_speech/qwen3_tts/edge_decoder_client.py"


def _find_client() -> Path:
    package = importlib.util.find_spec("vllm_omni")
    if not (package and package.origin and (client := Path(package.origin).parents[1] / CLIENT).is_file()):
        raise ImportError("this Python has no checkout of tzhouam/vllm-omni; install one with pip install -e")
    return client


# On import, so that the wrong environment refuses the run, and does not fail it after the server has started.
LocalDecoder = runpy.run_path(str(_find_client()))["LocalDecoder"]


@functools.cache
def _loaded(model: str):
    return LocalDecoder(model, chunk_frames=SCHEDULE[-1], ramp=SCHEDULE)


def make_decoder(start: dict):
    """`start["model"]` echoes the request's: the snapshot's folder. The cold request pays for loading it."""
    decoder = copy.copy(_loaded(start["model"]))  # shares the weights
    decoder.reset()
    return decoder.decode
