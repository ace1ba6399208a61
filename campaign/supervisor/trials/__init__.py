"""The trials, which follow the warm cases. Each module sends one trial's requests; assessment/trials/ judges them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from campaign.assessment.trials.tried import Tried, is_fault
from campaign.evidence.trials import TrialEnd, TrialRequest
from campaign.evidence.writer import RunWriter
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import Workload
from campaign.supervisor.trials import fields, idle, interrupt, long_text, memory_growth, overlap, real_time, slowdown
from campaign.supervisor.trials.session import TrialOver, TrialSession
from monitors.probes import scripted

# Those that read trends come first, before others have disturbed the server.
TRIALS: dict[str, Callable[[TrialSession], Awaitable[None]]] = {
    "real_time": real_time.run,
    "slowdown": slowdown.run,
    "memory_growth": memory_growth.run,
    "fields": fields.run,
    "overlap": overlap.run,
    "interrupt": interrupt.run,
    "long_text": long_text.run,
    "idle": idle.run,
}
_REQUESTS_FOR_THE_REST = 100


async def run_trials(server: GuardedServer, workload: Workload, writer: RunWriter) -> bool:
    """Runs each trial in turn, if every case succeeded, until there is a stop or the server has given way.

    Returns whether the server is fit for more requests.
    """
    if server.is_stopped or stand_in_skips_trials():
        return not server.is_stopped
    session = await asyncio.to_thread(TrialSession, server, workload, writer)
    if any(row.failure for row in session.tried.cases):
        return False
    for name, run in TRIALS.items():
        await session.begin(name)
        with suppress(TrialOver):
            await run(session)
        await server.guard.sync()
        stop = server.stops.all[0].cause if server.is_stopped else None
        session.add(TrialEnd(trial=name, elapsed_s=round(session.elapsed_s, 3), stop=stop))
        if stop or _has_given_way(session.tried):
            return False
    return True


def stand_in_skips_trials() -> bool:
    """Whether a scripted host asks for a run without them."""
    return scripted("skips_trials", bool)


def _has_given_way(tried: Tried) -> bool:
    """Whether later trials would only wait for timeouts, repeat one fault, or feed a leak to its limit."""
    for row in filter(is_fault, tried.of_kind(TrialRequest)):
        if row.role in ("plain", "repeated", "same_text") or (row.failure and row.failure.kind == "timeout"):
            return True
    has_judged_growth = any(end.trial == "memory_growth" for end in tried.of_kind(TrialEnd))
    return has_judged_growth and memory_growth.leaks_out_within(tried, _REQUESTS_FOR_THE_REST)
