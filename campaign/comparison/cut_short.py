"""Did a setting cut speech short? Judged from transcripts where a run has them, and else from durations. No I/O.

A case is cut short if it lost words; lasts clearly less than at a higher value, in this search or the parent run,
allowing for a field that speeds up every case; shares a ceiling with texts of other lengths; is the longest, and out
of pace with the others; or is too short for any reading. It is only doubted if its transcript lost no words, if it
was as short at a higher value, if the voice says most texts as quickly, or if no other case shows whether the field
changed the pace. At the first value only a ceiling undoes a fit, or for a field named like a cap, a case out of pace.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import StatisticsError, correlation, median, median_low
from typing import Any, NamedTuple

from campaign.assessment.words import word_findings
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.steps import Transcripts

_CLEARLY_SHORTER = 0.75  # of the same case's earlier length
_SHORTER = 0.9  # enough where another sign agrees
_LEAST_LOSS_S = 0.25
_CEILING_BAND = 0.005  # a cap ends every case on the same frame, give or take the vocoder's padding
_FEWEST_AT_A_CEILING = 3
_BELOW_THE_CEILING = 0.8
_FEWEST_FOR_A_PACE = 2
_EVEN_PACE = 0.98  # the quickest case's over the slowest's
_PACE_MARGIN, _PADDING_S = 0.82, 0.5  # a real voice's pace varies, and it sets a short text in silence too
_FOLLOWS_THE_TEXT = 0.4  # as a correlation
NAMES_A_CAP = re.compile(r"max|token|frame|limit|cap|predict", re.IGNORECASE)
_LOST_WORDS = ("missing_ending", "missing_speech")


class CutCase(NamedTuple):
    case_id: str
    reason: str


class Shortfall(NamedTuple):
    """The cases of a run that look short."""

    cut: list[CutCase]
    doubted: list[CutCase]  # they look short, and the evidence does not lay that to the setting


class SpokenRun(NamedTuple):
    """One attempt: the setting's value, its requests and texts, and for each transcribed case the words lost."""

    value: Any
    rows: Sequence[CaseRow]
    texts: dict[str, str]
    lost_words: dict[str, str | None]

    def seconds(self, *, without: str = "") -> dict[str, float]:
        """The length of each case that succeeded, apart from those with that kind of finding.

        The cold request stands for the first case, if that is all that a stopped run said.
        """
        left_out = self.findings(without)
        return {
            row.case_id: length
            for row in self.rows
            if not row.failure and (length := row.audio_s or row.token_audio_s)
            if row.case_id not in left_out
        }

    def sizes(self, *, in_words: bool = False) -> dict[str, int]:
        """The length of each text, in characters or in words."""
        return {case: len(text.split() if in_words else text) for case, text in self.texts.items()}

    def findings(self, kind: str) -> dict[str, str]:
        """By case, the message of an audio check's finding of this kind."""
        said = {row.case_id: row for row in self.rows if not row.failure}
        return {
            row.case_id: finding.message
            for row in said.values()
            if row.audio_checks
            for finding in row.audio_checks.findings
            if finding.kind == kind
        }


def spoken_in(evidence: Evidence, value: Any) -> SpokenRun:
    """What a run with this value of the setting spoke."""
    lost_words: dict[str, str | None] = {}
    transcriptions = [step for step in evidence.steps if isinstance(step, Transcripts)]
    for transcript in (case for step in transcriptions for case in step.cases):
        losses = (finding.message for finding in word_findings(transcript) if finding.kind in _LOST_WORDS)
        lost_words[transcript.case_id] = lost_words.get(transcript.case_id) or next(losses, None)
    return SpokenRun(value, evidence.cases, {case.id: case.text for case in evidence.corpus}, lost_words)


