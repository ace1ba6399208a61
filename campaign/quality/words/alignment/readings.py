"""The ways in which a written English word may be read aloud, as bare letters."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, product

from num2words import num2words  # type: ignore[import-untyped]

from campaign.quality.words.differences import word_set
from campaign.quality.words.english import other_spellings
from campaign.quality.words.notation import MONTHS, is_notation
from campaign.quality.words.tokens import Tokenizer
from campaign.quality.words.units import CURRENCY_SIGNS, is_money

ENGLISH = Tokenizer("en", by_character=False)
_LETTER_NAMES = dict(
    zip(
        "abcdefghijklmnopqrstuvwxyz",
        "a be see dee e ef gee aitch i jay kay el em en o pee cue ar es tee you vee doubleyou ex why zee".split(),  # noqa: SIM905
        strict=True,
    )
)
_MARK_NAMES = {".": "dot", "@": "at", "_": "underscore", "/": "slash", ":": "colon", "-": "dash"}
_PLAIN = re.compile(r"[A-Za-z]?[a-z]*(?:['\u2019-][a-z]+)*")
PUNCTUATION = "\"'\u2018\u2019\u201c\u201d()[]*.,;:!?\u2026\u2013\u2014"
_NUMBER = re.compile(r"(?P<whole>\d{1,15})(?:(?P<decimals>(?:\.\d{1,15})+)|(?P<ending>st|nd|rd|th|s))?")
_SIGNS = "".join(CURRENCY_SIGNS)
_SIGN_FIRST = re.compile(rf"(?P<before>[^{_SIGNS}]*)(?P<sign>[{_SIGNS}])(?P<amount>\d[^{_SIGNS}]*)(?P<rest>.*)")
_MONTH_NAMES = {*MONTHS, *(month[:3] for month in MONTHS)}
_AUXILIARIES = word_set("is are was were do does did has have had could would should must need")
_OPPOSITES = {"ever": "never", "either": "neither", "or": "nor", "with": "without", "can": "cant", "will": "wont"}
_OPPOSITES |= {word: f"{word}nt" for word in _AUXILIARIES}
_OPPOSITES |= {negated: word for word, negated in _OPPOSITES.items()} | {"cannot": "can", "not": "", "no": ""}
_SHORTEST_STEM = 4  # letters
_MOST_READINGS = 60


def letters_of(text: str) -> str:
    """Only the letters from a to z, without accents."""
    return re.sub("[^a-z]", "", unicodedata.normalize("NFKD", text.casefold()))


def is_plain(word: str) -> bool:
    """Whether it is read as it is spelt, unlike a number, a symbol, an abbreviation or an address."""
    bare = word.strip(PUNCTUATION)
    may_be_short = re.fullmatch(r"[A-Z][a-z]{0,3}\.,?", word) or not re.search("[aeiouy]", bare.lower())
    return bool(_PLAIN.fullmatch(bare)) and not may_be_short


def readings_of(words: list[str]) -> list[list[str]]:
    """For each word, the right readings that are known, the likeliest first. None of them changes its meaning."""
    is_month = [letters_of(word) in _MONTH_NAMES for word in words]
    return [_readings(word, is_by_a_month=any(is_month[max(0, at - 1) : at + 2])) for at, word in enumerate(words)]


def misreadings_of(word: str) -> list[str]:
    """An amount of money read from left to right, as "dollar forty-five" for "$45". Nothing for any other word."""
    if not (found := _SIGN_FIRST.search(word)):
        return []
    before, amount = (_readings(part, is_by_a_month=False) for part in (found["before"], found["amount"]))
    rest = ["", *misreadings_of(found["rest"])] if found["rest"] else [""]
    name = CURRENCY_SIGNS[found["sign"]]
    return list(map(letters_of, _in_turn([before, [name.removesuffix("s"), name], amount, rest])))


def opposite_of(letters: str) -> str | None:
    """A word with its negation put in or taken out, where that takes only a sound or two."""
    if letters in _OPPOSITES or len(stem := letters.removeprefix("un")) < _SHORTEST_STEM:
        return _OPPOSITES.get(letters)
    return f"un{letters}" if stem == letters else stem


@lru_cache(maxsize=4096)
def _readings(word: str, *, is_by_a_month: bool) -> list[str]:
    bare = word.strip(PUNCTUATION)
    if is_plain(word):
        return [letters_of(bare), *_long_forms(word)]
    found = list(_in_turn(map(_piece_readings, pieces))) if (pieces := _pieces(bare)) else []
    for order in _orders(ENGLISH.normalised(word)):
        found += _in_turn(map(_word_readings, order))
    if is_by_a_month and re.fullmatch(r"\d\d?(st|nd|rd|th)?", bare):
        day = num2words(re.sub(r"\D", "", bare), to="ordinal")
        found += [day, f"the {day}", f"the {day} of"]
    return list(dict.fromkeys(map(letters_of, found or [bare])))


def _long_forms(word: str) -> list[str]:
    """What a word like "approx" or "Prof" is short for."""
    short = letters_of(word)
    forms = (letters_of(form) for each in ENGLISH.normalised(word) if each.isalpha() for form in _word_readings(each))
    return [form for form in forms if "'" not in word and form[:2] == short[:2] and len(form) >= len(short) + 3]


def _pieces(word: str) -> list[str]:
    """The runs of letters, the numbers and the marks of a word that may be read from left to right. Else nothing."""
    pieces = re.findall(r"[A-Za-z]+|\d+(?:\.\d+)*|.", word)
    is_literal = re.fullmatch(r"[A-Za-z][\w.@/:-]*|\d+(\.\d+)+|\d\d?:\d\d", word, re.ASCII)
    return pieces if is_literal else []


def _in_turn(choices: Iterable[Iterable[str]]) -> Iterator[str]:
    """The texts that take one from each list of choices."""
    return islice(map(" ".join, product(*choices)), _MOST_READINGS)


def _orders(words: list[str]) -> Iterator[list[str]]:
    """The normalised words, and the other orders in which an amount of money is said."""
    yield words
    if len(words) == 2 and is_money(words[1]):
        amount, currency = words
        if currency == "rupees":  # as is usual in India
            yield [currency, amount]
        if found := re.fullmatch(r"(\d+)\.(\d\d?)", amount):
            cents = str(int(found[2].ljust(2, "0")))
            small = "pence" if currency == "pounds" else "cents"
            for ending in ([cents], [cents, small], ["and", cents, small]):
                yield [found[1], currency, *ending]


def _word_readings(word: str) -> list[str]:
    """The readings of a normalised word."""
    if _NUMBER.fullmatch(word):
        return _in_words(word)
    runs = [[word], *other_spellings(word)]
    return [reading for run in runs if not any(map(is_notation, run)) for reading in _in_turn(map(_in_words, run))]


def _piece_readings(piece: str) -> list[str]:
    if piece in _MARK_NAMES:
        return ["", _MARK_NAMES[piece]]
    if not piece.isalpha():
        return _in_words(piece)
    return [piece, " ".join(_LETTER_NAMES[letter] for letter in piece.lower())]


def _in_words(word: str) -> list[str]:
    """A number in digits, written out in each usual way. Any other word stays as it is."""
    if not (number := _NUMBER.fullmatch(word)):
        return [word]
    whole = number["whole"]
    if number["ending"] == "s":
        return [re.sub("y$", "ie", reading) + "s" for reading in _whole_number(whole)]
    if number["ending"]:
        return [num2words(whole, to="ordinal")]
    if not number["decimals"]:
        return _whole_number(whole)
    parts = ([f"point {digits}" for digits in _digit_by_digit(part)] for part in number["decimals"].split(".") if part)
    return list(_in_turn([["zero", "", "o", "nought"] if whole == "0" else _whole_number(whole), *parts]))


def _whole_number(digits: str) -> list[str]:
    cardinal = num2words(digits)
    if digits.startswith("0"):
        return [*_digit_by_digit(digits), *([f"zero {cardinal}", f"o {cardinal}"] if len(digits) == 2 else [])]
    found = [cardinal.replace(" and ", " "), cardinal]
    found += [re.sub("^one(?= )", "a", reading) for reading in found]
    if len(digits) in (3, 4) and not digits.endswith("000"):  # as a year or a room is read
        first, last = num2words(digits[:-2]), digits[-2:]
        endings = [] if last == "00" else _whole_number(last)
        found += [f"{first} {ending}" for ending in endings or ["hundred"]]
        found += [f"{first} hundred {num2words(last)}"] if endings else []
    return [*found, *_digit_by_digit(digits)] if len(digits) > 2 else found


def _digit_by_digit(digits: str) -> list[str]:
    spelt = " ".join(map(num2words, digits))
    return [spelt, spelt.replace("zero", "o")]
