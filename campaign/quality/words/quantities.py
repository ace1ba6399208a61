"""Whether a difference changes a quantity: its digits, its unit, a bound like "under", or a word like "twice"."""

import re
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel

from campaign.quality.words import european
from campaign.quality.words.differences import WordDifference, WordRange, unshared_words, word_set
from campaign.quality.words.notation import is_clock_time, is_notation, may_be_regrouped
from campaign.quality.words.units import COMPARISON_SIGNS, is_counted, is_money, unit_names

# Any change to one of these is flagged.
_AMOUNTS = word_set("half quarter minus twice thrice dozen hundreds thousands millions billions")
# These have other senses too, so one that became an ordinary word was probably misheard.
_LOOSE_AMOUNTS = re.compile(
    r"once|plus|both|semi|single|pair|couple|(?P<stem>doubl|tripl|trebl|quadrupl|halv)(e[sd]?|ing)"
    r"|(two|three|four|five|six|seven|eight|nine|ten|hundred|thousand)fold"
)
_OPERATORS = {  # what is done to a number, and the words for it
    "less": word_set("less fewer under below most max maximum within younger lower") | {"up to"},
    "more": word_set("more greater over above least min minimum older higher"),
    "about": word_set("about approx approximately around roughly nearly almost"),
    "times": word_set("times by x"),
    **{word: word_set(word) for word in ("plus", "divided", "before", "after")},
}
_BEFORE_A_UNIT = word_set("per square kilowatt")
_MISHEARD_UNIT = 0.6  # how alike in letters, as "leaders" is to "liters"


def changes_number(difference: WordDifference) -> bool:
    """Whether an English number has another value.

    The digits of a time or a code may be regrouped, as in 6:05, 6.05 and 605. Those of a quantity may not.
    """
    written, said = (["1" if word == "one" else word for word in words] for words in difference.words)
    following = "".join(difference.written.after(1))
    if sorted([written, said]) == [["1"], ["a"]] and unit_names(following):
        return False  # "$1" is "a dollar"
    if _joins_a_range(written, said) or _joins_a_range(said, written):
        return True
    one_sided = set(written) ^ set(said)
    if any(is_notation(word) and not may_be_regrouped(word) for word in one_sided):
        return True  # had the other side read it in any right way, it would be spelt the same by now
    if _same_digits(written, said) and not _AMOUNTS & one_sided:
        return _regroups_a_quantity(difference)
    written, said = unshared_words(written, said)
    return not _same_digits(written, said) or bool(_AMOUNTS.intersection([*written, *said]))


def changes_amount_word(difference: WordDifference) -> bool:
    """Whether an English word like "once", "double" or "both" came, went or became another."""
    written, said = unshared_words(*difference.words)
    previous = "".join(difference.written.before(1))
    in_text, in_speech = _loose_amounts(written, previous), _loose_amounts(said, previous)
    is_swapped = bool(in_text and in_speech)
    return in_text != in_speech and (is_swapped or not written or not said)


def _loose_amounts(words: list[str], previous: str) -> set[str]:
    amounts = {"every other"} if ("every", "other") in pairwise([previous, *words]) else set()
    for word in words:
        if found := _LOOSE_AMOUNTS.fullmatch(word):
            amounts.add(found["stem"] or word)
    return amounts


def changes_unit(difference: WordDifference) -> bool:
    """Whether the English unit of a number is another, or came or went."""
    written, said = difference.words
    before = difference.written.before(1)
    if before in (["a"], ["an"]) and written and said and unit_names(written[0]) and unit_names(said[0]):
        return not unit_names(written[0]) & unit_names(said[0])  # like "half a teaspoon"
    return any(
        _is_lost_or_replaced(unit, others)
        for words, others in ((written, said), (said, written))
        for unit in _units_in([*before, *words])
    )


def _units_in(words: list[str]) -> list[str]:
    """The units that follow a number. The first word is only there to be followed."""
    return [
        word
        for before, word in pairwise(words)
        if unit_names(word) and (_is_number(before) or before in _BEFORE_A_UNIT)
    ]


