"""Which differences from the text need a listener. The recogniser errs too, so most differences are let pass."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Indel

from campaign.corpora.corpus import Case
from campaign.quality.words import meaning
from campaign.quality.words.critical_words import unheard_critical_words
from campaign.quality.words.tokens import Reading
from campaign.speech.findings import Finding

FLAG_RULES_VERSION = 3
Span = tuple[int, int, int, int]  # written[a:b] was heard as said[c:d]

# Sizes are in letters, which a misheard word roughly keeps, however the recogniser splits it.
_LETTERS_PER_CHARACTER = 3  # in a language without spaces
_LOST_LETTERS, _LOST_AT_AN_EDGE, _EXTRA_LETTERS = 10, 4, 12
_ALIKE, _UNLIKE = 0.7, 0.6
_MOST_QUOTED = 80


class Alignment(NamedTuple):
    reading: Reading
    written: list[str]
    said: list[str]
    differences: list[Span]
    wholes: list[list[str]]  # the sentences of what is written, and what it has in brackets

    def letters(self, units: list[str]) -> int:
        return sum(map(len, units)) * (_LETTERS_PER_CHARACTER if self.reading.by_character else 1)

    def quoted(self, units: list[str]) -> str:
        text = self.reading.joined(units)
        return f'"{text[:_MOST_QUOTED]}..."' if len(text) > _MOST_QUOTED else f'"{text}"'


def find_flags(case: Case, alignment: Alignment) -> list[Finding]:
    reading, written, said, differences, _ = alignment
    if written and not said:
        return [Finding(kind="missing_speech", message="no words were heard")]
    found = [flag for span in differences for flag in _flags_of(alignment, span)]
    found += [("critical_word", f'"{word}" was not heard') for word in unheard_critical_words(case, reading, said)]
    if not found and _likeness(written, said) < _UNLIKE:
        found.append(("other_words", "much of what was heard is not the text"))
    return [Finding(kind=kind, message=message) for kind, message in dict.fromkeys(found)]


def _flags_of(alignment: Alignment, span: Span) -> Iterator[tuple[str, str]]:
    a, b, c, d = span
    written, said = alignment.written[a:b], alignment.said[c:d]
    if kind := _change_of_length(alignment, span):
        change = {"repeat": "was said again", "extra_speech": "is not in the text"}.get(kind)
        yield kind, f"{alignment.quoted(said)} {change}" if change else _in_words(alignment, written, said)
    elif kind := _change_of_meaning(alignment, span):
        yield kind, _in_words(alignment, written, said)


def _in_words(alignment: Alignment, written: list[str], said: list[str]) -> str:
    if not written:
        return f"{alignment.quoted(said)} is not in the text"
    return f"{alignment.quoted(written)} was " + (f"heard as {alignment.quoted(said)}" if said else "not heard")


def _change_of_length(alignment: Alignment, span: Span) -> str | None:
    a, b, c, d = span
    written, said = alignment.letters(alignment.written[a:b]), alignment.letters(alignment.said[c:d])
    is_ending = b == len(alignment.written)
    least_lost = _LOST_AT_AN_EDGE if is_ending or a == 0 else _LOST_LETTERS
    # In any order: where the next sentence opens alike, the diff may take the shared words from that one.
    is_gone = c == d and (is_ending or sorted(alignment.written[a:b]) in map(sorted, alignment.wholes))
    is_cut = is_ending and d - c < b - a  # the word before the cut may have been misheard
    if is_gone or (written - said >= least_lost and (is_cut or 2 * said < written)):
        return "missing_ending" if is_ending else "missing_speech"
    if d - c > b - a and (a == b or said - written >= 3) and _repeats(alignment, span):
        return "repeat"
    return "extra_speech" if said - written >= _EXTRA_LETTERS and 2 * written < said else None


def _repeats(alignment: Alignment, span: Span) -> bool:
    """Whether the added words sound like those just before or after them, once or many times over."""
    a, b, c, d = span
    said, added = alignment.said, (d - c) - (b - a)
    for size in range(1, min(added + 1, 200) + 1):
        for start in range(max(0, c - size), min(d, c + size, len(said) - 2 * size + 1)):
            first, second = said[start : start + size], said[start + size : start + 2 * size]
            if 2 * size > min(added, 2) and _likeness(first, second) >= _ALIKE:
                return True
    return False


def _change_of_meaning(alignment: Alignment, span: Span) -> str | None:
    a, b, c, d = span
    written, said = alignment.written[a:b], alignment.said[c:d]
    before, after = alignment.written[max(0, a - 1) : a], alignment.written[b : b + 2]
    if not alignment.reading.english:
        if meaning.changes_negation_in(alignment.reading.language, written, said):
            return "negation"
        if meaning.changes_date_word_in(alignment.reading.language, written, said):
            return "date"
        if not (written and said) and alignment.written[:a][-2:] != alignment.said[:c][-2:]:
            before = []  # the unit may have been said before its number, as Chinese says "percent"
        return "number" if meaning.changes_figure(written, said, before=before) else None
    if meaning.changes_negation(written, said):
        return "negation"
    around = alignment.written[max(0, a - 2) : b + 2]
    if meaning.changes_number(written, said, after=after):
        return "date" if meaning.names_a_date([*around, *said]) else "number"
    if meaning.changes_date_word(written, said, around=around):
        return "date"
    if meaning.changes_unit(written, said, before=before) or meaning.changes_operator(written, said, after=after):
        return "number"
    return None


def _likeness(first: list[str], second: list[str]) -> float:
    return Indel.normalized_similarity("".join(first), "".join(second))
