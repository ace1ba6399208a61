"""The assessment's shape. The published JSON Schema is generated from these models."""

from typing import Any, Literal

from pydantic import Field

from campaign.assessment.contention import HostContention
from campaign.assessment.fingerprint import FingerprintSummary
from campaign.assessment.quality_model import IndependentQuality
from campaign.assessment.resource_model import ResourceGate
from campaign.assessment.section import Outcome, Section, Spread, SpreadWithTail, later
from campaign.assessment.streaming_model import Compatibility, CostTrend, LoadResults, PlayoutLimits, Stalls
from campaign.evidence.base import FileRecord
from campaign.evidence.records import Attempt, Listener, Stop
from campaign.speech.failure import Failure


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


class Promotion(Section, frozen=True):
    status: Literal["rejected", "pending", "promotable"]
    promotable: bool
    policy: str | None = later("The policy's name; without one, default, or custom if it changes anything.")
    policy_changes: dict[str, Any] | None = later("The keys in which it differs from the default.")
    blockers: list[str]
    caveats: list[str] = Field(description="What must be read with the status, such as a gate that was off.")
    not_judged: list[str] | None = later('What the verdict does not cover, each like "topic: why".', since=3)
    rejected_configuration: str | None
    model_family_permanently_rejected: bool = False
    incomplete_cells_ranked: bool = False
    winner: str | None = Field(None, description="This arm, once it is promotable and has won a blind test.")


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
    fingerprint_sha256: str | None = later("The frozen hash, with the files and packages that served.", since=3)
    fingerprint: FingerprintSummary | None = later(since=3)
    host: dict[str, Any]
    host_contention: HostContention | None = later(since=3)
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
