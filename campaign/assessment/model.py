"""The assessment's shape. The published JSON Schema is generated from these models."""

from typing import Any, Literal

from pydantic import Field

from campaign.assessment.quality_model import IndependentQuality, Promotion
from campaign.assessment.section import Outcome, Section, Spread, SpreadWithTail, later
from campaign.assessment.streaming_model import Compatibility, CostTrend, LoadResults, PlayoutLimits, Stalls
from campaign.evidence.base import FileRecord
from campaign.evidence.records import Attempt, Listener, Stop
from campaign.speech.failure import Failure

RULES_VERSION = 2

GateStatus = Literal["pass", "fail", "off", "not_applicable", "not_evaluated"]
Number = int | float


class GateResult(Section, frozen=True):
    name: str = Field(description="Its key in the arm.")
    limit: Number | None
    observed: Number | None = Field(description="The worst reading, in bytes or percent.")
    status: GateStatus
    reason: str | None = Field(None, description="Why it did not apply, or was not evaluated.")
    source: str | None = None


class BreachRecord(Section, frozen=True):
    gate: str
    limit: Number
    observed: Number
    message: str
    at: str | None
    elapsed_seconds: float | None
    phase: str | None = Field(description="baseline, startup, setup, cold, warm, load, probe or teardown.")
    request_id: str | None
    case_id: str | None
    reaction_ms: float | None = Field(description="From the start of the breaching sample to SIGKILL sent.")


class Pressure(Section, frozen=True):
    some_stalled_s: float | None
    full_stalled_s: float | None
    highest_level: int | None = Field(description="macOS: 1 normal, 2 warning, 4 critical.")
    oom_kills: int | None


class ResourceGate(Section, frozen=True):
    passed: bool | None = Field(alias="pass")
    stop_reason: str | None
    breach: BreachRecord | None
    gates: list[GateResult]
    extremum_at: str | None
    swap_growth_limit_bytes: int | None
    baseline_swap_used_bytes: int | None
    max_observed_host_swap_growth_bytes: int | None
    max_observed_host_swap_rise_bytes: int | None = Field(description="The largest rise from any earlier low.")
    max_observed_server_swap_bytes: int | None
    all_host_swap_growth_attributed_to_arm: bool
    minimum_observed_free_percentage: Number | None
    max_observed_server_memory_bytes: int | None
    max_observed_gpu_memory_bytes: int | None
    maximum_observed_completed_generation_allocator_peak_bytes: int | None = None
    actual_aborted_generation_allocator_peak_bytes: int | None = None
    startup_transient_peaks_observed: bool | None
    longest_sample_gap_ms: float | None
    pressure: Pressure
    sources: dict[str, str] = Field({}, description="Where each figure came from, by its name in the trace.")
    samples: int | None = None
    failed_readings: int | None = None
    managed_down_exit_code: int | None = Field(None, description="0 when teardown confirmed that nothing is left.")
    down_s: float | None = None
    server_exit_code: int | None = Field(None, description="Negative for a signal.")


class FailedCase(Section, frozen=True):
    case_id: str
    request_id: str
    failure: Failure


class Tts(Section, frozen=True):
    complete: bool
    expected_warm_cases: int
    successful_warm_cases: int
    failed_warm_cases: list[FailedCase]
    cold_excluded: bool = True
    cold_failure: Failure | None
    source_pcm_sample_rate: int | None
    source_pcm_sample_rate_assumed: bool | None = later("True where the rate is the arm's word, not the server's.")
    duration_source: Literal["samples", "tokens"] | None = later("tokens: no decoder was named, so nothing was heard.")
    canonical_wav_sample_rate: int
    successful_canonical_and_source_audio_hashes_verified: bool | None


class CaseMemory(Section, frozen=True):
    case_id: str
    text_characters: int | None
    server_memory_bytes: int | None


class Performance(Section, frozen=True):
    """Successful warm cases only. Percentiles are nearest-rank."""

    coverage: str = Field(description='Like "56 of 60".')
    warm: dict[str, SpreadWithTail] = Field(description="By the figure's name in cases.jsonl.")
    by_category: dict[str, dict[str, Spread]]
    stalls: Stalls | None = later()
    cost_trend: CostTrend | None = later()
    cold_total_s: float | None
    server_memory_after_case: list[CaseMemory]


class ServerFacts(Section, frozen=True):
    launched: bool
    ready_s: float | None
    listener: Listener | None
    log_cut_bytes: int | None


class RemedyObservation(Section, frozen=True):
    status: Literal["proposal_only_not_run_or_proven", "no_proposal"]
    reason: str
    supported_existing_http_field: str | None
    current_explicit_value: Any = None
    possible_lower_explicit_value: Any = None
    requires: str | None = None
    lower_cap_is_not_a_qualification_pass: bool = True
    streaming_is_not_a_remedy: bool | None = None
    http_schema_source: dict[str, Any] | None = None
    native_evidence: str | None = None
    native_source_lines: list[int] | None = None
    unchanged_native_batching: str | None = None


class Declared(Section, frozen=True):
    """What the arm's author wrote. Nothing here was measured."""

    description: str | None
    remedy: dict[str, Any] | None
    parent_run: str | None = later()
    overrides: dict[str, Any] | None = later("What --set changed, by dotted key. Null stands for --unset.")
    sources: list[dict[str, Any]] | None = later("Each source's file, line ranges, hash and note.")


class Assessment(Section, frozen=True):
    """The signed verdict on one run. Null means unknown."""

    schema_name: Literal["campaign.tts-assessment/v1", "campaign.tts-incomplete-resource-assessment/v1"] = Field(
        alias="schema"
    )
    rules_version: int
    campaign_version: str
    run_id: str
    arm: str
    outcome: Outcome
    outcome_reason: str
    stops: list[Stop]
    recovered: bool
    started_at_utc: str
    assessed_at_utc: str
    resolved_tts_configuration_sha256: str
    corpus_sha256: str
    host: dict[str, Any]
    server: ServerFacts
    resource_gate: ResourceGate
    tts: Tts
    performance: Performance
    playout: PlayoutLimits | None = later()
    load: LoadResults | None = later()
    compatibility: Compatibility
    independent_quality: IndependentQuality
    promotion: Promotion
    bounded_remedy_observation: RemedyObservation | None
    limitations: list[str] = Field(description="What this run could not observe, or should make a reader careful.")
    declared: Declared
    earlier_attempts: list[Attempt] | None = later("Runs of the same hash that the runs folder held at the launch.")
    previous_assessment: FileRecord | None = later("The one that this supersedes.")
    source_records: list[FileRecord]
