"""The process behind a ticket: wait for the host to settle, run one arm, and leave word of it."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel

from campaign.arms.resolve import ResolvedArm
from campaign.execution.host_wait import MemoryReading, Settling, kind_of_reason
from campaign.execution.request import RunRequest
from campaign.studies.ticket import Pause, Ticket, is_alive
from campaign.supervisor.recovery import recover_all
from campaign.supervisor.registry import run_lock_holder
from campaign.supervisor.run import run_arm
from campaign.support.disks import is_disk_fault
from campaign.support.errors import CampaignError, HostBusy, UnsealedRun
from monitors.gates import Limits, Sample, find_breach
from monitors.probes import host_probe, process_table
from monitors.sampler import Sampler

_TICK_S = 0.25


class Request(BaseModel, frozen=True):
    order: RunRequest
    pause: Pause


def perform(ticket: Ticket, pause: Pause, make_order: Callable[[], RunRequest]) -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()

    def say(line: str) -> None:
        with suppress(OSError):
            ticket.post(said=[*ticket.news().said, line])

    try:
        order = make_order()
        for recovery in recover_all(order.runs_dir):  # a server left behind would keep the host from ever settling
            if recovery.status != "running":
                say(recovery.message)
        while not _run_when_settled(ticket, order, order.resolved(), pause, say):
            pass
    except UnsealedRun as error:
        say(str(error))
    except CampaignError as error:
        ticket.post(refusal=str(error))


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _run_when_settled(
    ticket: Ticket, order: RunRequest, resolved: ResolvedArm, pause: Pause, say: Callable[[str], None]
) -> bool:
    """False if another run took the host at the last moment."""
    free, unsettled = _wait_for_the_host(pause, resolved.arm.gates.limits, say)
    ticket.post(free_before=free, unsettled=unsettled and f"it began on a host that had not settled: {unsettled}")
    try:
        run_arm(
            resolved, runs_dir=order.runs_dir, key=order.key, tell=say, on_start=lambda run: ticket.post(folder=run)
        )
    except HostBusy:
        if run_lock_holder() and not ticket.news().folder:
            return False
        raise
    return True


def _wait_for_the_host(pause: Pause, limits: Limits, say: Callable[[str], None]) -> tuple[float | None, str | None]:
    """By the daemon's rules. Returns the free memory, and why the host had not settled when patience ran out."""
    sampler, settling = Sampler(host_probe(), process_table(), {}), Settling(pause.settle_s, pause.free_before)
    idle_since, said = time.monotonic(), set()
    while True:
        now = time.monotonic()
        if holder := run_lock_holder() or (pause.after and is_alive(pause.after) and "a lost worker's"):
            settling.note_busy()
            idle_since, why = now, f"another run is going ({holder})"
        else:
            sample = sampler.take(())
            settling.note(MemoryReading(now, sample.free_percentage, sample.swap_used_bytes))
            breach, unsettled = find_breach(Sample(free_percentage=sample.free_percentage), limits), settling.why_not()
            if not (breach or unsettled) or now - idle_since > pause.settle_limit_s:
                return sample.free_percentage, unsettled
            why = f"it is beyond a gate: {breach}" if breach else str(unsettled)
        is_usual = not holder and now - idle_since <= pause.settle_s + 2 * _TICK_S
        if not is_usual and (kind := kind_of_reason(why)) not in said:
            said.add(kind)
            say(f"waiting for the host: {why}")
        time.sleep(_TICK_S)


def main() -> None:
    ticket = Ticket(sys.argv[1])
    request = Request.model_validate_json(ticket.request.read_bytes())
    try:
        perform(ticket, request.pause, lambda: request.order)
    except OSError as error:
        if not is_disk_fault(error):
            raise
        sys.exit(f"campaign: {error.filename or ticket.folder}: {error.strerror}")  # the ticket cannot take the news


if __name__ == "__main__":
    main()
