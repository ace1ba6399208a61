"""What a Dask worker does when it is called. Each call is short: a run has a thread, and a process, of its own.

These are calls to one named worker, and never tasks: Dask would run a lost worker's task again, or move it, unasked.
"""

import asyncio
import base64
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from pydantic import BaseModel

from campaign._version import __version__
from campaign.custody.collect import collect_run
from campaign.evidence import records
from campaign.evidence.keys import public_key, signing_key
from campaign.evidence.records import Attempt
from campaign.execution.child_run import ChildRun, ProcessIdentity
from campaign.execution.executor import NEVER_LAUNCHED, RunStatus
from campaign.execution.fleet.portable_arm import PortableArm, case_file_in, unpack
from campaign.execution.host_wait import HostWait, SettleTimes
from campaign.execution.local import run_when_ready
from campaign.supervisor.attempts import note_attempts_elsewhere
from campaign.supervisor.host import HostSurvey
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content
from campaign.support.home import home_folder
from monitors.probes import process_table
from monitors.sizes import GIB, MIB

MACHINE_VARIABLE = "CAMPAIGN_MACHINE"
_PIECE_BYTES = 4 * MIB


class HostFacts(BaseModel, frozen=True):
    machine: str
    home: str
    hardware: str
    key: str  # the public one, in base64

    @property
    def key_bytes(self) -> bytes:
        return base64.b64decode(self.key)


class LastRun(BaseModel, frozen=True):
    """What the next run on a machine must wait for, whichever of its workers makes it."""

    process: ProcessIdentity | None = None  # if its worker was lost, it may still be taking its server down
    free_before: float | None = None  # the free memory that should come back


class Assignment(BaseModel, frozen=True):
    arm: PortableArm
    earlier_attempts: list[Attempt]
    settle: SettleTimes
    last_run: LastRun


class WorkerReport(BaseModel, frozen=True):
    status: RunStatus
    messages: list[str] = []
    cases_done: int = 0
    last_run: LastRun = LastRun()


class _HostedRun:
    """An attempt on this worker, and its `Console`. It goes on while nobody asks, and ends if the worker does."""

    def __init__(self, name: str, assignment: Assignment | None) -> None:
        """Sets up one attempt. With no assignment, it takes up a child that an earlier worker started."""
        self.child = ChildRun(name)
        self.status = RunStatus()
        self.messages: list[str] = []
        self.interrupts, self.why_interrupted = 0, "its sweep was interrupted"
        self.is_unpacking = assignment is not None
        self.wait: HostWait | None = None
        threading.Thread(target=self._perform, args=(assignment,), daemon=True).start()

    def tell(self, line: str) -> None:
        self.messages.append(line)

    def follow(self, statuses: Iterable[RunStatus]) -> RunStatus:
        for status in statuses:
            if not status.has_ended:
                self.status = status
        return status

    def _perform(self, assignment: Assignment | None) -> None:
        try:
            with closing(self.child):
                self.status = self.follow(self._start(assignment) if assignment else self.child.follow(self))
        except Exception as error:  # nobody else would hear of it in this thread
            note = str(error) if isinstance(error, CampaignError | OSError) else f"it failed: {error!r}"
            self.status = RunStatus(state="lost" if self.status.run_id else "refused", note=note)

    def _start(self, assignment: Assignment) -> Iterator[RunStatus]:
        self.child.make_folder()
        request = unpack(assignment.arm, self.child.folder)
        note_attempts_elsewhere(request.runs_dir, assignment.arm.sha256, assignment.earlier_attempts)
        self.is_unpacking = False
        self.wait = HostWait(assignment.settle, assignment.last_run.free_before)
        return run_when_ready(self.child, request, self.wait, self, after=assignment.last_run.process)


_hosted: dict[str, _HostedRun] = {}


async def answer(request: str) -> str:
    """Carry out one call. The name, `version` and `error` never change, so that two releases can tell each other."""
    asked = json.loads(request)
    try:
        if asked["version"] != __version__:
            raise CampaignError(f"it has campaign {__version__}, and the sweep has {asked['version']}; install one")
        return json.dumps({"value": await asyncio.to_thread(_CALLS[asked["call"]], *asked["arguments"])})
    except (CampaignError, OSError) as error:
        return json.dumps({"error": str(error)})


def _describe_host() -> dict[str, Any]:
    signing_key(None)  # a key that cannot sign is found now, and not once for each cell
    key = base64.b64encode(public_key(None)).decode()
    facts = HostSurvey({}).facts()
    memory = f"{round(facts['memory_bytes'] / GIB)} GiB" if facts.get("memory_bytes") else None
    parts = (facts["system"], facts["processor"] or facts["machine"], f"{facts['cores']} cores", memory)
    # The kernel's boot, as containers on one machine share its memory too.
    machine = os.environ.get(MACHINE_VARIABLE) or process_table().boot_id().partition("/")[0]
    return HostFacts(
        machine=sha256_of_content(machine),
        home=sha256_of_content([process_table().host_id(), str(home_folder()), key])[:16],
        hardware=", ".join(filter(None, (*parts, *(facts["gpus"] or ())))),
        key=key,
    ).model_dump()


def _store_case_file(name: str, sha256: str, suffix: str, content: str) -> None:
    """Keep a file that a case names. It is checked against its hash before the launch."""
    child = ChildRun(name)
    child.make_folder()
    case_file_in(child.folder, sha256, suffix).write_bytes(base64.b64decode(content))


def _start(name: str, assignment: str) -> None:
    _hosted[name] = _HostedRun(name, Assignment.model_validate_json(assignment))


def _report(name: str) -> dict[str, Any]:
    if name not in _hosted and not ChildRun(name).folder.exists():
        gone = RunStatus(state="lost", note="its host has no trace of it", is_untraceable=True)
        return WorkerReport(status=gone).model_dump(mode="json")
    run = _hosted[name] = _hosted.get(name) or _HostedRun(name, None)
    status = NEVER_LAUNCHED if run.interrupts and run.is_unpacking else run.status  # no download is waited for
    if status.state == "lost":  # so that recovery is tried again when it is next asked for
        del _hosted[name]
    cases = status.folder / records.CASES if status.folder else None
    free_before = run.wait.settling.free_before if run.wait else None
    return WorkerReport(
        status=status,
        messages=run.messages,
        cases_done=cases.read_bytes().count(b'"warm"') if cases and cases.exists() else 0,
        last_run=LastRun(process=run.child.identity(), free_before=free_before),
    ).model_dump(mode="json")


def _interrupt(name: str) -> None:
    _hosted[name].interrupts += 1


def _read_zip(name: str, offset: int) -> str:
    """The next piece of the run as a zip, in base64. Empty at its end."""
    child = ChildRun(name)
    archive = child.folder / "run.zip"
    if not archive.exists():
        if not (folder := child.report().folder):
            raise CampaignError("its run is not sealed")
        collect_run(folder, archive, public=False)
    with archive.open("rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(_PIECE_BYTES)).decode()


def _discard(name: str) -> None:
    _hosted.pop(name, None)
    ChildRun(name).discard()


_CALLS: dict[str, Callable[..., object]] = {
    "describe_host": _describe_host,
    "store_case_file": _store_case_file,
    "start": _start,
    "report": _report,
    "interrupt": _interrupt,
    "read_zip": _read_zip,
    "discard": _discard,
}
