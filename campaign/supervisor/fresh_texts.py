"""Texts that no cache has seen, made from the corpus so that they keep its language, its length and its fields.

A server may cache whole texts or single sentences, ignore case and punctuation, and outlive a run. So one word of
every sentence is exchanged for another of the corpus, by a choice that is new in each run.
"""

import itertools
import random
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from campaign.corpora.corpus import Case
from campaign.corpora.ssml import envelope_of
from campaign.speech.directions import without_directions

_SENTENCE_END = re.compile(r"(?<=[.!?\u2026\u0964\u061f]\s)|(?<=[\u3002\uff01\uff1f\n])")
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where two characters stand in for a word
_PIECE = re.compile(  # markup and placeholders are one piece each, and so never a word
    rf"<[^<>]*>|\[[^\[\]]*\](?:\([^()]*\))?|\([^()]{{0,30}}\)|\{{[^{{}}]*\}}|&\w+;|[{_UNSPACED}]{{1,2}}"
    rf"|[^\s<\[({{{_UNSPACED}]+?(?=[.,!?;:]*(?:[\s<\[({{{_UNSPACED}]|$))|.",
    re.DOTALL,
)
_NOTATION = re.compile(r"[\d@/\\_%&#=+<>]|[A-Z]{2}|\w\.\w")
_TRIES = 12  # at exchanging words, before a number is added instead
_LEAST_INSIDE = 64  # characters, that an SSML envelope leaves to the words
_SEEN_BITS = 2**25  # a night's soak fills few of them, and a collision only costs another try


