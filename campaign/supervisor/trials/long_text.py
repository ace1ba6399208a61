"""`long_text`: send one text of `service.text_characters`, and keep its audio for its words to be checked."""

from campaign.supervisor.trials.session import TrialSession

_PATIENCE = 3  # times as long as the cases' speed calls for


async def run(session: TrialSession) -> None:
    if characters := session.service.text_characters:
        timeout_s = max(session.workload.timeout_s, _PATIENCE * session.expected_s(characters))
        await session.keep(await session.send(session.fresh.of_length(characters), "long", timeout_s=timeout_s))
