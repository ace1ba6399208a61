"""Finding the control's run, and making sure that it can be compared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from campaign.arms.layers import split_key
from campaign.arms.secrets import masked_overrides
from campaign.custody.verified import VerifiedRun
from campaign.evidence.runs import load_assessment, runs_in
from campaign.evidence.steps import Control
from campaign.listening.clips import Recordings
from campaign.support.errors import CampaignError

Verify = Callable[[Path], VerifiedRun]

_TABLES_THAT_SPEAK = ("server", "request", "assets", "vars", "codec")


def newest_control(run: VerifiedRun, runs_dirs: Sequence[Path], verify: Verify) -> tuple[Control, Path, Recordings]:
    """Finds and verifies the control's newest complete run, leaving out variants of it.

    It never falls back on an older one: that would let whoever spoils the newest choose the opponent.
    """
    arm = run.evidence.arm
    name = arm.parsed().promotion.control
    if name == arm.arm:
        raise CampaignError(f"{name} is named as its own control; name another arm in promotion.control")
    listed = [each for runs_dir in runs_dirs for each in runs_in(runs_dir)]
    claimed = {each.folder: _claims_of(each.folder) for each in listed if each.arm == name}
    complete = [each for each in listed if claimed.get(each.folder, {}).get("outcome") == "complete"]
    if not complete:
        others = sorted({each.arm for each in listed if each.arm and each.arm not in (name, arm.arm)})
        similar = "".join(f" (there are runs of {other})" for other in get_close_matches(name or "", others, n=1))
        raise CampaignError(
            f"the control, {name}, has no complete run in {runs_dirs[0]}{similar}; "
            "`campaign run` it first, or leave the blind test for later with --flags-only"
        )
    complete.sort(key=lambda each: (each.started_at, each.folder.name), reverse=True)
    changes = {each.folder: _changes_to_speech(claimed[each.folder], arm.overrides) for each in complete}
    folder = next((folder.resolve() for folder, keys in changes.items() if not keys), None)
    if folder is None:
        raise CampaignError(
            f"every complete run of the control, {name}, has overrides that may change its speech "
            f"({', '.join(changes[complete[0].folder])} in the newest); `campaign run` it without them, "
            "or make them an arm of their own and name that as the control"
        )
    theirs = verify(folder)
    if theirs.evidence.arm.corpus_sha256 != arm.corpus_sha256:
        raise CampaignError(f"the control's run {folder.name} spoke another corpus; run {name} with this run's corpus")
    recordings = Recordings(folder, theirs.evidence)
    if not recordings.has_audio:
        raise CampaignError(f"the control's run {folder.name} has no audio; set its codec.decoder and run it again")
    control = Control(
        arm=theirs.evidence.arm.arm,
        run_id=theirs.evidence.runtime.run_id,
        assessment_sha256=theirs.assessment_sha256,
        resolved_tts_configuration_sha256=theirs.evidence.arm.resolved_tts_configuration_sha256,
        corpus_sha256=theirs.evidence.arm.corpus_sha256,
        overrides=masked_overrides(theirs.evidence.arm.overrides),
    )
    return control, folder, recordings


def _claims_of(folder: Path) -> dict[str, Any]:
    """A run's assessment, unverified. It is empty if there is none to read."""
    with suppress(CampaignError):
        return load_assessment(folder)
    return {}


def _changes_to_speech(assessment: dict[str, Any], shared: dict[str, Any]) -> list[str]:
    """The keys that `--set` or a sweep changed in a run, which may alter its speech and are not among `shared`."""
    overrides = (assessment.get("declared") or {}).get("overrides") or {}
    return [
        key
        for key, value in overrides.items()
        if split_key(key)[0] in _TABLES_THAT_SPEAK and not key.endswith("timeout_s")
        if (key, value) not in shared.items()
    ]


def same_control(control: Control, last_seen: Path, runs_dirs: Sequence[Path], verify: Verify) -> Recordings:
    """Finds the control's run that a test began with, whatever has been run, or added to it, since."""
    for folder in _possible_folders(control, last_seen, runs_dirs):
        theirs = verify(folder)
        if control.assessment_sha256 in (theirs.assessment_sha256, *theirs.evidence.sha256.values()):
            return Recordings(folder, theirs.evidence)
    raise CampaignError(
        f"the blind test began against {control.run_id}, which is not in {runs_dirs[0]}; "
        "put it back, or abandon the test with --restart"
    )


def _possible_folders(control: Control, last_seen: Path, runs_dirs: Sequence[Path]) -> Iterator[Path]:
    """The folders in which that run may be now."""
    yield from (each.folder for place in runs_dirs for each in runs_in(place) if each.folder.name == control.run_id)
    if last_seen.is_dir():
        yield last_seen