class FreshTexts:
    """An endless supply for one run. No sentence comes twice, and none is the corpus's own."""

    def __init__(self, cases: Sequence[Case], seed: int | None = None) -> None:
        self._cases, self._random = cases, random.Random(seed)
        self._seen = bytearray(_SEEN_BITS // 8)
        words: dict[str | None, set[str]] = defaultdict(set)
        for case in cases:
            for sentence in _SENTENCE_END.split(case.text):
                self._is_new(sentence)
            words[case.language].update(filter(_is_word, _PIECE.findall(case.text)))
        self._words = {language: _by_length(found) for language, found in words.items()}

    def like(self, case: Case) -> Case:
        """This case, with its id and fields, and a new text of nearly the same length."""
        return case.model_copy(update={"text": self._renewed(case.text, case.language)})

    def of_length(self, characters: int, *, punctuated: bool = True, like: Case | None = None) -> Case:
        """A case with a new text that ends within a word of so many characters, and has no more.

        It has the id and the fields of `like`, and starts as that does. Without one, they are the longest case's.
        It also has that case's SSML envelope, which only a short text has on top of its length.
        """
        model = like or max(self._cases, key=lambda case: len(case.text))
        envelope, text = envelope_of(model.text), ""
        characters = max(characters - envelope.characters, min(characters, _LEAST_INSIDE))
        for part in self._sentences(model.language, like):
            room = characters - len(text)
            is_last = len(part) >= room and punctuated  # it is cut first, or its new word might be cut off
            new = self._renewed(_cut(part, room, full_stop=True) if is_last else part, model.language)
            text += f"{new if punctuated else _unpunctuated(new) or new} "
            if is_last or len(text) >= characters:
                break
        return model.model_copy(update={"text": envelope.around(_cut(text.rstrip(), characters, full_stop=punctuated))})

    def led_by_a_word(self, case: Case) -> Case:
        """This case with a short word before its text, which makes it new to a cache and leaves the rest as it was."""
        words, opening = self._words[case.language], envelope_of(case.text).opening
        for _ in range(_TRIES if words else 0):
            if self._is_new(text := f"{opening}{self._another('And', words)} {case.text.removeprefix(opening)}"):
                return case.model_copy(update={"text": text})
        return case.model_copy(update={"text": self._numbered(case.text)})

    def _sentences(self, language: str | None, first: Case | None) -> Iterator[str]:
        """The texts in this language, without directions, as two SSML documents cannot be joined.

        They are of plain words where enough cases are, as numbers and symbols vary in how long they take to say.
        """
        cases = [case for case in self._cases if case.language == language]
        plain = [case for case in cases if not _NOTATION.search(without_directions(case.text))]
        cases = plain if 3 * len(plain) >= len(cases) else cases
        for case in itertools.chain(filter(None, [first]), itertools.cycle(self._random.sample(cases, len(cases)))):
            text = " ".join(without_directions(case.text).split()) or case.text
            yield text if unicodedata.category(text[-1])[0] == "P" else f"{text}."

    def _renewed(self, text: str, language: str | None) -> str:
        return "".join(self._changed(sentence, language) for sentence in _SENTENCE_END.split(text))

    def _changed(self, sentence: str, language: str | None) -> str:
        pieces = _PIECE.findall(sentence)
        places = [place for place, piece in enumerate(pieces) if _is_word(piece)]
        words = self._words[language]
        for _ in range(_TRIES if places and words else 0):
            place = self._random.choice(places)
            pieces[place] = self._another(pieces[place], words)
            if self._is_new("".join(pieces)):
                return "".join(pieces)
        return self._numbered(sentence)

    def _another(self, word: str, words: dict[int, list[str]]) -> str:
        """A word of about the same length."""
        lengths = sorted(words, key=lambda length: abs(length - len(word)))[:3]
        other = self._random.choice(words[self._random.choice(lengths)])
        return other.capitalize() if word.istitle() else other

    def _numbered(self, sentence: str) -> str:
        """The sentence with a number before its first word, for a corpus that has too few words to exchange."""
        pieces = _PIECE.findall(sentence)
        spoken = [place for place, piece in enumerate(pieces) if piece[0].isalnum()]
        if not spoken:
            return sentence
        before, after = "".join(pieces[: spoken[0]]), "".join(pieces[spoken[0] :])
        largest = 100
        while not self._is_new(numbered := f"{before}{self._random.randrange(largest)} {after}") and largest < 10**12:
            largest *= 10
        return numbered

    def _is_new(self, sentence: str) -> bool:
        """Whether a sentence with these letters and digits has yet to be seen. It is seen from now on."""
        letters = "".join(filter(str.isalnum, sentence)).casefold()
        byte, bit = divmod(zlib.crc32(letters.encode(errors="replace")) % _SEEN_BITS, 8)
        was_seen = self._seen[byte] >> bit & 1
        self._seen[byte] |= 1 << bit
        return not was_seen


def _is_word(piece: str) -> bool:
    return all(unicodedata.category(character)[0] in "LM" for character in piece)


def _by_length(words: set[str]) -> dict[int, list[str]]:
    """The words to choose from. Names and acronyms are left out if there are others, as they are hard to transcribe."""
    plain = [word for word in words if word == word.lower()] or words
    return {length: list(group) for length, group in itertools.groupby(sorted(sorted(plain), key=len), key=len)}


def _unpunctuated(text: str) -> str:
    """The text without the marks at which a server could split it. Those inside "it's" and "2.5" stay."""
    marks = re.escape("".join(c for c in set(text) if unicodedata.category(c)[0] == "P" and c not in "%&@#"))
    if not marks:
        return text
    inside = rf"[^\W{_UNSPACED}]"
    return " ".join(re.sub(rf"(?<!{inside})[{marks}]|[{marks}](?!{inside})", " ", text).split())


def _cut(text: str, characters: int, *, full_stop: bool) -> str:
    """At most so many characters from the start of a text, ending with a whole word where it has spaces."""
    if len(text) <= characters:
        return text
    room = max(1, characters - full_stop)
    space = text.rfind(" ", max(1, room - 30), room + 1)
    start = text[: space if space > 0 else room].rstrip(",;:- ") or text[:room]
    return f"{start}." if full_stop and len(start) < characters and start[-1].isalnum() else start
