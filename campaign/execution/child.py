"""The child process: read one request, run it, and report. `ChildRun` is the other side."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

from campaign.execution.child_run import DETACHED, ChildRun
from campaign.execution.request import UNREADABLE, RunRequest
from campaign.supervisor.run import run_arm
from campaign.support.disks import is_disk_fault
from campaign.support.errors import CampaignError, HostBusy, UnsealedRun


def main() -> None:
    child = ChildRun(sys.argv[1])
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):  # the parent died as it wrote
        return
    if DETACHED not in sys.argv:
        threading.Thread(target=_end_with_the_parent, args=[child], daemon=True).start()
    result = _run(child, line)
    try:
        child.update_report(ended_at=datetime.now(UTC), **result)
    except OSError as error:
        sys.exit(f"campaign: {child.folder}: {error.strerror}")


def _end_with_the_parent(child: ChildRun) -> None:
    os.read(0, 1)
    child.leave_reason("the command that started the run has ended")
    os.kill(os.getpid(), signal.SIGTERM)


def _run(child: ChildRun, line: bytes) -> dict[str, str | None]:
    """Make the run, and return what its report should say of an error."""

    def tell(message: str) -> None:
        with suppress(OSError):
            child.update_report(said=[*child.report().said, message])
        with suppress(OSError):
            os.write(1, os.fsencode(message) + b"\n")  # the daemon's log

    try:
        request = RunRequest.model_validate(json.loads(line))
        resolved = request.resolved()
    except ValueError:
        return {"refusal": UNREADABLE}
    try:
        run_arm(
            resolved,
            runs_dir=request.runs_dir,
            key=request.key,
            tell=tell,
            on_start=lambda folder: child.update_report(folder=folder),
            sizing=request.sizing,
            transcribe=request.transcribe,
            why_signalled=child.why_interrupted,
        )
    except CampaignError as error:
        message = resolved.known_secrets.masked(str(error))
        if isinstance(error, UnsealedRun):
            tell(message)
        if isinstance(error, HostBusy):
            return {"refusal": message, "obstacle": "busy_host"}
        return {"refusal": message, "obstacle": "full_disk" if is_disk_fault(error) else None}
    return {}


if __name__ == "__main__":
    main()
