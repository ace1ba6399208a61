"""Tries the text with some words said again, to see whether the audio fits that better."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from campaign.evidence.alignment import Repeat
from campaign.quality.words.alignment.aligned_text import AlignedText, Span

_LONGEST_RUN = 12  # words
_EASILY_MERGED = range(2, 5)  # letters in a word that the model may write once, though it was said twice
_LEAST_GAIN = -8  # of a repeat that is worth recording


class _Run(NamedTuple):
    """The words from `first` up to `last`, and how many more times they are said."""

    first: int
    last: int
    times: int


def possible_repeats(aligned: AlignedText) -> list[Repeat]:
    """Tries each short word, and for each gap the run of words that would best fill it."""
    runs = {_Run(at, at + 1, 1) for at, word in enumerate(aligned.spoken) if len(word) in _EASILY_MERGED}
    runs.update(run for gap in aligned.gaps() if (run := _best_run(aligned, gap)))
    return [repeat for run in sorted(runs) if (repeat := _measured(aligned, run)).gain >= _LEAST_GAIN]


def _best_run(aligned: AlignedText, gap: Span) -> _Run | None:
    """The run that brings the text nearest to the letters heard, if any brings it nearer."""
    span = aligned.around(max(0, gap.first - _LONGEST_RUN), min(len(aligned.words), gap.last + _LONGEST_RUN))

    def distance(run: _Run) -> int:
        return Levenshtein.distance("".join(_with_repeat(aligned, span, run)), aligned.letters(span))

    best = min([_Run(gap.first, gap.first, 0), *_runs_near(aligned, gap)], key=distance)
    return best if best.times else None


def _runs_near(aligned: AlignedText, gap: Span) -> Iterator[_Run]:
    """Each run that touches a gap, said as many more times as would make up the gap's added letters."""
    added = gap.end - gap.start - aligned.length(gap.first, gap.last)
    for first in range(max(0, gap.first - _LONGEST_RUN), gap.last + 1):
        for last in range(max(first + 1, gap.first), min(first + _LONGEST_RUN, len(aligned.words)) + 1):
            if 0 < (letters := aligned.length(first, last)) <= 2 * added + 2:
                yield _Run(first, last, max(1, round(added / letters)))


def _measured(aligned: AlignedText, run: _Run) -> Repeat:
    span = aligned.around(run.first, run.last)
    once = aligned.misfit(aligned.spoken[span.first : span.last], span)
    again = aligned.misfit(_with_repeat(aligned, span, run), span)
    start, end = span.start + aligned.length(span.first, run.last), span.end - aligned.length(run.last, span.last)
    start_s, end_s = aligned.heard.time_of(start, end) if start < end else aligned.time_between(run.first, run.last)
    return Repeat(
        words=" ".join(aligned.words[run.first : run.last]),
        first_said_s=aligned.heard.time_of(min(span.start + aligned.length(span.first, run.first), span.end), span.end)[
            0
        ],
        start_s=start_s,
        end_s=end_s,
        gain=round(once - again, 1),
        misfit=round(again, 1),
    )


def _with_repeat(aligned: AlignedText, span: Span, run: _Run) -> list[str]:
    spoken = aligned.spoken
    return spoken[span.first : run.last] + run.times * spoken[run.first : run.last] + spoken[run.last : span.last]
