"""`slowdown`: the server does not get slower with use.

Texts like the first warm cases are sent again, and each is set against its case. The host's own drift is measured and
taken out. It is measured only roughly, so a server fails only if it is far slower, or is slower and still slowing.
"""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from campaign.assessment.contention import RUN_WHEN_QUIET, were_spoilt
from campaign.assessment.model import Trial
from campaign.assessment.trials.cache import spoken_cases
from campaign.assessment.trials.tried import Tried, passed, seconds_of, too_slow, undecided
from campaign.evidence.records import CaseRow
from campaign.evidence.trials import TrialRequest

_NO_SLOWER, _SLOWER, _FAR_SLOWER = 1.4, 1.5, 2
_STILL_SLOWING = 1.03  # from each third of the requests to the next
_NOTICED_S, _LEAST_ADDED_S = 0.02, 0.05  # for more requests to be sent, and for a failure
_STEEP_S, _A_LITTLE_SLOWER = 0.005, 1.1  # added by each request; a small corpus ends before that shows
_LATEST = 12
_FEWEST = 3


class _Pair(NamedTuple):
    early: CaseRow | TrialRequest
    late: TrialRequest
    early_s: float  # lengthened, if the late one has more speech


def is_unclear(tried: Tried) -> bool:
    """Whether more requests should be sent: it seems slower, and that may pass, level off or go on."""
    if not (pairs := _pairs(tried)[-_LATEST:]):
        return False
    is_steep = _added_s(pairs) >= _STEEP_S * tried.served
    return _ratio(pairs) >= (_A_LITTLE_SLOWER if is_steep else _NO_SLOWER) and _added_s(pairs) >= _NOTICED_S


def judge(tried: Tried) -> Trial:
    pairs = _pairs(tried)
    if len(pairs) < _FEWEST:
        return undecided("too few answers were timed")
    latest, third = pairs[-_LATEST:], len(pairs) // 3
    ratio, served = _ratio(latest), tried.served
    figures = {"ratio": round(ratio, 3), "host_drift": round(_host_drift(latest), 3), "requests": served}
    message = f"after {served} requests it took {ratio:.2f} times as long as at first"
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
    return passed(message, **figures)


def _pairs(tried: Tried) -> list[_Pair]:
    """Each plain answer with the first that the model gave for its case."""
    first: dict[str, CaseRow | TrialRequest] = {row.case_id: row for row in spoken_cases(tried)}
    pairs = []
    for late in tried.answers("plain"):
        early = first.setdefault(late.case_id, late)
        if early is not late and early.total_s and seconds_of(early):
            pairs.append(_Pair(early, late, early.total_s * max(1, seconds_of(late) / seconds_of(early))))
    return pairs


def _ratio(pairs: Sequence[_Pair]) -> float:
    return median((pair.late.total_s or 0) / pair.early_s for pair in pairs) / _host_drift(pairs)


def _added_s(pairs: Sequence[_Pair]) -> float:
    return median((pair.late.total_s or 0) - pair.early_s for pair in pairs)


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
