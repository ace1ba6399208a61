"""A text as the units that are counted and compared: words, or characters where a language has no spaces."""

import re
import unicodedata
from itertools import zip_longest
from typing import NamedTuple

from campaign.corpora.corpus import Case
from campaign.corpora.languages import language_code
from campaign.quality.words import european
from campaign.quality.words.english import english_words
from campaign.quality.words.notation import NOTATION
from campaign.quality.words.units import COMPARISON_SIGNS, FOOT_MARK, INCH_MARK, UNIT_SIGNS
from campaign.speech.directions import without_directions

_UNSPACED_LANGUAGES = {"zh", "yue", "ja", "th", "lo", "km", "my", "bo"}
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_DECIMAL_COMMA_LANGUAGES = {"de", "fr", "it", "pt", "nl", "pl", "cs", "ru", "uk", "tr", "sv", "da", "fi", "nb", "no"}
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'") | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-") | {"\u2044": "/"}
)
_FRACTION_SIGN = re.compile(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])")  # 2½ is not 21/2
_POWER = re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070-\u207b])")  # nor is 10² 102
_THIN_SPACE_IN_A_NUMBER = re.compile(r"(?<=\d)[\u2009\u202f](?=\d{3}(?!\d))")
_SIGNS = "".join(UNIT_SIGNS)
_COMPARISON = f"[{''.join(sorted(COMPARISON_SIGNS))}]"
_FIGURE = re.compile(
    rf"({NOTATION}|(?:(?<![0-9a-z])-)?\d+(?:\.\d+)*|[{_SIGNS}]|(?<![a-z]){_COMPARISON}(?= ?\d)|(?:(?<=\d)|(?<=\d ))\+)"
)
_SIGN_BEFORE_ITS_NUMBER = re.compile(rf"(?<!\d )(?<!\d)([{_SIGNS}]) ?(\d+(?:\.\d+)?)")
# Each mark, with the quotation marks that are typed for it, and those that open a quotation which they may close.
_QUOTES_FOR_MARKS = (
    (INCH_MARK, re.compile(r"""(?P<opening>[\u201c\u201e]|(?<![^\s(\[])"(?=\S))|["\u201d]""")),
    (FOOT_MARK, re.compile(r"(?P<opening>\u2018|(?<![^\s(\[])'(?=\S)(?!\d\ds?\b(?!')))|['\u2019](?![^\W\d])")),
)
# In the plain count, a mark that is part of a number stays in some form, and "6:45" is "6.45".
_MEANINGFUL = re.compile(rf"((?<=\d)[-/.](?=\d)|(?<!\w)-(?=[^\w\s]?\d)|[%\u2030{FOOT_MARK}{INCH_MARK}])")
_SENTENCE_END = re.compile(r"(?<=[.!?])[\"'\u2019\u201d]*\s+|(?<=[\u061f\u06d4\u0964\u0965\u3002\uff01\uff1f])|\n")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|<[^<>]*>")


def language_of(case: Case) -> str | None:
    """The code of a case's language: `en` for `en-GB`, `eng` or `English`. None if it names none that is known."""
    return language_code(case.language) if case.language else None


