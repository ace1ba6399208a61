"""The daemon's loop: fire schedules, follow the running job, and start the next once the host is ready for it.

A job is a detached `ChildRun`, which outlives the daemon and reports its run's folder before anything is launched. One
that has exited with no folder on record therefore never ran, and may be started again.
"""

import json
import os
import sqlite3
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from structlog.typing import FilteringBoundLogger

from campaign.daemon.paths import LOG, open_private
from campaign.daemon.schedules import fire_due, has_one_off
from campaign.daemon.store import Queue, child_of, stamp, transaction
from campaign.evidence import records
from campaign.evidence.runs import load_assessment
from campaign.execution.child_run import ChildReport, ChildRun, ProcessIdentity
from campaign.execution.host_wait import DiskSpace, HostWait, SettleTimes, expected_bytes
from campaign.execution.request import RunRequest
from campaign.supervisor.recovery import Recovery, recover_all
from campaign.supervisor.registry import ledger_paths, run_lock_holder
from campaign.support.disks import is_disk_fault
from campaign.support.errors import CampaignError
from campaign.support.home import home_folder
from monitors.gates import Limits
from monitors.power import keep_awake

_MOST_FALSE_STARTS = 3
_WAIT_WORDS = {
    "dark_wake": "the host is not fully awake",
    "disk": "there is no room for its run",
    "gate": "the host is beyond a gate",
    "unsettled": "the host has not settled",
}


class _NextJob(NamedTuple):
    number: int
    request: RunRequest
    limits: Limits
    disk: DiskSpace


class Dispatcher:
    def __init__(self, log: FilteringBoundLogger, runs_dir: Path, settle: SettleTimes) -> None:
        self._log, self._runs_dir = log, runs_dir
        self._wait = HostWait(settle)
        self._next: _NextJob | None = None
        self._child: ChildRun | None = None  # of the running job
        self._has_interrupted = False
        self._caffeinate: subprocess.Popen[bytes] | None = None
        self._ledgers: list[Path] | None = None  # as last seen while idle
        self._is_recovery_due = True
        self.waiting_for: str | None = None  # why the first queued job has not started

    def tick(self) -> None:
        with transaction() as queue:
            fire_due(queue, datetime.now(UTC))
            running, queued = queue.first_job("running"), queue.first_job("queued")
            is_paused = queue.setting("paused")
            expects_work = not is_paused and bool(queued or has_one_off(queue))
        self._stay_awake(bool(running) or expects_work)
        if running:
            self._note_busy(f"job-{running['id']} is running")
            self._follow(running)
            return
        if holder := run_lock_holder():
            self._note_busy(f"a run outside the queue is going ({holder})")
            return
        if self._is_recovery_due:  # a server that a dead run left behind would keep the host from ever settling
            self._recover()
        self._note_late_seals()
        if queued and not is_paused:
            self._start_when_ready(queued)
        else:
            self._wait.note_idle()
            self.waiting_for = None

    def _note_busy(self, reason: str) -> None:
        self.waiting_for = reason
        self._is_recovery_due = True
        self._ledgers = None
        self._wait.note_busy()

    def _recover(self) -> list[Recovery]:
        self._is_recovery_due = False
        recoveries = list(recover_all(self._runs_dir))
        for recovery in recoveries:
            if recovery.status != "running":
                self._log.warning("recovery", status=recovery.status, message=recovery.message)
        return recoveries

    def _note_late_seals(self) -> None:
        """Give a job its outcome once someone has sealed its run, which takes that run's ledger away."""
        if (ledgers := ledger_paths()) == self._ledgers:
            return
        with transaction() as queue:
            for job in queue.jobs("state IN ('done', 'cancelled') AND outcome IS NULL AND path IS NOT NULL"):
                if os.path.exists(Path(job["path"], records.ASSESSMENT)):
                    queue.update("jobs", job["id"], **_result_of(Path(job["path"]), []))
        self._ledgers = ledgers

    def _start_when_ready(self, job: sqlite3.Row) -> None:
        if self._next is None or self._next.number != job["id"]:
            self._next = self._prepare(job)
        if self._next is None:
            return
        try:
            reason = self._wait.reason_to_wait(self._next.limits, self._next.disk)
        except CampaignError as error:
            self._refuse(job["id"], error)
            return
        if reason is None:
            self._start(self._next)
            return
        words = _WAIT_WORDS[reason.kind]
        if reason.kind == "disk" and not (self.waiting_for or "").startswith(words):
            self._log.warning("job_waits_for_room", job=f"job-{job['id']}", reason=reason.detail)
        self.waiting_for = f"{words}: {reason.detail}"

    def _prepare(self, job: sqlite3.Row) -> _NextJob | None:
        """Read the job's request, or refuse a job that could never run."""
        with transaction() as queue:
            stored = queue.stored_request(job["order_id"])
        try:
            request = RunRequest.from_json(stored)
            request.require_runnable(os.environ)
        except CampaignError as error:
            self._refuse(job["id"], error)
            return None
        resolved = request.resolved()
        self._wait.restart()
        disk = DiskSpace(request.runs_dir, expected_bytes(resolved))
        return _NextJob(job["id"], request, resolved.arm.gates.limits, disk)

    def _refuse(self, number: int, error: CampaignError) -> None:
        with transaction() as queue:
            queue.end_job(number, "refused", reason=str(error))
        self._log.warning("job_refused", job=f"job-{number}", reason=str(error))

    def _start(self, job: _NextJob) -> None:
        child, unsettled = child_of(job.number), self._wait.unsettled_note()
        child.discard()  # what an earlier start left must not pass for this one's
        with transaction() as queue:
            if queue.job(job.number)["state"] != "queued" or queue.setting("paused"):
                return
            queue.update("jobs", job.number, state="running", started_at=stamp(), reason=unsettled)
        self._child, self._has_interrupted = child, False
        self._note_busy(f"job-{job.number} is running")
        env = job.request.run_environment(os.environ) | {"CAMPAIGN_HOME": str(home_folder())}
        try:
            with open_private(LOG) as log:
                child.start(job.request, detached=True, env=env, cwd="/", log=log)
        except CampaignError as error:
            self._end(
                job.number, ChildReport(refusal=str(error), obstacle="full_disk" if is_disk_fault(error) else None)
            )
        else:
            self._log.info("job_started", job=f"job-{job.number}", arm=job.request.name)

    def _follow(self, job: sqlite3.Row) -> None:
        """Copy the running job's progress to the queue, pass on a cancellation, and end the job once it has exited."""
        if self._child is None:
            self._child, self._has_interrupted = child_of(job["id"]), False
            self._log.info("job_picked_up", job=f"job-{job['id']}")
        child = self._child
        # A job from an earlier release has no child's folder: it keeps its process, and its result, in the queue.
        older = ProcessIdentity(*json.loads(job["worker"])) if job["worker"] else None
        if not (older.is_alive() if older else child.is_running()):
            self._end(job["id"], child.report())
            return
        if job["cancelling"] and not self._has_interrupted:
            self._has_interrupted = True
            if older:
                older.interrupt()
            else:
                child.interrupt(f"job-{job['id']} was cancelled")
        if not job["path"] and (folder := child.report().folder):
            with transaction() as queue:
                queue.update("jobs", job["id"], path=str(folder))

    def _end(self, number: int, report: ChildReport) -> None:
        recoveries = self._recover()
        with transaction() as queue:
            if queue.job(number)["state"] == "running":
                _record_end(queue, number, report, recoveries)
            job = queue.job(number)
        assert self._child is not None
        self._child.discard()
        self._child = None
        facts = {name: job[name] for name in ("state", "outcome", "reason", "path") if job[name]}
        self._log.info("job_ended", job=f"job-{number}", **facts)
        met_a_full_disk = job["state"] == "queued" and job["reason"]
        if met_a_full_disk and self._next and self._next.number == number:
            self._next.disk.note_fault(job["reason"])

    def _stay_awake(self, wanted: bool) -> None:
        if wanted and self._caffeinate is None:
            self._caffeinate = keep_awake(os.getpid())
        elif not wanted and self._caffeinate:
            self._caffeinate.kill()
            self._caffeinate.wait()
            self._caffeinate = None


