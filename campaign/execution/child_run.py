"""One run in a process of its own, seen from outside. A run takes over its process's signals and children.

The request goes down the child's input, so it is never stored. The child reports through a private folder, so that
whoever comes after a crash can still learn what became of it.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Literal, NamedTuple

from pydantic import BaseModel

from campaign.evidence.runs import state_of
from campaign.execution.executor import NEVER_LAUNCHED, Console, RunStatus
from campaign.execution.request import RunRequest
from campaign.supervisor.recovery import recover_all
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError
from campaign.support.files import sync_path, write_whole
from campaign.support.home import home_folder, make_home
from monitors.probes import process_table
from monitors.tree import Tree

DETACHED = "--detached"
_FOLDERS = "attempts"
_POLL_S = 0.1


class ProcessIdentity(NamedTuple):
    """A process, told apart from any other that is given its pid."""

    boot: str
    pid: int
    started: int | None

    def is_alive(self) -> bool:
        table = process_table()
        return self.started is not None and self.boot == table.boot_id() and table.started(self.pid) == self.started

    def interrupt(self) -> None:
        if self.is_alive():
            tree = Tree(process_table())
            tree.members = {self.pid: self.started or 0}
            tree.send(signal.SIGTERM)
            tree.send(signal.SIGCONT)


class ChildReport(BaseModel, frozen=True):
    """What the child has written down so far. Its run's folder is here before anything is launched."""

    format_version: Literal[1] = 1
    said: list[str] = []  # lines for the user
    unsettled: str | None = None  # a note, if the host had not settled
    folder: Path | None = None
    refusal: str | None = None  # the error that it ended with
    obstacle: Literal["busy_host", "full_disk"] | None = None  # for a refusal that waiting may mend
    ended_at: datetime | None = None


def new_child_name() -> str:
    return os.urandom(8).hex()


class ChildRun:
    """A child process that makes one run. Any process of this user can follow it by its name."""

    def __init__(self, name: str) -> None:
        if not (name.isascii() and name.isalnum()):
            raise CampaignError(f"{name!r} is not the name of an attempt")
        self.name = name
        self.folder = home_folder() / _FOLDERS / name
        self._report_file = self.folder / "news.json"  # a released name: a job may be running during an upgrade
        self._process_file = self.folder / "process"  # locked for as long as the child lives
        self._reason_file = self.folder / "reason"
        self._process: subprocess.Popen[bytes] | None = None

    def make_folder(self) -> None:
        (make_home(_FOLDERS) / self.name).mkdir(mode=0o700, exist_ok=True)

    def start(
        self,
        request: RunRequest,
        *,
        unsettled: str | None = None,
        detached: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        """Start the child. Unless it is `detached`, its run is interrupted when this process ends."""
        self.close()
        try:
            self.make_folder()
            with self._process_file.open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                self._write(ChildReport(unsettled=unsettled))
                self._process = process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "campaign.execution.child", self.name, *[DETACHED] * detached],
                    stdin=subprocess.PIPE,
                    stdout=log or subprocess.DEVNULL,
                    stderr=log,
                    env=env,
                    cwd=cwd,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,  # or a Ctrl-C would reach it twice: from the terminal, and from us
                )
                table = process_table()
                json.dump(ProcessIdentity(table.boot_id(), process.pid, table.started(process.pid)), lock)
        except OSError as error:
            self.close()
            raise CampaignError(f"{self.folder}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # it died as it started, which its report shows
            process.stdin.write(_as_json(request) + b"\n")
            process.stdin.flush()

    def close(self) -> None:
        """Wait for a child that we started to exit. One that is not detached is interrupted first."""
        if self._process:
            with suppress(BrokenPipeError):
                assert self._process.stdin is not None
                self._process.stdin.close()
            self._process.wait()
            self._process = None

    def is_running(self) -> bool:
        with suppress(FileNotFoundError), self._process_file.open("rb") as lock:
            return not try_lock(lock.fileno())
        return False

    def identity(self) -> ProcessIdentity | None:
        with suppress(OSError, ValueError):
            return ProcessIdentity(*json.loads(self._process_file.read_bytes()))
        return None

    def interrupt(self, because: str) -> None:
        """Ask it to stop and seal its run, which states why. A second time, it skips the server's grace period."""
        if identity := self.identity():
            self.leave_reason(because)
            identity.interrupt()

    def leave_reason(self, because: str) -> None:
        """Say why a signal is about to come. The first reason stands, and on a full disk there is none."""
        with suppress(OSError), self._reason_file.open("x") as file:
            file.write(because)

    def why_interrupted(self) -> str | None:
        with suppress(OSError):
            return self._reason_file.read_text()
        return None

    def report(self) -> ChildReport:
        with suppress(OSError, ValueError):
            return ChildReport.model_validate(json.loads(self._report_file.read_bytes()))
        return ChildReport()

    def update_report(self, **changes: object) -> None:
        """Writes what the child has to report. Only the child calls it."""
        self._write(self.report().model_copy(update=changes))

    def _write(self, report: ChildReport) -> None:
        write_whole(self._report_file, _as_json(report))
        sync_path(self.folder)

    def follow(self, console: Console) -> Iterator[RunStatus]:
        """Yield how it stands until it ends, passing on its lines and the console's interrupts."""
        lines_told = interrupts_passed_on = 0
        while True:
            is_running = self.is_running()  # before the report is read, or its last change could be missed
            report = self.report()
            for line in report.said[lines_told:]:
                console.tell(line)
            lines_told = len(report.said)
            if not is_running:
                yield _end_of(report, console)
                return
            if interrupts_passed_on < console.interrupts:
                interrupts_passed_on += 1
                self.interrupt(console.why_interrupted)
            yield RunStatus(folder=report.folder, run_id=report.folder.name if report.folder else None)
            time.sleep(_POLL_S)

    def discard(self) -> None:
        """Delete its private folder, once it has exited."""
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def discard_unless_lost(self, status: RunStatus) -> None:
        if status.state != "lost":  # its run may yet be sealed, and then be asked for
            self.discard()


def _end_of(report: ChildReport, console: Console) -> RunStatus:
    """How a child ended. A run that it left unsealed is recovered first."""
    folder = report.folder
    if folder is None:
        return RunStatus(state="refused", note=report.refusal) if report.refusal else NEVER_LAUNCHED
    if state_of(folder) != "sealed":
        recover_earlier_runs(folder.parent, console.tell)
    if state_of(folder) != "sealed":
        return RunStatus(state="lost", note="its run is not sealed", folder=folder, run_id=folder.name)
    return RunStatus(state="sealed", note=report.unsettled, folder=folder, run_id=folder.name)


def recover_earlier_runs(runs_dir: Path, tell: Callable[[str], None]) -> None:
    for recovery in recover_all(runs_dir):
        if recovery.status != "running":
            tell(recovery.message)


def _as_json(model: BaseModel) -> bytes:
    """One line of JSON. Pydantic's own would refuse a path that is not UTF-8."""
    return json.dumps(model.model_dump(), default=str).encode()
