"""A text as the units that are counted and compared: words, or characters where a language has no spaces."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from whisper_normalizer.basic import BasicTextNormalizer  # type: ignore[import-untyped]
from whisper_normalizer.english import EnglishTextNormalizer  # type: ignore[import-untyped]

from campaign.arms.corpus import Case
from campaign.speech.pace import MARKUP

_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "km", "my", "bo"}
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_ALIASES = {"english": "en", "eng": "en", "chinese": "zh", "mandarin": "zh", "cmn": "zh", "japanese": "ja"}
# Whisper's normaliser drops whatever is in brackets, and knows only the straight apostrophe.
_SPOKEN = str.maketrans(dict.fromkeys("()[]<>", " ") | dict.fromkeys("\u2018\u2019\u02bc", "'"))
# Spellings of one sound that it would leave unlike, and a sign that it would drop.
_RESPELT = (
    (re.compile(r"(?i)\b(can)(not)\b"), r"\1 \2"),
    (re.compile(r"(?i)(?<=\d) ?([ap])\.? ?m\b"), r" \1m"),
    (re.compile(r"(?i)(?<=\d):00\b| o'clock\b"), ""),
    (re.compile(r"(?<!\S)\.(?=\d)"), "0."),
    (re.compile(r"(?<!\S)[-\u2212](?=\d)"), "minus "),
)
_SPELT_DIGIT = re.compile(r"(?<=[$£€¢.-])one\b|\bone(?=%|\.\d)")  # it makes "one.5" of 1.5
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"'\u2019\u201d]*\s+|(?<=[\u3002\uff01\uff1f])|\n")
_english, _any_language = cache(EnglishTextNormalizer), BasicTextNormalizer(preserve_marks=True)


def language_of(case: Case) -> str | None:
    """`en` for `en-GB`, `EN_us` or `English`."""
    code = re.split("[-_ ]", case.language.lower())[0] if case.language else None
    return _ALIASES.get(code, code) if code else None


class Reading(NamedTuple):
    """How one case's text, and what was heard of it, are split."""

    language: str | None
    by_character: bool

    @property
    def english(self) -> bool:
        return self.language == "en" and not self.by_character

    @classmethod
    def of(cls, case: Case) -> "Reading":
        language, letters = language_of(case), [character for character in case.text if character.isalpha()]
        unspaced = sum(unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS) for letter in letters)
        by_character = language in _UNSPACED_LANGUAGES or 3 * unspaced > len(letters)
        looks_english = sum(map(str.isascii, letters)) >= 0.9 * len(letters)
        return cls(language or ("en" if looks_english else None), by_character)

    def plain(self, text: str) -> list[str]:
        """Without letter case and punctuation, and otherwise as written."""
        text = unicodedata.normalize("NFC", MARKUP.sub(" ", text)).casefold()
        return self._split("".join(c for c in text if not unicodedata.category(c).startswith("P")))

    def normalised(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFKC", MARKUP.sub(" ", text)).translate(_SPOKEN)
        if self.english:
            for pattern, spelling in _RESPELT:
                text = pattern.sub(spelling, text)
            try:
                text = _SPELT_DIGIT.sub("1", _english()(text))
            except (ValueError, AssertionError, ArithmeticError):  # its number parser, on a number that is none
                text = _any_language(text)
            return [word for word in (word.rstrip(".") for word in text.split()) if any(map(str.isalnum, word))]
        return self._split(_any_language(text))

    def sentences(self, text: str) -> list[list[str]]:
        return [self.normalised(sentence) for sentence in _SENTENCE_END.split(text)]

    def joined(self, units: list[str]) -> str:
        return ("" if self.by_character else " ").join(units)

    def _split(self, text: str) -> list[str]:
        return list("".join(text.split())) if self.by_character else text.split()
