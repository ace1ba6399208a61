"""Whether an arm has qualified: one of this user's runs of it is promotable, and still speaks for it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from campaign.arms.frozen import freeze
from campaign.arms.preflight import ListedArm
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.custody.history import History, PastVerdict, rejected_since
from campaign.support.errors import CampaignError


class Qualification(NamedTuple):
    """Whether a promotable run still speaks for its arm."""

    status: Literal["qualified", "changed", "unknown", "rejected"]
    run_id: str
    reasons: list[str]  # why it does not


def qualifications_of(arms: Iterable[ListedArm], runs_dir: Path) -> dict[str, Qualification]:
    """By name, for those of the arms that have had a promotable run."""
    history, found = History(), {}
    for arm in arms if history.promotable else ():
        with suppress(CampaignError):  # the list says what is wrong with it
            found[arm.name] = qualification_of(resolve_arm(arm.path, {}), runs_dir, history)
    return {name: qualification for name, qualification in found.items() if qualification}


def qualification_of(resolved: ResolvedArm, runs_dir: Path, history: History | None = None) -> Qualification | None:
    """By this user's promotable runs of the arm: one that still holds, or else why the newest does not."""
    history = history or History()
    if not history.promotable:
        return None
    # Assets are left out of this first look, as hashing those of an arm that never ran could take minutes.
    ours = freeze(resolved.name, resolved.arm, resolved.cases, {}, resolved.overrides, resolved.reference_files)
    settings = ours.model_dump(mode="json")["configuration"]
    alike = (each for each in history.promotable if each.configuration | {"assets": {}} == settings)
    newest = None
    for verdict in reversed({each.fingerprint_sha256: each for each in alike}.values()):
        found = _qualification(resolved, verdict, runs_dir, history)
        if found.status == "qualified":
            return found
        newest = newest or found
    return newest


def _qualification(resolved: ResolvedArm, verdict: PastVerdict, runs_dir: Path, history: History) -> Qualification:
    from campaign.supervisor.matching import match_run  # slow to load, and most lists do without

    match = match_run(resolved, verdict, runs_dir)
    if match.differences:
        return Qualification("changed", verdict.run_id, match.differences)
    if rejection := rejected_since(verdict, history):
        return Qualification("rejected", verdict.run_id, [rejection.rejection_notice])
    return Qualification("unknown" if match.unknown else "qualified", verdict.run_id, match.unknown)