class Tokenizer(NamedTuple):
    """Splits one case's text, and what was heard of it, in the way that suits its language."""

    language: str | None
    by_character: bool

    @property
    def english(self) -> bool:
        return self.language == "en" and not self.by_character

    @classmethod
    def of(cls, case: Case) -> "Tokenizer":
        language = language_of(case)
        letters = [character for character in case.text if character.isalpha()]
        unspaced = sum(unicodedata.name(letter, "").startswith(_UNSPACED_SCRIPTS) for letter in letters)
        by_character = language in _UNSPACED_LANGUAGES or 3 * unspaced > len(letters)
        looks_english = not case.language and sum(map(str.isascii, letters)) >= 0.9 * len(letters)
        return cls(language or ("en" if looks_english else None), by_character)

    def plain(self, text: str) -> list[str]:
        """The units without letter case and punctuation, and otherwise as written."""
        text = re.sub(r"(?<=\d):(?=\d\d(?!\d))", ".", self._tidied(text).casefold())
        text = re.sub(r"(?<=\d)[^\w\s./%-]+(?=\d)", r" \g<0> ", text)
        pieces = [piece if at % 2 else _without("P", piece, "") for at, piece in enumerate(_MEANINGFUL.split(text))]
        return self._split("".join(pieces))

    def normalised(self, text: str) -> list[str]:
        """The units with one spelling for each thing that they say."""
        if self.english:
            return english_words(self._tidied(text))
        text = _SIGN_BEFORE_ITS_NUMBER.sub(r"\2\1", self._tidied(text).lower())
        if self.language in european.LANGUAGES:
            text = european.in_one_spelling(text, self.language)
        units: list[str] = []
        for at, piece in enumerate(_FIGURE.split(text.casefold())):
            is_figure = at % 2
            units += [piece] if is_figure else self._split(_without("PS", piece))
        return units

    def sentences_and_asides(self, text: str) -> list[list[str]]:
        """The parts whose loss is flagged however short they are: sentences, and what stands in brackets."""
        text = without_directions(text)
        return [self.normalised(part) for part in (*_SENTENCE_END.split(text), *_BRACKETED.findall(text))]

    def joined(self, units: list[str]) -> str:
        return ("" if self.by_character else " ").join(units)

    def _tidied(self, text: str) -> str:
        """The text without directions, with plain marks, and with each number ungrouped and with a decimal point."""
        text = with_measure_marks(without_directions(text))
        text = _THIN_SPACE_IN_A_NUMBER.sub("", text)
        text = _POWER.sub("^", _FRACTION_SIGN.sub(" ", text))
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS)
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)  # NFKC leaves other scripts' digits alone
        text = text.replace(2 * FOOT_MARK, INCH_MARK)  # which NFKC took apart
        # India also groups by two.
        grouped = rf"(?<![\d.,])[1-9]\d{{0,2}}(?:,\d\d(?=,))*(?:{self._thousands_mark}\d{{3}})+(?!\d)"
        text = re.sub(grouped, lambda found: re.sub(r"\D", "", found[0]), text)
        text = re.sub(r"(?<=\d),(?=\d)", ", " if self.english else ".", text)
        return re.sub(r"(?<![\w.])\.(?=\d)", "0.", text)

    @property
    def _thousands_mark(self) -> str:
        """A pattern for what stands between groups of three digits."""
        if self.language in _DECIMAL_COMMA_LANGUAGES:
            return "[. ]"
        return "(?:,| (?=000))" if self.english else "[.,]"

    def _split(self, text: str) -> list[str]:
        return list("".join(text.split())) if self.by_character else text.split()


def with_measure_marks(text: str) -> str:
    """The text with primes for the quotation marks that mean feet and inches, and with no other one after a digit."""
    text = re.sub(r"(?<=\d)''", INCH_MARK, text)
    for mark, quotes in _QUOTES_FOR_MARKS:
        text = _with_mark(text, mark, list(quotes.finditer(text)))
    return text


def _with_mark(text: str, mark: str, quotes: list[re.Match[str]]) -> str:
    characters = list(text)
    is_open = False
    for quote, following in zip_longest(quotes, quotes[1:]):
        at = quote.start()
        if quote["opening"] or not text[at - 1 : at].isnumeric():
            is_open = bool(quote["opening"])
        elif is_open and (not following or following["opening"]):  # nothing else is there to close the quotation
            characters[at], is_open = "", False
        else:
            characters[at] = mark
    return "".join(characters)


def _without(categories: str, text: str, filling: str = " ") -> str:
    """Replaces the characters of these Unicode categories: P for punctuation, and S for symbols."""
    return "".join(filling if unicodedata.category(character)[0] in categories else character for character in text)
