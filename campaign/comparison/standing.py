"""Where a run stands on the way into service: its signed status, and for a pending run what it waits for. Pure."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from campaign.assessment.contention import RUN_WHEN_QUIET
from campaign.comparison.qualification import Ruling, Standing

_BY_ADVICE: dict[str, Standing] = {  # each blocker says what would lift it
    "`campaign listen": "needs_listener",
    "`campaign transcribe": "needs_checks",
    RUN_WHEN_QUIET: "needs_quiet_host",
    "quiet host": "needs_quiet_host",
    "settled host": "needs_quiet_host",
    "free the memory": "needs_quiet_host",
    "nothing shows why": "needs_quiet_host",
    "is undecided": "unfinished",
    "were not run": "unfinished",
    "changed during the run": "unfinished",
}


def standing_of(assessment: Mapping[str, Any]) -> Ruling:
    """A pending run stands where its gravest blocker puts it."""
    status, blockers = assessment["promotion"]["status"], assessment["promotion"].get("blockers") or []
    if status == "promotable":
        return Ruling("promotable", None)
    if status == "rejected":
        return Ruling("rejected", blockers[0] if blockers else assessment.get("outcome_reason"))
    if assessment["outcome"] == "interrupted":
        return Ruling("unfinished", "its run was interrupted")
    rulings = [Ruling(_standing_under(blocker), blocker) for blocker in blockers]
    ruling = gravest(rulings or [Ruling("unfinished", "its rules do not say what it lacks")])
    if ruling.standing == "unmet" and assessment["outcome"] == "incomplete-server":
        return Ruling("unmet", assessment.get("outcome_reason"))
    return ruling


def _standing_under(blocker: str) -> Standing:
    return next((standing for advice, standing in _BY_ADVICE.items() if advice in blocker), "unmet")


def distance_of(standing: Standing) -> int:
    """How far it is from service. 0 is promotable."""
    return get_args(Standing).index(standing)


def gravest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: distance_of(ruling.standing))