def cut_short(field: str, attempt: SpokenRun, earlier: Sequence[SpokenRun], *, is_lowered: bool) -> Shortfall:
    """Find the cases that this attempt's value cut short, and those that only look so, in the corpus's order."""
    higher = [other for other in earlier if _may_say_more(other.value, attempt.value)]
    seconds = attempt.seconds()
    ceiling = _at_one_ceiling(attempt)
    paces = [_pace_against(field, attempt, other) for other in higher]
    shorter: dict[str, str] = {}
    maybe_quicker: dict[str, str] = {}
    for other, pace in zip(reversed(higher), reversed(paces), strict=True):
        found = maybe_quicker if pace is None else shorter
        found.update(_shorter_than_before(field, attempt, other, 1 if pace is None else pace))
    too_short = attempt.findings("too_short")
    capped = _out_of_pace(attempt) | ceiling
    signs = too_short | capped | shorter
    is_quick = _speaks_quickly(attempt) or any(pace is not None and pace < _CLEARLY_SHORTER for pace in paces)
    quick = too_short.keys() - capped.keys() - shorter.keys() if is_quick else set()
    unchanged = {case for other in higher for case in _as_short_as_before(attempt, other)}
    unchanged -= shorter.keys() | maybe_quicker.keys()
    plainly_capped = capped if NAMES_A_CAP.search(field) else ceiling
    shortfall = Shortfall([], [])
    for case in seconds:
        lost = attempt.lost_words.get(case)
        if not (reason := lost or signs.get(case) or maybe_quicker.get(case)):
            continue
        if case in attempt.lost_words and not lost:
            shortfall.doubted.append(CutCase(case, f"{reason}; its transcript has lost no words"))
        elif case in unchanged:
            shortfall.doubted.append(CutCase(case, f"{reason}; speech was as short at a higher value"))
        elif case in quick and not lost:
            shortfall.doubted.append(CutCase(case, f"{reason}; this voice says most texts as quickly"))
        elif not lost and case not in signs:
            shortfall.doubted.append(CutCase(case, f"{reason}; too few cases show whether the speech is only quicker"))
        elif is_lowered or (case in plainly_capped and len(plainly_capped) < len(seconds)):
            shortfall.cut.append(CutCase(case, reason))
        else:
            shortfall.doubted.append(CutCase(case, f"{reason}; no value was lowered"))
    return shortfall


def _may_say_more(earlier: Any, now: Any) -> bool:
    """Whether the earlier value was a higher number, or the server's default. Another voice has its own pace."""
    if type(now) not in (int, float):
        return False
    return earlier is None or (type(earlier) in (int, float) and earlier > now)


def _pace_against(field: str, attempt: SpokenRun, earlier: SpokenRun) -> float | None:
    """The share of its earlier length that a whole case now lasts, at most 1. None if no case shows that.

    A setting such as the speed shortens every case alike, which no cap does.
    """
    if NAMES_A_CAP.search(field):
        return 1
    now, before = attempt.seconds(), earlier.seconds(without="too_long")
    whole = [case for case in _under_the_top(attempt) if case in before]
    well_below_s = max(now.values(), default=0) * _BELOW_THE_CEILING
    ratios = [now[case] / before[case] for case in whole if now[case] < well_below_s]
    if len(ratios) > _FEWEST_FOR_A_PACE:
        return min(1, median(ratios))
    # These few may be short texts, whose silence at either end hides how much quicker they are.
    ratios = [(now[case] - _PADDING_S) / (before[case] - _PADDING_S) for case in whole if before[case] > _PADDING_S]
    return min(1, median_low(ratios)) if ratios else None


def _shorter_than_before(field: str, attempt: SpokenRun, earlier: SpokenRun, pace: float) -> Iterator[CutCase]:
    """The cases that last clearly less than they did in an earlier run, beyond what the change of `pace` explains."""
    now = attempt.seconds()
    before = earlier.seconds(without="too_long")  # a cap that ends a runaway has cut no words
    shared = [case for case in now if case in before]
    at_ceiling = _at_the_top(now)
    others = [case for case in shared if case not in at_ceiling]
    is_repeatable = len(others) >= _FEWEST_FOR_A_PACE and all(now[case] == before[case] for case in others)
    share_at_ceiling = _SHORTER if len(at_ceiling) > 1 else _CLEARLY_SHORTER
    if is_repeatable:
        share_at_ceiling = 1
    for case in shared:
        share = share_at_ceiling if case in at_ceiling else _CLEARLY_SHORTER
        expected = before[case] * pace
        if now[case] < min(expected * share, expected - _LEAST_LOSS_S):
            setting = "unset" if earlier.value is None else f"at {earlier.value}"
            yield CutCase(case, f"{now[case]:.1f} s of audio, against {before[case]:.1f} s with {field} {setting}")


