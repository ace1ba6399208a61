"""Which differences between two runs of words change a negation, a number, a unit or a date. English, unless stated."""

import re
from collections import Counter
from itertools import accumulate, pairwise

from rapidfuzz.distance import Indel

from campaign.corpora.corpus import Case
from campaign.corpora.languages import language_name
from campaign.quality.words import european
from campaign.quality.words.notation import MONTHS, WEEKDAYS, is_notation, may_be_regrouped
from campaign.quality.words.tokens import Reading
from campaign.quality.words.units import unit_names


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEGATIONS = _words("not no non never none nobody nothing nowhere neither nor without aint")
_NEGATING_PREFIXES = ("un", "non", "dis", "im", "in", "il", "ir")
_NEGATIONS_ELSEWHERE = {
    "de": _words("nicht nichts nie niemals niemand kein keine keinen keinem keiner keines ohne weder"),
    "es": _words("no ni nunca jamás nada nadie ningún ninguno ninguna sin tampoco"),
    "fr": _words("pas non ni jamais rien aucun aucune sans"),
    "it": _words("non né mai niente nulla nessun nessuno nessuna senza"),
    "pt": _words("não nem nunca jamais nada ninguém nenhum nenhuma sem"),
    "zh": _words("不 没 沒 未 别 別 无 無 非 勿"),
}
_PLURAL_DAYS = {f"{day}s": day for day in WEEKDAYS}
_OTHER_DATE_WORDS = _words(
    "spring summer autumn winter yesterday today tonight tomorrow morning afternoon evening noon midnight am pm "
    "hourly daily nightly weekly monthly yearly bc bce"
)
_DATE_WORDS = frozenset(MONTHS + WEEKDAYS) | _OTHER_DATE_WORDS
_TIME_UNITS = _words("second minute hour day week weekend month year decade century")
_TIME_DIRECTIONS = _words("last next ago earlier later past")
_AMOUNTS = _words("half quarter minus twice dozen hundreds thousands millions billions")
_OPERATORS = {  # the words in one set say the same of the number that follows
    _words("less fewer under below most"),
    _words("more greater over above least"),
    *map(_words, ("plus", "times by x", "divided", "before", "after")),
}
_BEFORE_A_UNIT = _words("per square kilowatt")
_MISHEARD_UNIT = 0.6  # how alike in letters, as "leaders" is to "liters"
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
}


def unchecked_meaning(case: Case, reading: Reading) -> str | None:
    """What the checks here cannot see in this case's language, or None if they all apply."""
    if reading.english:
        return None if case.language else "no language is given, so it was checked as English"
    unchecked = "dates, and numbers and units in words, are not checked"
    if reading.language in european.LANGUAGES:
        unchecked = "fractions and less common units in words are not checked"
    if reading.language not in _NEGATIONS_ELSEWHERE:
        unchecked = f"negations, {unchecked}"
    if reading.language:
        return f"in {language_name(reading.language)} ({reading.language}), {unchecked}"
    cause = f"{case.language!r} is not a known language" if case.language else "no language is given"
    return f"{cause}, so {unchecked}"


def _unexplained(written: list[str], said: list[str]) -> tuple[list[str], list[str]]:
    """Each side without the words that the other side has too, or has a homophone of."""

    def beyond(words: list[str], others: list[str]) -> list[str]:
        spare, left = Counter(_HOMOPHONES.get(word, word) for word in others), []
        for word in words:
            spare[sound := _HOMOPHONES.get(word, word)] -= 1
            if spare[sound] < 0:
                left.append(word)
        return left

    return beyond(written, said), beyond(said, written)


def changes_negation(written: list[str], said: list[str]) -> bool:
    written, said = _unexplained(written, said)
    if "".join(written) == "".join(said):
        return False
    return bool(_NEGATIONS.intersection([*written, *said])) or any(
        len(stem) > (2 if prefix == "un" else 3) and prefix + stem in others
        for stems, others in ((written, set(said)), (said, set(written)))
        for stem in stems
        for prefix in _NEGATING_PREFIXES
    )


def changes_negation_in(language: str | None, written: list[str], said: list[str]) -> bool:
    """By count alone, as Chinese has two scripts for some of the words."""
    if "".join(written) == "".join(said):  # like "sino" and "si no"
        return False
    negations = _NEGATIONS_ELSEWHERE.get(language or "", frozenset())
    return sum(word in negations for word in written) != sum(word in negations for word in said)


def changes_date_word_in(language: str | None, written: list[str], said: list[str]) -> bool:
    """Whether one month or day became another, or came or went. One that became an ordinary word was misheard."""
    dates = [european.date_words(language).intersection(words) for words in (written, said)]
    return dates[0] != dates[1] and (all(dates) or not written or not said)


def changes_date_word(written: list[str], said: list[str], *, around: list[str]) -> bool:
    written, said = _unexplained(*([_PLURAL_DAYS.get(word, word) for word in words] for words in (written, said)))
    if "".join(written) == "".join(said):
        return False
    units = [{word.removesuffix("s") for word in words} & _TIME_UNITS for words in (written, said)]
    is_about_time = names_a_date(around) or any(word.removesuffix("s") in _TIME_UNITS for word in around)
    telling = _DATE_WORDS | _TIME_DIRECTIONS if is_about_time else _DATE_WORDS
    return bool(telling.intersection([*written, *said])) or (all(units) and units[0] != units[1])


def names_a_date(words: list[str]) -> bool:
    return not _DATE_WORDS.isdisjoint(words)


