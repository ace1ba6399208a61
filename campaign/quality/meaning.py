"""Which differences between two runs of words change a negation, a number or a date. English, unless stated."""

import re
from collections import Counter
from itertools import accumulate


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEGATIONS = _words("not no non never none nobody nothing nowhere neither nor without aint")
_NEGATING_PREFIXES = ("un", "non", "dis", "im", "in", "il", "ir")
_NEGATIONS_ELSEWHERE = {
    "de": _words("nicht nichts nie niemals niemand kein keine keinen keinem keiner keines ohne"),
    "es": _words("no ni nunca jamás nada nadie ningún ninguno ninguna sin"),
    "fr": _words("pas non ni jamais rien aucun aucune sans"),
    "it": _words("non né mai niente nulla nessun nessuno nessuna senza"),
    "pt": _words("não nem nunca jamais nada ninguém nenhum nenhuma sem"),
    "zh": _words("不 没 沒 未 别 別 无 無 非 勿"),
}
_MONTHS = _words("january february march april may june july august september october november december")
_WEEKDAYS = _words("monday tuesday wednesday thursday friday saturday sunday")
_SHORT_MONTHS = {month[:3]: month for month in _MONTHS} | {"sept": "september"}
_PLURAL_DAYS = {f"{day}s": day for day in _WEEKDAYS}
_OTHER_DATE_WORDS = _words(
    "spring summer autumn winter yesterday today tonight tomorrow morning afternoon evening noon midnight am pm"
)
_DATE_WORDS = _MONTHS | _WEEKDAYS | _OTHER_DATE_WORDS
_TIME_UNITS = _words("second minute hour day week weekend month year decade century")
_TIME_DIRECTIONS = _words("last next ago earlier later past")
_AMOUNTS = _words("half quarter minus twice dozen hundreds thousands millions billions")
_CURRENCIES = frozenset("$£€¢")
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
    negations = _NEGATIONS_ELSEWHERE.get(language or "", frozenset())
    return sum(word in negations for word in written) != sum(word in negations for word in said)


def changes_date_word(written: list[str], said: list[str], *, around: list[str]) -> bool:
    # Away from a number, "mar" is a piece of some misheard name.
    spellings = _PLURAL_DAYS | _SHORT_MONTHS if any(word[0].isdigit() for word in around) else _PLURAL_DAYS
    written, said = _unexplained(*([spellings.get(word, word) for word in words] for words in (written, said)))
    if "".join(written) == "".join(said):
        return False
    units = [{word.removesuffix("s") for word in words} & _TIME_UNITS for words in (written, said)]
    is_about_time = names_a_date(around) or any(word.removesuffix("s") in _TIME_UNITS for word in around)
    telling = _DATE_WORDS | _TIME_DIRECTIONS if is_about_time else _DATE_WORDS
    return bool(telling.intersection([*written, *said])) or (all(units) and units[0] != units[1])


def names_a_date(words: list[str]) -> bool:
    return not _DATE_WORDS.isdisjoint(words)


def changes_number(written: list[str], said: list[str]) -> bool:
    """Digits may be grouped in any way, as in 6:05, 6.05 and 605, but a decimal point may not come or go."""
    written, said = (["1" if word == "one" else word for word in words] for words in (written, said))
    if _changes_sign_or_currency(written, said) or _joins_a_range(written, said) or _joins_a_range(said, written):
        return True
    if _same_digits(written, said) and not _AMOUNTS & (set(written) ^ set(said)):
        return False
    written, said = _unexplained(written, said)
    return not _same_digits(written, said) or bool(_AMOUNTS.intersection([*written, *said]))


def _changes_sign_or_currency(written: list[str], said: list[str]) -> bool:
    """A currency that is only on one side may be there in words."""
    signs = [sum(word.startswith("-") for word in words) for words in (written, said)]
    currencies = [_CURRENCIES.intersection("".join(words)) for words in (written, said)]
    return signs[0] != signs[1] or (all(currencies) and currencies[0].isdisjoint(currencies[1]))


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
    return digits == said_digits and points <= said_breaks and said_points <= breaks


def _digits(words: list[str]) -> tuple[str, set[int], set[int]]:
    """All the digits, the places where a group of them ends, and those of the places that hold a point."""
    groups = re.findall(r"(\d+)(\.(?=\d))?", " ".join(words))
    ends = list(accumulate(len(group) for group, _ in groups))
    points = {end for end, (_, point) in zip(ends, groups, strict=True) if point}
    return "".join(group for group, _ in groups), set(ends), points
