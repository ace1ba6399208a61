"""Respells what was heard in the text's own way, wherever the two say the same.

Normalising gives most things one spelling. The rest have several right readings, like "1/2" or "5.3.", and only the
other side shows which was meant.
"""

import re
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from campaign.quality.words import english, european
from campaign.quality.words.differences import align
from campaign.quality.words.notation import is_clock_time, is_notation
from campaign.quality.words.tokens import Tokenizer, with_measure_marks
from campaign.quality.words.units import is_counted
from campaign.speech.directions import without_directions

Spellings = dict[str, list[list[str]]]  # a word, and the runs of words that say the same, longest first

_NUMBER_IN_WORDS = re.compile(
    rf"\b(?:{english.NUMBER_WORD}|(?<![.,:/-])\d{{4}})(?:(?: and |[ -]){english.NUMBER_WORD}\b)+", re.IGNORECASE
)
_MOST_NUMBER_WORDS = 16


class _Phrase(NamedTuple):
    """Words that are lined up as one."""

    words: list[str]
    key: str | None = None  # the word that they spell, once one is found


def normalised_alike(text: str, heard: str, tokenizer: Tokenizer) -> tuple[list[str], list[str]]:
    """The normalised words of a text and of what was heard, which differ only where they say different things."""
    heard = _punctuated_as(text, heard, tokenizer)
    written, said = tokenizer.normalised(text), tokenizer.normalised(heard)
    if tokenizer.english:
        turned = tokenizer.normalised(reordered := english.with_currency_last(heard, text))
        if Levenshtein.distance(written, turned) < Levenshtein.distance(written, said):  # not so in "5 euros 10 euros"
            heard, said = reordered, turned
        written, said = (
            tokenizer.normalised(_with_numbers_apart(text, said)),
            tokenizer.normalised(_with_numbers_apart(heard, written)),
        )
        spellings = _english_spellings(written, said)
    elif tokenizer.language in european.LANGUAGES:
        spellings = _european_spellings(f"{text}\n{heard}", tokenizer)
    else:
        return written, said
    said = _respelt_within_differences(written, said, spellings)
    return written, _respelt_in_step(written, said, spellings)


def _punctuated_as(text: str, heard: str, tokenizer: Tokenizer) -> str:
    """What was heard, with the text's own spelling of each word that differs only in punctuation, like "U.S."."""
    written, said = (with_measure_marks(without_directions(each)).split() for each in (text, heard))
    keys = ([" ".join(tokenizer.plain(word)) or word for word in words] for words in (written, said))
    for op, in_text, in_speech in align(*keys):
        if op == "equal":
            said[in_speech.start : in_speech.end] = written[in_text.start : in_text.end]
    return " ".join(said)


def _with_numbers_apart(text: str, others: list[str]) -> str:
    """Parts a run of English number words where the other side has those numbers side by side.

    The normaliser would make one number of "three twelve" or "twenty twenty-four oh three oh five".
    """
    rows = [re.split("[-/]", word) for word in others if is_notation(word) and not re.search("[.:]", word)]
    digits = ["1" if word == "one" else word for word in others]
    rows += [list(pair) for pair in pairwise(digits) if all(map(str.isdecimal, pair))]

    def parted(found: re.Match[str]) -> str:
        words = tuple(re.split("[ -]", found[0].lower()))
        if len(words) > _MOST_NUMBER_WORDS or " ".join(english.english_words(found[0])) in others:
            return found[0]
        return next((", ".join(row) for row in rows if _reads_as(words, tuple(row))), found[0])

    return _NUMBER_IN_WORDS.sub(parted, text)


@lru_cache(maxsize=4096)
def _reads_as(words: tuple[str, ...], numbers: tuple[str, ...]) -> bool:
    """Whether the words can be cut into pieces that say these numbers in turn."""
    if len(numbers) > 1:
        cuts = range(1, len(words))
        return any(_reads_as(words[:cut], numbers[:1]) and _reads_as(words[cut:], numbers[1:]) for cut in cuts)
    said = " ".join(english.english_words(" ".join(words))).replace("one", "1")
    return said.lstrip("0") == numbers[0].lstrip("0")


