"""The shape of assessment.json, section by section. The JSON Schema and the reference are generated from it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from campaign.arms.load_plan import PhaseKind
from campaign.evidence.base import FileRecord
from campaign.evidence.fingerprint import ContainerImage
from campaign.evidence.probes import HashedLines, ModelStatus, ProbeAnswer
from campaign.evidence.records import Attempt, Listener, Stop
from campaign.evidence.steps import Control, DefectReport, DiffPart, Review
from campaign.speech.failure import Failure
from campaign.speech.findings import Finding

Outcome = Literal["incomplete-resource", "interrupted", "incomplete-server", "incomplete-cases", "complete"]
Need = Literal["listener", "checks", "quiet_host", "run", "change"]

_SINCE = "x-since-rules-version"


def later(description: str | None = None, *, since: int = 2) -> Any:
    """A field that assessments under rules before `since` lack, and that the schema therefore does not require."""
    return Field(None, description=description, json_schema_extra={_SINCE: since})


def _require_all_but_later(schema: dict[str, Any]) -> None:
    schema["required"] = [name for name, field in schema["properties"].items() if _SINCE not in field]


class Section(
    BaseModel, frozen=True, populate_by_name=True, json_schema_extra=_require_all_but_later, defer_build=True
):
    """A part of the assessment. Its fields are all required by the schema, but for the `later` ones."""

    def document(self) -> dict[str, Any]:
        """The section as plain JSON values, under its stored keys."""
        return self.model_dump(mode="json", by_alias=True)


class Spread(Section, frozen=True):
    n: int
    median: float | None
    max: float | None


class SpreadWithTail(Spread, frozen=True):
    p95: float | None


# Does it fit, and can the measurement be trusted?

GateStatus = Literal["pass", "fail", "off", "not_applicable", "not_evaluated"]
Number = int | float


class GateResult(Section, frozen=True):
    name: str = Field(description="Its key in the arm.")
    limit: Number | None
    observed: Number | None = Field(description="The worst reading, in bytes or percent.")
    status: GateStatus = Field(
        description=(
            "`pass`: watched to the end, and never beyond the limit. `fail`: a reading was beyond it. "
            "`off`: switched off, and still observed. `not_applicable`: it could not have fired here. "
            "`not_evaluated`: not watched to the end, or never read."
        )
    )
    reason: str | None = Field(None, description="Why it did not apply, or was not evaluated.")
    source: str | None = None


class BreachRecord(Section, frozen=True):
    gate: str = Field(description="Its key in the arm, `neighbours`, or `starved`: our watchers had no memory to run.")
    limit: Number | None
    observed: Number | None
    message: str
    at: str | None
    elapsed_seconds: float | None
    phase: str | None = Field(description="baseline, startup, setup, cold, warm, trial, load, size, probe or teardown.")
    request_id: str | None
    case_id: str | None
    reaction_ms: float | None = Field(description="From the start of the breaching sample to SIGKILL, if sent.")
    caused_by: Literal["server", "others"] | None = later(
        "Who took the memory. Null if unknown. Only `server` rejects.", since=3
    )


class NeighbourResult(Section, frozen=True):
    name: str
    status: GateStatus = Field(description="`fail` after a silence of over `timeout_s`. `pass` needs a run to its end.")
    timeout_s: float
    first_latency_ms: float | None = Field(description="At the baseline.")
    median_latency_ms: float | None
    max_latency_ms: float | None
    longest_silence_s: float


class Pressure(Section, frozen=True):
    some_stalled_s: float | None
    full_stalled_s: float | None
    highest_level: int | None = Field(description="macOS: 1 normal, 2 warning, 4 critical.")
    oom_kills: int | None


class ResourceGate(Section, frozen=True):
    passed: bool | None = Field(
        alias="pass", description="False on a breach. Null if a gate was not evaluated, or none could apply."
    )
    stop_reason: str | None = Field(
        description=(
            "Like `swap_growth_above_512MiB`, `free_memory_below_15_percent`, `server_memory_above_300MiB`,"
            " `gpu_memory_above_8GiB`, `memory_stall_above_2_percent`, `starved_of_memory` or"
            " `neighbour_stopped_answering`."
        )
    )
    breach: BreachRecord | None
    gates: list[GateResult]
    thrashing: GateResult | None = later(
        "The max_memory_stall gate. It can stop a run, and passes none alone.", since=3
    )
    neighbours: list[NeighbourResult] | None = later("Each of `[[neighbours]]`. Null with none.", since=3)
    extremum_at: str | None = Field(
        description="When the breached gate had its worst reading; with no breach, swap growth."
    )
    swap_growth_limit_bytes: int | None
    baseline_swap_used_bytes: int | None = Field(description="Swap just before the launch.")
    max_observed_host_swap_growth_bytes: int | None
    max_observed_host_swap_rise_bytes: int | None = Field(description="The largest rise from any earlier low.")
    max_observed_server_swap_bytes: int | None
    all_host_swap_growth_attributed_to_arm: bool = Field(
        description="True only if the server's own swap, as measured, covers all of the growth."
    )
    minimum_observed_free_percentage: Number | None
    max_observed_server_memory_bytes: int | None
    max_observed_gpu_memory_bytes: int | None
    max_server_memory_before_trials_bytes: int | None = later("The peak of the cases. Null with no trials.", since=3)
    max_gpu_memory_before_trials_bytes: int | None = later(since=3)
    maximum_observed_completed_generation_allocator_peak_bytes: int | None = Field(
        None, description="The largest that `allocator_path` gave after a successful request."
    )
    actual_aborted_generation_allocator_peak_bytes: int | None = Field(
        None, description="That of a failed request, if the server outlived it."
    )
    startup_transient_peaks_observed: bool | None = Field(description="Whether sampling covered the server's start-up.")
    longest_sample_gap_ms: float | None = Field(description="How closely the guard watched.")
    pressure: Pressure = Field(description="Memory pressure and OOM kills.")
    sources: dict[str, str] = Field({}, description="Where each figure came from, by its name in the trace.")
    samples: int | None = None
    failed_readings: int | None = None
    managed_down_exit_code: int | None = Field(
        None,
        description=(
            "0 when teardown confirmed that nothing is left, 1 when it could not, null for a server that is"
            " not ours to stop."
        ),
    )
    down_s: float | None = None
    server_exit_code: int | None = Field(None, description="The server's own. Negative for a signal.")


class HostContention(Section, frozen=True):
    """Cores are averages over the warm cases: seconds of CPU for each second that passed."""

    busy: bool | None = Field(description="In the warm cases or in any load phase. Null where it cannot be told.")
    summary: str
    warm_busy: bool | None = Field(description="In the warm cases alone.")
    busy_cases: list[str] = Field(description="Warm cases that were timed in a busy stretch, even of a quiet run.")
    busy_load_phases: list[str]
    warm_in_doubt: bool = Field(description="The cores were full in the warm cases, and who filled them is not known.")
    load_phases_in_doubt: list[str]
    cores: float | None = Field(description="That the server may run on.")
    quota_cores: float | None = Field(description="Its cgroup's CPU quota, if that is less.")
    other_cores: float | None = Field(description="Taken by other programs, on the cores that the server may run on.")
    stolen_cores: float | None = Field(description="Taken by a hypervisor.")
    server_cores: float | None
    server_cpu_s: SpreadWithTail = Field(description="The server's own CPU time for a successful warm case.")


class FingerprintSummary(Section, frozen=True):
    files: int = Field(description="How many files it covers. fingerprint.json lists them.")
    packages: int
    server_seen: bool = Field(description="Whether the processes that served were looked at.")
    image: ContainerImage | None = later("The name and digests of its container's image.", since=3)
    changed_during_run: list[str] = Field(description="Models, programs and packages that were replaced meanwhile.")
    not_covered: list[str]


# Does it serve?

ProbeResult = Literal["streamed", "accepted_in_one_piece", "unsupported", "inconclusive"]


class Stalls(Section, frozen=True):
    """How often a player with no buffer runs dry. An answer in one piece cannot stall, so it is left out."""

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


class CompatibilityResults(Section, frozen=True):
    stream_true_supported: bool | None = None
    actual_negative_http_preflight: dict[str, Any] | None = None
    native_source: dict[str, Any] | None = Field(None, description="The first of sources.")
    source_rejection: str | None = None
    streaming_probe: ProbeFinding | None = later()
    model: ModelAttestation | None = later()
    sources: list[HashedSource] | None = later()


class Trial(Section, frozen=True):
    status: Literal["pass", "fail", "not_applicable", "not_run"] = Field(
        description="`fail` rejects. `not_run` also stands for a trial that could not decide, and keeps a run pending."
    )
    message: str
    figures: dict[str, bool | int | float | None] = Field(description="What it measured, with units in the names.")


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
            "False if a request failed, a limit was broken or the speech was wrong. Null with no limits, if the "
            "phase was cut off, if the host was busy, or while one of its clips is flagged."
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
    peak_memory_bytes: int | None = later("The server's.", since=3)
    server_cores: float | None = later("The cores that the server kept busy, on average.", since=3)
    levelled_off: list[str] | None = later(
        "For the soak: what the server held that grew too little to be a leak.", since=3
    )
    mixed_up: int | None = later("Answers that were, to the byte, another request's.", since=3)
    speech: Literal["unchecked", "clean", "flagged", "wrong"] | None = later(
        "Of its kept clips: not yet transcribed; no flag is left; one awaits a listener; one is wrong.", since=3
    )
    rejections: list[str] | None = later("Why it rejects the arm: a fault at a level that is needed.", since=3)
    undecided: str | None = later("Why a level that is needed is not yet shown, which keeps the run pending.", since=3)


class LoadResults(Section, frozen=True):
    phases: list[PhaseResult]
    phases_not_run: int
    highest_concurrency_within_limits: int | None = Field(
        description="The highest level that held, with every lower one holding too."
    )
    highest_arrivals_per_s_within_limits: float | None = Field(description="The same, for arrival rates.")
    summary: str


# How far does it go?

ProbeFault = Literal["gate", "error", "words", "pace", "playout", "host", "time", "interrupted"]


class SizeProbe(Section, frozen=True):
    """So many listeners at once, each with a text of so many characters."""

    name: str
    characters: int
    punctuated: bool
    listeners: int
    is_repeat: bool
    launch: int
    status: Literal["correct", "gave_way", "undecided"]
    kind: ProbeFault | None
    message: str | None
    memory_bytes: int | None
    gpu_memory_bytes: int | None
    transcribed: bool


class CapacityEdge(Section, frozen=True):
    held: SizeProbe | None
    beyond: SizeProbe | None


class Capacity(Section, frozen=True):
    summary: str
    text_characters: int | None = Field(description="The longest text that was correct, with punctuation and without.")
    listeners: int | None = Field(
        description="The most that were served correctly at once, each with a text that long."
    )
    memory_bytes: int | None = Field(description="The server's highest peak within both, its start-up included.")
    gpu_memory_bytes: int | None
    at_least: list[str] = Field(description="Those of `text_characters` and `listeners` beyond which nothing gave way.")
    gave_way: list[SizeProbe] = Field(
        description="The probe just beyond each of the others. Its `kind` is gate, error, words, pace or playout."
    )
    edges: dict[str, CapacityEdge] = Field(
        description=(
            "For `unpunctuated`, `punctuated`, `listeners` and `listeners_on_sentences`: the heaviest probe that "
            "`held`, and the one `beyond` it."
        )
    )
    why_unheard: str | None = Field(description="Why words were judged by duration alone. Null if a recogniser did.")
    repeated: bool = Field(description="Whether the result held again on a fresh server.")
    finished: bool = Field(description="False if anything cut the search short, such as the budget or an interruption.")
    launches: int
    probes: list[SizeProbe] = Field(
        description="All of them, in order. An `undecided` one has the `kind` host, time or interrupted."
    )


# Does it say the words?


class ErrorRate(Section, frozen=True):
    """Errors over length, pooled across the cases, as fractions."""

    cases: int
    unit: Literal["word", "character", "mixed"]
    plain: float | None
    normalised: float | None


class ErrorRates(Section, frozen=True):
    overall: ErrorRate
    by_category: dict[str, ErrorRate]


class EarlierTranscription(Section, frozen=True):
    """One that a later step followed. Its flags stand, and the policy's limit applies to it too."""

    recorded_at: str
    recogniser: dict[str, Any]
    error_rate: ErrorRate


