"""`listening.json`: what listeners said. A step holds reviews of flags, the plan of a blind test, or its votes."""

import hashlib
from typing import Any, Literal

from campaign.evidence.base import Record, StepRecord
from campaign.speech.findings import Finding

Side = Literal["a", "b"]
Preference = Literal["arm", "control", "tie"]


class Review(Record, frozen=True):
    case_id: str
    listener: str
    verdict: Literal["cleared", "confirmed"]
    reasons: list[Finding]  # those that the listener was shown: the review answers no other
    note: str | None = None


class Control(Record, frozen=True):
    """The run that the arm is heard against."""

    arm: str
    run_id: str
    assessment_sha256: str
    resolved_tts_configuration_sha256: str
    corpus_sha256: str
    overrides: dict[str, Any] = {}  # a sweep's cell, or a run with `--set`, has its arm's name too


class Plan(Record, frozen=True):
    """Signed before the first vote, so that a test cannot be dropped, or its control changed, unseen."""

    control: Control
    seed_sha256: str  # the seed itself would tell the sides


class Vote(Record, frozen=True):
    case_id: str
    arm_side: Side
    chose: Side | Literal["tie"]

    @property
    def preference(self) -> Preference:
        return "tie" if self.chose == "tie" else "arm" if self.chose == self.arm_side else "control"


class Ballot(Record, frozen=True):
    listener: str
    votes: list[Vote]  # in the order in which the cases were offered
    reviewed_first: bool = False  # flagged clips give the arm's voice away


class Poll(Record, frozen=True):
    """Every vote of a blind test, and the seed that gave its sides and order."""

    seed: str
    ballots: list[Ballot]


class Listening(StepRecord, frozen=True):
    reviews: list[Review] = []
    plan: Plan | None = None
    poll: Poll | None = None


def seed_sha256(seed: str) -> str:
    return hashlib.sha256(seed.encode()).hexdigest()
