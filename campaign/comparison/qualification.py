"""The shape of a recommendation, and of what `qualify` stores and prints with `--json`. Null is unknown."""

from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from campaign.assessment.model import Section
from campaign.comparison.upgrade import Upgrade

Standing = Literal[  # from the nearest to service to the furthest
    "promotable",
    "needs_listener",
    "needs_checks",  # of its words, sound and voice
    "needs_quiet_host",
    "unfinished",  # another run may decide it
    "unmet",  # it misses a requirement, and only a change to the arm or the host can mend that
    "rejected",
    "refused",  # it could not be launched
]
WAITING: tuple[Standing, ...] = ("needs_listener", "needs_checks", "needs_quiet_host", "unfinished")


class Ruling(NamedTuple):
    """Where an arm stands, and why."""

    standing: Standing
    reason: str | None

    @property
    def fact(self) -> str:
        """The reason, without the advice that follows it."""
        return (self.reason or "").partition("; ")[0]


class Candidate(Section, frozen=True):
    """One configuration, with its repeats."""

    arm: str = Field(description="Its name, which no other candidate has.")
    run_id: str | None = Field(description="The run that its standing comes from.")
    run_ids: list[str]
    status: str | None = Field(description="That run's signed `promotion.status`.")
    standing: Standing
    reason: str | None = Field(description="What keeps it from being promotable.")
    best_at: list[str] = Field(description="Where it clearly leads every other arm that is, or may become, promotable.")
    figures: dict[str, float | None] = Field(description="As in a comparison. Empty without a complete run.")


class Recommendation(Section, frozen=True):
    """Which arm to use. It is advice, and is not signed."""

    status: Literal["recommended", "waiting", "none"]
    arm: str | None = Field(description="Only ever a promotable one.")
    leading: str | None = Field(description="While the answer waits, the arm that is ahead.")
    run_id: str | None = Field(description="Of `arm`, or of `leading`.")
    awaited: list[str] = Field(description="The arms that the answer waits for.")
    headline: str
    reason: str = Field(description="One sentence.")
    notes: list[str]
    candidates: list[Candidate] = Field(description="The choice first, and those that are ruled out last.")


class QualifiedArm(Section, frozen=True):
    """An arm as it was given to `qualify`."""

    arm: str
    run: Path | None = Field(description="Its run's folder.")
    run_id: str | None
    status: str | None = Field(description="The run's signed `promotion.status`.")
    standing: Standing
    reason: str | None
    reused: bool = Field(description="An earlier command made the run.")


class Qualification(Section, frozen=True):
    schema_name: Literal["campaign.qualification/v1"] = Field("campaign.qualification/v1", alias="schema")
    exit_status: int = Field(description="5 until every arm has had its turn.")
    recommendation: Recommendation
    arms: list[QualifiedArm]
    baseline: Path | None = Field(None, description="The run that `--baseline` stood for.")
    upgrades: list[Upgrade] = Field([], description="Each arm's run against it.")
    report: Path | None
    began_at: str = Field(description="The start of the first command that worked toward this answer.")
    written_at: str

    @property
    def awaiting_a_listener(self) -> list[Path]:
        """The runs that must be heard before there is an answer."""
        answer = self.recommendation
        awaited = {each.run_id for each in answer.candidates if each.arm in answer.awaited}
        return [arm.run for arm in self.arms if arm.run and arm.run_id in awaited and arm.standing == "needs_listener"]
