"""`watch`. It never writes, signs or signals, so no way of leaving it can touch the run."""

import re
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

from campaign.cli.output import Output
from campaign.cli.reading import show_assessment
from campaign.daemon.paths import has_had_a_daemon
from campaign.evidence.runs import runs_in
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.output import Screen
from campaign.views.terminal.watch import (
    POLL_S,
    WatcherLeft,
    choose_run,
    follow_run,
    is_running,
    require_sealed,
    stream_rows,
)

if TYPE_CHECKING:
    from campaign.daemon.models import Job, Status


def watch_run(run: str | None, runs_dir: Path, output: Output, *, jsonl: bool) -> int:
    out, err = output.out, output.err
    folder = choose_run(_job_folder(run, runs_dir, err) or run, runs_dir)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(number, signal.default_int_handler)
    try:
        damaged_rows = stream_rows(folder, out) if jsonl else follow_run(folder, err if output.as_json else out)
    except (WatcherLeft, KeyboardInterrupt):
        if is_running(folder):
            err.line(f"The run goes on. To come back: campaign watch {folder}")
        return EXIT_CODES["interrupted"] if output.as_json else 0
    if damaged_rows:
        err.line(f"campaign: left out {damaged_rows} damaged {'row' if damaged_rows == 1 else 'rows'} of {folder}")
    require_sealed(folder)
    if not jsonl:
        show_assessment(folder, output)
    return 0


def _job_folder(reference: str | None, runs_dir: Path, err: Screen) -> str | None:
    """The run of the job that is named, or with no name of the daemon's present job. Waits for it to begin."""
    if not (re.fullmatch(r"job-[0-9]+", reference) if reference else has_had_a_daemon()):
        return None
    if not reference and any(is_running(run.folder) for run in runs_in(runs_dir)):
        return None
    from campaign.daemon.client import Daemon, NoDaemon
    from campaign.daemon.models import Job

    daemon, waited_for = Daemon(), None
    while True:
        try:
            job = daemon.find(reference) if reference else _present_job(daemon.status())
        except NoDaemon:
            if reference or waited_for:
                raise
            return None
        if not isinstance(job, Job):  # a short one can come and go between two looks
            return _job_folder(waited_for, runs_dir, err) if waited_for else None
        if job.path:
            return job.path
        if job.ended_at:
            raise CampaignError(f"{job.id} made no run: {job.reason or job.state}")
        if job.id != waited_for:
            err.line(f"waiting for {job.id} ({job.arm}) to begin" + (f": {job.reason}" if job.reason else ""))
        waited_for = job.id
        time.sleep(POLL_S)


def _present_job(status: "Status") -> "Job | None":
    return status.running or (status.queued[0] if status.queued and not status.paused else None)
