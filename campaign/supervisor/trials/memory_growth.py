"""`memory_growth`: go on sending plain requests while what the server holds may be leaking.

A cache that is filling looks like a leak, so growth that would fail is given the most time to level off. It is never
fed all of its room.
"""

from campaign.assessment.trials.cache import has_cache
from campaign.assessment.trials.memory_growth import FILES, Growth, growths
from campaign.supervisor.trials.session import TrialSession
from monitors.sizes import GIB

_USUAL_REQUESTS, _MOST_REQUESTS = 300, 3000
_SHARE_TO_USE, _MOST_BYTES_TO_USE, _MOST_FILES_TO_USE = 0.75, GIB, 3000  # of the room
_PATIENCE_WITH_A_CACHE = 3  # times the usual time


async def run(session: TrialSession) -> None:
    tried, needed = session.tried, session.service.requests
    least_room = {growth.what: _room_to_leave(growth) for growth in growths(tried)}
    is_caching = has_cache(tried)
    for sent in range(_MOST_REQUESTS):
        unclear = [growth for growth in growths(tried) if growth.may_be_leak(needed)]
        leaks = [growth for growth in unclear if growth.is_leak(needed)]
        rising = [growth for growth in unclear if growth.per_request and not growth.has_paused]
        may_be_a_cache = bool(leaks) and (is_caching or not rising)
        most_s = session.longest_extension_s * (_PATIENCE_WITH_A_CACHE if may_be_a_cache else 1)
        is_cramped = any(growth.room < least_room.get(growth.what, 0) for growth in rising)
        if is_cramped or session.elapsed_s > most_s or not (unclear if sent < _USUAL_REQUESTS else leaks):
            return
        await session.send(session.usual_case(), "plain")


def _room_to_leave(growth: Growth) -> float:
    most = _MOST_FILES_TO_USE if growth.what == FILES else _MOST_BYTES_TO_USE
    return growth.room - min(_SHARE_TO_USE * growth.room, most)