FlagStatus = Literal["open", "cleared", "confirmed"]


class FlaggedCase(Section, frozen=True):
    """A case that needs listening. Only a listener confirms a defect."""

    case_id: str
    request_id: str
    status: FlagStatus
    reasons: list[Finding] = Field(description="From the audio checks and from every transcription.")
    diff: list[DiffPart] | None
    reviews: list[Review] = Field(description="From rules 3 on, under pseudonyms and without notes.")
    beyond_the_need: bool | None = later(
        "It is a clip from more load than `service.listeners`, so it only bounds the load that held.", since=3
    )


class RunFlag(Section, frozen=True):
    """One kind of finding on more than half of a voice's clips, and on five or more. Only its samples are flagged."""

    kind: str
    message: str = Field(description="The first sample's.")
    status: FlagStatus = Field(description="`cleared` once every sample is. A defect in any of its cases confirms it.")
    case_ids: list[str]
    sample_case_ids: list[str]
    places: dict[str, list[tuple[float | None, float | None]]] = Field(
        description="By case, the `start_s` and `end_s` of each finding."
    )


class DroppedVotes(Section, frozen=True):
    """Votes that `listen --drop` left out of the count."""

    listeners: list[str]
    votes: int
    result_with_them: Literal["win", "loss", "draw"]