def _as_short_as_before(attempt: SpokenRun, earlier: SpokenRun) -> set[str]:
    """The cases that were no longer at the earlier value.

    That run stopped part way, so what it shows of the server stands for the cases that it did not reach.
    """
    now, before = attempt.seconds(), earlier.seconds()
    kept = {case for case in now if case in before and now[case] >= before[case] * _SHORTER}
    early = _out_of_pace(attempt).keys()
    capped = early | _at_one_ceiling(attempt).keys()
    kept -= {case for case in kept & capped if now[case] < before[case] * (1 - _CEILING_BAND)}  # the ceiling came down
    newly_lost = {case for case, lost in attempt.lost_words.items() if lost and not earlier.lost_words.get(case)}
    unchanged = kept - (newly_lost & earlier.lost_words.keys())
    if before and now and abs(max(before.values()) / max(now.values()) - 1) <= _CEILING_BAND:
        was_cut_too = bool(early & set(_at_the_top(before)))  # or else a whole text just filled the cap
        unchanged |= set(_at_the_top(now)) - newly_lost - (set() if was_cut_too else early)
    if 2 * len(kept & earlier.findings("too_short").keys()) > len(before):  # a quick speaker
        unchanged |= attempt.findings("too_short").keys() - capped - newly_lost
    return unchanged


def _at_the_top(seconds: dict[str, float]) -> list[str]:
    """The cases that last as long as the longest."""
    longest = max(seconds.values(), default=0)
    return [case for case, length in seconds.items() if length >= longest * (1 - _CEILING_BAND)]


def _at_one_ceiling(attempt: SpokenRun) -> dict[str, str]:
    """Texts of different lengths that all end at the longest time. This sign needs no earlier run."""
    seconds = attempt.seconds()
    top = _at_the_top(seconds)
    sizes = sorted(len(attempt.texts[case]) for case in top)
    words = sorted(len(attempt.texts[case].split()) for case in top)
    if len(top) < 2 or sizes[-1] < sizes[0] * 1.01 or 1 < words[0] == words[-1]:  # some scripts have no spaces
        return {}
    # Texts of about one length may well take one time, so more of them must agree.
    is_alike = sizes[-1] < sizes[0] * 1.1
    is_exact = len({seconds[case] for case in top}) == 1
    if len(top) < _FEWEST_AT_A_CEILING + is_alike - is_exact:
        return {}
    return {case: f"one of {len(top)} texts of different lengths that all end at {seconds[case]:.1f} s" for case in top}


def _under_the_top(attempt: SpokenRun) -> dict[str, float]:
    """The lengths of the cases that a cap cannot have ended, as other cases ran on for longer."""
    seconds = attempt.seconds()
    top = set(_at_the_top(seconds))
    return {case: length for case, length in seconds.items() if case not in top}


def _out_of_pace(attempt: SpokenRun) -> dict[str, str]:
    """The longest audio, where the run's own other cases show that its text needs clearly more."""
    free = _under_the_top(attempt)
    if len(free) < _FEWEST_FOR_A_PACE:
        return {}
    sizes, quickest = _quickest_pace(attempt, free)
    usual = median(length / sizes[case] for case, length in free.items())
    return {
        case: f"{length:.1f} s of audio, for a text that takes {usual * sizes[case]:.1f} s at this run's pace"
        for case, length in attempt.seconds().items()
        if case not in free and length < quickest * sizes[case] - _LEAST_LOSS_S
    }


def _quickest_pace(attempt: SpokenRun, free: dict[str, float]) -> tuple[dict[str, int], float]:
    """The texts' sizes, in whichever unit the pace is even in or else in characters, and the seconds for one unit."""
    for sizes in (attempt.sizes(in_words=True), attempt.sizes()):
        paces = [length / sizes[case] for case, length in free.items()]
        evenness = min(paces) / max(paces)
        if evenness >= _EVEN_PACE and len({sizes[case] for case in free}) > _FEWEST_FOR_A_PACE:
            return sizes, min(paces) * _EVEN_PACE
    quickest = min((length - _PADDING_S) / sizes[case] for case, length in free.items())
    return sizes, quickest * _PACE_MARGIN * evenness ** (1 / len(free))  # few cases that differ say little


def _speaks_quickly(attempt: SpokenRun) -> bool:
    """Whether the voice is just quick: most cases are too short, yet longer texts last longer, unlike under a cap."""
    free = _under_the_top(attempt)
    if 2 * len(free.keys() & attempt.findings("too_short").keys()) <= len(free):
        return False
    for in_words in (False, True):
        size_of = attempt.sizes(in_words=in_words)
        sizes = [size_of[case] for case in free]
        if len(set(sizes)) == 1 and not in_words:  # nothing speaks against it
            return True
        with suppress(StatisticsError):  # one of the two never varies
            if correlation(sizes, list(free.values())) > _FOLLOWS_THE_TEXT:
                return True
    return False