def _is_lost_or_replaced(unit: str, others: list[str]) -> bool:
    names = unit_names(unit)
    if any(names & unit_names(other) for other in others):
        return False
    is_misheard = any(
        Indel.normalized_similarity(name, heard) >= _MISHEARD_UNIT
        for name in (unit, *names)
        for heard in ("".join(others), *others)
    )
    return any(map(unit_names, others)) or not is_misheard


def changes_operator(difference: WordDifference) -> bool:
    """Whether an English bound or operator beside a number came, went or became another, as "less" for "more"."""
    in_text, in_speech = _operators_in(difference.written), _operators_in(difference.said)
    is_swapped = bool(in_text and in_speech)
    if in_text == in_speech or (all(difference.words) and not is_swapped):
        return False  # one that became an ordinary word was misheard
    if in_speech <= {"times", "about"} and not in_text:
        return False  # recognisers slip in a "by" or an "about"
    # It may have moved to the number's other side, as from "at least 18" to "18 or more".
    nearby = [_operators_in(_wider(stretch, 4)) for stretch in (difference.written, difference.said)]
    return is_swapped or not (in_text | in_speech) <= (nearby[0] & nearby[1])


def _wider(stretch: WordRange, count: int) -> WordRange:
    return stretch._replace(start=max(0, stretch.start - count), end=stretch.end + count)


def _operators_in(stretch: WordRange) -> set[str]:
    """What the words of this stretch do to a number just after them, or to one before, as in "18 years or over"."""
    found = set()
    for at, word in enumerate(stretch.words, stretch.start):
        place = WordRange(stretch.whole, at, at + 1)
        before, after = place.before(3), place.after(max(2, stretch.end - at + 1))
        if word == "up" and after[:1] == ["to"]:
            word = "up to"
        follows_a_number = bool(before) and _is_number(before[-1])
        if word == "min" and follows_a_number:
            continue  # minutes
        is_trailing = before[-1:] in (["or"], ["and"]) and any(map(_is_number, before))
        is_suffix = follows_a_number and word in ("x", "times", "plus", "max", "maximum", "minimum")
        if is_trailing or is_suffix or any(map(_is_number, after)):
            found |= {name for name, words in _OPERATORS.items() if word in words}
        if is_trailing and word == "up":
            found.add("more")
    return found


def _is_number(word: str) -> bool:
    return word == "one" or word[-1].isdecimal()


def changes_figure(difference: WordDifference, language: str | None) -> bool:
    """Whether a figure, its sign or its unit differs, in any language.

    What one side has in digits or signs, the other may have in words that we cannot read.
    """
    written, said = difference.words
    has_both_sides = bool(written and said)
    # A unit may have been said before its number, as Chinese says "percent".
    may_have_moved = not has_both_sides and difference.written.before(2) != difference.said.before(2)
    before = [] if may_have_moved else difference.written.before(1)
    units = [_units_in([*before, *words]) for words in (written, said)]
    if all(units) and not unit_names(units[0][0]) & unit_names(units[1][0]):
        return True
    signs = [COMPARISON_SIGNS.intersection(words) for words in (written, said)]
    if (all(signs) and signs[0] != signs[1]) or european.changes_amount_word(written, said, language):
        return True
    figures = [list(filter(_is_number, words)) for words in (written, said)]
    if not has_both_sides:
        return any(figures) or any(units) or (any(signs) and not may_have_moved)
    if not any(figures) or any(map(european.WORDS_FOR_A_PART.fullmatch, (*written, *said))):
        return False
    if sum(map(len, figures)) == 1 or any(map(is_notation, (*written, *said))):  # "2" as "eine", or "ein bis 2"
        figures = [_figures_with_ones(words) for words in (written, said)]
    return all(figures) and _figures_differ(difference, *figures)


def _figures_with_ones(words: list[str]) -> list[str]:
    in_digits = ("1" if european.WORDS_FOR_ONE.fullmatch(word) else word for word in words)
    return list(filter(_is_number, in_digits))


