"""`campaign guard`: the guard alone, around any command."""

import asyncio
import os
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from campaign.supervisor.host import HostSurvey
from campaign.supervisor.registry import OpenLedger
from campaign.support.errors import CampaignError
from monitors.gates import GATES
from monitors.link import GuardPlan, Launch
from monitors.owner import RunningGuard, Stops, guarded


def guard_command(
    command: list[str], limits: dict[str, float], trace: Path, tell: Callable[[str], None]
) -> RunningGuard:
    if not shutil.which(command[0]):
        raise CampaignError(f"the program {command[0]!r} was not found, or is not executable")
    try:
        launch = Launch(command, os.getcwd(), dict(os.environ), descriptors=_inherited_descriptors())
    except FileNotFoundError:
        raise CampaignError("the current folder has been removed; change to another") from None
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
    return asyncio.run(_watch(GuardPlan(launch, limits, str(trace.absolute()))))


def _inherited_descriptors() -> tuple[int, ...]:
    """What the shell opened for the command, as with `3>log` or `<(...)`. Python's own files are not inheritable."""
    found = []
    for number in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):  # the listing's own has closed
            if number > 2 and os.get_inheritable(number):
                found.append(number)
    return tuple(found)


async def _watch(plan: GuardPlan) -> RunningGuard:
    stops = Stops()
    stops.listen_for_signals()
    with closing(OpenLedger(f"guard-{os.urandom(6).hex()}")) as ledger:
        async with guarded(plan, stops, ledger=ledger.descriptor) as watch:
            await stops.any.wait()
        ledger.finish()
    return watch
