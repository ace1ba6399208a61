"""`compare`."""

from argparse import Namespace
from pathlib import Path

from campaign.comparison import compare as comparing
from campaign.comparison.regression import check_regression
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.runs import find_run, is_zip, whole_run
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.model.comparison import show_comparison
from campaign.views.terminal.output import Screen

_DID_NOT_PASS = 1


def compare(arguments: Namespace, out: Screen, err: Screen) -> int:
    runs = [_read(reference, arguments) for reference in arguments.runs]
    control: list[VerifiedRun] = []
    for reference in arguments.control:
        control += [run for run in runs if run.evidence.arm.arm == reference] or [_read(reference, arguments)]
    given = {run.evidence.runtime.run_id for run in runs}
    runs += [run for run in control if run.evidence.runtime.run_id not in given]
    margin, named = arguments.fail_on_regression, {run.evidence.runtime.run_id for run in control}
    comparison = comparing.compare(runs, control=named, may_skip=margin is None)  # CI's baseline stays the control
    check = None if margin is None else check_regression(comparison, margin)
    comparison = comparison.model_copy(update={"regression_check": check})
    if arguments.json:
        out.write(pretty_json(comparison.document()))
        for warning in comparison.warnings:
            err.line(f"campaign: warning: {warning}")
    else:
        show_comparison(out, comparison)
    return _DID_NOT_PASS if check and check.status != "pass" else 0


def _read(reference: str, arguments: Namespace) -> VerifiedRun:
    path: Path = whole_run(find_run(reference, arguments.runs_dir))
    if not (path.is_dir() or is_zip(path)):
        raise CampaignError(f"{path}: an assessment alone has no cases to pair; give the run's folder or zip")
    return read_verified(path, signers=arguments.signers, key=arguments.key, allow_withheld=True)
