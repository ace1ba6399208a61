"""The places where what was heard differs from the text, each with the words around it."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

# No recogniser can tell these apart by sound.
_HOMOPHONES = {
    "know": "no",
    "knot": "not",
    "nun": "none",
    "mourning": "morning",
    "weak": "week",
    "our": "hour",
    "won": "1",
    "to": "2",
    "too": "2",
    "for": "4",
    "fore": "4",
    "ate": "8",
    "ones": "once",
    "pear": "pair",
}


class WordRange(NamedTuple):
    """Some words of a text, or an empty place between two of them."""

    whole: list[str]
    start: int
    end: int

    @property
    def words(self) -> list[str]:
        return self.whole[self.start : self.end]

    def before(self, count: int) -> list[str]:
        return self.whole[max(0, self.start - count) : self.start]

    def after(self, count: int) -> list[str]:
        return self.whole[self.end : self.end + count]

    def widened(self, count: int) -> list[str]:
        """Its words, with `count` more on either side."""
        return [*self.before(count), *self.words, *self.after(count)]


class WordDifference(NamedTuple):
    """A stretch of the text, and what was heard in its place."""

    op: Literal["equal", "replace", "delete", "insert"]
    written: WordRange
    said: WordRange

    @property
    def words(self) -> tuple[list[str], list[str]]:
        return self.written.words, self.said.words


def align(written: list[str], said: list[str]) -> list[WordDifference]:
    """Lines the two up from start to end, with the stretches that are equal too.

    The longest runs are matched first. The fewest edits would scatter a lost sentence wherever a "the" matches.
    """
    steps = SequenceMatcher(None, written, said, autojunk=False).get_opcodes()
    return [WordDifference(op, WordRange(written, a, b), WordRange(said, c, d)) for op, a, b, c, d in steps]


def unshared_words(written: Sequence[str], said: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each side without the words that the other side has too, or has an English homophone of."""
    return _words_beyond(written, said), _words_beyond(said, written)


def _words_beyond(words: Sequence[str], others: Sequence[str]) -> list[str]:
    unmatched = Counter(_HOMOPHONES.get(word, word) for word in others)
    left = []
    for word in words:
        sound = _HOMOPHONES.get(word, word)
        unmatched[sound] -= 1
        if unmatched[sound] < 0:
            left.append(word)
    return left


def differ_only_in_spaces(written: Sequence[str], said: Sequence[str]) -> bool:
    return "".join(written) == "".join(said)


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
