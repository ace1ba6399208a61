"""How long a text can take to say, from the quickest reading of each character to the slowest."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

from campaign.speech.directions import without_directions, without_unheard_asides

# Piper's voices say 12 to 17 letters a second.
_QUICKEST_LETTERS_PER_S, _SLOWEST_LETTERS_PER_S = 24, 6
_QUICK_SLACK_S, _SLOW_SLACK_S = 0.4, 2.5  # a word or two can be very brief, or be set in pauses
_SYLLABIC = {"CJK": (2.5, 3.5), "HIRAGANA": (1.5, 2), "KATAKANA": (1.5, 2), "HANGUL": (2, 3), "ETHIOPIC": (1.5, 2.5)}
_SYLLABLE = re.compile(r"(?i)(?!e[ds]?\b)[aeiouy]+|\b[^aeiouy\W]+e[ds]?\b")


def spoken_letters(words: str) -> int:
    """The length of plain English words in letters, of which half is reckoned from their syllables."""
    return sum(map(str.isalpha, words)) // 2 + 2 * len(_SYLLABLE.findall(words))


def plausible_duration(text: str) -> tuple[float, float]:
    """The least and the most seconds that it can take to say a text."""
    text = unicodedata.normalize("NFC", text)
    said = without_directions(without_unheard_asides(text, heard=""))
    said = re.sub(r"(.)\1{2,}", r"\1\1", said)  # "1000000" and "sooooo" are quickly said
    fewest = sum(_in_letters(character)[0] * count for character, count in Counter(said).items())
    most = sum(_in_letters(character)[1] * count for character, count in Counter(text).items())
    return fewest / _QUICKEST_LETTERS_PER_S - _QUICK_SLACK_S, most / _SLOWEST_LETTERS_PER_S + _SLOW_SLACK_S


@lru_cache(maxsize=4096)
def _in_letters(character: str) -> tuple[float, float]:
    """The least and the most that a character is worth, in letters of a spoken word."""
    category = unicodedata.category(character)
    if category[0] == "N":
        return 2, 8  # "seven hundred and"
    if category == "Lu":
        return 1, 2.5  # it may be spelled out
    if category[0] == "L":
        script = unicodedata.name(character, "").partition(" ")[0]
        return _SYLLABIC.get(script, (1, 1.5 if category == "Lo" else 1))  # many such scripts write no vowels
    if category[0] == "S" or character in "%&@#/\\_*":
        return 0, 6  # it may be read by its name
    return 0, {"P": 2, "M": 1}.get(category[0], 0)
