"""What can be asked of the daemon, over its socket or from its page."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

from campaign.arms.catalog import known_arms
from campaign.arms.resolve import resolve_arm
from campaign.daemon import schedules
from campaign.daemon.dispatcher import Dispatcher
from campaign.daemon.models import Job, Schedule, Status, Submitted
from campaign.daemon.store import Queue, as_job, transaction
from campaign.daemon.timetable import ONCE, Timetable
from campaign.execution.request import RunRequest, request_for
from campaign.support.errors import CampaignError, NotFound

_LATEST = 20
_ENDED = "state NOT IN ('queued', 'running')"


class DaemonService:
    def __init__(self, dispatcher: Dispatcher, runs_dir: Path, key: Path | None) -> None:
        self._dispatcher, self._runs_dir, self._key = dispatcher, runs_dir, key
        self.web_url: str | None = None

    def submit(self, requests: list[RunRequest], timetable: Timetable | None) -> Submitted:
        """Queue or schedule the requests, all or none."""
        for request in requests:
            request.require_runnable(os.environ)
        with transaction() as queue:
            stored = [queue.add_request(request) for request in requests]
            if timetable:
                now = datetime.now(UTC)
                added = [schedules.add_schedule(queue, order_id, timetable, now) for order_id in stored]
                return Submitted(jobs=[], schedules=added)
            for order_id in stored:
                queue.add_job(order_id)
            return Submitted(jobs=self._queued(queue)[-len(stored) :], schedules=[])

    def submit_named(self, name: str) -> Job:
        if name not in known_arms():
            raise CampaignError(f"no arm is named {name!r} on this host")
        resolved = resolve_arm(str(known_arms()[name].absolute()), {}).prepared()
        request = request_for(resolved, runs_dir=self._runs_dir, key=self._key)
        request.require_storable()
        return self.submit([request], None).jobs[0]

    def arm_names(self) -> list[str]:
        return sorted(known_arms())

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

    def set_paused(self, paused: bool) -> None:
        with transaction() as queue:
            queue.set("paused", paused)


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
