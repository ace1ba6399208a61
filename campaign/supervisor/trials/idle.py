"""`idle`: leave the server unused for `service.idle_s`, and send one request."""

from campaign.supervisor.trials.session import TrialSession


async def run(session: TrialSession) -> None:
    if idle_s := session.service.idle_s:
        await session.server.wait_for_a_stop(idle_s)
        await session.lap()  # what other programs did meanwhile spoils nothing
        await session.keep(await session.send(session.usual_case(), "after_idle"))
