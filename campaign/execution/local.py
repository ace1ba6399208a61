"""Runs on this host, one at a time. A fleet's worker makes its runs with `run_when_ready` too."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from campaign.execution.child_run import ChildRun, ProcessIdentity, new_child_name, recover_earlier_runs
from campaign.execution.executor import NEVER_LAUNCHED, Console, RunHandle, RunStatus, Study, Task, telling_once
from campaign.execution.host_wait import DiskSpace, HostWait, SettleTimes, expected_bytes
from campaign.execution.request import RunRequest, request_for
from campaign.supervisor.registry import run_lock_holder
from campaign.support.errors import CampaignError

_POLL_S = 0.1
_USUAL_DELAY_S = 0.5  # beyond the time that memory must be steady; a shorter wait is not worth a line
_WAIT_WORDS = {
    "dark_wake": "waiting for the host",
    "disk": "waiting for room",
    "gate": "waiting for the host: it is beyond a gate",
    "unsettled": "waiting for the host",
}


class LocalExecutor:
    """Tries each task once, in order. Its run is interrupted if this process ends."""

    def __init__(self, runs_dir: Path, key: Path | None, settle: SettleTimes) -> None:
        self._runs_dir, self._key = runs_dir, key
        self._wait = HostWait(settle)

    def run(self, study: Study, console: Console) -> None:
        for task in study.due():
            self._wait_for_room(task, console)  # first, or the study could not even store the handle
            if console.interrupts:
                return
            request = request_for(
                task.resolved, runs_dir=self._runs_dir, key=self._key, sizing=task.sizing, transcribe=task.transcribe
            )
            child = ChildRun(new_child_name())
            handle = RunHandle(task.title, task.sha256, child=child.name)
            study.begin({handle: task})
            with closing(child):
                status = console.follow(run_when_ready(child, request, self._wait, console))
            study.update(handle, status)
            child.discard_unless_lost(status)

    def _wait_for_room(self, task: Task, console: Console) -> None:
        disk, tell = DiskSpace(self._runs_dir, expected_bytes(task.resolved)), telling_once(console.tell)
        while not console.interrupts and (no_room := disk.why_not()):
            tell(f"{_WAIT_WORDS['disk']}: {no_room}")
            time.sleep(_POLL_S)


def run_when_ready(
    child: ChildRun, request: RunRequest, wait: HostWait, console: Console, after: ProcessIdentity | None = None
) -> Iterator[RunStatus]:
    """Wait for the host, start the child, and yield how it stands. Only the last status is final.

    `after` is a child under another home, and so another run lock, that must end first.
    """
    recover_earlier_runs(request.runs_dir, console.tell)  # a server left behind would keep the host from ever settling
    retry_until = time.monotonic() + wait.times.limit_s
    while True:
        try:
            _wait_for_the_host(request, wait, console, after)
            if console.interrupts:
                yield NEVER_LAUNCHED
                return
            child.start(request, unsettled=wait.unsettled_note())
        except CampaignError as error:
            yield RunStatus(state="refused", note=str(error))
            return
        wait.note_busy()
        yield from child.follow(console)
        was_taken_at_the_last_moment = child.report().obstacle == "busy_host"
        if not (was_taken_at_the_last_moment and (run_lock_holder() or time.monotonic() < retry_until)):
            return


def _wait_for_the_host(request: RunRequest, wait: HostWait, console: Console, after: ProcessIdentity | None) -> None:
    resolved, tell = request.resolved(), telling_once(console.tell)
    disk = DiskSpace(request.runs_dir, expected_bytes(resolved))
    wait.restart()
    while not console.interrupts:
        holder = run_lock_holder()
        if holder or (after and after.is_alive()):
            wait.note_busy()
            tell(f"waiting for the host: another run is going ({holder or 'from a lost worker'})")
        elif (reason := wait.reason_to_wait(resolved.arm.gates.limits, disk)) is None:
            return
        elif reason.kind != "unsettled" or wait.waited_s > wait.times.steady_s + _USUAL_DELAY_S:
            tell(f"{_WAIT_WORDS[reason.kind]}: {reason.detail}")
        time.sleep(_POLL_S)
