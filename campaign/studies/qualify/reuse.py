"""Which earlier run of an arm still speaks for it. The runs folder is all the state that a qualification has."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.assessment.fingerprint import differences
from campaign.comparison.conditions import kind_of, kind_of_host
from campaign.comparison.qualification import Ruling
from campaign.comparison.standing import standing_of
from campaign.custody.history import History
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.keys import key_path
from campaign.evidence.runs import is_sizing, runs_in, state_of
from campaign.supervisor.fingerprint.collector import Fingerprinter
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.plan import plan_run
from campaign.support.errors import CampaignError
from campaign.support.validation import first_few
from monitors.probes import STAND_IN_VARIABLE

_MOST_NAMED = 3


class EarlierRuns:
    """The runs in one folder, as evidence for arms as they are installed now."""

    def __init__(self, runs_dir: Path, key: Path | None, *, never: Collection[str], since: str) -> None:
        """`never` holds run ids. `since` is when the qualification began, which may be in an earlier command."""
        self._runs_dir, self._key, self._never, self._since = runs_dir, key, never, since

    def find(self, resolved: ResolvedArm, tell: Callable[[str], None]) -> Path | None:
        """The newest run that decides something. If there is none, it tells what was wrong with the newest."""
        sha256, why_nots = resolved.frozen().resolved_tts_configuration_sha256, []
        for folder, name, _ in reversed(runs_in(self._runs_dir, configuration_sha256=sha256)):
            if folder.name in self._never or state_of(folder) != "sealed" or is_sizing(folder):
                continue
            try:
                run = read_verified(folder, signers=None, key=self._key)
            except CampaignError as error:
                why_nots.append(str(error))
                continue
            ruling = ruling_on(run, folder)
            if name != resolved.name and ruling.standing != "rejected":  # a new name does not shed a rejection
                continue
            if not (why_not := _why_undecided(run, ruling) or self._why_stale(run, resolved)):
                return folder
            why_nots.append(f"{folder.name} {why_not}")
        if why_nots:
            tell(f"{resolved.name} needs a new run: {why_nots[0]}")
        return None

    def _why_stale(self, run: VerifiedRun, resolved: ResolvedArm) -> str | None:
        runtime, fingerprint = run.evidence.runtime, run.evidence.fingerprint
        if fingerprint is None:
            return "has no fingerprint"
        is_same_probe = runtime.stand_in_probe == bool(os.environ.get(STAND_IN_VARIABLE))
        if not is_same_probe or kind_of_host(run) != kind_of(HostSurvey(resolved.arm.gates.limits).facts()):
            return "was made on another kind of host"
        if not (resolved.arm.server.command or fingerprint.serving or fingerprint.image):
            return "is of a server whose files cannot be seen from here" if runtime.started_at < self._since else None
        now = Fingerprinter(plan_run(resolved).inputs, ours=(self._runs_dir, key_path(self._key))).fingerprint
        changes = differences(fingerprint, now)
        return f"is out of date: {first_few(changes, _MOST_NAMED)}" if changes else None


def _why_undecided(run: VerifiedRun, ruling: Ruling) -> str | None:
    """Why the same arm may fare otherwise in a new run. A server that never started may since have been mended."""
    never_served = ruling.standing == "unmet" and run.assessment["outcome"] != "complete"
    if never_served or ruling.standing in ("needs_quiet_host", "unfinished"):
        return f"decided nothing ({ruling.fact})"
    return None


def ruling_on(run: VerifiedRun, folder: Path) -> Ruling:
    """Where a run stands, unless this machine has signed a later verdict that overturns this copy."""
    later = History().superseding_run(folder, run.evidence.runtime.run_id)
    if later and later.overturns(run.assessment["promotion"]["status"]):
        return Ruling("rejected" if later.status == "rejected" else "unfinished", later.notice)
    return standing_of(run.assessment)
