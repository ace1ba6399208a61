"""Tries the text with some words said again, to see whether the audio fits that better."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from campaign.evidence.alignment import Repeat
from campaign.quality.words.alignment.aligned_text import AlignedText, Span, closest_readings

_LONGEST_RUN = 12  # words
_EASILY_MERGED = range(2, 5)  # letters in a word that the model may write once, though it was said twice
_MOST_TIMES = 10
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
    if gap.last - gap.first > 2 * _LONGEST_RUN:
        return None

    def edits_saved(run: _Run) -> int:
        span = aligned.around(min(run.first, gap.first), max(run.last, gap.last))
        texts = (aligned.spoken[span.first : span.last], _with_repeat(aligned, span, run))
        once, again = (Levenshtein.distance("".join(text), aligned.letters(span)) for text in texts)
        return once - again

    best = max(_runs_near(aligned, gap), key=edits_saved, default=None)
    return best if best and edits_saved(best) > 0 else None


def _runs_near(aligned: AlignedText, gap: Span) -> Iterator[_Run]:
    """Each run that touches a gap and might fit in it, said often enough to make up its added letters."""
    heard = gap.end - gap.start
    added = heard - aligned.length(gap.first, gap.last)
    for first in range(max(0, gap.first - _LONGEST_RUN), gap.last + 1):
        for last in range(max(first + 1, gap.first), min(first + _LONGEST_RUN, len(aligned.words)) + 1):
            if added > 0 and 0 < (letters := aligned.length(first, last)) <= 2 * heard + 2:
                yield _Run(first, last, min(max(1, round(added / letters)), _MOST_TIMES))


def _measured(aligned: AlignedText, run: _Run) -> Repeat:
    span = aligned.around(run.first, run.last)
    once = aligned.misfit(aligned.spoken[span.first : span.last], span)
    spoken = _with_repeat(aligned, span, run)
    again = aligned.misfit(spoken, span)
    first, start = (span.start + len("".join(spoken[: word - span.first])) for word in (run.first, run.last))
    end = span.end - len("".join(spoken[len(spoken) - (span.last - run.last) :]))
    start_s, end_s = aligned.heard.time_of(start, end) if start < end else aligned.time_between(run.first, run.last)
    return Repeat(
        words=" ".join(aligned.words[run.first : run.last]),
        first_said_s=aligned.heard.time_of(min(first, span.end), span.end)[0],
        start_s=start_s,
        end_s=end_s,
        gain=round(once - again, 1),
        misfit=round(again, 1),
    )


def _with_repeat(aligned: AlignedText, span: Span, run: _Run) -> list[str]:
    """The span's letters with a run repeated. Its readings are chosen anew, as the longest would hide the repeat."""
    places = [*range(span.first, run.last), *run.times * [*range(run.first, run.last)], *range(run.last, span.last)]
    return closest_readings([aligned.choices[at] for at in places], aligned.letters(span))
