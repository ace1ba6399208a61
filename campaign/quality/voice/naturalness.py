"""Predicts listeners' opinion of a clip, from 1 to 5, with two of Microsoft's small models from `speechmos`.

Both were trained on damaged human speech. Either one alone puts some old synthesiser close to a neural voice, and
their mean does not.
"""

from functools import cached_property
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from campaign.quality.acoustic.wav2vec2 import open_session
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.spectra import filter_bank
from campaign.speech.timbre import Floats

_SAMPLES = 9 * CANONICAL_RATE  # all that DNSMOS takes
_AVERAGE_RATER = np.zeros((1, 64), np.float32)


class Naturalness:
    """The two models, which load at the first clip."""

    @property
    def name(self) -> str:
        return f"DNSMOS P.808 and PLCMOS v2 (speechmos {version('speechmos')})"

    def score(self, samples: Floats) -> float:
        """The mean of the two predictions, for the first nine seconds of 16 kHz samples."""
        dnsmos, plcmos = self._sessions
        opinions = (
            dnsmos.run(None, {"input_1": _mel_db(np.resize(samples, _SAMPLES))}),
            plcmos.run(None, {"degraded_audio": _log_power(samples[:_SAMPLES]), "rater_embed": _AVERAGE_RATER}),
        )
        return float(np.clip([outputs[0].item() for outputs in opinions], 1, 5).mean())

    @cached_property
    def _sessions(self) -> list[Any]:
        folder = Path(str(files("speechmos")))
        return [open_session(folder / name) for name in ("dnsmos_models/model_v8.onnx", "plcmos_models/plcmos_v2.onnx")]


def _mel_db(samples: Floats) -> Floats:
    """What DNSMOS reads: 120 of Slaney's mel bands every 10 ms, with the top 80 dB scaled to lie from -1 to 1."""
    growth = np.log(6.4) / 27  # of the frequency for each mel above 1 kHz, which is mel 15
    mels = np.linspace(0, 15 + np.log(8) / growth, 122)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    frames = sliding_window_view(np.pad(samples, 160), 321)[::160] * np.hanning(322)[:-1]
    bank = filter_bank(edges_hz, np.fft.rfftfreq(321, 1 / CANONICAL_RATE))
    power = np.abs(np.fft.rfft(frames)) ** 2 @ (2 * bank / (edges_hz[2:] - edges_hz[:-2]))
    db = 10 * np.log10(np.maximum(power, 1e-10))
    return np.asarray(np.maximum(db - db.max(), -80) / 40 + 1, np.float32)[None]


def _log_power(samples: Floats) -> Floats:
    """What PLCMOS reads: a twentieth of the log power spectrum, every 16 ms. Digital silence lies 120 dB below all."""
    frames = sliding_window_view(np.pad(samples, (256, 511)), 512)[::256] * np.hamming(513)[:-1]
    power = np.abs(np.fft.rfft(frames)) ** 2
    return np.asarray(np.log(np.maximum(power, 1e-12 * power[power > 0].min())) / 20, np.float32)[None, None]
