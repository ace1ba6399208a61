"""An upgrade against its baseline: what changed, and what that did. Null is unknown."""

from typing import Literal

from pydantic import Field

from campaign.assessment.model import Section
from campaign.comparison.model import Comparison

Topic = Literal["words", "voice", "sound", "latency", "memory", "capacity"]
EffectStatus = Literal["regressed", "undecided", "changed", "better", "same", "not_judged"]  # the weightiest first


class Change(Section, frozen=True):
    """One way in which what served differs from the baseline."""

    kind: Literal["package", "file", "setting", "host"]
    words: str


class Effect(Section, frozen=True):
    """What the changes did to one topic."""

    topic: Topic
    status: EffectStatus = Field(description="`changed` is a clear difference that is no regression.")
    words: str

    @property
    def tone(self) -> Literal["good", "bad", "warn", "plain"]:
        if self.status in ("same", "better"):
            return "good"
        if self.status == "regressed":
            return "bad"
        return "plain" if self.status == "not_judged" else "warn"


class Upgrade(Section, frozen=True):
    """One run against the baseline."""

    arm: str
    run_id: str
    baseline_run_id: str
    margin: float = Field(description="The rise that is allowed, as a fraction of the baseline's figure.")
    status: Literal["pass", "fail", "not_evaluated"]
    headline: str
    reason: str
    changes: list[Change]
    effects: list[Effect]
    repeats: str | None = Field(description="How the figures were repeated. Null if they were not.")
    repeat_runs: list[str] = Field(description="The ids of those runs, in order.")
    comparison: Comparison = Field(description="The baseline is its control. It holds what the repeats measured.")
