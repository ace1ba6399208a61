"""The daemon's queue as an executor. Its jobs go on whether or not anyone waits for them."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Entrants, Job
from campaign.daemon.store import as_job, child_of, number_of, prepare_queue, transaction
from campaign.evidence.runs import state_of
from campaign.execution.child_run import ChildReport
from campaign.execution.executor import Console, RunHandle, RunStatus, Study, Task, telling_once
from campaign.execution.request import request_for
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError, NotFound

_POLL_S = 0.25


class QueueExecutor:
    """Queues all the tasks at once, and follows the jobs in order. An interrupt ends only the wait."""

    def __init__(
        self,
        runs_dir: Path,
        key: Path | None,
        *,
        queued: Iterable[RunHandle] = (),
        wait: bool,
        rivals: Entrants | None = None,
    ) -> None:
        """`queued` are an earlier command's jobs, to follow first. With `rivals`, the page has one qualification."""
        self._runs_dir, self._key, self._wait, self._rivals = runs_dir, key, wait, rivals
        self._queued = list(queued)

    def run(self, study: Study, console: Console) -> None:
        jobs, self._queued = self._queued, []
        if tasks := list(study.due()):
            attempts = self._submit(tasks, jobs, console)
            study.begin(attempts)
            jobs += attempts
        for number, handle in enumerate(jobs, 1):
            if console.interrupts or not self._wait:
                return
            console.tell(f"{handle.job}, {number} of {len(jobs)}: {handle.title}")
            study.update(handle, console.follow(self._statuses(handle, console)))

    def _submit(self, tasks: list[Task], queued: list[RunHandle], console: Console) -> dict[RunHandle, Task]:
        arms = {task.sha256: task.resolved for task in tasks}
        requests = [
            request_for(task.resolved, runs_dir=self._runs_dir, key=self._key, transcribe=task.transcribe)
            for task in tasks
        ]
        for warning in warnings_ahead(self._runs_dir, {sha256: arm.name for sha256, arm in arms.items()}):
            console.tell(warning)
        rivals = self._rivals and self._rivals.model_copy(update={"job_ids": [handle.job for handle in queued]})
        submitted = Daemon().submit(requests, rivals=rivals)
        for name in submitted.differing_secrets:
            console.tell(f"campaign: the daemon's {name} differs from yours, and the jobs will use the daemon's")
        jobs = submitted.jobs
        console.tell(f"queued {len(jobs)} run(s), as {jobs[0].id} to {jobs[-1].id}")
        return {RunHandle(task.title, task.sha256, job=job.id): task for task, job in zip(tasks, jobs, strict=True)}

    def _statuses(self, handle: RunHandle, console: Console) -> Iterator[RunStatus]:
        """Follow a job, through any restart of the daemon, and say why it waits."""
        daemon, tell = Daemon(), telling_once(console.tell)
        while True:
            status = job_status(handle, self._runs_dir)
            yield status
            if status.has_ended or console.interrupts:
                return
            if not status.folder and (why := _why_it_waits(daemon, handle)):
                tell(f"{handle.job} waits: {why}")
            time.sleep(_POLL_S)


def open_jobs(tasks: Iterable[Task], runs_dir: Path) -> dict[RunHandle, Task]:
    """The jobs that the daemon already has for these tasks, waiting or running. Each serves one task."""
    status, found = Daemon().status(), {}
    jobs = [job for job in (status.running, *status.queued) if job]
    for task in tasks:
        for job in jobs:
            handle = RunHandle(task.title, task.sha256, job=job.id)
            if job.arm == task.resolved.name and _find_job(handle, runs_dir):
                found[handle] = task
                jobs.remove(job)
                break
    return found


def _why_it_waits(daemon: Daemon, handle: RunHandle) -> str | None:
    try:
        job = daemon.find(handle.job or "")
    except NoDaemon:
        return "the daemon has gone; start it again, and the queue goes on"
    return job.reason if isinstance(job, Job) and job.state == "queued" else None


def job_status(handle: RunHandle, runs_dir: Path) -> RunStatus:
    """How a job stands, from the queue's file and its child's report, which need no daemon."""
    job = _find_job(handle, runs_dir)
    if job is None:
        return RunStatus(state="lost", note=f"this user's queue has no such {handle.job}")
    report = child_of(number_of(job.id)).report() if job.state == "running" else ChildReport()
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
        row = queue.job(number_of(handle.job or ""))
        if row["sha256"] == handle.sha256 and Path(row["runs_dir"]).resolve() == runs_dir.resolve():
            return as_job(row)
    return None


def cancel_jobs(handles: Iterable[RunHandle]) -> None:
    """Cancel the jobs, the last first, so that none starts meanwhile."""
    for handle in reversed(list(handles)):
        try:
            Daemon().cancel(handle.job or "")
        except NoDaemon:
            raise
        except CampaignError:  # it has just ended
            pass
