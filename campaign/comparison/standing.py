"""Where a run stands on the way into service: its signed status, and for a pending run what it waits for. Pure."""

from collections.abc import Iterable
from typing import get_args

from campaign.assessment.model import Need
from campaign.assessment.rules import assess
from campaign.comparison.qualification import Ruling, Standing
from campaign.custody.publishing import secrets_of_run
from campaign.custody.verified import VerifiedRun

_BY_NEED: dict[Need, Standing] = {
    "listener": "needs_listener",
    "checks": "needs_checks",
    "quiet_host": "needs_quiet_host",
    "run": "unfinished",
    "change": "unmet",
}


def standing_of(run: VerifiedRun) -> Ruling:
    """A pending run stands where its gravest blocker puts it. The reason has no secret, even of an old run."""
    standing, reason = _ruling(run)
    return Ruling(standing, secrets_of_run(run).masked(reason))


def _ruling(run: VerifiedRun) -> Ruling:
    promotion, outcome = run.assessment["promotion"], run.assessment["outcome"]
    if promotion["status"] == "promotable":
        return Ruling("promotable", None)
    if promotion["status"] == "rejected":
        return Ruling("rejected", next(iter(promotion["blockers"]), run.assessment.get("outcome_reason")))
    if outcome == "interrupted":
        return Ruling("unfinished", "its run was interrupted")
    if promotion.get("needs") is None:  # an earlier release signed it, and any further step is judged by today's rules
        promotion = assess(run.evidence).promotion.document()
    if promotion["status"] == "rejected":
        return Ruling("unmet", promotion["blockers"][0])
    needs = zip(promotion["needs"] or (), promotion["blockers"], strict=False)
    rulings = [Ruling(_BY_NEED[need], blocker) for need, blocker in needs]
    ruling = gravest(rulings or [Ruling("unfinished", "its rules do not say what it lacks")])
    if ruling.standing == "unmet" and outcome == "incomplete-server":
        return Ruling("unmet", run.assessment.get("outcome_reason"))
    return ruling


def distance_of(standing: Standing) -> int:
    """How far it is from service. 0 is promotable."""
    return get_args(Standing).index(standing)


def gravest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: distance_of(ruling.standing))
