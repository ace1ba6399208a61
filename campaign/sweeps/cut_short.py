"""Did a setting cut speech short? Judged from transcripts where a run has them, and else from durations. No I/O."""

import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.transcripts import Transcripts

_CLEARLY_SHORTER = 0.75  # of the same case's earlier length
_SHORTER = 0.9  # enough where another sign agrees
_LEAST_LOSS_S = 0.25
_CEILING_BAND = 0.005  # a cap ends every case on the same frame, give or take the vocoder's padding
_FEWEST_AT_A_CEILING = 3
_BELOW_THE_CEILING = 0.8
NAMES_A_CAP = re.compile(r"max|token|frame|limit|cap|predict", re.IGNORECASE)
_LOST_WORDS = ("missing_ending", "missing_speech")


class CutCase(NamedTuple):
    case_id: str
    reason: str


class Shortfall(NamedTuple):
    cut: list[CutCase]
    doubted: list[CutCase]  # they look short, and the evidence does not lay that to the setting


class Heard(NamedTuple):
    """One attempt: the setting's value, its requests, and for each transcribed case the words lost, or None."""

    value: Any
    rows: Sequence[CaseRow]
    lost_words: dict[str, str | None]

    def seconds(self, *, without: str = "") -> dict[str, float]:
        """Of the warm cases that succeeded, apart from those with that kind of finding."""
        left_out = self.found(without)
        return {
            row.case_id: length
            for row in self.rows
            if row.phase == "warm" and not row.failure and (length := row.audio_s or row.token_audio_s)
            if row.case_id not in left_out
        }

    def found(self, kind: str) -> dict[str, str]:
        return {
            row.case_id: finding.message
            for row in self.rows
            if row.phase == "warm" and row.audio_checks
            for finding in row.audio_checks.findings
            if finding.kind == kind
        }


def heard_in(evidence: Evidence, value: Any) -> Heard:
    lost_words: dict[str, str | None] = {}
    for transcript in (case for step in evidence.steps if isinstance(step, Transcripts) for case in step.cases):
        losses = (finding.message for finding in transcript.findings if finding.kind in _LOST_WORDS)
        lost_words[transcript.case_id] = lost_words.get(transcript.case_id) or next(losses, None)
    return Heard(value, evidence.cases, lost_words)


def cut_short(field: str, attempt: Heard, earlier: Sequence[Heard], *, is_lowered: bool) -> Shortfall:
    """In the corpus's order. Until a value is lowered, only a ceiling that some cases stay under shows a cap's work."""
    higher = [other for other in earlier if _may_say_more(other.value, attempt.value)]
    seconds, ceiling = attempt.seconds(), _at_one_ceiling(attempt)
    shorter = dict(case for other in reversed(higher) for case in _shorter_than_before(field, attempt, other))
    signs = attempt.found("too_short") | ceiling | shorter
    unchanged = {case for other in higher for case in _as_short_as_before(attempt, other)} - shorter.keys()
    shortfall = Shortfall([], [])
    for case in seconds:
        lost = attempt.lost_words.get(case)
        if not (reason := lost or signs.get(case)):
            continue
        if case in attempt.lost_words and not lost:
            shortfall.doubted.append(CutCase(case, f"{reason}; its transcript has lost no words"))
        elif case in unchanged:
            shortfall.doubted.append(CutCase(case, f"{reason}; speech was as short at a higher value"))
        elif is_lowered or (case in ceiling and len(ceiling) < len(seconds)):
            shortfall.cut.append(CutCase(case, reason))
        else:
            shortfall.doubted.append(CutCase(case, f"{reason}; no value was lowered"))
    return shortfall


def _may_say_more(earlier: Any, now: Any) -> bool:
    """Another model or voice speaks at its own pace, so only numbers are compared. None is the server's default."""
    return type(now) in (int, float) and (earlier is None or (type(earlier) in (int, float) and earlier > now))


def _shorter_than_before(field: str, attempt: Heard, earlier: Heard) -> Iterator[CutCase]:
    now, before = attempt.seconds(), earlier.seconds(without="too_long")  # a cap that ends a runaway has cut no words
    longest, shared = max(now.values(), default=0), [case for case in now if case in before]
    # A setting such as the speed shortens every case alike, which no cap does.
    ratios = [now[case] / before[case] for case in shared if now[case] < longest * _BELOW_THE_CEILING]
    pace = min(1, median(ratios)) if ratios and not NAMES_A_CAP.search(field) else 1
    at_ceiling = _at_the_top(now)
    for case in shared:
        share = _SHORTER if len(at_ceiling) > 1 and case in at_ceiling else _CLEARLY_SHORTER
        if now[case] < min(before[case] * pace * share, before[case] * pace - _LEAST_LOSS_S):
            setting = "unset" if earlier.value is None else f"at {earlier.value}"
            yield CutCase(case, f"{now[case]:.1f} s of audio, against {before[case]:.1f} s with {field} {setting}")


def _as_short_as_before(attempt: Heard, earlier: Heard) -> set[str]:
    """The earlier run stopped part way, so what it shows of the server stands for the cases that it did not reach."""
    now, before = attempt.seconds(), earlier.seconds()
    kept = {case for case in now if case in before and now[case] >= before[case] * _SHORTER}
    newly_lost = {case for case, lost in attempt.lost_words.items() if lost and not earlier.lost_words.get(case)}
    unchanged = kept - (newly_lost & earlier.lost_words.keys())
    if before and now and abs(max(before.values()) / max(now.values()) - 1) <= _CEILING_BAND:
        unchanged |= set(_at_the_top(now)) - newly_lost
    if 2 * len(kept & earlier.found("too_short").keys()) > len(before):  # a quick speaker
        unchanged |= attempt.found("too_short").keys() - _at_one_ceiling(attempt).keys() - newly_lost
    return unchanged


def _at_the_top(seconds: dict[str, float]) -> list[str]:
    longest = max(seconds.values(), default=0)
    return [case for case, length in seconds.items() if length >= longest * (1 - _CEILING_BAND)]


def _at_one_ceiling(attempt: Heard) -> dict[str, str]:
    """The stop often came at the first long case, so these may have no earlier length to compare with."""
    seconds = attempt.seconds()
    top = _at_the_top(seconds)
    sizes = sorted(row.text_characters or 0 for row in attempt.rows if row.phase == "warm" and row.case_id in top)
    if len(top) < 2 or sizes[-1] < sizes[0] * 1.1:  # texts of one length may well take one time
        return {}
    if len(top) < _FEWEST_AT_A_CEILING and seconds[top[0]] != seconds[top[1]]:
        return {}
    return {case: f"one of {len(top)} texts of different lengths that all end at {seconds[case]:.1f} s" for case in top}
