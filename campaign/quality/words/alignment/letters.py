"""Reads a CTC model's output: the letters that it finds likeliest, and how badly any others fit."""

from functools import cached_property

import numpy as np

from campaign.quality.acoustic.wav2vec2 import FRAME_S, LETTERS, Floats

_ALPHABET = "abcdefghijklmnopqrstuvwxyz"
_SILENT = [column for column, letter in enumerate(LETTERS) if letter not in _ALPHABET]
_SPOKEN = [LETTERS.index(letter) for letter in _ALPHABET]
_BLANK = len(_ALPHABET)
_WORST_MISFIT = 1000.0  # of letters that have no room in the frames
_MOST_USUAL_ENTROPY = 6.0  # so that a clip of nothing but babble does not excuse itself


class HeardLetters:
    """The letters of a clip. Spaces count for nothing, as speech has none."""

    def __init__(self, log_probs: Floats) -> None:
        blank = np.logaddexp.reduce(log_probs[:, _SILENT], axis=1)
        merged = np.column_stack([log_probs[:, _SPOKEN], blank])
        self._costs = merged.max(axis=1, keepdims=True) - merged
        self._is_space = log_probs.argmax(axis=1) == LETTERS.index(" ")
        self._entropy = -(np.exp(log_probs) * log_probs).sum(axis=1)
        best = merged.argmax(axis=1)
        is_letter = best != _BLANK
        self._starts: list[int] = np.flatnonzero(is_letter & (np.diff(best, prepend=_BLANK) != 0)).tolist()
        self._ends: list[int] = (np.flatnonzero(is_letter & (np.diff(best, append=_BLANK) != 0)) + 1).tolist()
        self.text = "".join(_ALPHABET[best[frame]] for frame in self._starts)

    def time_of(self, start: int, end: int) -> tuple[float, float]:
        """When some of the letters begin and end, in seconds. For none, the time between their neighbours."""
        if start >= end:
            return self.time_around(start, start)
        return round(self._starts[start] * FRAME_S, 2), round(self._ends[end - 1] * FRAME_S, 2)

    def time_around(self, start: int, end: int) -> tuple[float, float]:
        """The time of some letters, with the pauses on either side."""
        first, last = self._frames_around(start, end)
        return round(first * FRAME_S, 2), round(last * FRAME_S, 2)

    def spelt(self, start: int, end: int) -> str:
        """Some of the letters, with the model's spaces between them."""
        letters = (
            (" " if at > start and self._is_space[self._ends[at - 1] : self._starts[at]].any() else "") + self.text[at]
            for at in range(start, end)
        )
        return "".join(letters)

    def misfit(self, letters: str, start: int, end: int) -> float:
        """How much less likely `letters` are than those that were heard from `start` to `end`, in nats.

        It is the cost of their best alignment to all the frames between the heard letters on either side.
        """
        first, last = self._frames_around(start, end)
        states = np.full(2 * len(letters) + 1, _BLANK)
        states[1::2] = [_ALPHABET.index(letter) for letter in letters]
        skip_cost = np.where(states != np.roll(states, 2), 0, np.inf)  # only between two different letters
        best = np.full(len(states) + 2, np.inf)  # with two places before the first state
        best[2] = 0
        for costs in self._costs[first:last]:
            best[2:] = np.minimum(np.minimum(best[2:], best[1:-1]), best[:-2] + skip_cost) + costs[states]
        return min(float(best[-2:].min()), _WORST_MISFIT)

    def entropy(self, start: int, end: int) -> float:
        """How much less sure than usual the model is of some letters, in their least certain half second."""
        first, last = self._frames_around(start, end)
        return max(0.0, float(_by_half_second(self._entropy[first:last]).max()) - self._usual_entropy)

    @cached_property
    def _usual_entropy(self) -> float:
        """The model is never quite sure of a voice unlike those it learnt from, such as a formant synthesiser's."""
        by_letter = _by_half_second(self._entropy)[self._ends]
        return min(float(np.quantile(by_letter, 0.25)), _MOST_USUAL_ENTROPY) if self.text else 0.0

    def _frames_around(self, start: int, end: int) -> tuple[int, int]:
        return self._ends[start - 1] if start else 0, self._starts[end] if end < len(self.text) else len(self._costs)


def _by_half_second(values: Floats) -> Floats:
    return np.convolve([0, *values], np.ones(round(0.5 / FRAME_S)))
