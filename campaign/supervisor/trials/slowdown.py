"""`slowdown`: send texts like the first cases, and more of them while the server seems slower than it was."""

from campaign.assessment.trials.cache import cached_cases
from campaign.assessment.trials.slowdown import is_unclear, needs_patience
from campaign.supervisor.trials.memory_growth import leaks_out_within
from campaign.supervisor.trials.session import TrialSession

_FEWEST, _USUAL, _MOST = 6, 10, 48  # plain requests in all
_USUAL_S = 15
_LEFT_TO_A_LEAK = 8  # requests


async def run(session: TrialSession) -> None:
    tried = session.tried
    # Where a cache answered the cases, the first new texts only stand in for them.
    stand_ins = min(len(cached_cases(tried)), session.usual_cases)
    while not leaks_out_within(tried, _LEFT_TO_A_LEAK):
        sent = len(tried.answers("plain")) - stand_ins
        is_due = sent < _FEWEST or (sent < _USUAL and session.elapsed_s < _USUAL_S)
        may_go_on, may_wait = sent < _MOST and session.has_time(), session.has_time(patiently=True)
        if not (is_due or (may_go_on and is_unclear(tried)) or (may_wait and needs_patience(tried))):
            return
        await session.send(session.usual_case(), "plain")