class Tally(Section, frozen=True):
    """Cases, by their listeners' majority. A case with no majority is tied."""

    result: Literal["win", "loss", "draw"] = Field(description="A loss is a win for the control, by the same rule.")
    arm_preferred: int
    control_preferred: int
    tied: int
    share: float | None = Field(description="The arm's, of the cases not tied.")
    wilson_low: float | None = Field(description="Of that share, at 95%.")
    wilson_high: float | None
    listeners: list[str]
    listener_count: int
    reviewed_first: list[str] = Field(description="Listeners who may have known the arm's voice from labelled clips.")
    fewest_votes: int = Field(description="On any one case.")
    summary: str
    dropped: DroppedVotes | None = later(since=3)
    off_list: list[str] | None = later("Listeners who were not among those named beforehand.", since=3)
    control_defects: list[str] | None = later("Cases with a defect on the control's side.", since=3)


class BlindTest(Section, frozen=True):
    control: Control
    abandoned_tests: int = Field(description="Begun on this run before this one, and never finished.")
    tally: Tally | None = Field(description="Null until every case has its votes.")


class ListeningState(Section, frozen=True):
    """What listeners left unfinished or took back."""

    unsigned_defects: list[DefectReport] = Field(description="Each blocks promotion, and rejects once it is signed.")
    withdrawn_defects: list[DefectReport]
    awaited: list[str] = Field(description="Named listeners who have yet to review the flags.")
    excused: list[str] = Field(description="Listeners who are no longer waited for.")


