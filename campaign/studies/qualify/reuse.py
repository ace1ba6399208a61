"""Which earlier run of an arm still speaks for it. The runs folder is all the state that a qualification has."""

import os
from collections.abc import Callable
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.comparison.conditions import kind_of_host
from campaign.comparison.selection import ruling_on
from campaign.custody.history import PastVerdict, verdict_in
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.runs import is_sizing, runs_in, state_of
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.matching import Match, match_run
from campaign.support.errors import CampaignError
from campaign.support.hosts import kind_of
from campaign.support.validation import first_few
from monitors.probes import STAND_IN_VARIABLE

_MOST_NAMED = 3


class EarlierRuns:
    """The runs in one folder, as evidence for arms as they are installed now."""

    def __init__(self, runs_dir: Path, key: Path | None, *, baseline: VerifiedRun | None, since: str) -> None:
        """`since` is when the qualification began, which may be in an earlier command."""
        self._runs_dir, self._key, self._baseline, self._since = runs_dir, key, baseline, since

    def find(self, resolved: ResolvedArm, tell: Callable[[str], None]) -> Path | None:
        """The newest run that decides something. If there is none, it tells what was wrong with the newest."""
        sha256, why_nots = resolved.frozen().resolved_tts_configuration_sha256, []
        matches: dict[str, Match] = {}  # by fingerprint, as a nightly job leaves many runs of each
        for folder, name, _ in reversed(runs_in(self._runs_dir, configuration_sha256=sha256)):
            if state_of(folder) != "sealed" or is_sizing(folder):
                continue
            try:
                verdict = verdict_in(folder).verdict
                if name != resolved.name and verdict.status != "rejected":  # a new name does not shed a rejection
                    continue
                if self._is_of_the_baseline(verdict):
                    continue
                if (served := repr(verdict.fingerprint)) not in matches:
                    matches[served] = match_run(resolved, verdict, self._runs_dir)
                if not (why_not := self._why_not(folder, matches[served])):
                    return folder
                why_nots.append(f"{folder.name} {why_not}")
            except CampaignError as error:
                why_nots.append(str(error))
        if why_nots:
            tell(f"{resolved.name} needs a new run: {why_nots[0]}")
        return None

    def _is_of_the_baseline(self, verdict: PastVerdict) -> bool:
        """Whether it is the baseline or an earlier repeat, and so from before a change that no fingerprint shows."""
        if not self._baseline:
            return False
        is_alike = verdict.fingerprint_sha256 == self._baseline.assessment.get("fingerprint_sha256")
        return is_alike and (verdict.started_at or "") <= self._baseline.evidence.runtime.started_at

    def _why_not(self, folder: Path, match: Match) -> str | None:
        """Why a run cannot be kept. What cannot be compared never lifts a rejection, and never outlasts an answer."""
        if match.differences:
            return f"is out of date: {first_few(match.differences, _MOST_NAMED)}"
        run = read_verified(folder, signers=None, key=self._key)
        ruling = ruling_on(run, folder)
        if not run.evidence.fingerprint:
            return "has no fingerprint"
        if not _was_made_here(run):
            return "was made on another kind of host"
        never_served = ruling.standing == "unmet" and run.assessment["outcome"] != "complete"  # it may be mended by now
        if never_served or ruling.standing in ("needs_quiet_host", "unfinished"):
            return f"decided nothing ({ruling.fact})"
        if match.unknown and ruling.standing != "rejected" and run.evidence.runtime.started_at < self._since:
            return f"may be out of date: {match.unknown[0]}"
        return None


def _was_made_here(run: VerifiedRun) -> bool:
    is_same_probe = run.evidence.runtime.stand_in_probe == bool(os.environ.get(STAND_IN_VARIABLE))
    return is_same_probe and kind_of_host(run) == kind_of(HostSurvey({}).facts())