def _english_spellings(written: list[str], said: list[str]) -> Spellings:
    spellings = {word: english.other_spellings(word) for word in (*written, *said)}
    for word, following in (*pairwise(written), *pairwise(said)):
        may_be_a_range = is_notation(word) and not is_clock_time(word) and not re.search(r"\b0\d", word)
        if may_be_a_range and is_counted(following):  # "251-1337 mg" is no telephone number
            spellings[word] = [run for run in spellings[word] if run != [re.sub(r"\D", "", word)]]
    return spellings


def _european_spellings(text: str, tokenizer: Tokenizer) -> Spellings:
    spellings: Spellings = defaultdict(list)
    for word, other in european.other_spellings(text, str(tokenizer.language)):
        spellings[word].append(tokenizer.normalised(other))
    return {word: sorted(runs, key=len, reverse=True) for word, runs in spellings.items()}


def _respelt_within_differences(written: list[str], said: list[str], spellings: Spellings) -> list[str]:
    """Takes the text's words for those that say the same anywhere within the same difference."""
    respelt: list[str] = []
    for difference in align(written, said):
        expected, words = difference.words
        if difference.op == "replace":
            for word in expected:
                words = _with_one_run_replaced(words, spellings.get(word, []), word)
            words = [each for word in words for each in _as_in(expected, word, spellings)]
        respelt += words
    return respelt


def _with_one_run_replaced(words: list[str], runs: list[list[str]], word: str) -> list[str]:
    for run in runs:
        if (at := _place_of(run, words)) is not None:
            return [*words[:at], word, *words[at + len(run) :]]
    return words


def _as_in(written: list[str], word: str, spellings: Spellings) -> list[str]:
    """The spelling of this word that the text has, or else the word."""
    runs = [] if word in written else spellings.get(word, [])
    return next((run for run in runs if _place_of(run, written) is not None), [word])


def _place_of(run: list[str], words: list[str]) -> int | None:
    return next((at for at in range(len(words)) if words[at : at + len(run)] == run), None)


def _respelt_in_step(written: list[str], said: list[str], spellings: Spellings) -> list[str]:
    """Lines the two up by what their words say, and takes the text's words wherever that is the same.

    By spelling alone, the "5 mg" that was heard would be lined up with another "5 mg" than the one that it reads.
    """
    present = [word for word in dict.fromkeys((*written, *said)) if spellings.get(word)]
    present.sort(key=is_notation, reverse=True)  # first, as their readings hold other words
    in_text, in_speech = (_phrases(words, present, spellings) for words in (written, said))
    keys = ([phrase.key or phrase.words[0] for phrase in phrases] for phrases in (in_text, in_speech))
    respelt: list[str] = []
    for op, text_part, speech_part in align(*keys):
        partners = in_text[text_part.start : text_part.end] if op == "equal" else []
        for phrase, partner in zip_longest(in_speech[speech_part.start : speech_part.end], partners):
            is_same = partner and _say_the_same(partner.words, phrase.words, spellings)
            respelt += partner.words if is_same else phrase.words
    return respelt


def _phrases(words: list[str], keys: list[str], spellings: Spellings) -> list[_Phrase]:
    """The words, with each run that spells one of `keys` as a single phrase."""
    phrases = [_Phrase([word]) for word in words]
    vocabulary = set(words)
    for key in keys:
        runs = [run for run in spellings[key] if run[-1] not in ("am", "pm")]  # which "6:45" must not swallow
        for run in filter(vocabulary.issuperset, (*runs, [key])):
            unclaimed = [_Phrase([word]) for word in run]
            at = 0
            while at < len(phrases):
                if phrases[at : at + len(run)] == unclaimed:
                    phrases[at : at + len(run)] = [_Phrase(run, key)]
                at += 1
    return phrases


def _say_the_same(first: list[str], second: list[str], spellings: Spellings) -> bool:
    """Whether one is a spelling of the other. Sharing one is not enough: "m" spells both "meters" and "minutes"."""
    return any(
        len(one) == 1 and other in spellings.get(one[0], ()) for one, other in ((first, second), (second, first))
    )
