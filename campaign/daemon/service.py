"""What can be asked of the daemon, over its socket or from its page."""

import json
import os
import re
import threading
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from campaign.arms.assets import reporting_downloads
from campaign.arms.catalog import known_arms
from campaign.arms.resolve import resolve_arm
from campaign.daemon import schedules
from campaign.daemon.dispatcher import Dispatcher
from campaign.daemon.models import Entrants, Job, JobProgress, QueuedQualification, Schedule, Status, Submitted
from campaign.daemon.store import Queue, as_job, number_of, transaction
from campaign.daemon.timetable import ONCE, Timetable
from campaign.evidence.keys import key_path
from campaign.execution.request import RunRequest, request_for
from campaign.support.errors import CampaignError, NotFound
from monitors.sizes import round_size

_LATEST = 20
_ENDED = "state NOT IN ('queued', 'running')"


class DaemonService:
    def __init__(self, dispatcher: Dispatcher, runs_dir: Path, key: Path | None) -> None:
        self._dispatcher, self._runs_dir, self._key = dispatcher, runs_dir, key
        self.web_url: str | None = None
        self._preparing: dict[str, JobProgress] = {}
        self._preparing_lock = threading.Lock()

    def submit(
        self, requests: list[RunRequest], timetable: Timetable | None, rivals: Entrants | None = None
    ) -> Submitted:
        """Queue or schedule the requests, all or none. With `rivals`, they and the new jobs are one qualification."""
        for request in requests:
            request.require_runnable(os.environ)
        with transaction() as queue:
            stored = [queue.add_request(request) for request in requests]
            if timetable:
                now = datetime.now(UTC)
                added = [schedules.add_schedule(queue, order_id, timetable, now) for order_id in stored]
                return Submitted(jobs=[], schedules=added)
            numbers = [queue.add_job(order_id) for order_id in stored]
            if rivals:
                _add_qualification(queue, rivals, numbers)
            return Submitted(jobs=self._queued(queue)[-len(stored) :], schedules=[])

    def submit_named(self, name: str) -> Job:
        return self.submit(self._requests_for([name], qualifies=False), None).jobs[0]

    def qualify_named(self, names: Sequence[str]) -> QueuedQualification:
        requests = self._requests_for(list(dict.fromkeys(names)), qualifies=True)
        with transaction() as queue:
            jobs = [queue.add_job(queue.add_request(request)) for request in requests]
            number = _add_qualification(queue, Entrants(), jobs)
        return self.qualification(number)

    def _requests_for(self, names: list[str], *, qualifies: bool) -> list[RunRequest]:
        """Fetch and freeze these arms. Each is among those `preparing` until all are ready."""
        paths = known_arms()
        with self._preparing_lock:
            for name in names:
                if name not in paths:
                    raise CampaignError(f"no arm is named {name!r} on this host")
                if name in self._preparing:
                    raise CampaignError(f"{name} is already on its way into the queue")
            self._preparing |= dict.fromkeys(names, JobProgress("reading its files"))
        try:
            return [self._request_for(name, paths[name], qualifies=qualifies) for name in names]
        finally:
            for name in names:
                del self._preparing[name]

    def _request_for(self, name: str, path: Path, *, qualifies: bool) -> RunRequest:
        def note(done: float, total: float | None) -> None:
            of_total = f" of {round_size(total)}" if total else ""
            self._preparing[name] = JobProgress(f"fetching its model: {round_size(done)}{of_total}", done, total)

        resolved = resolve_arm(str(path.absolute()), {})
        transcribe = qualifies and resolved.arm.wants_speech_checks
        with reporting_downloads(note):
            resolved = resolved.prepared()
        request = request_for(resolved, runs_dir=self._runs_dir, key=self._key, transcribe=transcribe)
        request.require_storable()
        request.require_runnable(os.environ)
        self._preparing[name] = JobProgress("ready", 1, 1)
        return request

    def preparing(self) -> dict[str, JobProgress]:
        return dict(self._preparing)

    def qualification(self, number: int) -> QueuedQualification:
        with transaction() as queue:
            row = queue.execute("SELECT content FROM qualifications WHERE id = ?", [str(number)]).fetchone()
            if row is None:
                raise NotFound(f"there is no qualification {number}")
            entrants = Entrants.model_validate_json(row["content"])
            jobs = [self._job(queue, number_of(job_id)) for job_id in entrants.job_ids]
        return QueuedQualification(number=number, jobs=jobs, **entrants.model_dump())

    def qualifications(self, most: int) -> list[QueuedQualification]:
        with transaction() as queue:
            rows = queue.execute("SELECT id FROM qualifications ORDER BY id DESC LIMIT ?", [most]).fetchall()
        return [self.qualification(row["id"]) for row in rows]

    def run_notes(self) -> dict[str, str]:
        with transaction() as queue:
            rows = queue.execute("SELECT path, reason FROM jobs WHERE path IS NOT NULL AND reason IS NOT NULL")
            return {Path(path).name: reason for path, reason in rows}

    def key_for(self, folders: Sequence[Path]) -> Path | None:
        with transaction() as queue:
            jobs = [job for folder in folders for job in queue.jobs("path = ?", str(folder))]
            keys = [Path(json.loads(queue.stored_request(job["order_id"]))["key"]) for job in jobs]
        return next((key for key in keys if key != key_path(None) and key.is_file()), self._key)

    def runs_dirs(self) -> list[str]:
        with transaction() as queue:
            used = [row[0] for row in queue.execute("SELECT DISTINCT runs_dir FROM orders")]
        return list(dict.fromkeys([str(self._runs_dir), *used]))

    def status(self) -> Status:
        with transaction() as queue:
            running = queue.first_job("running")
            totals = queue.execute(f"SELECT coalesce(outcome, state), count(*) FROM jobs WHERE {_ENDED} GROUP BY 1")
            return Status(
                totals=dict(totals.fetchall()),
                pid=os.getpid(),
                paused=bool(queue.setting("paused")),
                web_url=self.web_url,
                running=as_job(running) if running else None,
                queued=self._queued(queue),
                schedules=schedules.live_schedules(queue),
                finished=[as_job(row) for row in queue.jobs(f"{_ENDED} ORDER BY ended_at DESC LIMIT ?", _LATEST)],
                missed=schedules.latest_missed(queue, _LATEST),
            )

    def _queued(self, queue: Queue) -> list[Job]:
        """The waiting jobs in order, each with the reason why it waits."""
        rows = queue.jobs("state = 'queued' ORDER BY jobs.id")
        first = "the queue is paused" if queue.setting("paused") else self._dispatcher.waiting_for or "it is next"
        reasons = [first, *(f"it is behind job-{row['id']}" for row in rows)]
        return [as_job(row, reason) for row, reason in zip(rows, reasons, strict=False)]

    def _job(self, queue: Queue, number: int) -> Job:
        job = as_job(queue.job(number))
        if job.state != "queued":
            return job
        return next(waiting for waiting in self._queued(queue) if waiting.id == job.id)

    def find(self, name: str) -> Job | Schedule:
        """The job or schedule with this id. A one-off schedule that has fired stands for its job."""
        kind, number = _parse_name(name)
        with transaction() as queue:
            if kind == "job":
                return self._job(queue, number)
            schedule = schedules.find_schedule(queue, number)
            if schedule.when == ONCE and not schedule.next_at and (fired := queue.jobs("schedule_id = ?", number)):
                return self._job(queue, fired[-1]["id"])
            return schedule

    def cancel(self, name: str) -> Job | Schedule:
        found = self.find(name)
        _, number = _parse_name(found.id)
        with transaction() as queue:
            return _cancel_schedule(queue, number) if isinstance(found, Schedule) else _cancel_job(queue, number)

    def restore(self, name: str) -> Job:
        kind, number = _parse_name(name)
        with transaction() as queue:
            job = queue.job(number) if kind == "job" else None
            if not job or job["state"] != "cancelled" or job["path"]:
                raise CampaignError(f"{name} cannot be restored: only a job that was cancelled before its run can")
            queue.update("jobs", number, state="queued", cancelling=0, started_at=None, ended_at=None, reason=None)
            return self._job(queue, number)

    def set_paused(self, paused: bool) -> None:
        with transaction() as queue:
            queue.set("paused", paused)


