"""Which differences from the text need a listener. The recogniser errs too, so most differences are let pass."""

from typing import NamedTuple

from rapidfuzz.distance import Indel

from campaign.corpora.corpus import Case
from campaign.quality.words.critical_words import unheard_critical_words
from campaign.quality.words.differences import WordDifference
from campaign.quality.words.meaning import change_of_meaning
from campaign.quality.words.tokens import Tokenizer
from campaign.speech.findings import Finding

FLAG_RULES_VERSION = 4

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


class Alignment(NamedTuple):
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


def find_flags(case: Case, alignment: Alignment) -> list[Finding]:
    """The reasons to listen to this case's clip."""
    if alignment.written and not alignment.said:
        return [Finding(kind="missing_speech", message="no words were heard")]
    found = []
    for difference in alignment.differences:
        if kind := _change_of_length(alignment, difference) or change_of_meaning(difference, alignment.tokenizer):
            found.append(Finding(kind=kind, message=_message(alignment, difference, kind)))
    for word in unheard_critical_words(case, alignment.tokenizer, alignment.said):
        found.append(Finding(kind="critical_word", message=f'"{word}" was not heard'))
    if not found and _likeness(alignment.written, alignment.said) < _LEAST_LIKENESS:
        found.append(Finding(kind="other_words", message="much of what was heard is not the text"))
    return list(dict.fromkeys(found))


def _message(alignment: Alignment, difference: WordDifference, kind: str) -> str:
    written, said = difference.words
    if kind == "repeat":
        return f"{alignment.quoted(said)} was said again"
    if kind == "extra_speech" or not written:
        return f"{alignment.quoted(said)} is not in the text"
    if not said:
        return f"{alignment.quoted(written)} was not heard"
    return f"{alignment.quoted(written)} was heard as {alignment.quoted(said)}"


def _change_of_length(alignment: Alignment, difference: WordDifference) -> str | None:
    """The kind of flag for speech that was lost, repeated or added, or None."""
    written, said = difference.words
    if _is_lost(alignment, difference):
        return "missing_speech" if difference.written.after(1) else "missing_ending"
    added_letters = alignment.letters(said) - alignment.letters(written)
    is_longer = len(said) > len(written) and (not written or added_letters >= _REPEATED_LETTERS)
    if is_longer and _repeats(difference):
        return "repeat"
    is_extra = added_letters >= _EXTRA_LETTERS and added_letters > alignment.letters(written)
    return "extra_speech" if is_extra else None


def _is_lost(alignment: Alignment, difference: WordDifference) -> bool:
    written, said = difference.words
    is_ending = not difference.written.after(1)
    # In any order: where the next sentence opens alike, the diff may take the shared words from that one.
    if not said and (is_ending or sorted(written) in map(sorted, alignment.sentences_and_asides)):
        return True
    lost_letters = alignment.letters(written) - alignment.letters(said)
    is_at_an_edge = is_ending or difference.written.start == 0
    if lost_letters < (_LOST_AT_AN_EDGE if is_at_an_edge else _LOST_LETTERS):
        return False
    is_cut = is_ending and len(said) < len(written)  # the word before the cut may have been misheard
    return is_cut or lost_letters > alignment.letters(said)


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
