"""The daemon's queue as an executor. Its jobs go on whether or not anyone waits for them."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Job
from campaign.daemon.store import as_job, child_of, prepare_queue, transaction
from campaign.evidence.runs import state_of
from campaign.execution.child_run import ChildReport
from campaign.execution.executor import Executor, RunHandle, RunStatus, Task
from campaign.execution.host_wait import without_figures
from campaign.execution.request import request_for
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError, NotFound

_POLL_S = 0.25


class QueueExecutor(Executor):
    """Queues all its tasks at once, and follows the jobs in order, through any restart of the daemon."""

    def __init__(self, runs_dir: Path, key: Path | None, *, queued: Iterable[RunHandle], wait: bool) -> None:
        """`queued` are jobs from an earlier command, to be followed first."""
        super().__init__()
        self._runs_dir, self._key, self._wait = runs_dir, key, wait
        self._daemon = Daemon()
        self._jobs = deque(queued)
        self._has_submitted = False
        self._jobs_ended = 0
        self._lines_told: set[tuple[RunHandle, str]] = set()

    def assign(self, tasks: Iterable[Task]) -> dict[RunHandle, Task]:
        due = [] if self._has_submitted else list(tasks)
        self._has_submitted = True
        if not due:
            return {}
        arms = {task.sha256: task.resolved for task in due}
        requests = {sha256: request_for(arm, runs_dir=self._runs_dir, key=self._key) for sha256, arm in arms.items()}
        self.messages += warnings_ahead(self._runs_dir, {sha256: arm.name for sha256, arm in arms.items()})
        submitted = self._daemon.submit([requests[task.sha256] for task in due])
        for name in submitted.differing_secrets:
            self.messages.append(
                f"campaign: the daemon's {name} differs from yours, and the jobs will use the daemon's"
            )
        jobs = submitted.jobs
        self.messages.append(f"queued {len(jobs)} cell(s), as {jobs[0].id} to {jobs[-1].id}")
        return {RunHandle(task.title, task.sha256, job=job.id): task for task, job in zip(due, jobs, strict=True)}

    def start(self, handle: RunHandle, task: Task) -> None:
        self._jobs.append(handle)  # the daemon starts it

    def poll(self) -> Iterator[tuple[RunHandle, RunStatus]]:
        if not self.has_work():
            return
        time.sleep(_POLL_S)
        if self._has_submitted:  # so that the jobs can be counted
            yield from self._follow(self._jobs[0])

    def _follow(self, handle: RunHandle) -> Iterator[tuple[RunHandle, RunStatus]]:
        place = f"{self._jobs_ended + 1} of {self._jobs_ended + len(self._jobs)}"
        self._tell_once(handle, f"{handle.job}, {place}: {handle.title}")
        status = job_status(handle, self._runs_dir)
        if status.has_ended:
            self._jobs.popleft()
            self._jobs_ended += 1
        elif not status.folder and (why := self._why_it_waits(handle)):
            self._tell_once(handle, f"{handle.job} waits: {why}")
        yield handle, status

    def _why_it_waits(self, handle: RunHandle) -> str | None:
        try:
            job = self._daemon.find(handle.job or "")
        except NoDaemon:
            return "the daemon has gone; start it again, and the queue goes on"
        return job.reason if isinstance(job, Job) and job.state == "queued" else None

    def _tell_once(self, handle: RunHandle, line: str) -> None:
        if (handle, without_figures(line)) not in self._lines_told:
            self._lines_told.add((handle, without_figures(line)))
            self.messages.append(line)

    def has_work(self) -> bool:
        return self._wait and bool(self._jobs)

    def interrupt(self) -> None:
        self._wait = False

    def close(self) -> None:
        """The jobs go on."""


def job_status(handle: RunHandle, runs_dir: Path) -> RunStatus:
    """How a job stands, from the queue's file and its child's report, which need no daemon."""
    job = _find_job(handle, runs_dir)
    if job is None:
        return RunStatus(state="lost", note=f"this user's queue has no such {handle.job}")
    report = child_of(_number(job.id)).report() if job.state == "running" else ChildReport()
    folder = Path(job.path) if job.path else report.folder
    if folder is None and job.ended_at:
        return RunStatus(state="refused" if job.state == "refused" else "cancelled", note=job.reason)
    if folder is None:
        return RunStatus()
    has_exited = job.ended_at or report.ended_at  # the second alone, while no daemon is there to end the job
    if has_exited and state_of(folder) == "sealed":
        return RunStatus(state="sealed", note=job.reason, folder=folder, run_id=folder.name)
    if job.ended_at:
        return RunStatus(state="lost", note=job.reason, folder=folder, run_id=folder.name)
    return RunStatus(folder=folder, run_id=folder.name)


def _find_job(handle: RunHandle, runs_dir: Path) -> Job | None:
    """The handle's job. Another home has the same ids, so its arm and its runs folder must agree."""
    prepare_queue()
    with transaction() as queue, suppress(NotFound, ValueError):
        row = queue.job(_number(handle.job or ""))
        if row["sha256"] == handle.sha256 and Path(row["runs_dir"]).resolve() == runs_dir.resolve():
            return as_job(row)
    return None


def _number(job_id: str) -> int:
    return int(job_id.removeprefix("job-"))


def cancel_jobs(handles: Iterable[RunHandle]) -> None:
    """Cancel the jobs, the last first, so that none starts meanwhile."""
    for handle in reversed(list(handles)):
        try:
            Daemon().cancel(handle.job or "")
        except NoDaemon:
            raise
        except CampaignError:  # it has just ended
            pass
