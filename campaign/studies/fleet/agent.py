"""What a Dask worker does for a sweep. Each call is short, and the run has a process of its own.

These are calls to one named worker, and never tasks: Dask would run a lost worker's task again, or move it, unasked.
"""

import asyncio
import base64
import json
import os
import subprocess
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from campaign._version import __version__
from campaign.custody.collect import collect_run
from campaign.evidence import records
from campaign.evidence.keys import public_key, signing_key
from campaign.studies.ticket import News, Process, Ticket
from campaign.supervisor.host import HostSurvey
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content
from campaign.support.home import home_folder
from monitors.probes import process_table
from monitors.sizes import GIB, MIB

MACHINE_VARIABLE = "CAMPAIGN_MACHINE"
_PIECE_BYTES = 4 * MIB
_children: list["subprocess.Popen[bytes]"] = []  # their inputs close with this worker, which interrupts their runs


class Greeting(BaseModel, frozen=True):
    machine: str
    home: str
    hardware: str
    key: str  # the public one, in base64


class Standing(BaseModel, frozen=True):
    is_known: bool
    is_going: bool
    process: Process | None
    news: News
    cases_done: int
    is_sealed: bool


async def answer(request: str) -> str:
    """JSON both ways. The name, `version` and `error` never change, so that two releases can tell that they differ."""
    asked = json.loads(request)
    try:
        if asked["version"] != __version__:
            raise CampaignError(f"it has campaign {__version__}, and the sweep has {asked['version']}; install one")
        return json.dumps({"value": await asyncio.to_thread(_CALLS[asked["call"]], *asked["arguments"])})
    except (CampaignError, OSError) as error:
        return json.dumps({"error": str(error)})


def _greet() -> dict[str, Any]:
    signing_key(None)  # a key that cannot sign is found now, and not once for each cell
    facts, key = HostSurvey({}).facts(), base64.b64encode(public_key(None)).decode()
    memory = f"{round(facts['memory_bytes'] / GIB)} GiB" if facts.get("memory_bytes") else None
    parts = (facts["system"], facts["processor"] or facts["machine"], f"{facts['cores']} cores", memory)
    # The kernel's boot, as containers on one machine share its memory too.
    machine = os.environ.get(MACHINE_VARIABLE) or process_table().boot_id().partition("/")[0]
    return Greeting(
        machine=sha256_of_content(machine),
        home=sha256_of_content([process_table().host_id(), str(home_folder()), key])[:16],
        hardware=", ".join(filter(None, (*parts, *(facts["gpus"] or ())))),
        key=key,
    ).model_dump()


def _store(name: str, sha256: str, suffix: str, content: str) -> None:
    """A file that a case names. It is checked against its hash before the launch."""
    (ticket := Ticket(name)).make_folder()
    ticket.case_file(sha256, suffix).write_bytes(base64.b64decode(content))


def _start(name: str, parcel: str) -> None:
    _children.append(Ticket(name).start("campaign.studies.fleet.parcel", parcel))


def _look(name: str) -> dict[str, Any]:
    for child in [child for child in _children if child.poll() is not None]:
        _children.remove(child)
        child.communicate()
    ticket = Ticket(name)
    news = ticket.news() if (is_going := ticket.is_going()) else ticket.last_news()
    cases = news.folder / records.CASES if news.folder else None
    return Standing(
        is_known=ticket.folder.exists(),
        is_going=is_going,
        process=ticket.process(),
        news=news,
        cases_done=cases.read_bytes().count(b'"warm"') if cases and cases.exists() else 0,
        is_sealed=bool(news.sealed),
    ).model_dump(mode="json")


def _piece(name: str, offset: int) -> str:
    """Of the run as a zip, in base64. Empty at its end."""
    ticket = Ticket(name)
    if not (archive := ticket.folder / "run.zip").exists():
        if not (folder := ticket.news().sealed):
            raise CampaignError("its run is not sealed")
        collect_run(folder, archive, public=False)
    with archive.open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(_PIECE_BYTES)).decode()


_CALLS: dict[str, Callable[..., object]] = {
    "greet": _greet,
    "store": _store,
    "start": _start,
    "look": _look,
    "piece": _piece,
    "interrupt": lambda name: Ticket(name).interrupt(),
    "discard": lambda name: Ticket(name).discard(),
}
