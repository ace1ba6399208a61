"""From the runs and controls that a user names to their comparison. The only module here that opens runs."""

from collections.abc import Sequence
from pathlib import Path

from campaign.comparison.compare import compare
from campaign.comparison.model import Comparison
from campaign.comparison.qualification import Recommendation, Ruling
from campaign.comparison.recommendation import recommend
from campaign.comparison.regression import check_regression
from campaign.comparison.standing import standing_of
from campaign.custody.history import History, rejected_since, verdict_in
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.runs import find_run, is_zip, whole_run
from campaign.support.errors import CampaignError


def read_named(reference: str, runs_dir: Path, *, signers: Path | None, key: Path | None) -> VerifiedRun:
    """Verify the folder or zip that a user names. A public copy will do."""
    path = whole_run(find_run(reference, runs_dir))
    if not (path.is_dir() or is_zip(path)):
        raise CampaignError(f"{path}: an assessment alone has no cases to pair; give the run's folder or zip")
    return read_verified(path, signers=signers, key=key, allow_withheld=True)


def compare_named(
    references: Sequence[str],
    controls: Sequence[str],
    *,
    margin: float | None,
    runs_dir: Path,
    signers: Path | None,
    key: Path | None,
) -> tuple[Comparison, Recommendation]:
    """Verify the runs, compare them and recommend one. With a `margin`, also check for a regression.

    A control is an arm's name, for all of its runs among those given, or else one run, which is added if need be.
    """
    rulings: dict[str, Ruling] = {}

    def read(reference: str) -> VerifiedRun:
        path = whole_run(find_run(reference, runs_dir))
        run = read_named(str(path), runs_dir, signers=signers, key=key)
        rulings[run.evidence.runtime.run_id] = ruling_on(run, path)
        return run

    runs = [read(reference) for reference in references]
    control: list[VerifiedRun] = []
    for reference in controls:
        of_that_arm = [run for run in runs if run.evidence.arm.arm == reference]
        control += of_that_arm or [read(reference)]
    given_ids = {run.evidence.runtime.run_id for run in runs}
    runs += [run for run in control if run.evidence.runtime.run_id not in given_ids]
    control_ids = {run.evidence.runtime.run_id for run in control}
    # With a margin, no other run may stand in for the control: in CI it is the baseline.
    comparison = compare(runs, control=control_ids, may_skip=margin is None)
    check = None if margin is None else check_regression(comparison, margin)
    return comparison.model_copy(update={"regression_check": check}), recommend(runs, rulings=rulings)


def ruling_on(run: VerifiedRun, folder: Path) -> Ruling:
    """Where a run stands, unless this machine has since overturned this copy, or rejected the same configuration."""
    ruling, history = standing_of(run), History()
    later = history.superseding_run(folder, run.evidence.runtime.run_id)
    if later and later.overturns(run.assessment["promotion"]["status"]):
        return Ruling("rejected" if later.status == "rejected" else "unfinished", later.notice)
    if ruling.standing != "rejected" and (rejection := rejected_since(verdict_in(folder).verdict, history)):
        return Ruling("rejected", rejection.rejection_notice)
    return ruling
