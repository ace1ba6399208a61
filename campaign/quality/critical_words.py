"""A case's own `critical_words`: each must be heard as often as the text has it, in any spelling of its sound."""

import re
from collections.abc import Iterator

from jellyfish import metaphone

from campaign.arms.corpus import Case
from campaign.quality.words import Reading

_SHORTEST_BY_SOUND = 6  # letters; Metaphone drops vowels, which are all that tells "left" from "lift"


def critical_words_of(case: Case) -> list[str]:
    """A list, or one text with separators, as a spreadsheet's cell holds it."""
    given = getattr(case, "critical_words", None)
    items = re.split(r"[;|]|(?<!\d),|,(?!\d)", given) if isinstance(given, str) else given
    words = (
        str(item).strip(" \t\"'[]") for item in (items if isinstance(items, list) else [items]) if item is not None
    )
    return list(dict.fromkeys(filter(None, words)))


def unheard_critical_words(case: Case, reading: Reading, said: list[str]) -> Iterator[str]:
    written = reading.normalised(case.text)
    for word in critical_words_of(case):
        if phrase := reading.normalised(word):
            needed = max(1, _occurrences(phrase, written, by_sound=False))
            if _occurrences(phrase, said, by_sound=reading.english) < needed:
                yield word


def _occurrences(phrase: list[str], units: list[str], *, by_sound: bool) -> int:
    """However the recogniser has split or joined its words."""
    target = "".join(phrase)
    sound = metaphone(target) if by_sound and target.isalpha() and len(target) >= _SHORTEST_BY_SOUND else None
    count = start = 0
    while start < len(units):
        for size in range(1, len(phrase) + 3):
            candidate = "".join(units[start : start + size])
            if candidate == target or (sound and metaphone(candidate) == sound):
                count, start = count + 1, start + size - 1
                break
        start += 1
    return count
