"""`status`, `cancel`, `pause` and `resume`."""

from datetime import datetime
from pathlib import Path

from campaign.daemon.models import Job, Status
from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.reader import Tail, json_row
from campaign.views.terminal.output import Screen

_MOST_FINISHED = 10


def local_time(stamp: str | None) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S %Z}" if stamp else "never"


def show_status(found: Status, out: Screen) -> None:
    out.field("Daemon", f"process {found.pid}" + ("; paused, until `campaign resume`" if found.paused else ""))
    if found.web_url:
        out.field("Web page", found.web_url, wrap=False)
    job = found.running
    out.field(
        "Running", f"{job.id} {job.arm}, since {local_time(job.started_at)}, {_how_far(job)}" if job else "nothing"
    )
    sections = {
        "Queued": [f"{job.id} {job.arm}: {job.reason}" for job in found.queued] or ["nothing"],
        "Schedules": [f"{s.id} {s.arm}: {s.when}, next at {local_time(s.next_at)}" for s in found.schedules],
        "Missed": [
            f"{m.schedule} {m.arm}: {m.count} time(s) up to {local_time(m.last_at)}, as {m.reason}"
            for m in found.missed
        ],
        "Finished": [_ending(job) for job in found.finished[:_MOST_FINISHED]],
    }
    for label, lines in sections.items():
        for number, line in enumerate(lines):
            out.field("" if number else label, line)


def _how_far(job: Job) -> str:
    rows = Tail(LiveFolder(Path(job.path)), records.CASES).new_rows(json_row) if job.path else ()
    done = sum(row.get("phase") == "warm" for row in rows)
    return f"{done} case(s) done" if done else "starting"


def _ending(job: Job) -> str:
    facts = (job.outcome if job.state == "done" else job.state, job.run_id, job.reason)
    return f"{job.id} {job.arm}: {', '.join(filter(None, facts))}"
