"""Qualify, run, load and verify, from Python."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from campaign.arms.resolve import resolve_arm
from campaign.comparison.qualification import Qualification
from campaign.custody.results import Verification
from campaign.custody.verify import verify_run
from campaign.evidence.runs import find_run, load_assessment
from campaign.execution.child_run import ChildRun, new_child_name
from campaign.execution.request import request_for
from campaign.support.errors import CampaignError

__all__ = ["CampaignError", "Qualification", "Run", "Verification", "load", "qualify", "run", "verify"]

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


def _as_text(variables: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (variables or {}).items()}


def _as_json(overrides: Mapping[str, Any] | None) -> Any:
    return json.loads(json.dumps(dict(overrides or {}), default=os.fspath))  # paths as text, tuples as lists


def qualify(
    *arms: PathLike,
    runs_dir: PathLike = "runs",
    output: PathLike | None = None,
    baseline: PathLike | None = None,
    again: bool = False,
    variables: Mapping[str, str] | None = None,
    key: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Qualification:
    """Run the arms, check their speech, write the report to `output`, and say which to use, as the command does.

    It prints nothing, and waits for no listener. After an interrupt, or after listening, the same call carries on.
    """
    from campaign.studies.qualify.candidates import resolve_arms
    from campaign.studies.qualify.console import SilentConsole  # late, as the other calls need none of this
    from campaign.studies.qualify.options import QualifyOptions
    from campaign.studies.qualify.run import Qualifier

    resolved = resolve_arms([os.fspath(arm) for arm in arms], _as_text(variables), _as_json(overrides))
    options = QualifyOptions(Path(runs_dir), Path(key) if key else None, Path(output) if output else None, again=again)
    options = replace(options, baseline=None if baseline is None else os.fspath(baseline))
    return Qualifier(resolved, options, SilentConsole()).qualify()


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
    resolved = resolve_arm(os.fspath(arm), _as_text(variables), _as_json(overrides)).prepared()
    request = request_for(resolved, runs_dir=Path(runs_dir), key=Path(key) if key else None)
    child = ChildRun(new_child_name())
    try:
        child.start(request, detached=True)
        child.close()
        report = child.report()
    finally:
        child.interrupt("the program that started the run stopped waiting for it")  # as on Ctrl-C
        child.discard()
    if report.refusal:
        raise CampaignError(report.refusal)
    if not (report.ended_at and report.folder):
        raise CampaignError("the run's process died; run `campaign recover`")
    return load(report.folder)


def load(run: PathLike, *, runs_dir: PathLike = "runs") -> Run:
    """Open a sealed run, given as a folder, a zip, a run id, an arm's name (its newest run) or "latest"."""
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
