"""How late our own event loop runs, so that a delay of ours is not blamed on the server."""

import asyncio
import time
from collections.abc import Callable

_TICK_MS = 20
_ON_TIME_MS = 5


async def watch_our_lag(note: Callable[[float], object]) -> None:
    """Sets one timer after another until it is cancelled, and gives `note` the ms by which each was late."""
    while True:
        due_s = time.perf_counter() + _TICK_MS / 1000
        await asyncio.sleep(_TICK_MS / 1000)
        note(max(0, time.perf_counter() - due_s) * 1000)


def longest_delay_ms(lags_ms: list[float]) -> float:
    """The longest that we may have left a chunk unread. A delay can begin a whole tick before a timer shows it."""
    worst_ms = max(lags_ms, default=0)
    return round(worst_ms + _TICK_MS, 1) if worst_ms > _ON_TIME_MS else 0
