"""The damage model: a small network that reads wav2vec2's early layers, and so hears faults that no one figure shows.

`scripts/train_damage_model.py` makes its weights. It answers in log odds, and `assessment/sound.py` has the limits.
"""

from functools import cache
from pathlib import Path

import numpy as np

from campaign.evidence.sound import Peak
from campaign.speech.tracks import Array, best_stretch, running_mean

WEIGHTS = Path(__file__).with_name("damage.safetensors")
FRAME_S = 0.02
# The columns of `log_odds`, each with the frames for which its fault must last.
FAULTS = {"second_voice": 35, "splice": 2, "shaky": 35, "sped_up": 45, "slowed_down": 45}
_MARKED_ODDS, _MARKED_AROUND_S = -1, 0.05


def log_odds(features: Array) -> Array:
    """For each frame of wav2vec2's features, how likely each fault is."""
    weights = _weights()
    sums = np.einsum("fi,ih->fh", features, weights["hidden"])  # `@` would wake threads, which then spin
    hidden = np.maximum(sums + weights["hidden_bias"], 0)
    return np.asarray(hidden @ weights["output"] + weights["output_bias"])


@cache
def _weights() -> dict[str, Array]:
    from safetensors.numpy import load_file

    return {name: values.astype(np.float32) for name, values in load_file(WEIGHTS).items()}


def damage_peaks(odds: Array) -> dict[str, Peak]:
    """For each fault, its highest mean log odds, placed over the stretch in which it is likely."""
    peaks = {}
    for (fault, width), track in zip(FAULTS.items(), odds.T, strict=True):
        if len(means := running_mean(track, width)):
            first, end = best_stretch(track - _MARKED_ODDS)
            start_s, end_s = max(0, first * FRAME_S - _MARKED_AROUND_S), end * FRAME_S + _MARKED_AROUND_S
            peaks[fault] = Peak(
                round(float(means.max()), 2), round(start_s, 2), round(min(end_s, len(odds) * FRAME_S), 2)
            )
    return peaks
