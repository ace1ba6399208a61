"""A text as the units that are counted and compared: words, or characters where a language has no spaces."""

import re
import unicodedata
from typing import NamedTuple

from campaign.corpora.corpus import Case
from campaign.corpora.languages import language_code
from campaign.quality.words import european
from campaign.quality.words.english import english_words
from campaign.quality.words.notation import NOTATION
from campaign.quality.words.units import CURRENCY_SIGNS
from campaign.speech.directions import without_directions

_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "km", "my", "bo"}
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_DECIMAL_COMMA_LANGUAGES = {"de", "fr", "it", "pt", "nl", "pl", "cs", "ru", "uk", "tr", "sv", "da", "fi", "nb", "no"}
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'") | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-") | {"\u2044": "/"}
)
_FRACTION_SIGN = re.compile(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])")  # 2½ is not 21/2
_POWER = re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070-\u207b])")  # nor is 10² 102
_SIGNS = "%°¢" + "".join(CURRENCY_SIGNS)
_FIGURE = re.compile(rf"({NOTATION}|(?:(?<![0-9a-z])-)?\d+(?:\.\d+)*|[{_SIGNS}])")
# In the plain count, a mark that is part of a number stays in some form, and "6:45" is "6.45".
_MEANINGFUL = re.compile(r"((?<=\d)[-/.](?=\d)|(?<!\w)-(?=[^\w\s]?\d)|[%\u2030])")
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"'\u2019\u201d]*\s+|(?<=[\u3002\uff01\uff1f])|\n")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|<[^<>]*>")


def language_of(case: Case) -> str | None:
    """`en` for `en-GB`, `eng` or `English`. None if the case names no language that is known."""
    return language_code(case.language) if case.language else None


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
        looks_english = not case.language and sum(map(str.isascii, letters)) >= 0.9 * len(letters)
        return cls(language or ("en" if looks_english else None), by_character)

    def plain(self, text: str) -> list[str]:
        """Without letter case and punctuation, and otherwise as written."""
        text = re.sub(r"(?<=\d):(?=\d\d(?!\d))", ".", self._tidied(text).casefold())
        pieces = _MEANINGFUL.split(re.sub(r"(?<=\d)[^\w\s./%-]+(?=\d)", r" \g<0> ", text))
        return self._split("".join(piece if at % 2 else _without("P", piece, "") for at, piece in enumerate(pieces)))

    def normalised(self, text: str) -> list[str]:
        if self.english:
            return english_words(self._tidied(text))
        text = re.sub(rf"(?<!\d )(?<!\d)([{_SIGNS}]) ?(\d+(?:\.\d+)?)", r"\2\1", self._tidied(text).lower())
        if self.language in european.LANGUAGES:
            text = european.in_one_spelling(text, self.language)
        pieces = enumerate(_FIGURE.split(text.casefold()))
        return [unit for at, piece in pieces for unit in ([piece] if at % 2 else self._split(_without("PS", piece)))]

    def wholes(self, text: str) -> list[list[str]]:
        """The parts whose loss is flagged however short they are: sentences, and what stands in brackets."""
        text = without_directions(text)
        return [self.normalised(part) for part in (*_SENTENCE_END.split(text), *_BRACKETED.findall(text))]

    def joined(self, units: list[str]) -> str:
        return ("" if self.by_character else " ").join(units)

    def _tidied(self, text: str) -> str:
        """Without directions, with plain marks, and with each number ungrouped and with a decimal point."""
        text = _POWER.sub("^", _FRACTION_SIGN.sub(" ", without_directions(text)))
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
        group = "[. ]" if self.language in _DECIMAL_COMMA_LANGUAGES else "," if self.english else "[.,]"
        grouped = rf"(?<![\d.,])[1-9]\d{{0,2}}(?:,\d\d(?=,))*(?:{group}\d{{3}})+(?!\d)"  # India also groups by two
        text = re.sub(grouped, lambda found: re.sub(r"\D", "", found[0]), text)
        text = re.sub(r"(?<=\d),(?=\d)", ", " if self.english else ".", text)
        return re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)

    def _split(self, text: str) -> list[str]:
        return list("".join(text.split())) if self.by_character else text.split()


def _without(categories: str, text: str, filling: str = " ") -> str:
    """`categories` are Unicode's: P for punctuation, and S for symbols."""
    return "".join(filling if unicodedata.category(character)[0] in categories else character for character in text)
