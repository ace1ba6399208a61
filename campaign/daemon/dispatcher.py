"""The daemon's loop: fire schedules, follow the running job, and start the next once the host is fit for it."""

import os
import sqlite3
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from structlog.typing import FilteringBoundLogger

from campaign.daemon.paths import LOG, open_private
from campaign.daemon.room import Room, expected_bytes
from campaign.daemon.schedules import fire_due, has_one_off
from campaign.daemon.store import stamp, transaction
from campaign.evidence import records
from campaign.evidence.runs import load_assessment
from campaign.execution.host_wait import MemoryReading, Settling
from campaign.execution.request import RunRequest
from campaign.supervisor.recovery import Recovery, recover_all
from campaign.supervisor.registry import ledger_paths, run_lock_holder, try_lock
from campaign.support.errors import CampaignError
from campaign.support.home import home_folder
from monitors.gates import Limits, Sample, find_breach
from monitors.owner import keep_awake
from monitors.probes import host_probe, process_table
from monitors.sampler import Sampler

_JOB_LOCK = "job.lock"
_MOST_FALSE_STARTS = 3
_NO_ROOM = "there is no room for its run"


class _NextJob(NamedTuple):
    number: int
    order: RunRequest
    limits: Limits
    room: Room


class Dispatcher:
    def __init__(self, log: FilteringBoundLogger, runs_dir: Path, *, settle_s: float, settle_limit_s: float) -> None:
        self._log, self._runs_dir, self._settle_limit_s = log, runs_dir, settle_limit_s
        self._sampler, self._settling = Sampler(host_probe(), process_table(), {}), Settling(settle_s)
        self._children: list[subprocess.Popen[bytes]] = []
        self._caffeinate: subprocess.Popen[bytes] | None = None
        self._followed: int | None = None
        self._next: _NextJob | None = None
        self._ledgers: list[Path] | None = None  # as last seen while idle
        self._idle_since = self._waiting_since = time.monotonic()
        self._recovery_due = True
        self.waiting_for: str | None = None  # why the first queued job has not started

    def tick(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]
        with transaction() as queue:
            fire_due(queue, datetime.now(UTC))
            running, queued = (queue.jobs("state = ? ORDER BY jobs.id LIMIT 1", s) for s in ("running", "queued"))
            paused, expects_work = queue.setting("paused"), has_one_off(queue)
        self._stay_awake(bool(running or (not paused and (queued or expects_work))))
        self._report_end(running[0]["id"] if running else None)
        if running:
            self._note_busy(f"job-{running[0]['id']} is running")
            self._follow(running[0]["id"])
        elif holder := run_lock_holder():
            self._note_busy(f"a run outside the queue is going ({holder})")
        else:
            if self._recovery_due:
                self._recover()
            self._note_late_seals()
            sample = self._sampler.take(())
            self._settling.note(MemoryReading(time.monotonic(), sample.free_percentage, sample.swap_used_bytes))
            if time.monotonic() - self._idle_since > self._settle_limit_s:
                self._settling.forget_last_run()
            if queued and not paused:
                self._consider(queued[0], sample)
            else:
                self._waiting_since, self.waiting_for = time.monotonic(), None

    def _note_busy(self, reason: str) -> None:
        self.waiting_for, self._recovery_due, self._ledgers = reason, True, None
        self._idle_since = self._waiting_since = time.monotonic()
        self._settling.note_busy()

    def _recover(self) -> list[Recovery]:
        """Before the wait for the host: a server that a dead run left behind would keep it from ever settling."""
        self._recovery_due = False
        recoveries = list(recover_all(self._runs_dir))
        for recovery in recoveries:
            if recovery.status != "running":
                self._log.warning("recovery", status=recovery.status, message=recovery.message)
        return recoveries

    def _note_late_seals(self) -> None:
        """Gives a job its outcome once someone has sealed its run, which takes that run's ledger away."""
        if (ledgers := ledger_paths()) == self._ledgers:
            return
        with transaction() as queue:
            for job in queue.jobs("state IN ('done', 'cancelled') AND outcome IS NULL AND path IS NOT NULL"):
                if os.path.exists(Path(job["path"], records.ASSESSMENT)):
                    queue.update("jobs", job["id"], **_what_became_of(Path(job["path"]), []))
        self._ledgers = ledgers

    def _consider(self, job: sqlite3.Row, sample: Sample) -> None:
        if self._next is None or self._next.number != job["id"]:
            with transaction() as queue:
                try:
                    order = queue.order(job["order_id"])
                    arm = order.check()
                except CampaignError as error:
                    queue.end_job(job["id"], "refused", reason=str(error))
                    return
            room = Room(order.runs_dir, expected_bytes(order.resolved()))
            self._next = _NextJob(job["id"], order, arm.gates.limits, room)
            self._waiting_since = time.monotonic()
        _, order, limits, room = self._next
        out_of_patience = time.monotonic() - self._waiting_since > self._settle_limit_s
        breach = find_breach(Sample(free_percentage=sample.free_percentage), limits)
        unsettled = self._settling.why_not()
        if missing := order.missing_secrets(os.environ):
            self._refuse(job["id"], lacks(missing))
        elif no_room := room.why_not():
            self._wait_for_room(job["id"], no_room)
        elif breach and out_of_patience:
            self._refuse(job["id"], f"the host stayed beyond a gate for {self._settle_limit_s:g} s: {breach}")
        elif breach:
            self.waiting_for = f"the host is beyond a gate: {breach}"
        elif unsettled and not out_of_patience:
            self.waiting_for = f"the host has not settled: {unsettled}"
        else:
            self._start(job["id"], order, unsettled and f"it began on a host that had not settled: {unsettled}")

    def _wait_for_room(self, number: int, why: str) -> None:
        """Without a limit, as the jobs behind would fare no better. The wait for the host begins afterwards."""
        if not (self.waiting_for or "").startswith(_NO_ROOM):
            self._log.warning("job_waits_for_room", job=f"job-{number}", reason=why)
        self.waiting_for, self._waiting_since = f"{_NO_ROOM}: {why}", time.monotonic()

    def _refuse(self, number: int, reason: str) -> None:
        with transaction() as queue:
            queue.end_job(number, "refused", reason=reason)
        self._log.warning("job_refused", job=f"job-{number}", reason=reason)

    def _start(self, number: int, order: RunRequest, note: str | None) -> None:
        with open_private(_JOB_LOCK) as lock, open_private(LOG) as log:
            if not try_lock(lock.fileno()):  # the last job is still exiting
                return
            with transaction() as queue:
                if queue.job(number)["state"] != "queued" or queue.setting("paused"):
                    return
                queue.update("jobs", number, state="running", started_at=stamp(), reason=note)
            job = subprocess.Popen(
                [sys.executable, "-P", "-m", "campaign.daemon.job", str(number)],
                cwd="/",
                env=order.run_environment(os.environ) | {"CAMPAIGN_HOME": str(home_folder())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._children.append(job)
        self._followed = number
        self._note_busy(f"job-{number} is running")
        self._log.info("job_started", job=f"job-{number}", arm=order.name)

    def _follow(self, number: int) -> None:
        """A job that is on record as running, with its lock free, died."""
        if self._followed != number:
            self._followed = number
            self._log.info("job_picked_up", job=f"job-{number}")
        with open_private(_JOB_LOCK) as lock:
            if not try_lock(lock.fileno()):
                return
        recoveries = self._recover()
        with transaction() as queue:
            job = queue.job(number)
            if job["state"] != "running":
                return
            if job["path"]:
                queue.end_job(number, "done", **_what_became_of(Path(job["path"]), recoveries))
            elif job["false_starts"] + 1 < _MOST_FALSE_STARTS:
                queue.put_back(number, false_starts=job["false_starts"] + 1)
            else:
                reason = f"its process died {_MOST_FALSE_STARTS} times before the launch; see {home_folder() / LOG}"
                queue.end_job(number, "refused", reason=reason)

    def _report_end(self, running: int | None) -> None:
        if self._followed not in (None, running):
            with transaction() as queue:
                job = queue.job(self._followed or 0)
            facts = {name: job[name] for name in ("state", "outcome", "reason", "path") if job[name]}
            self._log.info("job_ended", job=f"job-{job['id']}", **facts)
            self._followed = None
            if job["state"] == "queued" and job["reason"] and self._next and self._next.number == job["id"]:
                self._next.room.note_fault(job["reason"])

    def _stay_awake(self, wanted: bool) -> None:
        if wanted and self._caffeinate is None:
            self._caffeinate = keep_awake(os.getpid())
        elif not wanted and self._caffeinate:
            self._caffeinate.kill()
            self._caffeinate.wait()
            self._caffeinate = None


def lacks(secrets: list[str]) -> str:
    return f"the daemon's environment lacks {', '.join(secrets)}; secrets are never queued, so start it with them set"


def _what_became_of(folder: Path, recoveries: list[Recovery]) -> dict[str, str]:
    """The outcome and reason of a job that ended without writing them to the queue."""
    try:
        assessment = load_assessment(folder)
    except CampaignError as error:
        failures = (found.message for found in recoveries if (found.run_id, found.status) == (folder.name, "failed"))
        return {"reason": next(failures, f"its process died: {error}")}
    if assessment.get("recovered"):
        return {"outcome": assessment["outcome"], "reason": "the run was left unsealed, and was recovered"}
    return {"outcome": assessment["outcome"]}
