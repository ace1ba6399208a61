"""Flags a stretch of words that is much quicker or slower than its voice's others, from the aligner's word times."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, combinations, pairwise
from statistics import median
from typing import NamedTuple

from campaign.assessment.clips import Clip, by_voice
from campaign.evidence.alignment import TimedWord
from campaign.evidence.records import Evidence
from campaign.speech.findings import Finding
from campaign.speech.pace import spoken_letters

_WORDS = 6  # in a stretch. Fewer vary too much by themselves
_MOST_CHANGE = 0.7  # as a power of two
_FEWEST_STRETCHES = 20
_LONGEST_GAP_S = 0.2  # that is part of the word before it
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z']*")


class _Word(NamedTuple):
    timed: TimedWord
    length_s: float


class _Stretch(NamedTuple):
    slowness: float  # seconds for each letter, as a power of two
    words: Sequence[_Word]


def judge_pace(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    for voice in by_voice(clips):
        alignments = ((case.id, each.alignment) for case, _, transcripts in voice for each in transcripts)
        yield from pace_findings({case_id: alignment.words for case_id, alignment in alignments if alignment})


def pace_findings(voice: Mapping[str, list[TimedWord]]) -> Iterator[tuple[str, Finding]]:
    """The findings in one voice's clips, whose words are given by case."""
    stretches = {case_id: list(_stretches(words)) for case_id, words in voice.items()}
    everywhere = [stretch.slowness for each in stretches.values() for stretch in each]
    if len(everywhere) < _FEWEST_STRETCHES:
        return
    usual = median(everywhere)
    for case_id, each in stretches.items():
        for sign, word in ((-1, "quicker"), (1, "slower")):
            if odd := [stretch for stretch in each if sign * (stretch.slowness - usual) >= _MOST_CHANGE]:
                message = f"these words are much {word} than the voice's others"
                words = list(dict.fromkeys(word for stretch in odd for word in stretch.words))
                first, last = _most_changed(words, usual, sign)
                yield case_id, Finding(kind="pace", message=message, start_s=first.start_s, end_s=last.end_s)


def _most_changed(words: Sequence[_Word], usual: float, sign: int) -> tuple[TimedWord, TimedWord]:
    """The first and the last of the words that make the change. One that is drawn out slows six stretches."""
    letter_s = 2 ** (usual + sign * _MOST_CHANGE / 2)
    gains = (sign * (word.length_s - letter_s * spoken_letters(word.timed.word)) for word in words)
    totals = [0.0, *accumulate(gains)]
    first, end = max(combinations(range(len(totals)), 2), key=lambda ends: totals[ends[1]] - totals[ends[0]])
    return words[first].timed, words[end - 1].timed


def _stretches(words: list[TimedWord]) -> Iterator[_Stretch]:
    """Numbers and symbols take their own time, and so does a word before a pause. Both are left out."""
    timed = [
        _Word(word, min(following.start_s, word.end_s + _LONGEST_GAP_S) - word.start_s)
        for word, following in pairwise(words)
        if _PLAIN_WORD.fullmatch(word.word) and following.word[0].isalpha()
    ]
    for first in range(len(timed) - _WORDS + 1):
        run, lengths_s = zip(*(stretch := timed[first : first + _WORDS]), strict=True)
        if min(lengths_s) > 0:  # a lost word takes no time
            letters = spoken_letters(" ".join(word.word for word in run))
            yield _Stretch(math.log2(sum(lengths_s) / letters), stretch)