def changes_number(written: list[str], said: list[str], *, after: list[str]) -> bool:
    """Three digits or more may be regrouped, as in 6:05, 6.05 and 605, but a decimal point may not come or go."""
    written, said = (["1" if word == "one" else word for word in words] for words in (written, said))
    if (written, said) in ((["1"], ["a"]), (["a"], ["1"])) and after and unit_names(after[0]):
        return False  # "$1" is "a dollar"
    if _joins_a_range(written, said) or _joins_a_range(said, written):
        return True
    if any(is_notation(word) and not may_be_regrouped(word) for word in set(written) ^ set(said)):
        return True  # had the other side read it in any right way, it would be spelt the same by now
    if _same_digits(written, said) and not _AMOUNTS & (set(written) ^ set(said)):
        return False
    written, said = _unexplained(written, said)
    return not _same_digits(written, said) or bool(_AMOUNTS.intersection([*written, *said]))


def changes_unit(written: list[str], said: list[str], *, before: list[str]) -> bool:
    """Whether the unit of a number is another, or came or went. `before` is the word before both sides, if any."""
    if before in (["a"], ["an"]) and written and said and unit_names(written[0]) and unit_names(said[0]):
        return not unit_names(written[0]) & unit_names(said[0])  # like "half a teaspoon"
    for words, others in ((written, said), (said, written)):
        for unit in _units_in([*before, *words], start=len(before)):
            names = unit_names(unit)
            if any(names & unit_names(other) for other in others):
                continue
            is_misheard = any(
                Indel.normalized_similarity(name, heard) >= _MISHEARD_UNIT
                for name in (unit, *names)
                for heard in ("".join(others), *others)
            )
            if any(map(unit_names, others)) or not is_misheard:
                return True
    return False


def _units_in(words: list[str], *, start: int) -> list[str]:
    pairs = pairwise(words[max(start - 1, 0) :])
    return [word for before, word in pairs if unit_names(word) and (_is_number(before) or before in _BEFORE_A_UNIT)]


def changes_operator(written: list[str], said: list[str], *, after: list[str]) -> bool:
    """As "less" for "more", or "times" for "plus", just before a number."""
    sides = [{group for group in _OPERATORS if group.intersection(words)} for words in (written, said)]
    is_swapped_or_lost = bool(sides[0]) and (bool(sides[1]) or not said)
    return sides[0] != sides[1] and is_swapped_or_lost and any(map(_is_number, after))


def _is_number(word: str) -> bool:
    return word == "one" or word[-1].isdecimal()


def changes_figure(written: list[str], said: list[str], *, before: list[str]) -> bool:
    """In any language. What one side has in digits or signs, the other may have in words that we cannot read."""
    units = [_units_in([*before, *words], start=len(before)) for words in (written, said)]
    if all(units) and not unit_names(units[0][0]) & unit_names(units[1][0]):
        return True
    figures = [[word for word in words if _is_number(word)] for words in (written, said)]
    if not written or not said:
        return any(figures) or any(units)
    if not any(figures) or any(map(european.WORDS_FOR_A_PART.fullmatch, (*written, *said))):
        return False
    if sum(map(len, figures)) == 1 or any(map(is_notation, (*written, *said))):  # "2" as "eine", or "ein bis 2"
        sides = (["1" if european.WORDS_FOR_ONE.fullmatch(word) else word for word in side] for side in (written, said))
        figures = [list(filter(_is_number, side)) for side in sides]
    if not all(figures):
        return False
    has_words = any(word.isalpha() for word in (*written, *said))
    signs = [sum(figure.startswith("-") for figure in side) for side in figures]
    if signs[0] != signs[1] and not has_words:
        return True
    exact = [any(is_notation(figure) and not may_be_regrouped(figure) for figure in side) for side in figures]
    if not any(exact):
        return not _same_digits(*figures)
    numbers = [[part.lstrip("0") for part in re.findall(r"\d+", " ".join(side))] for side in figures]
    if has_words and 3 in map(len, numbers):  # a date has an order of its own, and its month may be a word
        fewer, more = sorted(map(Counter, numbers), key=Counter.total)
        return bool(fewer - more)
    return numbers[0] != numbers[1] or (not has_words and all(exact))


def _joins_a_range(apart: list[str], joined: list[str]) -> bool:
    """As in 15 for "1 to 5"."""
    return any(first + last in joined for first, last in re.findall(r"(\d+) (?:to|or) (\d+)", " ".join(apart)))


def _same_digits(written: list[str], said: list[str]) -> bool:
    return _digits_match(written, said) or _digits_match(_as_a_clock(written), _as_a_clock(said))


def _as_a_clock(words: list[str]) -> list[str]:
    """The normaliser makes "6 5" of 6:05."""
    return re.sub(r"(?<=\d )(?=\d\b)", "0", " ".join(words)).split()


def _digits_match(written: list[str], said: list[str]) -> bool:
    (digits, breaks, points), (said_digits, said_breaks, said_points) = _digits(written), _digits(said)
    if len(digits) < 3 and (breaks, points) != (said_breaks, said_points):  # "1, 2" is neither 12 nor 1.2
        return False
    return digits == said_digits and points <= said_breaks and said_points <= breaks


def _digits(words: list[str]) -> tuple[str, set[int], set[int]]:
    """All the digits, the places where a group of them ends, and those of the places that hold a point."""
    groups = re.findall(r"(\d+)(\.(?=\d))?", " ".join(words))
    ends = list(accumulate(len(group) for group, _ in groups))
    points = {end for end, (_, point) in zip(ends, groups, strict=True) if point}
    return "".join(group for group, _ in groups), set(ends), points
