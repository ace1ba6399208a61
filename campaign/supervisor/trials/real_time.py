"""`real_time` is judged on the warm cases. Its requests show whether a cache, and not the model, answered those."""

from campaign.supervisor.trials.session import TrialSession

_NEW_TEXTS = 3


async def run(session: TrialSession) -> None:
    cases = [session.usual_case() for _ in range(_NEW_TEXTS)]
    for case in cases:
        await session.send(case, "plain")
    await session.send(cases[-1], "repeated")
