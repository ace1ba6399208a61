"""Which differences from the text need a listener. The recogniser errs too, so most differences are let pass."""

from typing import NamedTuple

from rapidfuzz.distance import Indel

from campaign.corpora.corpus import Case
from campaign.quality.words.critical_words import unheard_critical_words
from campaign.quality.words.differences import WordDifference
from campaign.quality.words.meaning import change_of_meaning
from campaign.quality.words.tokens import Tokenizer
from campaign.speech.findings import Finding

FLAG_RULES_VERSION = 11

# Sizes are in letters, which a misheard word roughly keeps, however the recogniser splits it.
_LETTERS_PER_CHARACTER = 3  # in a language without spaces
_LOST_LETTERS = 10
_LOST_AT_AN_EDGE = 4
_EXTRA_LETTERS = 12
_REPEATED_LETTERS = 3
_LONGEST_REPEAT = 200  # words
_LIKENESS_OF_A_REPEAT = 0.7
_LEAST_LIKENESS = 0.6  # of all that was heard, to the text
_MOST_QUOTED = 80


class WordComparison(NamedTuple):
    """A text and what was heard of it, as normalised words, lined up."""

    tokenizer: Tokenizer
    written: list[str]
    said: list[str]
    differences: list[WordDifference]
    sentences_and_asides: list[list[str]]

    def letters(self, units: list[str]) -> int:
        return sum(map(len, units)) * (_LETTERS_PER_CHARACTER if self.tokenizer.by_character else 1)

    def quoted(self, units: list[str]) -> str:
        text = self.tokenizer.joined(units)
        return f'"{text[:_MOST_QUOTED]}..."' if len(text) > _MOST_QUOTED else f'"{text}"'


class PlacedFinding(NamedTuple):
    """A finding, and the text's normalised words that it is about."""

    finding: Finding
    start: int
    end: int


def find_flags(case: Case, comparison: WordComparison) -> list[PlacedFinding]:
    """The reasons to listen to this case's clip."""
    written, said, tokenizer = comparison.written, comparison.said, comparison.tokenizer
    if written and not said:
        return [PlacedFinding(Finding(kind="missing_speech", message="no words were heard"), 0, len(written))]
    found = []
    for difference in comparison.differences:
        if kind := _change_of_length(comparison, difference) or change_of_meaning(difference, tokenizer):
            finding = Finding(kind=kind, message=_message(comparison, difference, kind))
            found.append(PlacedFinding(finding, difference.written.start, difference.written.end))
    for word in unheard_critical_words(case, tokenizer, said):
        finding = Finding(kind="critical_word", message=f'"{word}" was not heard')
        found += [PlacedFinding(finding, *place) for place in _places_of(word, comparison)]
    if not found and _likeness(written, said) < _LEAST_LIKENESS:
        return [
            PlacedFinding(
                Finding(kind="other_words", message="much of what was heard is not the text"), 0, len(written)
            )
        ]
    return found


def _places_of(critical_word: str, comparison: WordComparison) -> list[tuple[int, int]]:
    """The differences that take some of this word from the text, or else the whole text."""
    pieces = comparison.tokenizer.normalised(critical_word)
    stretches = (difference.written for difference in comparison.differences)
    places = [(each.start, each.end) for each in stretches if any(piece in "".join(each.words) for piece in pieces)]
    return places or [(0, len(comparison.written))]


def _message(comparison: WordComparison, difference: WordDifference, kind: str) -> str:
    written, said = difference.words
    if kind == "repeat":
        return f"{comparison.quoted(said)} was said again"
    if kind == "extra_speech" or not written:
        return f"{comparison.quoted(said)} is not in the text"
    if not said:
        return f"{comparison.quoted(written)} was not heard"
    return f"{comparison.quoted(written)} was heard as {comparison.quoted(said)}"


def _change_of_length(comparison: WordComparison, difference: WordDifference) -> str | None:
    """The kind of flag for speech that was lost, repeated or added, or None."""
    written, said = difference.words
    if _is_lost(comparison, difference):
        return "missing_speech" if difference.written.after(1) else "missing_ending"
    added_letters = comparison.letters(said) - comparison.letters(written)
    is_longer = len(said) > len(written) and (not written or added_letters >= _REPEATED_LETTERS)
    if is_longer and _repeats(difference):
        return "repeat"
    is_extra = added_letters >= _EXTRA_LETTERS and added_letters > comparison.letters(written)
    return "extra_speech" if is_extra else None


def _is_lost(comparison: WordComparison, difference: WordDifference) -> bool:
    written, said = difference.words
    is_ending = not difference.written.after(1)
    # In any order: where the next sentence opens alike, the diff may take the shared words from that one.
    if not said and (is_ending or sorted(written) in map(sorted, comparison.sentences_and_asides)):
        return True
    lost_letters = comparison.letters(written) - comparison.letters(said)
    is_at_an_edge = is_ending or difference.written.start == 0
    if lost_letters < (_LOST_AT_AN_EDGE if is_at_an_edge else _LOST_LETTERS):
        return False
    is_cut = is_ending and len(said) < len(written)  # the word before the cut may have been misheard
    return is_cut or lost_letters > comparison.letters(said)


def _repeats(difference: WordDifference) -> bool:
    """Whether the added words sound like those just before or after them, once or many times over."""
    said, first_added, end = difference.said
    added = len(difference.said.words) - len(difference.written.words)
    for size in range(1, min(added + 1, _LONGEST_REPEAT) + 1):
        if 2 * size <= min(added, 2):
            continue
        for start in range(max(0, first_added - size), min(end, first_added + size, len(said) - 2 * size + 1)):
            first, second = said[start : start + size], said[start + size : start + 2 * size]
            if _likeness(first, second) >= _LIKENESS_OF_A_REPEAT:
                return True
    return False


def _likeness(first: list[str], second: list[str]) -> float:
    return Indel.normalized_similarity("".join(first), "".join(second))
