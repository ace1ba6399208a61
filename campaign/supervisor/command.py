"""`campaign guard`: the guard alone, around any command."""

import asyncio
import os
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from campaign.supervisor.host import HostSurvey
from campaign.supervisor.registry import OpenLedger
from campaign.support.errors import CampaignError
from monitors.gates import GATES
from monitors.link import Launch, Plan
from monitors.owner import Stops, Watch, guarded


def guard_command(command: list[str], limits: dict[str, float], trace: Path, tell: Callable[[str], None]) -> Watch:
    if not shutil.which(command[0]):
        raise CampaignError(f"the program {command[0]!r} was not found, or is not executable")
    host = HostSurvey(limits)
    host.require_room()
    try:
        trace.parent.mkdir(parents=True, exist_ok=True)
        if trace.is_file() and trace.stat().st_size:
            raise CampaignError(f"{trace} exists; remove it or choose another name")
        trace.open("ab").close()
    except OSError as error:
        raise CampaignError(f"{trace}: {error.strerror}; choose another place with --trace") from None
    for gate in host.gates():
        if gate["name"] in limits and not gate["can_fire"]:
            tell(f"the {GATES[gate['name']].label} gate does not apply: {gate['reason']}")
    return asyncio.run(_watch(Plan(Launch(command, os.getcwd(), dict(os.environ)), limits, str(trace.absolute()))))


async def _watch(plan: Plan) -> Watch:
    stops = Stops()
    stops.listen_for_signals()
    with closing(OpenLedger(f"guard-{os.urandom(6).hex()}")) as ledger:
        async with guarded(plan, stops, ledger=ledger.descriptor) as watch:
            await stops.any.wait()
        ledger.finish()
    return watch
