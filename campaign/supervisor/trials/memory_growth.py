"""`memory_growth`: go on sending plain requests while what the server holds may be leaking.

A cache that is filling looks like a leak, so it is given the most time while it could be one. It is never fed all of
its room. Before growth can reject, one text is sent again and again, which a cache would keep only once.
A GPU's memory is taken in blocks, so there a leak is ruled out only by many requests that take none.
"""

from campaign.assessment.trials.memory_growth import (
    FEWEST_REPEATS,
    FILES,
    LEVEL_ON_A_GPU,
    ON_THE_GPU,
    Growth,
    growths,
    judge,
    kept_for_repeats,
    levels_in_repeats,
    may_be_filling,
    requests_level_on_the_gpu,
    still_needed,
)
from campaign.assessment.trials.slowdown import needs_patience
from campaign.assessment.trials.tried import Tried
from campaign.supervisor.trials.session import TrialSession
from monitors.sizes import GIB

_USUAL_REQUESTS = 300
_SHARE_TO_LEAVE, _MOST_BYTES_TO_USE, _MOST_FILES_TO_USE = 0.25, GIB, 3000  # of the room
_REQUESTS_FOR_A_LOOK = 200  # a look reads them all, so looks become rarer with each so many
_MOST_REPEATS, _JUMPS = 100, 4  # a leak that comes in blocks must have time for so many of them
_MOST_REPEATS_ON_A_GPU = 1000


async def run(session: TrialSession) -> None:
    await _send_new_texts(session)
    if session.tried.arm.load.soak_s and not session.tried.requests("same_text"):
        await _repeat_a_text(session)  # a soak can reject growth that passes here


async def _send_new_texts(session: TrialSession) -> None:
    tried, sent = session.tried, 0
    at_first = {growth.what: growth for growth in growths(tried)}
    while needed := still_needed(tried):
        if not tried.requests("same_text") and judge(tried).status == "fail":
            await _repeat_a_text(session)
        unclear = [growth for growth in growths(tried) if growth.may_be_leak(needed)]
        leaks = [growth for growth in unclear if growth.is_leak(needed)]
        rising = [growth for growth in unclear if growth.per_request and not growth.has_paused]
        may_be_a_cache = bool(leaks) and (not rising or may_be_filling(tried))
        would_be_undecided = not (leaks or all(growth.is_long_enough for growth in unclear))
        fed = [*rising, *(growth for growth in unclear if growth.blocks > 1)]
        is_fed = any(_is_fed(growth, at_first.setdefault(growth.what, growth)) for growth in fed)
        level, weighed = requests_level_on_the_gpu(tried) or (LEVEL_ON_A_GPU, 0)
        may_take_a_block = level < LEVEL_ON_A_GPU and (level == weighed or not _is_slow_enough_on_the_gpu(tried))
        is_between_blocks = may_take_a_block and level < weighed
        if is_fed or not session.has_time(patiently=may_be_a_cache or would_be_undecided or is_between_blocks):
            return
        has_reopened_the_slowdown = sent > 0 and needs_patience(tried)  # which is judged on these requests too
        if not ((unclear if sent < _USUAL_REQUESTS else leaks) or has_reopened_the_slowdown or may_take_a_block):
            return
        for _ in range(1 + sent // _REQUESTS_FOR_A_LOOK):
            await session.send(session.usual_case(), "plain")
            sent += 1


def _is_slow_enough_on_the_gpu(tried: Tried) -> bool:
    """Whether it has taken enough blocks there to show a rate, and that is no leak."""
    on_the_gpu = (growth for growth in growths(tried) if growth.blocks > 1 and not growth.is_too_early_to_tell)
    return any(not growth.is_leak(still_needed(tried)) for growth in on_the_gpu)


async def _repeat_a_text(session: TrialSession) -> None:
    """Sends the longest of the latest texts again, until the quickest growth is seen to go on, or should have been."""
    tried, found = session.tried, growths(session.tried)
    growing = (growth for growth in found if growth.per_request and growth.what != FILES)
    if not (growth := min(growing, key=lambda each: each.requests_allowed, default=None)):
        return
    case, rate = max(session.latest_usual, key=lambda case: len(case.text)), growth.per_request
    most = _MOST_REPEATS_ON_A_GPU if growth.what == ON_THE_GPU else _MOST_REPEATS
    repeats = min(most, max(FEWEST_REPEATS, round(_JUMPS * max(growth.rises) / rate)))
    for sent in range(repeats):
        is_late = sent >= FEWEST_REPEATS and not session.has_time(patiently=True)
        goes_on = 2 * kept_for_repeats(growth, tried) >= repeats * rate
        if is_late or goes_on or any(_lacks_room_for_a_repeat(each, tried) for each in found):
            break
        await session.send(case, "same_text")
    if tried.requests("same_text"):
        await session.send(session.usual_case(), "plain")  # the room that is left is read from these


def _lacks_room_for_a_repeat(growth: Growth, tried: Tried) -> bool:
    """Whether one more, and the new text after it, could leave less than half of the room."""
    levels, rate = levels_in_repeats(growth, tried), growth.per_request
    return bool(rate) and levels[-1] - levels[0] + rate > (growth.room - rate) / 2


def leaks_out_within(tried: Tried, requests: int) -> bool:
    """Whether a leak rejects the run for good, and so many more requests would take it to its limit.

    Growth that is undecided, or that a soak may yet clear, holds no request back: the run will need every trial.
    """
    is_near = any(growth.is_leak(requests) for growth in growths(tried))
    return is_near and not tried.arm.load.soak_s and judge(tried).status == "fail"


def _is_fed(now: Growth, at_first: Growth) -> bool:
    """Whether it has taken all that the trial may give it."""
    most = _MOST_FILES_TO_USE if now.what == FILES else _MOST_BYTES_TO_USE
    return now.held - at_first.held > most or now.room < _SHARE_TO_LEAVE * at_first.room