def _figures_differ(difference: WordDifference, written: list[str], said: list[str]) -> bool:
    """Whether the figures among the difference's words, `written` and `said`, mean something else."""
    has_words = any(word.isalpha() for words in difference.words for word in words)
    negatives = [sum(figure.startswith("-") for figure in side) for side in (written, said)]
    if negatives[0] != negatives[1] and not has_words:
        return True
    exact = [any(is_notation(figure) and not may_be_regrouped(figure) for figure in side) for side in (written, said)]
    if not any(exact):
        return not _same_digits(written, said) or _regroups_a_quantity(difference)
    numbers = [[part.lstrip("0") for part in re.findall(r"\d+", " ".join(side))] for side in (written, said)]
    if has_words and 3 in map(len, numbers):  # a date has an order of its own, and its month may be a word
        fewer, more = sorted(map(Counter, numbers), key=Counter.total)
        return bool(fewer - more)
    return numbers[0] != numbers[1] or (not has_words and all(exact))


def _joins_a_range(apart: list[str], joined: list[str]) -> bool:
    """Whether a range was run together, as in 15 for "1 to 5". "3 and 40" is 340, with "hundred" unheard."""
    ranges = re.findall(r"(\d+) (to|or|and) (\d+)", " ".join(apart))
    return any(first + last in joined for first, link, last in ranges if link != "and" or len(first) >= len(last))


class _Digits(NamedTuple):
    digits: str
    breaks: set[int]  # the places where a group of them ends
    points: set[int]  # those of the places that hold a decimal point

    @classmethod
    def of(cls, words: list[str]) -> "_Digits":
        groups = re.findall(r"(\d+)(\.(?=\d))?", re.sub(r"\bone\b", "1", " ".join(words)))
        ends = list(accumulate(len(group) for group, _ in groups))
        points = {end for end, (_, point) in zip(ends, groups, strict=True) if point}
        return cls("".join(group for group, _ in groups), set(ends), points)


def _same_digits(written: list[str], said: list[str]) -> bool:
    """Whether they have the same digits in the same order, however grouped. A decimal point may not come or go."""
    return _digits_match(written, said) or _digits_match(_as_a_clock(written), _as_a_clock(said))


def _as_a_clock(words: list[str]) -> list[str]:
    """Restores the zero that the normaliser drops, as it makes "6 5" of 6:05."""
    return re.sub(r"(?<=\d )(?=\d\b)", "0", " ".join(words)).split()


def _digits_match(written: list[str], said: list[str]) -> bool:
    first, second = _Digits.of(written), _Digits.of(said)
    if len(first.digits) < 3:  # "1, 2" is neither 12 nor 1.2
        return first == second
    return first.digits == second.digits and first.points <= second.breaks and second.points <= first.breaks


def _regroups_a_quantity(difference: WordDifference) -> bool:
    """Whether digits that are the same on both sides make other quantities, as "two 500 mg" and "2,500 mg" do."""
    written, said = difference.words
    in_text, in_speech = _Digits.of(written), _Digits.of(said)
    if in_text == in_speech or any(map(is_clock_time, (*written, *said))):
        return False
    following = _word_after_digits(difference.written)
    if in_text.breaks == in_speech.breaks:  # only a point differs, and a price may be read without it
        return is_counted(following) and not is_money(following)
    if following in ("am", "pm") or (following == "hours" and len(in_text.digits) == 4):
        return False
    if is_counted(following):
        return True
    return _is_count_and_size(difference.written, shortest=2) or _is_count_and_size(difference.said, shortest=3)


def _word_after_digits(stretch: WordRange) -> str:
    words = [*stretch.words, *stretch.after(1)]
    return next((word for before, word in reversed(list(pairwise(words))) if _is_number(before)), "")


def _is_count_and_size(stretch: WordRange, *, shortest: int) -> bool:
    """Whether it holds just a small number and then a longer one, of `shortest` digits or more: "two 12 packs"."""
    numbers = ["1" if word == "one" else word for word in stretch.widened(1) if _is_number(word)]
    if len(numbers) != 2 or not all(map(str.isdecimal, numbers)):
        return False
    count, size = numbers
    return len(count) <= 2 and len(size) >= max(shortest, len(count) + 1) and not size.startswith("0")
