"""What `status` prints."""

from datetime import datetime
from pathlib import Path

from campaign.cli.output import show_lines
from campaign.daemon.models import Job, Status
from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.reader import Tail, json_row
from campaign.views.terminal.output import Screen

_MOST_FINISHED = 10


def local_time(stamp: str | None) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S %Z}" if stamp else "never"


def show_status(screen: Screen, status: Status) -> None:
    screen.field("Daemon", f"process {status.pid}" + ("; paused, until `campaign resume`" if status.paused else ""))
    if status.web_url:
        screen.field("Web page", status.web_url, wrap=False)
    screen.field("Running", _running(status.running) if status.running else "nothing")
    show_lines(screen, "Queued", [f"{job.id} {job.arm}: {job.reason}" for job in status.queued] or ["nothing"])
    schedules = [f"{one.id} {one.arm}: {one.when}, next at {local_time(one.next_at)}" for one in status.schedules]
    show_lines(screen, "Schedules", schedules)
    missed = [
        f"{one.schedule} {one.arm}: {one.count} time(s) up to {local_time(one.last_at)}, as {one.reason}"
        for one in status.missed
    ]
    show_lines(screen, "Missed", missed)
    show_lines(screen, "Finished", map(_finished, status.finished[:_MOST_FINISHED]))


def _running(job: Job) -> str:
    rows = Tail(LiveFolder(Path(job.path)), records.CASES).new_rows(json_row) if job.path else ()
    done = sum(row.get("phase") == "warm" for row in rows)
    progress = f"{done} case(s) done" if done else "starting"
    return f"{job.id} {job.arm}, since {local_time(job.started_at)}, {progress}"


def _finished(job: Job) -> str:
    facts = (job.outcome if job.state == "done" else job.state, job.run_id, job.reason)
    return f"{job.id} {job.arm}: {', '.join(filter(None, facts))}"
