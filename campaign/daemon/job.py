"""The process of one job. It outlives the daemon, so it writes its own progress to the queue.

It holds the job lock from the moment it exists, and records its run's folder before anything is launched. A free lock
with no folder on record therefore means that the job never ran, and may be started again.
"""

import json
import os
import sys
from pathlib import Path

from campaign.daemon.store import prepare_queue, transaction
from campaign.evidence.runs import load_assessment
from campaign.supervisor.run import run_arm
from campaign.support.disks import is_disk_fault
from campaign.support.errors import CampaignError, HostBusy, UnsealedRun
from monitors.probes import process_table


def perform(number: int) -> None:
    table = process_table()
    prepare_queue()  # after an upgrade, this may be another release than the daemon's
    with transaction() as queue:
        job = queue.job(number)
        if job["cancelling"]:
            return
        queue.update("jobs", number, worker=json.dumps([table.boot_id(), os.getpid(), table.started(os.getpid())]))
        order = queue.order(job["order_id"])

    def note_folder(folder: Path) -> None:
        with transaction() as queue:
            queue.update("jobs", number, path=str(folder))

    resolved = order.resolved()
    try:
        folder = run_arm(resolved, runs_dir=order.runs_dir, key=order.key, tell=print, on_start=note_folder)
    except UnsealedRun as error:  # the daemon tries recovery
        print(error)
    except CampaignError as error:
        with transaction() as queue:
            if isinstance(error, HostBusy):
                queue.put_back(number)
            elif is_disk_fault(error) and not queue.job(number)["path"]:
                queue.put_back(number, disk_fault=str(error).partition("; ")[0])  # its advice is for a foreground run
            else:
                queue.end_job(number, "refused", reason=resolved.known_secrets.masked(str(error)))
    else:
        with transaction() as queue:
            queue.end_job(number, "done", path=str(folder), outcome=load_assessment(folder)["outcome"])


if __name__ == "__main__":
    perform(int(sys.argv[1]))
