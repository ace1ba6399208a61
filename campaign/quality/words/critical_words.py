"""A case's own `critical_words`: each must be heard as often as the text has it."""

import re
from collections.abc import Iterator

from jellyfish import metaphone

from campaign.corpora.corpus import Case
from campaign.quality.words.tokens import Tokenizer

_SHORTEST_BY_SOUND = 6  # letters


def critical_words_of(case: Case) -> list[str]:
    """The case's critical words, from a list or from one text with separators, as a spreadsheet's cell holds it."""
    given = getattr(case, "critical_words", None)
    items = re.split(r"[;|]|(?<!\d),|,(?!\d)", given) if isinstance(given, str) else given
    if not isinstance(items, list):
        items = [items]
    words = (str(item).strip(" \t\"'[]") for item in items if item is not None)
    return list(dict.fromkeys(filter(None, words)))


def unheard_critical_words(case: Case, tokenizer: Tokenizer, said: list[str]) -> Iterator[str]:
    written = tokenizer.normalised(case.text)
    for word in critical_words_of(case):
        if not (phrase := tokenizer.normalised(word)):
            continue
        by_sound = tokenizer.english and _is_a_long_name(word)
        if any(_is_heard_too_seldom(form, written, said, by_sound=by_sound) for form in _as_written(phrase, written)):
            yield word


def _is_heard_too_seldom(phrase: list[str], written: list[str], said: list[str], *, by_sound: bool) -> bool:
    heard = max(_occurrences(phrase, said, by_sound=False), _occurrences(phrase, said, by_sound=by_sound))
    return heard < _occurrences(phrase, written, by_sound=False)


def _is_a_long_name(word: str) -> bool:
    """Whether it may be matched by sound, as no recogniser spells every name.

    Other words may not: the recogniser knows how to spell them, so another spelling is another word.
    """
    return len(word) >= _SHORTEST_BY_SOUND and all(part[0].isupper() and len(part) > 1 for part in word.split())


def _sound_of(name: str) -> tuple[str, str, int, str]:
    """What two spellings of a name share: consonants, first vowel, number of syllables, and a last vowel if sounded.

    Metaphone gives the consonants, which alone would not tell "Martin" from "Morton", or "Alberto" from "Alberta".
    """
    name = name.replace("y", "i")
    vowels = re.findall("[aeiou]+", re.sub("(?<=[^aeiou])e$", "", name))
    first = vowels[0][0] if vowels else ""
    last = name[-1] if name[-1] in "aou" else ""
    return metaphone(name), first, len(vowels), last


def _as_written(phrase: list[str], written: list[str]) -> list[list[str]]:
    """The phrase, or else the words of the text that have it inside them, as "tablets" has "tablet"."""
    if _occurrences(phrase, written, by_sound=False):
        return [phrase]
    return [[word] for word in written if "".join(phrase) in word]


def _occurrences(phrase: list[str], units: list[str], *, by_sound: bool) -> int:
    """How often the phrase occurs, however the recogniser has split or joined its words."""
    target = "".join(phrase)
    sound = _sound_of(target) if by_sound and target.isalpha() else None
    count = start = 0
    while start < len(units):
        for size in range(1, len(phrase) + 3):
            candidate = "".join(units[start : start + size])
            if candidate == target or (sound and _sound_of(candidate) == sound):
                count, start = count + 1, start + size - 1
                break
        start += 1
    return count
