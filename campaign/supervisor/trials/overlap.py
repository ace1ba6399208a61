"""`overlap`: send short texts together, then each alone, and measure how alike its two answers are.

Together comes first, or a cache would answer. A cache would also give a spoilt answer back unchanged, so for a server
that has one, a text that comes alone has a word put before it. Shared state shows only when two requests are at the
same point, so the rounds differ in the texts' lengths and in when they start.
"""

import asyncio
import itertools
import random
from collections.abc import Sequence
from statistics import median

from campaign.assessment.trials.cache import has_cache
from campaign.assessment.trials.overlap import corruption, is_odd
from campaign.corpora.corpus import Case
from campaign.corpora.ssml import characters_inside
from campaign.evidence.trials import OverlapCheck
from campaign.speech.engine import Body
from campaign.speech.exchange import Exchange
from campaign.speech.likeness import Shapes, distance, distance_within, foreignness, shapes_of, without_first_word
from campaign.supervisor.guarded_server import allow_enough_sockets, unless_stopped
from campaign.supervisor.lag import longest_delay_ms, watch_our_lag
from campaign.supervisor.trials.session import TrialAnswer, TrialSession

# Every other text's share of the full length, and how late it starts, as a share of a usual request's time.
_ROUNDS = ((1.0, 0.0), (0.55, 0.0), (0.55, 0.3))
_MOST_ROUNDS = 8  # once an answer was odd
_USUAL_S = 20
_MOST_COMPARED = 4  # of a round's answers
_FEWEST_ALONE, _MOST_ALONE = 3, 9  # times that a text is sent alone, before its answer is called odd


async def run(session: TrialSession) -> None:
    if (at_once := session.service.listeners or 2) == 1:
        return
    allow_enough_sockets()
    tried, cases = session.tried, session.workload.cases
    order = itertools.cycle(random.Random(0).sample(cases, len(cases)))
    usual_s = median(row.total_s or 0 for row in tried.answers("plain"))
    for group, (share, lateness) in zip(range(_MOST_ROUNDS), itertools.cycle(_ROUNDS)):
        if corruption(tried):
            return
        was_odd = any(map(is_odd, tried.of_kind(OverlapCheck)))
        is_enough = group >= len(_ROUNDS) or session.elapsed_s > _USUAL_S
        if is_enough and not (was_odd and session.has_time()):
            break
        lengths = [round(session.short_length * (share if place % 2 else 1)) for place in range(at_once)]
        texts = [session.fresh.of_length(length, like=next(order)) for length in lengths]
        answers = await _send_together(session, texts, group, late_s=lateness * usual_s)
        await _compare(session, answers[:_MOST_COMPARED], group)
    if session.service.listeners:  # whole cases, as the limits on playout are meant for those
        whole = [session.fresh.like(next(order)) for _ in range(at_once)]
        for answer in (await _send_together(session, whole, _MOST_ROUNDS, late_s=0))[-_MOST_COMPARED:]:
            await session.keep(answer)


async def _send_together(
    session: TrialSession, cases: Sequence[Case], group: int, *, late_s: float
) -> list[TrialAnswer]:
    server, timeout_s = session.server, session.workload.timeout_s * 2  # it may wait its turn
    requests = [(case, Exchange(), session.workload.bodies.for_case(case)) for case in cases]
    lags_ms: list[float] = []

    async def send(place: int, case: Case, exchange: Exchange, body: Body) -> None:
        await asyncio.sleep(late_s * (place % 2))
        await server.engine.speak(body, case.text, exchange, timeout_s=timeout_s)
        exchange.client_delay_ms = longest_delay_ms(lags_ms)

    async def send_all() -> None:
        watching = asyncio.create_task(watch_our_lag(lags_ms.append))
        try:
            await asyncio.gather(*(send(place, *request) for place, request in enumerate(requests)))
        finally:
            watching.cancel()

    await session.lap()
    await unless_stopped(send_all(), server.stops)
    cpu = await session.lap()
    session.end_if_stopped()
    excused = None if session.service.listeners else "busy"
    answers = [await session.record(*each, "overlapping", group=group, excused=excused, cpu=cpu) for each in requests]
    await session.end_if_failed(*answers)
    return answers


async def _compare(session: TrialSession, answers: Sequence[TrialAnswer], group: int) -> None:
    """Writes an `OverlapCheck` for each answer that has audio, and keeps the odd ones and those of the first round."""
    alone = [[await _send_alone(session, answer.case, group)] for answer in answers]
    for answer, own in zip(answers, alone, strict=True):
        others = [sent[0] for sent in alone if sent is not own]
        beside = [each for each in answers if each is not answer]
        if not all(each.wav for each in (answer, *own, *others)):
            continue
        check = await asyncio.to_thread(_measured, answer, own, others, beside)
        while is_odd(check) and _needs_a_repeat(session, check):
            own.append(await _send_alone(session, answer.case, group))
            check = await asyncio.to_thread(_measured, answer, own, others, beside)
        session.add(check)
        if is_odd(check) or group == 0:
            await session.keep(answer)


async def _send_alone(session: TrialSession, case: Case, group: int) -> TrialAnswer:
    unseen = session.fresh.led_by_a_word(case) if has_cache(session.tried) else case
    return await session.send(unseen, "alone", group=group)


def _needs_a_repeat(session: TrialSession, check: OverlapCheck) -> bool:
    """Whether the model may have yet to show how widely it varies. A few of its answers can agree by chance."""
    return len(check.alone_s) < (_MOST_ALONE if check.among_own and session.has_time() else _FEWEST_ALONE)


def _measured(answer: TrialAnswer, *sides: Sequence[TrialAnswer]) -> OverlapCheck:
    """`sides` are the answers to its own text alone, to the other texts alone, and to those beside it."""
    heard, own = shapes_of(answer.wav or b""), sides[0]
    expected, unrelated, beside = ([shapes_of(each.wav) for each in side if each.wav] for side in sides)
    is_led = own[0].case.text != answer.case.text
    from_heard, apart = (distance_within, _distance_after_a_word) if is_led else (distance, distance)
    length = characters_inside(answer.case.text)
    return OverlapCheck(
        trial=answer.row.trial,
        case_id=answer.case.id,
        audio_s=answer.row.audio_s or 0,
        alone_s=[round((each.row.audio_s or 0) * length / characters_inside(each.case.text), 3) for each in own],
        to_own=min(from_heard(heard, shapes) for shapes in expected),
        among_own=max(itertools.starmap(apart, itertools.combinations(expected, 2)), default=None),
        to_others=min(from_heard(heard, shapes) for shapes in unrelated),
        between_texts=min(apart(expected[0], shapes) for shapes in unrelated),
        foreignness=foreignness(heard, expected, unrelated + beside, is_shifted=is_led),
    )


def _distance_after_a_word(first: Shapes, second: Shapes) -> float:
    return max(distance_within(without_first_word(first), second), distance_within(without_first_word(second), first))
