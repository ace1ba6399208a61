"""Which kind of meaning a difference changes, if any: a negation, a date or a number."""

import re

from campaign.corpora.corpus import Case
from campaign.corpora.languages import language_name
from campaign.quality.words import european, negation, quantities
from campaign.quality.words.differences import WordDifference, differ_only_in_spaces, unshared_words, word_set
from campaign.quality.words.notation import MONTHS, WEEKDAYS
from campaign.quality.words.tokens import Tokenizer

_PLURAL_DAYS = {f"{day}s": day for day in WEEKDAYS}
_DATE_WORDS = frozenset(MONTHS + WEEKDAYS) | word_set(
    "spring summer autumn winter yesterday today tonight tomorrow morning afternoon evening noon midnight am pm "
    "hourly daily nightly weekly monthly yearly bc bce"
)
_TIME_UNITS = word_set("second minute hour day week weekend month year decade century")
_TIME_DIRECTIONS = word_set("last next ago earlier later past")
_MAY_AS_A_VERB = re.compile(r"\b(?:i|you|he|she|it|we|they) may\b(?! \d)")


def change_of_meaning(difference: WordDifference, tokenizer: Tokenizer) -> str | None:
    """The kind of flag that this difference earns by its meaning, or None if it may be the recogniser's own slip."""
    if negation.changes_negation(difference, tokenizer.language):
        return "negation"
    if tokenizer.english:
        return _change_in_english(difference)
    if _changes_european_date_word(difference, tokenizer.language):
        return "date"
    return "number" if quantities.changes_figure(difference, tokenizer.language) else None


def unchecked_meaning(case: Case, tokenizer: Tokenizer) -> str | None:
    """What the checks cannot see in this case's language, or None if they all apply."""
    if tokenizer.english:
        return None if case.language else "no language is given, so it was checked as English"
    unchecked = "dates, and numbers and units in words, are not checked"
    if tokenizer.language in european.LANGUAGES:
        unchecked = "fractions and less common units in words are not checked"
    if tokenizer.language not in negation.LANGUAGES:
        unchecked = f"negations, {unchecked}"
    if tokenizer.language:
        return f"in {language_name(tokenizer.language)} ({tokenizer.language}), {unchecked}"
    cause = f"{case.language!r} is not a known language" if case.language else "no language is given"
    return f"{cause}, so {unchecked}"


def _change_in_english(difference: WordDifference) -> str | None:
    if quantities.changes_number(difference):
        return "date" if _names_a_date([*difference.written.widened(2), *difference.said.words]) else "number"
    if _changes_date_word(difference):
        return "date"
    checks = (quantities.changes_unit, quantities.changes_operator, quantities.changes_amount_word)
    return "number" if any(check(difference) for check in checks) else None


def _changes_date_word(difference: WordDifference) -> bool:
    """Whether an English month, day, time of day or unit of time differs."""
    written, said = ([_PLURAL_DAYS.get(word, word) for word in words] for words in difference.words)
    written, said = unshared_words(written, said)
    if differ_only_in_spaces(written, said):
        return False
    around = difference.written.widened(2)
    if _MAY_AS_A_VERB.search(" ".join(around)) and around.count("may") == 1:
        written, around = ([word for word in words if word != "may"] for words in (written, around))
    is_about_time = _names_a_date(around) or _time_units_in(around)
    telling = _DATE_WORDS | _TIME_DIRECTIONS if is_about_time else _DATE_WORDS
    if telling.intersection([*written, *said]):
        return True
    in_text, in_speech = _time_units_in(written), _time_units_in(said)
    return bool(in_text and in_speech) and in_text != in_speech


def _time_units_in(words: list[str]) -> set[str]:
    return {word.removesuffix("s") for word in words} & _TIME_UNITS


def _names_a_date(words: list[str]) -> bool:
    return not _DATE_WORDS.isdisjoint(words)


def _changes_european_date_word(difference: WordDifference, language: str | None) -> bool:
    """Whether one month or day became another, or came or went. One that became an ordinary word was misheard."""
    written, said = difference.words
    in_text, in_speech = (european.date_words(language).intersection(words) for words in (written, said))
    is_swapped = bool(in_text and in_speech)
    return in_text != in_speech and (is_swapped or not written or not said)
