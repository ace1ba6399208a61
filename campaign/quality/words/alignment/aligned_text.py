"""Lines a text's words up with the letters that were heard."""

from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from campaign.quality.words.alignment.letters import HeardLetters
from campaign.quality.words.alignment.readings import misreadings_of, readings_of

_SHORTEST_MATCH = 3  # letters in a row; fewer match by chance
_LEAST_SHIFT = 4  # letters


class Span(NamedTuple):
    """The text's words from `first` up to `last`, and the letters heard for them, from `start` up to `end`."""

    first: int
    last: int
    start: int
    end: int


_START = Span(0, 0, 0, 0)


class AlignedText:
    """A text against its audio. An *anchor* is a word that was heard letter for letter. Between them lie *gaps*."""

    def __init__(self, words: list[str], heard: HeardLetters) -> None:
        self.words, self.heard = words, heard
        self.right = readings_of(words)
        self.choices = choices = [each + misreadings_of(word) for word, each in zip(words, self.right, strict=True)]
        self.spoken = [each[0] for each in choices]  # as bare letters
        self._anchors = self._find_anchors()
        for gap in self.gaps():
            span = self.around(gap.first, gap.last)  # as "etc" is an anchor in "et cetera"
            self.spoken[span.first : span.last] = closest_readings(choices[span.first : span.last], self.letters(span))
        self._anchors = self._find_anchors()
        gaps = pairwise(self._between_anchors())
        self._anchors = [each for each, sides in zip(self._anchors, gaps, strict=True) if not self._is_astray(*sides)]

    def letters(self, span: Span) -> str:
        return self.heard.text[span.start : span.end]

    def length(self, first: int, last: int) -> int:
        """How many letters these words are read with."""
        return sum(map(len, self.spoken[first:last]))

    def gaps(self) -> list[Span]:
        """The stretches in which the letters are not the text's."""
        return [
            gap for gap in self._between_anchors() if self.letters(gap) != "".join(self.spoken[gap.first : gap.last])
        ]

    def around(self, first: int, last: int) -> Span:
        """These words, widened until an anchor or the clip's edge is at either end."""
        before, after = self._anchors_around(first, last)
        return Span(before.first, after.last, before.start, after.end)

    def misfit(self, spoken: list[str], span: Span) -> float:
        return self.heard.misfit("".join(spoken), span.start, span.end)

    def time_between(self, first: int, last: int) -> tuple[float, float]:
        """The time of these words, and of any gap that they touch. Where letters are missing, the pauses count too."""
        before, after = self._anchors_around(first, last)
        is_short = after.start - before.end < self.length(before.last, after.first)
        return (self.heard.time_around if is_short else self.heard.time_of)(before.end, after.start)

    def times(self) -> list[tuple[float, float]]:
        """When each word starts and ends. The words of a gap share its time by their lengths."""
        times: list[tuple[float, float]] = []
        for span in sorted((*self._anchors, *self._between_anchors())):
            start_s, end_s = self.heard.time_of(span.start, span.end)
            edges = [0, *accumulate(map(len, self.spoken[span.first : span.last]))]
            edges_s = [round(start_s + (end_s - start_s) * edge / max(1, edges[-1]), 2) for edge in edges]
            times += pairwise(edges_s)
        return times

    @property
    def _end(self) -> Span:
        return Span(len(self.words), len(self.words), len(self.heard.text), len(self.heard.text))

    def _anchors_around(self, first: int, last: int) -> tuple[Span, Span]:
        before, after = (bisect_left(self._anchors, word, key=lambda anchor: anchor.first) for word in (first, last))
        return self._anchors[before - 1] if before else _START, [*self._anchors[after : after + 1], self._end][0]

    def _between_anchors(self) -> Iterator[Span]:
        for before, after in zip([_START, *self._anchors], [*self._anchors, self._end], strict=True):
            yield Span(before.last, after.first, before.end, after.start)

    def _is_astray(self, before: Span, after: Span) -> bool:
        """Whether the anchor between two gaps is a short word that was found in the wrong place.

        The letters that one side lacks are then too many on the other.
        """
        fewer, more = sorted(gap.end - gap.start - self.length(gap.first, gap.last) for gap in (before, after))
        return after.start - before.end <= _SHORTEST_MATCH and min(-fewer, more) >= _LEAST_SHIFT

    def _find_anchors(self) -> list[Span]:
        """The longest runs are matched first. The fewest edits would scatter a lost sentence over its neighbours."""
        matcher = SequenceMatcher(None, _runs("".join(self.spoken)), _runs(self.heard.text), autojunk=False)
        edges = [0, *accumulate(map(len, self.spoken))]
        anchors: list[Span] = []
        word = end = 0
        for written_at, heard_at, size in matcher.get_matching_blocks()[:-1]:
            while word < len(self.words) and edges[word + 1] < written_at + size + _SHORTEST_MATCH:
                start = heard_at + edges[word] - written_at
                if self.spoken[word] and start >= max(heard_at, end):
                    end = start + len(self.spoken[word])
                    anchors.append(Span(word, word + 1, start, end))
                word += 1
        return anchors


def closest_readings(choices: list[list[str]], letters: str) -> list[str]:
    """A reading of each word, chosen so that together they are most like these letters."""
    spoken = [readings[0] for readings in choices]
    for at, readings in 2 * list(enumerate(choices)):  # twice, as each choice depends on those after it
        if len(readings) > 1:
            before, after = "".join(spoken[:at]), "".join(spoken[at + 1 :])
            distances = [Levenshtein.distance(before + reading + after, letters) for reading in readings]
            spoken[at] = readings[distances.index(min(distances))]
    return spoken


def _runs(letters: str) -> list[str]:
    return [letters[at : at + _SHORTEST_MATCH] for at in range(len(letters) - _SHORTEST_MATCH + 1)]
