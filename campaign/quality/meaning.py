"""Which differences between two runs of English words change a negation, a number or a date."""

import re
from collections import Counter
from itertools import accumulate

_NEGATIONS = {"not", "no", "never", "none", "nobody", "nothing", "nowhere", "neither", "nor", "without", "aint"}
_NEGATING_PREFIXES = ("un", "non", "dis", "im", "in", "il", "ir")
_DATE_WORDS = {
    *[
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ],
    *["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"],
    *["yesterday", "today", "tonight", "tomorrow", "morning", "afternoon", "evening", "noon", "midnight", "pm"],
}
_TIME_UNITS = {"second", "minute", "hour", "day", "week", "month", "year"}
_FRACTIONS = {"half", "quarter", "minus", "twice", "dozen"}
# No recogniser can tell these apart by sound.
_HOMOPHONES = {
    "know": "no",
    "knot": "not",
    "nun": "none",
    "mourning": "morning",
    "weak": "week",
    "our": "hour",
    "one": "1",
    "won": "1",
    "to": "2",
    "too": "2",
    "for": "4",
    "fore": "4",
    "ate": "8",
}


def _unexplained(written: list[str], said: list[str]) -> tuple[list[str], list[str]]:
    """Each side without the words that the other side has too, or has a homophone of."""

    def beyond(words: list[str], others: list[str]) -> list[str]:
        spare, left = Counter(_HOMOPHONES.get(word, word) for word in others), []
        for word in words:
            spare[sound := _HOMOPHONES.get(word, word)] -= 1
            if spare[sound] < 0:
                left.append("1" if word == "one" else word)
        return left

    return beyond(written, said), beyond(said, written)


def changes_negation(written: list[str], said: list[str]) -> bool:
    written, said = _unexplained(written, said)
    if "".join(written) == "".join(said):
        return False
    return bool(_NEGATIONS.intersection([*written, *said])) or any(
        len(stem) > 3 and prefix + stem in others
        for stems, others in ((written, set(said)), (said, set(written)))
        for stem in stems
        for prefix in _NEGATING_PREFIXES
    )


def changes_date_word(written: list[str], said: list[str]) -> bool:
    written, said = _unexplained(written, said)
    if "".join(written) == "".join(said):
        return False
    units = [{word.removesuffix("s") for word in words} & _TIME_UNITS for words in (written, said)]
    return bool(_DATE_WORDS.intersection([*written, *said])) or (all(units) and units[0] != units[1])


def is_about_time(words: list[str]) -> bool:
    return any(word in _DATE_WORDS or word.removesuffix("s") in _TIME_UNITS for word in words)


def changes_number(written: list[str], said: list[str]) -> bool:
    """Digits may be grouped in any way, as in 6:05, 6.05 and 605, but a decimal point may not come or go."""
    if _same_digits(written, said) and not _FRACTIONS & (set(written) ^ set(said)):
        return False
    written, said = _unexplained(written, said)
    return not _same_digits(written, said) or bool(_FRACTIONS.intersection([*written, *said]))


def _same_digits(written: list[str], said: list[str]) -> bool:
    (digits, breaks, points), (said_digits, said_breaks, said_points) = _digits(written), _digits(said)
    return digits == said_digits and points <= said_breaks and said_points <= breaks


def _digits(words: list[str]) -> tuple[str, set[int], set[int]]:
    """All the digits, the places where a group of them ends, and those of the places that hold a point."""
    groups = re.findall(r"(\d+)(\.(?=\d))?", " ".join(words))
    ends = list(accumulate(len(group) for group, _ in groups))
    points = {end for end, (_, point) in zip(ends, groups, strict=True) if point}
    return "".join(group for group, _ in groups), set(ends), points
