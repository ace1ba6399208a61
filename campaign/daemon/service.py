"""What can be asked of the daemon, over its socket or from its page."""

import json
import os
import re
import signal
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

from campaign.arms.catalog import known_arms
from campaign.daemon import schedules
from campaign.daemon.dispatcher import Dispatcher, lacks
from campaign.daemon.models import Job, Schedule, Status, Submitted
from campaign.daemon.store import Queue, as_job, transaction
from campaign.daemon.timetable import ONCE, Timetable
from campaign.execution.request import RunRequest, place_order
from campaign.support.errors import CampaignError, NotFound
from monitors.probes import process_table
from monitors.tree import Tree

_LATEST = 20
_ENDED = "state NOT IN ('queued', 'running')"


class Service:
    def __init__(self, dispatcher: Dispatcher, runs_dir: Path, key: Path | None) -> None:
        self._dispatcher, self._runs_dir, self._key = dispatcher, runs_dir, key
        self.web_url: str | None = None

    def submit(self, orders: list[RunRequest], timing: Timetable | None) -> Submitted:
        """All of them or none."""
        for order in orders:
            order.check()
            if missing := order.missing_secrets(os.environ):
                raise CampaignError(f"arm {order.name!r}: {lacks(missing)}")
        with transaction() as queue:
            numbers = [queue.add_order(order) for order in orders]
            if timing:
                now = datetime.now(UTC)
                return Submitted(jobs=[], schedules=[schedules.add_schedule(queue, n, timing, now) for n in numbers])
            return Submitted(jobs=[self._job(queue, queue.add_job(number)) for number in numbers], schedules=[])

    def submit_named(self, name: str) -> Job:
        if name not in known_arms():
            raise CampaignError(f"no arm is named {name!r} on this host")
        path = str(known_arms()[name].absolute())
        return self.submit([place_order(path, variables={}, runs_dir=self._runs_dir, key=self._key)], None).jobs[0]

    def arm_names(self) -> list[str]:
        return sorted(known_arms())

    def runs_dirs(self) -> list[str]:
        with transaction() as queue:
            used = [row[0] for row in queue.execute("SELECT DISTINCT runs_dir FROM orders")]
        return list(dict.fromkeys([str(self._runs_dir), *used]))

    def status(self) -> Status:
        with transaction() as queue:
            running = queue.jobs("state = 'running'")
            totals = queue.execute(f"SELECT coalesce(outcome, state), count(*) FROM jobs WHERE {_ENDED} GROUP BY 1")
            return Status(
                totals=dict(totals.fetchall()),
                pid=os.getpid(),
                paused=bool(queue.setting("paused")),
                web_url=self.web_url,
                running=as_job(running[0]) if running else None,
                queued=self._queued(queue),
                schedules=schedules.live_schedules(queue),
                finished=[as_job(row) for row in queue.jobs(f"{_ENDED} ORDER BY ended_at DESC LIMIT ?", _LATEST)],
                missed=schedules.latest_missed(queue, _LATEST),
            )

    def _queued(self, queue: Queue) -> list[Job]:
        rows = queue.jobs("state = 'queued' ORDER BY jobs.id")
        first = "the queue is paused" if queue.setting("paused") else self._dispatcher.waiting_for or "it is next"
        reasons = [first, *(f"it is behind job-{row['id']}" for row in rows)]
        return [as_job(row, reason) for row, reason in zip(rows, reasons, strict=False)]

    def _job(self, queue: Queue, number: int) -> Job:
        job = as_job(queue.job(number))
        return (
            next(waiting for waiting in self._queued(queue) if waiting.id == job.id) if job.state == "queued" else job
        )

    def find(self, name: str) -> Job | Schedule:
        """A one-off schedule that has fired stands for its job."""
        kind, number = _parse_name(name)
        with transaction() as queue:
            if kind == "job":
                return self._job(queue, number)
            schedule = schedules.find_schedule(queue, number)
            fired = [] if schedule.next_at else queue.jobs("schedule_id = ? ORDER BY jobs.id DESC LIMIT 1", number)
            return self._job(queue, fired[0]["id"]) if fired and schedule.when == ONCE else schedule

    def cancel(self, name: str) -> Job | Schedule:
        found = self.find(name)
        _, number = _parse_name(found.id)
        with transaction() as queue:
            if isinstance(found, Schedule):
                if found.next_at is None:
                    raise CampaignError(f"{found.id} has already ended")
                queue.update("schedules", number, next_at=None)
                for waiting in queue.jobs("state = 'queued' AND schedule_id = ?", number):
                    queue.end_job(waiting["id"], "cancelled")
                return schedules.find_schedule(queue, number)
            job = queue.job(number)
            if job["state"] not in ("queued", "running"):
                raise CampaignError(f"{found.id} has already ended: {job['outcome'] or job['state']}")
            queue.update("jobs", number, cancelling=1)
            if job["state"] == "queued":
                queue.end_job(number, "cancelled")
            cancelled = as_job(queue.job(number))
        _interrupt(job)
        return cancelled

    def set_paused(self, paused: bool) -> None:
        with transaction() as queue:
            queue.set("paused", paused)


def _parse_name(name: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(?:(job|schedule)-)?([0-9]{1,15})", name.strip().lower())):
        raise NotFound(f"{name!r} is no id; they look like job-12 or schedule-3, and `campaign status` lists them")
    return found[1] or "job", int(found[2])


def _interrupt(job: sqlite3.Row) -> None:
    """A job that has not yet recorded its process sees the cancellation when it does."""
    if job["worker"]:
        boot, pid, started = json.loads(job["worker"])
        if boot == (table := process_table()).boot_id():
            worker = Tree(table)
            worker.members = {pid: started}
            worker.send(signal.SIGTERM)
            worker.send(signal.SIGCONT)
