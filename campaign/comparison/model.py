"""A comparison's shape, as `compare --json` prints it. Null is unknown."""

from typing import Literal

from pydantic import Field

from campaign.assessment.model import Section

Finding = Literal["better", "worse", "changed", "no_clear_difference", "no_interval", "not_comparable", "unknown"]
VoiceFinding = Literal["same", "changed", "another_speaker", "unknown"]


class ComparedRun(Section, frozen=True):
    run_id: str
    assessment_sha256: str
    outcome: str
    outcome_reason: str
    successful_warm_cases: int
    expected_warm_cases: int
    promotion: str
    rejection: str | None = Field(description='For a rejected run, like "rejected by listening".')
    caveats: list[str]
    host_busy: bool | None = Field(description="Its `host_contention.busy`.")
    host_summary: str
    naturalness_model: str | None


class Difference(Section, frozen=True):
    """The candidate less the control, in the figure's own unit."""

    figure: str
    phase: str | None = Field(None, description="The load phase that it is about, if any.")
    control: float | None
    candidate: float | None
    finding: Finding
    difference: float | None = None
    interval: tuple[float, float] | None = None
    ratio: float | None = Field(None, description="The candidate over the control.")
    ratio_interval: tuple[float, float] | None = None
    host_busy: bool = Field(False, description="It is not comparable because a side was timed on a busy host.")
    host_in_doubt: bool = Field(False, description="The slower side may have been timed on a busy host.")
    host_slowdown: float | None = Field(
        None, description="The ratio that the host's own change of speed would give. Null where it was not measured."
    )
    pairs: int | None = Field(
        None, description="The pairs of runs in turns that it is from. The rest then allows for `host_slowdown`."
    )
    basis: str = Field(description="What the interval is across, or why there is none.")


class VoiceChange(Section, frozen=True):
    """Whether the control's speaker speaks. `changed` is the same speaker in another timbre, or a very like one."""

    finding: VoiceFinding
    distance: float | None
    same_request: bool = Field(description="Both ask for the same voice, or neither asks for one.")
    may_be_default: bool = Field(description="An open flag doubts that this is the voice that was asked for.")
    basis: str

    @property
    def is_unasked(self) -> bool:
        """Whether a client would get another speaker for the same request."""
        return self.finding == "another_speaker" and self.same_request


class ComparedConfiguration(Section, frozen=True):
    """One configuration on one kind of host, with its repeats."""

    name: str
    arm: str
    resolved_tts_configuration_sha256: str
    fingerprint_sha256: str | None
    is_control: bool
    runs: list[ComparedRun]
    complete_runs: int
    timed_on_busy_host: bool = Field(description="No run was quiet, so the timings in `figures` are not ranked.")
    streamed: bool | None = Field(description="Whether any answer came in pieces.")
    figures: dict[str, float | None] = Field(description="Of its complete runs. With none, as far as a run got.")
    against_control: list[Difference] | None = Field(description="Null for the control, or without a complete run.")
    voice: VoiceChange | None = Field(description="Null where `against_control` is.")
    speech: list[Difference] | None = Field(description="Pace, pauses, loudness and naturalness. The last can regress.")
    under_load: list[Difference] | None = Field(description="Capacity, then each load phase that the control also ran.")
    unshared_load_phases: list[str]


class RegressionCheck(Section, frozen=True):
    margin: float = Field(description="A fraction of the control's figure.")
    status: Literal["pass", "fail", "not_evaluated"]
    regressions: list[str]
    unknown: list[str] = Field(description="What keeps it from passing, short of a regression.")
    not_judged: list[str] = Field(description="Figures that no run measured, and large changes that were not clear.")


class Comparison(Section, frozen=True):
    schema_name: Literal["campaign.comparison/v1"] = Field("campaign.comparison/v1", alias="schema")
    corpus_sha256: str
    control: str | None = Field(description="Its name. Null when no run is complete.")
    configurations: list[ComparedConfiguration]
    warnings: list[str]
    confidence: float = 0.95
    resamples: int
    seed: int
    regression_check: RegressionCheck | None = None