class Likeness(Section, frozen=True):
    """How like the reference's speaker the run sounds."""

    cases: int
    distance: float = Field(description="The median over those cases. 0 is alike.")
    limit: float
    unlike: int = Field(description="The cases beyond the limit, or flagged for another speaker.")


class NaturalnessScore(Section, frozen=True):
    """A model's prediction of listeners' opinion. It decides nothing."""

    model: str
    cases: int
    score: float = Field(description="The mean over those cases, from 1 to 5.")
    interval: tuple[float, float] | None = Field(description="Two standard errors either way. It needs 10 cases.")


class IndependentQuality(Section, frozen=True):
    asr_status: str = Field("not_evaluated", description="not_evaluated, partial or complete.")
    human_listening_status: str = Field("not_evaluated", description="not_evaluated, partial or complete.")
    qualification_status: str = Field(
        description="not_evaluated, pending, passed, failed, incomplete or resource_failed_and_incomplete."
    )
    flagged_cases: list[FlaggedCase] | None = None
    run_flags: list[RunFlag] | None = later(since=3)
    confirmed_acoustic_quality_claims: list[str] = Field([], description='Defects, each like "case-7: negation".')
    recogniser: dict[str, Any] | None = later("Of the newest transcription, as are the error rates.")
    error_rates: ErrorRates | None = later()
    earlier_transcriptions: list[EarlierTranscription] | None = later()
    blind_test: BlindTest | None = later()
    listening: ListeningState | None = later(since=3)
    likeness: Likeness | None = later(since=3)
    naturalness: NaturalnessScore | None = later(since=3)


# The cases, the verdict, and the whole document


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
    cached_cases: list[str] | None = later("Those that a cache answered. No timing counts them.", since=3)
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
    needs: list[Need] | None = later(
        "What would lift each blocker of a pending run: a listener, the checks of `transcribe`, a quiet host, "
        "another run, or a change to the arm or the host.",
        since=3,
    )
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
    trials: dict[str, Trial] | None = later("Each trial of the service, by its name.", since=3)
    load: LoadResults | None = later("The load phases.")
    capacity: Capacity | None = later(
        "The result of `campaign size`. The other sections are then about its last launch.", since=3
    )
    compatibility: CompatibilityResults = Field(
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
