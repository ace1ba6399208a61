"""Babble in made-up voices: harmonics of a wandering pitch, through the formants of one vowel after another."""

import numpy as np

RATE = 16_000
# Pitch in Hz, the scale of the formants, and the Hz of a resonance that is the speaker's own.
ANNA, BETH, CARL = (200, 1.15, 3600), (205, 1.0, 4600), (110, 0.95, 3100)

_VOWELS = np.array([(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410)])
_SYLLABLE = RATE // 5


def babble(speaker, seconds=4.0, *, seed=0):
    """16 kHz float samples. The seed stands for the words."""
    random = np.random.RandomState(seed)
    return np.concatenate([_syllable(*speaker, random) for _ in range(round(5 * seconds))]).astype(np.float32)


def _syllable(pitch_hz, scale, own_hz, random):
    hz, pulses = np.fft.rfftfreq(_SYLLABLE, 1 / RATE), random.normal(0, 0.003, _SYLLABLE)
    pulses[:: round(RATE / pitch_hz / random.lognormal(0, 0.1))] += 1
    formants = [*(scale * _VOWELS[random.randint(len(_VOWELS))] * random.lognormal(0, 0.05, 3)), own_hz]
    shape = sum(1 / (1 + ((hz - formant) / 90) ** 2) / number for number, formant in enumerate(formants, 1))
    sound = np.fft.irfft(np.fft.rfft(pulses) * shape)
    return 0.08 * sound / sound.std() * np.hanning(_SYLLABLE) ** 0.25


def pcm(samples):
    return (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()
