"""Choose among arms that are all fit to serve, and say why. Pure.

Each criterion in turn drops the arms that another clearly beats. Of those that are left, the cheapest is chosen.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from campaign.comparison.differences import difference_in
from campaign.comparison.intervals import from_repeats
from campaign.comparison.measures import (
    ERRORS,
    GPU_MEMORY,
    MEMORY,
    NATURALNESS,
    RTF,
    START,
    Measure,
    figure_of,
    naturalness_of,
    transcripts_of,
)
from campaign.custody.verified import VerifiedRun
from campaign.support.validation import first_few

# Smaller leads can be measured, and are not worth a larger machine.
_NATURALNESS_LEAD = 0.2
_ERROR_RATE_LEAD = 0.01
_START_LEAD_MS, _START_LEAD_SHARE = 50, 0.2
_MEMORY_LEAD_SHARE = 0.1
_MOST_NAMED = 4


@dataclass(frozen=True, eq=False)
class Rival:
    """A configuration, with its complete runs."""

    name: str
    runs: Sequence[VerifiedRun]

    @cached_property
    def figures(self) -> dict[str, float | None]:
        measured = {each.key: figure_of(self.runs, each) for each in (ERRORS, START, RTF, MEMORY, GPU_MEMORY)}
        return {NATURALNESS.key: naturalness_of(self.runs)} | measured

    @property
    def corpus_sha256(self) -> str:
        return self.runs[0].evidence.arm.corpus_sha256

    def quality(self, *keys: str) -> object:
        """A value under `independent_quality` of its newest run, or None."""
        value = self.runs[-1].assessment["independent_quality"]
        for key in keys:
            value = value and value.get(key)
        return value

    def shown(self, measure: Measure) -> str:
        return "unknown" if (figure := self.figures[measure.key]) is None else measure.show(figure)


def _won_by_ear(one: Rival, other: Rival) -> bool:
    control = one.quality("blind_test", "control", "run_id")
    is_control = any(run.evidence.runtime.run_id == control for run in other.runs)
    return is_control and one.quality("blind_test", "tally", "result") == "win"


def _is_more_natural(one: Rival, other: Rival) -> bool:
    """The clips are not paired, as the score is of the sound and holds across corpora."""
    ours, theirs = one.figures[NATURALNESS.key], other.figures[NATURALNESS.key]
    if ours is None or theirs is None or one.quality("naturalness", "model") != other.quality("naturalness", "model"):
        return False
    intervals = from_repeats(_scores(other), _scores(one))
    return ours - theirs >= _NATURALNESS_LEAD and intervals is not None and intervals.difference.low > 0


def _scores(rival: Rival) -> list[float]:
    """Of one run only: a repeat has the same texts, and adds no evidence of how they spread."""
    steps = list(filter(None, map(transcripts_of, rival.runs)))[-1:]
    return [case.voice.naturalness for step in steps for case in step.cases if case.voice and case.voice.naturalness]


def _has_fewer_errors(one: Rival, other: Rival) -> bool:
    is_heard_alike = one.quality("recogniser", "model") == other.quality("recogniser", "model")
    return is_heard_alike and _is_lower(ERRORS, one, other, by=_ERROR_RATE_LEAD)


def _starts_sooner(one: Rival, other: Rival) -> bool:
    return _is_lower(START, one, other, by=max(_START_LEAD_MS, _START_LEAD_SHARE * (other.figures[START.key] or 0)))


def _is_lower(measure: Measure, one: Rival, other: Rival, *, by: float) -> bool:
    """Whether `compare` finds it better, case by case, and by at least so much."""
    ours, theirs = one.figures[measure.key], other.figures[measure.key]
    if ours is None or theirs is None or theirs - ours < by or one.corpus_sha256 != other.corpus_sha256:
        return False
    return difference_in(measure, other.runs, one.runs).finding == "better"


class Criterion(NamedTuple):
    label: str
    phrase: str  # between the names of the better arm and the worse
    beats: Callable[[Rival, Rival], bool]
    measure: Measure | None


_OF_SPEECH = (
    Criterion("listening", "won a blind test against", _won_by_ear, None),
    Criterion("naturalness", "scores as more natural than", _is_more_natural, NATURALNESS),
    Criterion("words", "has fewer word errors than", _has_fewer_errors, ERRORS),
)
_CRITERIA = (*_OF_SPEECH, Criterion("latency", "starts to play sooner than", _starts_sooner, START))


class _Defeat(NamedTuple):
    criterion: Criterion
    victor: Rival
    loser: Rival


def choose(rivals: Sequence[Rival]) -> tuple[Rival, str]:
    """The best of them, and why, as clauses of a sentence. The words are empty if it is alone."""
    left: list[Rival] = list(rivals)
    dropped: list[tuple[Criterion, list[Rival], Rival]] = []
    for criterion in _CRITERIA:
        victors = {one: [other for other in left if criterion.beats(other, one)] for one in left}
        if not all(victors.values()):  # blind tests can go round in a circle
            dropped += [(criterion, victors[one], one) for one in left if victors[one]]
            left = [one for one in left if not victors[one]]
    chosen = min(left, key=_cost)
    defeats = [_Defeat(each, chosen if chosen in ahead else ahead[0], loser) for each, ahead, loser in dropped]
    clauses = list(_defeats_in_words(defeats, chosen))
    if level := [one for one in left if one is not chosen]:
        clauses.append(_tie_in_words(chosen, level, subject="it" if clauses else chosen.name))
    return chosen, "; ".join(clauses)


def speaks_better(one: Rival, other: Rival) -> bool:
    """Whether the first criterion of speech that separates them favours `one`."""
    results = ((each.beats(one, other), each.beats(other, one)) for each in _OF_SPEECH)
    return next((wins for wins, loses in results if wins or loses), False)


def best_at(one: Rival, rivals: Sequence[Rival]) -> list[str]:
    """Where it clearly leads all the other rivals."""
    tests = {each.label: each.beats for each in _CRITERIA} | {"memory": _is_much_smaller}
    others = [other for other in rivals if other is not one]
    return [label for label, beats in tests.items() if others and all(beats(one, other) for other in others)]


def _cost(rival: Rival) -> tuple[float, float]:
    """GPU memory, which is the dearer, and then memory. An unknown size is never the smaller."""
    gpu, memory = rival.figures[GPU_MEMORY.key], rival.figures[MEMORY.key]
    return (math.inf, math.inf) if memory is None else (gpu or 0, memory)


def _is_much_smaller(one: Rival, other: Rival) -> bool:
    return sum(_cost(one)) < (1 - _MEMORY_LEAD_SHARE) * sum(_cost(other)) < math.inf


def _defeats_in_words(defeats: list[_Defeat], chosen: Rival) -> Iterator[str]:
    subject = None
    for (criterion, victor), alike in groupby(defeats, lambda defeat: defeat[:2]):
        losers = [defeat.loser for defeat in alike]
        figures = f" ({_against(criterion.measure, victor, losers)})" if criterion.measure else ""
        yield f"{'it' if victor is subject else victor.name} {criterion.phrase} {names_of(losers)}{figures}"
        subject = victor
    if subject not in (None, chosen):
        yield f"that leaves {chosen.name}"


def _tie_in_words(chosen: Rival, level: list[Rival], *, subject: str) -> str:
    tie = f"the evidence does not separate {subject} from {names_of(level)} in speech or latency"
    known = [one for one in level if _cost(chosen) < _cost(one) < (math.inf, 0)]
    if not known:
        return f"{tie}, or show which is cheaper"
    measure = GPU_MEMORY if all(_cost(chosen)[0] < _cost(one)[0] for one in known) else MEMORY
    figures = _against(measure, chosen, level)
    return f"{tie}, and it is the {'cheaper' if len(level) == 1 else 'cheapest'} ({measure.label} {figures})"


def _against(measure: Measure, one: Rival, others: list[Rival]) -> str:
    return f"{one.shown(measure)} against {listed([other.shown(measure) for other in others])}"


def names_of(rivals: Sequence[Rival]) -> str:
    return listed([rival.name for rival in rivals])


def listed(words: Sequence[str]) -> str:
    """Like `a, b and c`. A long list is cut short."""
    if len(words) > _MOST_NAMED:
        return first_few(words, _MOST_NAMED)
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
