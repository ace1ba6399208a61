"""`campaign guard`: the guard alone, around any command."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from campaign.supervisor.host import HostSurvey
from campaign.supervisor.registry import OpenLedger
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES
from monitors.gates import GATES, OWN_SWAP
from monitors.link import GuardPlan, Launch
from monitors.owner import RunningGuard, StopReason, Stops, guarded

_COULD_NOT_START = 126  # as a shell says it


class GuardedEnding(NamedTuple):
    exit_status: int
    troubles: list[str]  # for the user: why the command was stopped, and what is left of it


def guard_command(
    command: list[str], limits: dict[str, float], trace: Path, tell: Callable[[str], None]
) -> GuardedEnding:
    """Run a command to its end under the guard."""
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
    guard = asyncio.run(_watch(GuardPlan(launch, limits, str(trace.absolute()))))
    return GuardedEnding(_exit_status(guard), list(_troubles(guard)))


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


def _our_stops(guard: RunningGuard) -> list[StopReason]:
    """Every reason to stop but the command's own exit."""
    return [stop for stop in guard.stops.all if stop.cause != "server_exit"]


def _exit_status(guard: RunningGuard) -> int:
    if guard.stops.has("breach", "starved"):
        return EXIT_CODES["incomplete-resource"]
    if guard.stops.has("launch_failed"):
        return _COULD_NOT_START
    down = guard.event("down")
    if _our_stops(guard) or not down:
        return EXIT_CODES["interrupted"]
    code: int = down["server_exit_code"]
    return code if code >= 0 else 128 - code


def _troubles(guard: RunningGuard) -> Iterator[str]:
    if breach := guard.event("breach"):
        yield f"stopped ({breach['stop_reason']}): {breach['message']}"
        if breach["stop_reason"].startswith("swap") and not breach["message"].startswith(OWN_SWAP.label):
            yield "swap is measured for the whole host, so other programs may have contributed"
    elif stops := _our_stops(guard):
        starved = [stop for stop in stops if stop.cause == "starved"]
        yield f"stopped: {(starved or stops)[0].message}"
    if guard.teardown and guard.teardown.processes_left:
        yield f"{guard.teardown.processes_left} process(es) would not die; look for them by hand"
