"""`interrupt`: drop a long request, at once send a short one, and see what the dropped one goes on costing."""

import asyncio
import time

from campaign.assessment.trials.interrupt import dropped_groups, is_excluded, judge
from campaign.corpora.corpus import Case
from campaign.evidence.trials import AbandonedWork
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure, is_busy
from campaign.speech.judge import HEADER_BYTES
from campaign.supervisor.guarded_server import unless_stopped
from campaign.supervisor.trials.session import TrialSession

_MOST_DROPS = 3  # one slow answer fails nothing
_MOST_MISSES = 3  # for each drop: the answer was whole before it, so the next is dropped sooner
_PART_WAY = 0.3  # of the time that a buffered answer would take
_GLANCE_S, _RETRY_S = 0.002, 0.02


async def run(session: TrialSession) -> None:
    if is_excluded(session.tried):
        return
    drops = misses = 0
    while drops < _MOST_DROPS and misses < _MOST_MISSES * (drops + 1):
        await _try_once(session, group := drops + misses, misses)
        drops = len(dropped_groups(session.tried))
        misses = group + 1 - drops
        if (drops and judge(session.tried).status == "pass") or not session.has_time():
            return


async def _try_once(session: TrialSession, group: int, misses: int) -> None:
    longest = max(session.tried.warm, key=lambda row: row.text_characters or 0)
    characters = session.service.text_characters or longest.text_characters or 1
    expected_s = session.expected_s(characters)
    is_streamed = (longest.pieces or 0) > 1 or longest.pieces is None
    short = session.fresh.of_length(session.short_length // 2)
    await session.send(session.fresh.like(short), "alone", group=group)

    would_end_s = time.monotonic() + expected_s
    long = session.fresh.of_length(characters)
    within_s = expected_s * _PART_WAY ** (misses + (not is_streamed))
    dropped = await _drop(session, long, within_s=within_s, is_streamed=is_streamed)
    lap = asyncio.create_task(session.lap())  # meanwhile, as the next request must not wait for it
    following, waited_ms = await _send_until_taken(session, short)
    await lap
    await session.server.wait_for_a_stop(would_end_s + (following.total_s or 0) - time.monotonic())
    cpu = await session.lap()
    session.end_if_stopped()

    bodies = session.workload.bodies
    session.add(AbandonedWork(trial=session.name, group=group, cpu=cpu))
    first = await session.record(long, dropped, bodies.for_case(long), "dropped", group=group, excused="any")
    facts = {"group": group, "waited_ms": waited_ms, "cpu": cpu}
    answer = await session.record(short, following, bodies.for_case(short), "after_drop", **facts)
    await session.end_if_failed(first, answer)
    await session.keep(answer)


async def _drop(session: TrialSession, case: Case, *, within_s: float, is_streamed: bool) -> Exchange:
    """Sends a request, and cancels it `within_s` after it has gone out, or at a stream's first audio."""
    server, exchange, body = session.server, Exchange(), session.workload.bodies.for_case(case)
    unsent_ns = exchange.zero_ns

    def is_due() -> bool:
        if _has_audio(exchange) and exchange.framing == "content-length":
            return False  # its work is done, so to drop it would try nothing
        if _has_audio(exchange) and is_streamed:
            return True
        return exchange.zero_ns != unsent_ns and exchange.now_ms() > 1000 * within_s

    speaking = asyncio.create_task(server.engine.speak(body, case.text, exchange, timeout_s=session.workload.timeout_s))
    while not (speaking.done() or server.is_stopped or is_due()):
        await asyncio.wait([speaking], timeout=_GLANCE_S)
    while not speaking.done():  # the HTTP stack can swallow a cancellation that lands while it connects
        speaking.cancel()
        await asyncio.wait([speaking], timeout=_RETRY_S)
    if speaking.cancelled():
        exchange.failure = Failure(kind="aborted", message="dropped on purpose")
    return exchange


def _has_audio(exchange: Exchange) -> bool:
    return len(exchange.body) > HEADER_BYTES or bool(exchange.codes and exchange.codes.frames)


async def _send_until_taken(session: TrialSession, case: Case) -> tuple[Exchange, float]:
    """Sends a request, and again while the server says that it is busy. Also returns the milliseconds so lost."""
    server, timeout_s, began_s = session.server, session.workload.timeout_s, time.monotonic()
    body, waited_s = session.workload.bodies.for_case(case), 0.0
    while True:
        exchange = Exchange()
        await unless_stopped(server.engine.speak(body, case.text, exchange, timeout_s=2 * timeout_s), server.stops)
        if server.is_stopped or waited_s > timeout_s or not is_busy(exchange.failure, exchange.status):
            return exchange, 1000 * waited_s
        await asyncio.sleep(max(_RETRY_S, waited_s / 20))
        waited_s = time.monotonic() - began_s
