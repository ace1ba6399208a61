"""Runs on this host, one at a time. A fleet's worker makes its runs with `LocalRun` too."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from campaign.execution.child_run import ChildRun, ProcessIdentity, new_child_name, recover_earlier_runs
from campaign.execution.executor import NEVER_LAUNCHED, Executor, RunHandle, RunStatus, Task
from campaign.execution.host_wait import DiskSpace, HostWait, SettleTimes, expected_bytes, without_figures
from campaign.execution.request import RunRequest, request_for
from campaign.supervisor.registry import run_lock_holder
from campaign.support.errors import CampaignError

POLL_S = 0.1
_USUAL_DELAY_S = 0.5  # beyond the time that memory must be steady; a shorter wait is not worth a line


class LocalRun:
    """One request: wait until the host is ready, start the child, and follow it. No call waits for any of that."""

    def __init__(
        self,
        child: ChildRun,
        request: RunRequest,
        wait: HostWait,
        tell: Callable[[str], None],
        after: ProcessIdentity | None = None,
    ) -> None:
        """`after` is a child under another home, and so another run lock, that must end first."""
        self.child, self._request, self._wait, self._tell, self._after = child, request, wait, tell, after
        resolved = request.resolved()
        self._limits = resolved.arm.gates.limits
        self._disk = DiskSpace(request.runs_dir, expected_bytes(resolved))
        self._reasons_told: set[str] = set()
        self._has_started = self._is_interrupted = False
        recover_earlier_runs(request.runs_dir, tell)  # a server left behind would keep the host from ever settling
        wait.restart()
        self._retry_until = time.monotonic() + wait.times.limit_s

    def has_room(self) -> bool:
        """Whether the disks have room, for a caller that must write something before the run begins."""
        if no_room := self._disk.why_not():
            self._tell_once(f"waiting for room: {no_room}")
            self._wait.restart()
        return not no_room

    def poll(self) -> RunStatus:
        if self._has_started:
            return self._follow()
        if self._is_interrupted:
            return NEVER_LAUNCHED
        try:
            if self._is_host_ready():
                self.child.start(self._request, unsettled=self._wait.unsettled_note())
                self._wait.note_busy()
                self._has_started = True
        except CampaignError as error:
            return RunStatus(state="refused", note=str(error))
        return RunStatus()

    def interrupt(self) -> None:
        self._is_interrupted = True
        self.child.interrupt()

    def _follow(self) -> RunStatus:
        status = self.child.poll(self._tell)
        lost_the_host = status.state == "refused" and self.child.report().obstacle == "busy_host"
        if lost_the_host and (run_lock_holder() or time.monotonic() < self._retry_until):
            self._has_started = False
            return RunStatus()
        return status

    def _is_host_ready(self) -> bool:
        holder = run_lock_holder()
        if holder or (self._after and self._after.is_alive()):
            self._wait.note_busy()
            self._tell_once(f"waiting for the host: another run is going ({holder or 'from a lost worker'})")
            return False
        reason = self._wait.reason_to_wait(self._limits, self._disk)
        if reason is None:
            return True
        if reason.kind == "disk":
            self._tell_once(f"waiting for room: {reason.detail}")
        elif reason.kind == "gate":
            self._tell_once(f"waiting for the host: it is beyond a gate: {reason.detail}")
        elif self._wait.waited_s > self._wait.times.steady_s + _USUAL_DELAY_S:
            self._tell_once(f"waiting for the host: {reason.detail}")
        return False

    def _tell_once(self, line: str) -> None:
        if without_figures(line) not in self._reasons_told:
            self._reasons_told.add(without_figures(line))
            self._tell(line)


class LocalExecutor(Executor):
    """Tries each task once, in order. Its runs are interrupted if this process ends."""

    def __init__(self, runs_dir: Path, key: Path | None, settle: SettleTimes) -> None:
        super().__init__()
        self._runs_dir, self._key = runs_dir, key
        self._wait = HostWait(settle)
        self._tried: set[Task] = set()
        self._next: tuple[Task, LocalRun] | None = None  # until it is started
        self._current: tuple[RunHandle, LocalRun] | None = None

    def assign(self, tasks: Iterable[Task]) -> dict[RunHandle, Task]:
        if not self.has_work() and (task := next((task for task in tasks if task not in self._tried), None)):
            self._tried.add(task)
            request = request_for(task.resolved, runs_dir=self._runs_dir, key=self._key)
            self._next = task, LocalRun(ChildRun(new_child_name()), request, self._wait, self.messages.append)
        if self._next is None:
            return {}
        task, run = self._next
        if not run.has_room():  # the caller could not even store the handle
            return {}
        return {RunHandle(task.title, task.sha256, child=run.child.name): task}

    def start(self, handle: RunHandle, task: Task) -> None:
        assert self._next is not None
        self._current = handle, self._next[1]
        self._next = None

    def poll(self) -> Iterator[tuple[RunHandle, RunStatus]]:
        time.sleep(POLL_S)
        if self._current:
            handle, run = self._current
            status = run.poll()
            yield handle, status
            if status.has_ended:
                self._current = None
                _clean_up(run.child, status)

    def has_work(self) -> bool:
        return bool(self._next or self._current)

    def interrupt(self) -> None:
        self._next = None
        if self._current:
            self._current[1].interrupt()

    def close(self) -> None:
        if self._current:
            self._current[1].child.join()


def finish_abandoned(name: str, tell: Callable[[str], None], record: Callable[[RunStatus], None]) -> None:
    """Have `record` store how a child ended whose parent has gone. It began to stop when that parent did."""
    child = ChildRun(name)
    while not (status := child.poll(tell)).has_ended:
        time.sleep(POLL_S)
    record(status)
    _clean_up(child, status)


def _clean_up(child: ChildRun, status: RunStatus) -> None:
    if status.state != "lost":  # its run may yet be sealed, and then be asked for
        child.discard()