def _add_qualification(queue: Queue, rivals: Entrants, new_jobs: list[int]) -> int:
    earlier_jobs = [queue.job(_parse_name(job_id)[1])["id"] for job_id in rivals.job_ids]
    entrants = rivals.model_copy(update={"job_ids": [f"job-{number}" for number in (*earlier_jobs, *new_jobs)]})
    return queue.insert("qualifications", content=entrants.model_dump_json())


def _parse_name(name: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(?:(job|schedule)-)?([0-9]{1,15})", name.strip().lower())):
        raise NotFound(f"{name!r} is no id; they look like job-12 or schedule-3, and `campaign status` lists them")
    return found[1] or "job", int(found[2])


def _cancel_schedule(queue: Queue, number: int) -> Schedule:
    if schedules.find_schedule(queue, number).next_at is None:
        raise CampaignError(f"schedule-{number} has already ended")
    queue.update("schedules", number, next_at=None)
    for waiting in queue.jobs("state = 'queued' AND schedule_id = ?", number):
        queue.end_job(waiting["id"], "cancelled")
    return schedules.find_schedule(queue, number)


def _cancel_job(queue: Queue, number: int) -> Job:
    """End a waiting job, or mark a running one for the dispatcher to interrupt."""
    job = queue.job(number)
    if job["state"] not in ("queued", "running"):
        raise CampaignError(f"job-{number} has already ended: {job['outcome'] or job['state']}")
    queue.update("jobs", number, cancelling=1)
    if job["state"] == "queued":
        queue.end_job(number, "cancelled")
    return as_job(queue.job(number))
