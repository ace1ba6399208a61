"""Run, load and verify, from Python."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign.custody.results import Verification
from campaign.custody.verify import verify_run
from campaign.evidence.runs import find_run, load_assessment
from campaign.support.errors import CampaignError

__all__ = ["CampaignError", "Run", "Verification", "load", "run", "verify"]

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A sealed run. Loading does not verify it."""

    path: Path
    assessment: dict[str, Any] = field(repr=False)

    @property
    def outcome(self) -> str | None:
        return self.assessment.get("outcome")

    def __fspath__(self) -> str:
        return str(self.path)


def run(
    arm: PathLike,
    *,
    runs_dir: PathLike = "runs",
    variables: Mapping[str, str] | None = None,
    key: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Run:
    """Run an arm to its end, whatever the outcome. Raises CampaignError if no assessment could be made.

    `overrides` change the arm as `--set` does, like `{"request.body.speed": 1.2}`; None removes a key.
    The run has a process of its own, so the caller's signals, threads and event loop are left alone.
    """
    request = {
        "arm": arm,
        "runs_dir": runs_dir,
        "variables": {name: str(value) for name, value in (variables or {}).items()},
        "key": key,
        "overrides": dict(overrides or {}),
    }
    command = [sys.executable, "-P", "-m", "campaign.supervisor.worker"]
    pipe = subprocess.PIPE
    # In a session of its own, or a Ctrl-C would reach it twice: from the terminal, and from us.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as worker:
        try:
            output, _ = worker.communicate(json.dumps(request, default=os.fspath))
        except BaseException:
            worker.send_signal(signal.SIGTERM)
            worker.wait()
            raise
    if not output:
        raise CampaignError(f"the run's process ended with status {worker.returncode}; run `campaign recover`")
    answer = json.loads(output.splitlines()[-1])
    if "error" in answer:
        raise CampaignError(answer["error"])
    return load(answer["folder"])


def load(run: PathLike, *, runs_dir: PathLike = "runs") -> Run:
    """`run` is a folder, a zip, a run id, an arm's name (its newest run) or "latest"."""
    path = find_run(os.fspath(run), Path(runs_dir))
    return Run(path.absolute(), load_assessment(path))


def verify(
    run: PathLike,
    *,
    runs_dir: PathLike = "runs",
    signers: PathLike | None = None,
    key: PathLike | None = None,
    allow_withheld: bool = False,
    signature_only: bool = False,
) -> Verification:
    """Check the signature, the signer, the evidence and the verdict."""
    return verify_run(
        find_run(os.fspath(run), Path(runs_dir)),
        signers=Path(signers) if signers else None,
        key=Path(key) if key else None,
        allow_withheld=allow_withheld,
        signature_only=signature_only,
    )