def _record_end(queue: Queue, number: int, report: ChildReport, recoveries: list[Recovery]) -> None:
    """End a job whose process has exited, or put it back in its place if it launched nothing and may yet."""
    job = queue.job(number)
    if folder := report.folder or job["path"]:
        result = _result_of(Path(folder), recoveries)
        queue.end_job(number, "done", at=report.ended_at, path=str(folder), **result)
    elif report.obstacle == "busy_host":
        queue.put_back(number)
    elif report.refusal and report.obstacle == "full_disk":
        queue.put_back(number, disk_fault=report.refusal.partition("; ")[0])  # its advice is for a foreground run
    elif report.refusal:
        queue.end_job(number, "refused", at=report.ended_at, reason=report.refusal)
    elif job["false_starts"] + 1 < _MOST_FALSE_STARTS:
        queue.put_back(number, false_starts=job["false_starts"] + 1)
    else:
        reason = f"its process died {_MOST_FALSE_STARTS} times before the launch; see {home_folder() / LOG}"
        queue.end_job(number, "refused", reason=reason)


def _result_of(folder: Path, recoveries: list[Recovery]) -> dict[str, str]:
    """The `outcome` of a job's run, and a `reason` if it was not sealed in the usual way."""
    try:
        assessment = load_assessment(folder)
    except CampaignError as error:
        failures = (found.message for found in recoveries if (found.run_id, found.status) == (folder.name, "failed"))
        return {"reason": next(failures, f"its process died: {error}")}
    if assessment.get("recovered"):
        return {"outcome": assessment["outcome"], "reason": "the run was left unsealed, and was recovered"}
    return {"outcome": assessment["outcome"]}
