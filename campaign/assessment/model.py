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
    log_cut_bytes: int | None = Field(description="How much was left out of the middle of `server.log`.")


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
    blockers: list[str] = Field(description="What to run next, or why it was rejected.")
    caveats: list[str] = Field(
        description=(
            "What must be read with the status: gates that were off or could not apply, a policy's changes,"
            " repeated transcriptions, and anything irregular in the listening. Beside `promotable`, also "
            "speech that the frozen recogniser did not hear, unheard flags and earlier attempts."
        )
    )
    not_judged: list[str] | None = later('What the verdict does not cover, each like "topic: why".', since=3)
    rejected_configuration: str | None
    model_family_permanently_rejected: bool = False
    incomplete_cells_ranked: bool = False
    winner: str | None = Field(None, description="This arm, once it is promotable and has won a blind test.")


class Assessment(Section, frozen=True):
    """The signed verdict on one run. Null means unknown."""

    schema_name: Literal["campaign.tts-assessment/v1", "campaign.tts-incomplete-resource-assessment/v1"] = Field(
        alias="schema",
        description=(
            "`campaign.tts-incomplete-resource-assessment/v1` after a breach, else "
            "`campaign.tts-assessment/v1`. Both have the same fields."
        ),
    )
    rules_version: int = Field(description="The rules that judged the run, and that `verify` judges it by.")
    campaign_version: str
    run_id: str
    arm: str
    outcome: Outcome = Field(description="How the run ended.")
    outcome_reason: str
    stops: list[Stop] = Field(description="Every reason to stop, oldest first.")
    recovered: bool = Field(description="Whether the run was cut off, and sealed afterwards.")
    started_at_utc: str
    assessed_at_utc: str
    resolved_tts_configuration_sha256: str = Field(description="The frozen hash: what the arm asks for.")
    corpus_sha256: str = Field(description="Of the parsed cases in order, so the same in every format and encoding.")
    fingerprint_sha256: str | None = later("The frozen hash, with the files and packages that served.", since=3)
    fingerprint: FingerprintSummary | None = later(
        "What the fingerprint left out, and what changed during the run.", since=3
    )
    host: dict[str, Any] = Field(description="The machine, without its name.")
    host_contention: HostContention | None = later(
        "Whether other programs kept the host busy. Cores are averages over the warm cases.", since=3
    )
    server: ServerFacts = Field(description="Start-up time, and whether the process on the port was proved `ours`.")
    resource_gate: ResourceGate = Field(description="Each gate's result, the breach, and the extremes.")
    tts: Tts = Field(description="Case counts. Failed and successful warm cases add up to the expected ones.")
    performance: Performance = Field(
        description=(
            "Timings of the successful warm cases, and the server's memory after each. Percentiles are "
            "nearest-rank. There is no p99, which from 60 cases would be the maximum again."
        )
    )
    playout: PlayoutLimits | None = later("The arm's playout limits.")
    load: LoadResults | None = later("The load phases.")
    compatibility: Compatibility = Field(
        description="The streaming probe, the loaded model and the hashes of declared sources."
    )
    independent_quality: IndependentQuality = Field(description="Error rates, flagged cases and what listeners said.")
    promotion: Promotion = Field(description="Whether this configuration has met its policy.")
    bounded_remedy_observation: RemedyObservation | None = Field(
        description=(
            "After a breach, the next value of `[remedy]`, as a proposal only, or `no_proposal` with the "
            "reason. Otherwise null."
        )
    )
    limitations: list[str] = Field(description="What this run could not observe, or should make a reader careful.")
    declared: Declared = Field(description="What the arm's author wrote. Nothing here was measured.")
    earlier_attempts: list[Attempt] | None = later("Earlier runs of the same configuration, as known at the launch.")
    previous_assessment: FileRecord | None = later("The assessment of this run that this one supersedes.")
    source_records: list[FileRecord] = Field(
        description="The SHA-256 of every evidence file. Audio is bound through `cases.jsonl`."
    )
