"""`slowdown`: the server does not get slower with use.

Texts like the first warm cases are sent again, and each is set against its case. The host's own drift is measured and
taken out. It is measured only roughly, so a server fails only if it is far slower, or is slower and still slowing.
A slow server needs many requests for a small rise to add up, so a line is also fitted through all of its times.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from campaign.assessment.contention import RUN_WHEN_QUIET, were_spoilt
from campaign.assessment.model import Trial
from campaign.assessment.trials.cache import spoken_cases
from campaign.assessment.trials.tried import Tried, own_time_s, passed, seconds_of, too_slow, undecided
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import TrialRequest

_NO_SLOWER, _SLOWER, _FAR_SLOWER = 1.4, 1.5, 2
_STILL_SLOWING = 1.03  # from each third of the requests to the next
_NOTICED_S, _LEAST_ADDED_S = 0.02, 0.05  # for more requests to be sent, and for a failure
_CREEP_S, _CREEP_TO_RULE_OUT_S = 0.01, 0.02  # added by each request
_SLOWER_BY_CREEPING = 1.25
_FULL_CORPUS = 60  # so many requests pass, unless they show a creep
_STANDARD_ERRORS, _FEWEST_SPARE = 2.5, 4  # of a slope's margin; and times beyond those that its line uses up
_LATEST = 12
_FEWEST = 3


class _Pair(NamedTuple):
    early: CaseRow | TrialRequest
    late: TrialRequest
    early_s: float  # lengthened, if the late one has more speech


class _Slope(NamedTuple):
    """The seconds that each request adds, give or take `margin_s`."""

    each_s: float
    margin_s: float

    @property
    def is_a_creep(self) -> bool:
        return self.each_s > max(_CREEP_S, self.margin_s)

    def is_under(self, each_s: float) -> bool:
        return self.each_s + self.margin_s < each_s


def is_unclear(tried: Tried) -> bool:
    """Whether more requests should be sent: it seems slower, or its times vary too much to show that it is not."""
    if not (pairs := _pairs(tried)[-_LATEST:]):
        return False
    overall = _slope(tried)
    is_open = not (overall.is_a_creep or overall.is_under(_CREEP_TO_RULE_OUT_S))
    return is_open or (_ratio(pairs) >= _NO_SLOWER and _added_s(pairs) >= _NOTICED_S)


def needs_patience(tried: Tried) -> bool:
    """Whether it may be creeping, and has yet to become so slow that the host cannot be the cause."""
    pairs = _pairs(tried)[-_LATEST:]
    return bool(pairs) and _may_creep(tried) and not (_creeps(tried) and _ratio(pairs) >= _SLOWER)


def judge(tried: Tried) -> Trial:
    pairs = _pairs(tried)
    if len(pairs) < _FEWEST:
        return undecided("too few answers were timed")
    latest, third = pairs[-_LATEST:], len(pairs) // 3
    ratio, served = _ratio(latest), tried.served
    figures = {"ratio": round(ratio, 3), "host_drift": round(_host_drift(latest), 3), "requests": served}
    message = f"after {served} requests it took {ratio:.2f} times as long as at first"
    if ratio >= _SLOWER_BY_CREEPING and _creeps(tried):
        message += f", and was still slowing, by {1000 * _slope(tried).each_s:.0f} ms a request"
        return too_slow(message, (pair.late for pair in latest), **figures)
    if _added_s(latest) < _LEAST_ADDED_S and ratio >= _NO_SLOWER:
        message = f"after {served} requests it took under {1000 * _LEAST_ADDED_S:g} ms longer than at first"
    elif ratio >= _SLOWER:
        first, second, last = (_ratio(part) for part in (pairs[:third], pairs[third:-third], pairs[-third:]))
        is_slowing = second >= _STILL_SLOWING * first and last >= _STILL_SLOWING * second
        if is_slowing or min(second, last) >= _FAR_SLOWER:
            message += ", and was still slowing" if is_slowing else ""
            return too_slow(message, (pair.late for pair in latest), **figures)
        message += ", and had stopped slowing"
    if _may_be_hidden(latest):
        return undecided(f"the host was busy in the first cases, which could hide a slowdown; {RUN_WHEN_QUIET}")
    if _may_creep(tried):
        each_ms, margin_ms = (1000 * seconds for seconds in _slope(tried))
        rise = f"each request added {each_ms:.0f} ms, give or take {margin_ms:.0f}, and {served} are too few to judge"
        is_busy = were_spoilt([pair.late.cpu for pair in pairs if pair.late.cpu])
        return undecided(f"{rise}; {RUN_WHEN_QUIET if is_busy else 'give it more cases'}", **figures)
    return passed(message, **figures)


def _creeps(tried: Tried) -> bool:
    """Whether each request is shown to take longer than the last, from the first case to the trial's end."""
    return _may_creep(tried) and _slope(tried).is_a_creep and _slope(tried, since=len(tried.warm)).is_a_creep


