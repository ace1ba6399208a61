"""The sections on playout, compatibility and load."""

from typing import Any, Literal

from pydantic import Field

from campaign.assessment.section import Section, SpreadWithTail, later
from campaign.evidence.probes import HashedLines, ModelStatus, ProbeAnswer
from campaign.speech.load_plan import PhaseKind

ProbeResult = Literal["streamed", "accepted_in_one_piece", "unsupported", "inconclusive"]


class Stalls(Section, frozen=True):
    """For a player with no buffer. An answer in one piece cannot stall, so it is not counted as free of stalls."""

    streamed_cases: int = Field(description="Those that came in more than one piece. The rest is about these.")
    cases_with_stalls: int | None
    count: int | None
    longest_ms: float | None
    total_ms: float | None


class CostTrend(Section, frozen=True):
    """Whether a second of audio costs more late in an utterance than early."""

    cases_judged: int
    cases_rising: int | None
    median_growth: float | None = Field(description="Cost in the later half, over cost in the earlier.")
    rises: bool | None
    meaning: str


class LimitResult(Section, frozen=True):
    name: str = Field(description="Its key under [playout].")
    limit: float
    observed: float | None
    status: Literal["pass", "fail", "not_evaluated"]
    message: str


class PlayoutLimits(Section, frozen=True):
    passed: bool | None = Field(alias="pass", description="Null with no limits, or where one could not be judged.")
    limits: list[LimitResult]


class ProbeFinding(Section, frozen=True):
    result: ProbeResult
    observation: str
    streamed: ProbeAnswer
    buffered: ProbeAnswer | None


class ModelAttestation(Section, frozen=True):
    status: ModelStatus
    reason: str
    expected: str | None = None
    reported: list[str] | None = None


class HashedSource(Section, frozen=True):
    file: str
    sha256: str | None
    matches_declared_sha256: bool | None
    lines: list[HashedLines]


class Compatibility(Section, frozen=True):
    stream_true_supported: bool | None = None
    actual_negative_http_preflight: dict[str, Any] | None = None
    native_source: dict[str, Any] | None = Field(None, description="The first of sources.")
    source_rejection: str | None = None
    streaming_probe: ProbeFinding | None = later()
    model: ModelAttestation | None = later()
    sources: list[HashedSource] | None = later()


class MemorySlope(Section, frozen=True):
    samples: int
    first_bytes: int
    last_bytes: int
    bytes_per_hour: float = Field(description="Least squares.")
    r_squared: float | None


class PhaseResult(Section, frozen=True):
    name: str
    kind: PhaseKind
    concurrency: int | None
    arrivals_per_s: float | None
    measured_s: float
    finished: bool
    requests: int = Field(description="Those that were open in the measured time.")
    failures: dict[str, int] = Field(description="By kind.")
    rtfx: float | None = Field(description="Seconds of audio received in the measured time, per second of it.")
    figures: dict[str, SpreadWithTail] = Field(description="The playback clock's figures for those requests.")
    playout: PlayoutLimits
    within_limits: bool | None = Field(
        description=(
            "False if a request failed or a limit was broken. Null with no limits, if the phase was cut "
            "off, or if the host was busy."
        )
    )
    client_bottleneck: str | None = Field(
        description=(
            "Why the phase says more of our client than of the server: it ran over 10 ms late at p95, and "
            "that was a tenth of the median TTFA or broke a limit; it or the codec decoder was over 85% "
            "busy; or it reached 512 open requests."
        )
    )
    memory_slope: MemorySlope | None = Field(description="For the soak. Null for a server outside our process tree.")
    host_busy: bool | None = later("Whether other programs took enough CPU to spoil its timings.", since=3)


class LoadResults(Section, frozen=True):
    phases: list[PhaseResult]
    phases_not_run: int
    highest_concurrency_within_limits: int | None = Field(
        description="The highest level that held, with every lower one holding too."
    )
    highest_arrivals_per_s_within_limits: float | None = Field(description="The same, for arrival rates.")
    summary: str
