"""Waiting, as a client, for one of the daemon's jobs to begin or to end."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Job, Schedule, Status
from campaign.evidence.runs import state_of
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES, REFUSED

_POLL_FOR_START_S = 0.1
_POLL_FOR_END_S = 0.25
_WORST_FIRST = (
    REFUSED,
    *(
        EXIT_CODES[outcome]
        for outcome in ("incomplete-resource", "interrupted", "incomplete-server", "incomplete-cases")
    ),
    EXIT_CODES["complete"],
)


def wait_for_start(job_id: str | None, tell: Callable[[str], None]) -> str | None:
    """The folder of a job's run, once it has begun.

    With no id it is the job that is running or is next, and None if there is none or no daemon.
    """
    daemon = Daemon()
    waited_for = None
    while True:
        try:
            job = daemon.find(job_id) if job_id else _current_job(daemon.status())
        except NoDaemon:
            if job_id or waited_for:
                raise
            return None
        if not isinstance(job, Job):  # a short one can come and go between two looks
            return wait_for_start(waited_for, tell) if waited_for else None
        if job.path:
            return job.path
        if job.ended_at:
            raise CampaignError(f"{job.id} made no run: {job.reason or job.state}")
        if job.id != waited_for:
            tell(f"waiting for {job.id} ({job.arm}) to begin" + (f": {job.reason}" if job.reason else ""))
        waited_for = job.id
        time.sleep(_POLL_FOR_START_S)


def _current_job(status: Status) -> Job | None:
    if status.running:
        return status.running
    return status.queued[0] if status.queued and not status.paused else None


def wait_for_end(name: str, *, tell: Callable[[str], None], on_start: Callable[[Path], None]) -> Job | Schedule:
    """Wait until a job has ended, or a schedule's one job has. It goes on through a restart of the daemon.

    A schedule is returned only if it will never make a job.
    """
    daemon = Daemon()
    entry: Job | Schedule | None = None
    folder = None
    last_told = None
    while True:
        delay = None
        try:
            entry = daemon.find(name)
            if isinstance(entry, Job) and entry.state == "queued":
                delay = f"{entry.id} waits: {entry.reason}"
        except NoDaemon:
            if folder is None:
                delay = "the daemon has gone; waiting for it to return"
        if isinstance(entry, Schedule) and entry.next_at is None:
            return entry
        if isinstance(entry, Job):
            if folder is None and entry.path and Path(entry.path).is_dir():
                folder = Path(entry.path)
                on_start(folder)
            if entry.ended_at or (folder and state_of(folder) == "sealed"):
                return entry
        if delay and _without_figures(delay) != last_told:
            last_told = _without_figures(delay)
            tell(delay)
        time.sleep(_POLL_FOR_END_S)


def _without_figures(message: str) -> list[str]:
    return [word for word in message.split() if word.isalpha()]


def sealed_run_of(entry: Job | Schedule) -> Path | None:
    if isinstance(entry, Job) and entry.path and state_of(Path(entry.path)) == "sealed":
        return Path(entry.path)
    return None


def why_no_run(entry: Job | Schedule) -> tuple[int, str]:
    """For what ended with no sealed run: the exit status that `run` would have had, and the reason."""
    if isinstance(entry, Schedule):
        return EXIT_CODES["interrupted"], f"{entry.id} was cancelled, or its time was missed"
    status = REFUSED if entry.state == "refused" else EXIT_CODES["interrupted"]
    return status, f"{entry.id} was {entry.state}" + (f": {entry.reason}" if entry.reason else "")


def worst_status(statuses: Iterable[int]) -> int:
    """One exit status for several runs, by the order in which outcomes apply."""
    return min(statuses, key=_WORST_FIRST.index)
