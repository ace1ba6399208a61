"""A sweep's cells as jobs of the daemon, which go on whether or not anyone waits for them."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from campaign.daemon.client import Daemon, NoDaemon
from campaign.daemon.models import Job
from campaign.daemon.store import as_job, prepare_queue, transaction
from campaign.evidence.runs import state_of
from campaign.execution.host_wait import kind_of_reason
from campaign.execution.request import RunRequest, secret_proofs
from campaign.studies.sweep.here import tell_result
from campaign.studies.sweep.journal import Entry, Journal
from campaign.studies.sweep.plan import Cell
from campaign.supervisor.attempts import warnings_ahead
from campaign.support.errors import CampaignError, NotFound
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay

_POLL_S = 0.25


def waiting_jobs(journal: Journal) -> list[Entry]:
    return [entry for entry in journal.entries if entry.job and entry.state == "open"]


def _job_of(entry: Entry, journal: Journal) -> Job | None:
    """From the queue's file, which needs no daemon. None unless the job is this entry's: ids recur in other homes."""
    with transaction() as queue, suppress(NotFound, ValueError):
        row = queue.job(int((entry.job or "").removeprefix("job-")))
        runs_dir = queue.execute("SELECT runs_dir FROM orders WHERE id = ?", [row["order_id"]]).fetchone()[0]
        if row["sha256"] == entry.key[0] and Path(runs_dir).resolve() == journal.runs_dir.resolve():
            return as_job(row)
    return None


def close_ended_jobs(journal: Journal) -> None:
    if waiting := waiting_jobs(journal):
        prepare_queue()
    for entry in waiting:
        _close_if_ended(journal, entry, _job_of(entry, journal))


def _close_if_ended(journal: Journal, entry: Entry, job: Job | None) -> bool:
    if job is None:
        journal.end(entry, "lost", f"this user's queue has no such {entry.job}")
    elif not job.ended_at:
        return False
    elif job.path:
        is_sealed = state_of(Path(job.path)) == "sealed"
        journal.end(entry, "sealed" if is_sealed else "lost", job.reason, folder=Path(job.path))
    else:
        journal.end(entry, "refused" if job.state == "refused" else "cancelled", job.reason)
    return True


def cancel_jobs(journal: Journal, entries: Iterable[Entry]) -> None:
    """The last first, so that none starts meanwhile."""
    for entry in reversed(list(entries)):
        try:
            Daemon().cancel(entry.job or "")
        except NoDaemon:
            raise
        except CampaignError:  # it has just ended
            pass
    close_ended_jobs(journal)


def submit_cells(cells: Sequence[Cell], orders: dict[str, RunRequest], journal: Journal, screen: Screen) -> None:
    keys = {cell.key for cell in cells}
    if stale := [entry for entry in waiting_jobs(journal) if entry.key not in keys]:
        screen.line(f"cancelling {len(stale)} job(s) for cells that the sweep no longer has")
        cancel_jobs(journal, stale)
    if not (due := [cell for cell in cells if not journal.is_finished(cell) and not journal.is_open(cell)]):
        return
    for warning in warnings_ahead(journal.runs_dir, {c.configuration.sha256: c.configuration.name for c in due}):
        screen.line(warning)
    nonce = os.urandom(16).hex()
    submitted = Daemon().submit(
        {
            "orders": [orders[cell.configuration.sha256].model_dump(mode="json") for cell in due],
            "nonce": nonce,
            "secret_proofs": secret_proofs({name for order in orders.values() for name in order.secrets}, nonce),
        }
    )
    for cell, job in zip(due, submitted.jobs, strict=True):
        journal.add(cell, job=job.id)
    journal.save()
    for name in submitted.differing_secrets:
        screen.line(f"campaign: the daemon's {name} differs from yours, and the jobs will use the daemon's")
    screen.line(f"queued {len(due)} cell(s), as {submitted.jobs[0].id} to {submitted.jobs[-1].id}")


def follow_jobs(journal: Journal, screen: Screen) -> None:
    waiting = waiting_jobs(journal)
    for number, entry in enumerate(waiting, 1):
        screen.line(f"{entry.job}, {number} of {len(waiting)}: {entry}", style="bold")
        _follow(journal, entry, screen)
        tell_result(screen, entry)


def _follow(journal: Journal, entry: Entry, screen: Screen) -> None:
    """Goes on through a restart of the daemon, as the job does."""
    is_shown, said, daemon = False, set(), Daemon()
    with closing(ProgressDisplay(screen)) as progress:
        while not _close_if_ended(journal, entry, job := _job_of(entry, journal)):
            if job and job.path and not is_shown and (is_shown := Path(job.path).is_dir()):
                progress.start(Path(job.path))
            if job and job.state == "queued":
                try:
                    found = daemon.find(job.id)
                    why = found.reason if isinstance(found, Job) and found.state == "queued" else None
                except NoDaemon:
                    why = "the daemon has gone; start it again, and the queue goes on"
                if why and (kind := kind_of_reason(why)) not in said:
                    said.add(kind)
                    screen.line(f"{job.id} waits: {why}")
            time.sleep(_POLL_S)
