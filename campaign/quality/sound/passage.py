"""A stretch of audio, and the analyses of it that the measures share. Each is made once, when first asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from campaign.evidence.sound import Peak
from campaign.speech.spectra import PITCH_WINDOW_S, mel_edges, pitch_track
from campaign.speech.tracks import Array, running_max, running_mean, stretch_about, stretches

FRAME_S = 0.01
TICKS_A_FRAME = 10
LOW_RATE = 8000
SPEECH_DB = -25  # a frame above this, from the speech's level, is speech; breaths and the room lie below it
SILENT_DB = -55
SHORTEST_FRAMES = 150  # of speech, for a measure of the whole passage
BAND_EDGES_HZ = mel_edges(60, 11_000, 23)
_WINDOW_FRAMES = round(PITCH_WINDOW_S / FRAME_S)
_VOICED = 0.55
_PREDICTOR_ORDER = 16


@dataclass
class Passage:
    """Mono samples. Decibels are from the level of its speech, so that no measure depends on the volume."""

    samples: Array
    rate: int
    seams_s: Array  # where one chunk of a streamed answer met the next
    opens_clip: bool = True
    closes_clip: bool = True
    letters: int | None = None  # that it says, where they foretell its length

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    @property
    def hop(self) -> int:
        """The samples in a frame."""
        return round(self.rate * FRAME_S)

    @cached_property
    def speech_power(self) -> float:
        """The power that the loudest tenth of the audible frames reach."""
        powers = self.windows(self.samples, 2)[::2].var(axis=1)
        return max(float(np.quantile(powers[powers >= powers.max() * 1e-4], 0.9)), 1e-10)

    @cached_property
    def signal(self) -> Array:
        """The samples with no offset, scaled so that speech has a power of 1."""
        offset = round(float(np.median(self.samples[::7])), 2)  # rounded, so that digital silence stays zero
        return np.asarray((self.samples - offset) / self.speech_power**0.5, np.float32)

    @cached_property
    def low(self) -> Array:
        """The signal's lowest 4 kHz, at about LOW_RATE, so that its frames keep in step."""
        return np.asarray(soxr.resample(self.signal, self.hop, LOW_RATE * FRAME_S, "LQ"))

    def windows(self, signal: Array, frames: int) -> Array:
        """A row for each frame: the samples about it, so many frames wide."""
        return centred(signal, self.hop, frames * self.hop)[: len(self.samples) // self.hop]

    @cached_property
    def levels(self) -> Array:
        """Each frame's level."""
        return decibels(self.windows(self.signal, 2).var(axis=1))

    @cached_property
    def spoken(self) -> Array:
        """The numbers of the frames that are loud enough to be speech."""
        return np.flatnonzero(self.levels > SPEECH_DB)

    @cached_property
    def spectra(self) -> Array:
        """Each frame's power at each of `frequencies`."""
        taper = np.hanning(_WINDOW_FRAMES * self.hop).astype(np.float32)
        size = 2 * len(self.frequencies) - 2
        spectra = np.fft.rfft(self.windows(self.signal, _WINDOW_FRAMES) * taper, size)
        return np.asarray((spectra.real**2 + spectra.imag**2) * (2 / size / (taper @ taper)), np.float32)

    @cached_property
    def frequencies(self) -> Array:
        return np.fft.rfftfreq(1 << (_WINDOW_FRAMES * self.hop).bit_length(), 1 / self.rate)

    @cached_property
    def bands(self) -> Array:
        """Each frame's power between those of BAND_EDGES_HZ that the rate allows."""
        starts = np.searchsorted(self.frequencies, BAND_EDGES_HZ[self.rate / 2 >= BAND_EDGES_HZ])
        return np.add.reduceat(self.spectra[:, : starts[-1]], starts[:-1], axis=1)

    @cached_property
    def _pitch_track(self) -> tuple[Array, Array]:
        return pitch_track(self.spectra, float(self.frequencies[1]))

    @property
    def pitches_hz(self) -> Array:
        return self._pitch_track[0]

    @property
    def periodicity(self) -> Array:
        """From 0 to 1, how well each frame repeats at its pitch."""
        return self._pitch_track[1].clip(0, 1)

    @cached_property
    def is_voiced(self) -> Array:
        return (self.periodicity > _VOICED) & (self.levels > SPEECH_DB)

    @cached_property
    def _predictors(self) -> Array:
        """Each frame's linear predictor, as a filter that leaves what it cannot predict."""
        lags = np.arange(_PREDICTOR_ORDER + 1)
        cosines = np.cos(np.outer(2 * np.pi * self.frequencies / self.rate, lags))
        products = self.spectra @ cosines
        products[:, 0] = products[:, 0] * (1 + 1e-5) + 1e-9
        weights = np.linalg.solve(products[:, abs(lags[1:, None] - lags[1:])], products[:, 1:, None])[..., 0]
        return np.hstack([np.ones((len(weights), 1)), -weights]).astype(np.float32)

    @cached_property
    def residuals(self) -> tuple[Array, Array]:
        """A row for each frame: what the samples before each sample do not predict of it, and what those after."""
        order, size = _PREDICTOR_ORDER, len(self.levels) * self.hop
        nearby = sliding_window_view(np.pad(self.signal, order), order + 1)
        before, after = (nearby[first : first + size].reshape(-1, self.hop, order + 1) for first in (0, order))
        return (
            np.einsum("fsk,fk->fs", before, self._predictors[:, ::-1].copy()),
            np.einsum("fsk,fk->fs", after, self._predictors),
        )

    @cached_property
    def spikiness(self) -> tuple[Array, Array]:
        """For each of the residuals, each frame's log kurtosis. A voice's pulses make it high."""

        def log_kurtosis(residual: Array) -> Array:
            squares = residual**2
            moments = running_mean(np.pad(np.c_[squares.mean(axis=1), (squares**2).mean(axis=1)], ((1, 1), (0, 0))), 3)
            return np.asarray(np.log((moments[:, 1].clip(0) + 1e-12) / (moments[:, 0] ** 2 + 1e-12)))

        return log_kurtosis(self.residuals[0]), log_kurtosis(self.residuals[1])

    @cached_property
    def tick_powers(self) -> Array:
        """The signal's power in each tick."""
        return np.asarray(self.by_tick(np.add, self.signal**2) * (TICKS_A_FRAME / self.hop))

    @cached_property
    def silences(self) -> list[list[int]]:
        """The first tick of each, and its end."""
        return stretches(decibels(running_mean(self.tick_powers, 3)) < SILENT_DB)

    def by_tick(self, reduction: np.ufunc, values: Array) -> Array:
        """Reduces a value for each sample to one for each tick."""
        starts = np.arange(len(self.levels) * TICKS_A_FRAME + 1) * self.hop // TICKS_A_FRAME
        return np.asarray(reduction.reduceat(values[: starts[-1]], starts[:-1]))

    @cached_property
    def impulses(self) -> Array:
        """For each tick, how far its sharpest sample stands above the 20 ms on both sides, in dB.

        The sides are wide enough to hold a voice's next pulse, and the noise that follows the burst of a "t". Three
        views are taken, as a step shows best in the residual, a spike in both residuals, and a short burst at the top
        of the spectrum. Each has a floor below which nothing is heard.
        """
        forwards, backwards = (residual.ravel() for residual in self.residuals)
        taps = np.arange(-7, 8)
        treble = np.convolve(self.signal, (np.sinc(taps) - 0.8 * np.sinc(0.8 * taps)) * np.hamming(15), "same")
        views = ((forwards**2, 2, -12), (abs(forwards * backwards), 2, -15), (treble**2, 3, -30))
        heights = []
        for powers, gap, floor_db in views:
            peaks = self.by_tick(np.maximum, powers)
            sides = running_max(np.pad(peaks, 18 + gap), 18)
            around = np.maximum(sides[: len(peaks)], sides[19 + 2 * gap :])
            heights.append(decibels(peaks) - decibels(around + 10 ** (floor_db / 10)))
        return np.asarray(np.max(heights, axis=0))

    def at(self, value: float, first: float, end: float) -> Peak:
        """A value, placed from one frame to another."""
        frame_s = self.hop / self.rate
        return Peak(float(value), max(0.0, float(first) * frame_s), min(self.seconds, float(end) * frame_s))

    def whole(self, value: float) -> Peak:
        return Peak(float(value), 0, self.seconds)

    def longest(self, marks: Array) -> Peak:
        """The longest stretch of marked frames, valued in seconds."""
        first, end = max(stretches(marks), key=lambda each: each[1] - each[0], default=(0, 0))
        return self.at((end - first) * FRAME_S, first, end)


def highest(track: Array, frames: Array, width: int) -> Peak | None:
    """The top of a track whose values each cover `width` of `frames`. It reaches to where the track is half as high."""
    if not len(track):
        return None
    top = int(track.argmax())
    first, end = stretch_about(track >= (track[top] + np.quantile(track, 0.25)) / 2, top)
    start_s, end_s = (float(frames[place + width // 2]) * FRAME_S for place in (first, end - 1))
    return Peak(float(track[top]), start_s, end_s + FRAME_S)


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(power + 1e-9))


def centred(values: Array, step: int, width: int) -> Array:
    """A window about each `step` values, with zeros beyond the ends."""
    return sliding_window_view(np.pad(values, ((width - step) // 2, width)), width)[: len(values) : step]
