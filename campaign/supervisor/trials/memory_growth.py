"""`memory_growth`: go on sending plain requests while what the server holds may be leaking.

A cache that is filling looks like a leak, so growth is given a few hundred requests to level off. It is never fed more
than half of its room.
"""

from campaign.assessment.trials.memory_growth import growths
from campaign.supervisor.trials.session import TrialSession
from monitors.sizes import GIB

_MOST_REQUESTS = 300
_MOST_ROOM_TO_USE = GIB


async def run(session: TrialSession) -> None:
    tried = session.tried
    least_room = {growth.what: max(growth.room / 2, growth.room - _MOST_ROOM_TO_USE) for growth in growths(tried)}
    for _ in range(_MOST_REQUESTS):
        unclear = [growth for growth in growths(tried) if growth.may_be_leak(session.service.requests)]
        is_cramped = any(growth.per_request and growth.room < least_room.get(growth.what, 0) for growth in unclear)
        if not unclear or is_cramped or session.elapsed_s > session.longest_extension_s:
            return
        await session.send(session.usual_case(), "plain")