def _may_creep(tried: Tried) -> bool:
    """Whether a rise is shown, and not that it ended or is the host's; or too few requests were sent to show one."""
    overall = _slope(tried)
    if not overall.is_a_creep:
        return tried.served < _FULL_CORPUS and not overall.is_under(_CREEP_TO_RULE_OUT_S)
    cases, pairs = len(tried.warm), _pairs(tried)[-_LATEST:]
    lately = (_slope(tried, since=place) for place in (cases, (cases + tried.served) // 2))
    has_ended = any(late.is_under(overall.each_s) and late.each_s < overall.each_s / 2 for late in lately)
    return not has_ended and _ratio(pairs) > _host_drift(pairs)


def _slope(tried: Tried, *, since: int = 0) -> _Slope:
    """Fits the times by least squares, allowing for each case's own time and for the length of each answer.

    The first `since` requests are left out. The margin is infinite with too few times.
    """
    spoken = {row.case_id for row in spoken_cases(tried)}
    rows: list[CaseRow | TrialRequest] = [*tried.warm, *tried.answers("plain")]
    by_case = defaultdict(list)
    for place, row in enumerate(rows[since:], since):
        if place >= len(tried.warm) or row.case_id in spoken:
            by_case[row.case_id].append((place, seconds_of(row), own_time_s(row)))
    if (spare := sum(len(points) - 1 for points in by_case.values()) - 2) < _FEWEST_SPARE:
        return _Slope(0, math.inf)
    places, lengths, times = (
        [value for points in by_case.values() for value in _centred([point[column] for point in points])]
        for column in range(3)
    )
    places, times = _unexplained(places, by=lengths), _unexplained(times, by=lengths)
    if not (spread := _dot(places, places)):
        return _Slope(0, math.inf)
    errors = _unexplained(times, by=places)
    standard_error = math.sqrt(_dot(errors, errors) / spare / spread)
    return _Slope(_dot(places, times) / spread, _STANDARD_ERRORS * (1 + _FEWEST_SPARE / spare) * standard_error)


def _centred(values: Sequence[float]) -> list[float]:
    mean = fmean(values)
    return [value - mean for value in values]


def _unexplained(values: Sequence[float], *, by: Sequence[float]) -> list[float]:
    """What is left of the values, once the part that goes with `by` is taken out."""
    share = _dot(values, by) / _dot(by, by) if _dot(by, by) > 1e-9 else 0
    return [value - share * other for value, other in zip(values, by, strict=True)]


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return math.fsum(a * b for a, b in zip(first, second, strict=True))


def _pairs(tried: Tried) -> list[_Pair]:
    """Each plain answer with the first that the model gave for its case."""
    first: dict[str, CaseRow | TrialRequest] = {row.case_id: row for row in spoken_cases(tried)}
    pairs = []
    for late in tried.answers("plain"):
        early = first.setdefault(late.case_id, late)
        if early is not late and own_time_s(early) and seconds_of(early):
            pairs.append(_Pair(early, late, own_time_s(early) * max(1, seconds_of(late) / seconds_of(early))))
    return pairs


def _ratio(pairs: Sequence[_Pair]) -> float:
    return median(own_time_s(pair.late) / pair.early_s for pair in pairs) / _host_drift(pairs)


def _added_s(pairs: Sequence[_Pair]) -> float:
    return median(own_time_s(pair.late) - pair.early_s for pair in pairs)


def _host_drift(pairs: Sequence[_Pair]) -> float:
    """How many times longer the reference work took late than early. A quicker host counts as no change."""
    early, late = (
        [row.cpu.reference_work.cpu_ms for row in rows if row.cpu and row.cpu.reference_work]
        for rows in ([pair.early for pair in pairs], [pair.late for pair in pairs])
    )
    return max(1, median(late) / median(early)) if early and late and median(early) else 1


def _may_be_hidden(pairs: Sequence[_Pair]) -> bool:
    """Whether other programs held the first cases up by so much more than the later ones that a slowdown could hide.

    They can have cost a request no more than the time that the server waited for a core, or the cores that they took.
    """
    if not were_spoilt([pair.early.cpu for pair in pairs if pair.early.cpu]):
        return False
    at_best = [pair._replace(early_s=pair.early_s * _share_not_lost(pair.early)) for pair in pairs]
    return _ratio(at_best) >= _FAR_SLOWER and _added_s(at_best) >= _LEAST_ADDED_S


def _share_not_lost(row: CaseRow | TrialRequest) -> float:
    if not (row.cpu and row.total_s):
        return 1
    wanted_s = (row.cpu.server_s or 0) + (waited_s := row.cpu.server_waited_s or 0)
    return max(0.01, 1 - waited_s / max(wanted_s, row.total_s))
