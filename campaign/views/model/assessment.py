"""An assessment as the views take it: typed, and in today's shape whatever its age. None is unknown.

Fields have the names of `campaign.assessment`'s own models, and only those that some view shows are here.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from campaign.assessment.rules import v2
from campaign.evidence.secrets import RunSecrets
from campaign.views.model.capacity import CapacityView
from campaign.views.model.speech import QualityView
from campaign.views.model.tolerant import Number, Tolerant, Words, YesOrNo
from campaign.views.text import UNKNOWN, or_unknown
from monitors.gates import FREE, GPU, SERVER, SWAP, Gate


class SpreadView(Tolerant, frozen=True):
    n: Number = None
    median: Number = None
    p95: Number = None
    max: Number = None


class FileView(Tolerant, frozen=True):
    file: str | None = None
    sha256: str | None = None


class HostView(Tolerant, frozen=True):
    system: str | None = None
    machine: str | None = None
    processor: str | None = None
    cores: Number = None
    memory_bytes: Number = None


class GateView(Tolerant, frozen=True):
    name: str = UNKNOWN
    limit: Number = None
    observed: Number = None
    status: str = UNKNOWN
    reason: str | None = None


class BreachView(Tolerant, frozen=True):
    gate: str | None = None
    observed: Number = None
    message: str | None = None
    at: str = UNKNOWN
    elapsed_seconds: Number = None
    reaction_ms: Number = None


class NeighbourView(Tolerant, frozen=True):
    name: str = UNKNOWN
    status: str = UNKNOWN
    first_latency_ms: Number = None
    median_latency_ms: Number = None
    max_latency_ms: Number = None


class ResourceGateView(Tolerant, frozen=True):
    passed: YesOrNo = Field(default=None, alias="pass")
    stop_reason: str | None = None
    breach: BreachView = BreachView()
    gates: list[GateView] = []
    thrashing: GateView = GateView()
    neighbours: list[NeighbourView] = []
    extremum_at: str = UNKNOWN
    swap_growth_limit_bytes: Number = None
    baseline_swap_used_bytes: Number = None
    max_observed_host_swap_growth_bytes: Number = None
    max_observed_host_swap_rise_bytes: Number = None
    minimum_observed_free_percentage: Number = None
    max_observed_server_memory_bytes: Number = None
    max_observed_gpu_memory_bytes: Number = None
    max_server_memory_before_trials_bytes: Number = None
    maximum_observed_completed_generation_allocator_peak_bytes: Number = None
    actual_aborted_generation_allocator_peak_bytes: Number = None
    server_exit_code: Number = None


class FailureView(Tolerant, frozen=True):
    kind: str = UNKNOWN
    message: str | None = None


AnyFailure = Annotated[FailureView, BeforeValidator(lambda given: {"kind": given} if type(given) is str else given)]


class FailedCaseView(Tolerant, frozen=True):
    case_id: str = UNKNOWN
    request_id: str = UNKNOWN
    failure: AnyFailure = FailureView()


class TtsView(Tolerant, frozen=True):
    expected_warm_cases: Number = None
    successful_warm_cases: Number = None
    failed_warm_cases: list[FailedCaseView] = []
    cold_failure: AnyFailure | None = None
    source_pcm_sample_rate: Number = None
    source_pcm_sample_rate_assumed: YesOrNo = None
    duration_source: str | None = None


class StallsView(Tolerant, frozen=True):
    streamed_cases: Number = None
    cases_with_stalls: Number = None
    count: Number = None
    longest_ms: Number = None
    total_ms: Number = None


class CostTrendView(Tolerant, frozen=True):
    cases_judged: Number = None
    cases_rising: Number = None
    median_growth: Number = None
    meaning: str = UNKNOWN


class PerformanceView(Tolerant, frozen=True):
    coverage: str = UNKNOWN
    warm: dict[str, SpreadView] = {}
    by_category: dict[str, dict[str, SpreadView]] = {}
    cached_cases: list[Words] = []
    stalls: StallsView = StallsView()
    cost_trend: CostTrendView = CostTrendView()


class ContentionView(Tolerant, frozen=True):
    busy: YesOrNo = None
    warm_busy: YesOrNo = None
    summary: str | None = None
    server_cores: Number = None
    server_cpu_s: SpreadView = SpreadView()


class LimitView(Tolerant, frozen=True):
    status: str = UNKNOWN
    message: str = UNKNOWN


class PlayoutView(Tolerant, frozen=True):
    limits: list[LimitView] = []


class TrialFiguresView(Tolerant, frozen=True):
    at_once: Number = None


class TrialView(Tolerant, frozen=True):
    status: str = UNKNOWN
    message: str = UNKNOWN
    figures: TrialFiguresView = TrialFiguresView()


class SlopeView(Tolerant, frozen=True):
    first_bytes: Number = None
    last_bytes: Number = None
    bytes_per_hour: Number = None
    r_squared: Number = None


class PhaseView(Tolerant, frozen=True):
    name: str = UNKNOWN
    measured_s: Number = None
    finished: YesOrNo = None
    requests: Number = None
    failures: dict[str, Words] = {}
    rtfx: Number = None
    figures: dict[str, SpreadView] = {}
    within_limits: YesOrNo = None
    client_bottleneck: str | None = None
    memory_slope: SlopeView = SlopeView()
    peak_memory_bytes: Number = None
    server_cores: Number = None
    mixed_up: Number = None
    rejections: list[Words] = []


class LoadView(Tolerant, frozen=True):
    phases: list[PhaseView] = []
    phases_not_run: Number = None
    highest_concurrency_within_limits: Number = None
    summary: str | None = None


class ProbeView(Tolerant, frozen=True):
    result: str | None = None
    observation: str = ""


class AttestationView(Tolerant, frozen=True):
    status: str = UNKNOWN
    reason: str = UNKNOWN
    expected: str | None = None


class SourceView(Tolerant, frozen=True):
    file: str = UNKNOWN
    sha256: str | None = None
    matches_declared_sha256: YesOrNo = None


class CompatibilityView(Tolerant, frozen=True):
    stream_true_supported: YesOrNo = None
    actual_negative_http_preflight: ProbeView = ProbeView()
    streaming_probe: ProbeView = ProbeView()
    model: AttestationView = AttestationView()
    sources: list[SourceView] = []


class PromotionView(Tolerant, frozen=True):
    status: str = UNKNOWN
    policy: str | None = None
    blockers: list[Words] = []
    caveats: list[Words] = []
    not_judged: list[Words] = []
    rejected_configuration: str | None = None
    winner: str | None = None


class RemedyView(Tolerant, frozen=True):
    reason: str | None = None
    supported_existing_http_field: str = UNKNOWN
    possible_lower_explicit_value: Any = None


class DeclaredView(Tolerant, frozen=True):
    description: str | None = None
    parent_run: str | None = None
    overrides: dict[str, Any] = {}


class ImageView(Tolerant, frozen=True):
    name: str = UNKNOWN
    id: str | None = None


class FingerprintView(Tolerant, frozen=True):
    image: ImageView = ImageView()
    files: Number = None
    packages: Number = None


class AttemptView(Tolerant, frozen=True):
    run_id: str = UNKNOWN
    outcome: str = "unsealed"
    stop_reason: str | None = None
    promotion: str = "unsealed"
    differences: list[Words] = []


class StopView(Tolerant, frozen=True):
    at: str | None = None


class AssessmentView(Tolerant, frozen=True):
    """Make one with `view_of`."""

    schema_name: str = Field(default="", alias="schema")
    rules_version: Number = None
    run_id: str | None = None
    arm: str | None = None
    outcome: str = UNKNOWN
    outcome_reason: str | None = None
    stops: list[StopView] = []
    started_at_utc: str | None = None
    assessed_at_utc: str | None = None
    resolved_tts_configuration_sha256: str | None = None
    corpus_sha256: str | None = None
    fingerprint_sha256: str | None = None
    fingerprint: FingerprintView = FingerprintView()
    host: HostView = HostView()
    host_contention: ContentionView = ContentionView()
    resource_gate: ResourceGateView = ResourceGateView()
    tts: TtsView = TtsView()
    performance: PerformanceView = PerformanceView()
    playout: PlayoutView = PlayoutView()
    trials: dict[str, TrialView] = {}
    load: LoadView = LoadView()
    capacity: CapacityView | None = None  # of a sizing run
    compatibility: CompatibilityView = CompatibilityView()
    independent_quality: QualityView = QualityView()
    promotion: PromotionView = PromotionView()
    bounded_remedy_observation: RemedyView = RemedyView()
    limitations: list[Words] = []
    declared: DeclaredView = DeclaredView()
    earlier_attempts: list[AttemptView] = []
    previous_assessment: FileView = FileView()
    # The rest is not in the file: `campaign.views.model.superseded` adds it.
    superseded: str | None = None  # a sentence, if this machine knows a later verdict on the run
    is_overturned: bool = False  # `promotion` is then that verdict's, and not the file's

    @property
    def cases_succeeded(self) -> str:
        """Like `56 of 60`."""
        if self.capacity:
            return "-"
        return f"{or_unknown(self.tts.successful_warm_cases)} of {or_unknown(self.tts.expected_warm_cases)}"


def view_of(document: object) -> AssessmentView:
    """Reads any release's assessment, or a hand-written one, and fills in what the older kinds say in another way."""
    stored = AssessmentView.model_validate(document)
    adapted = {
        "outcome": _outcome(stored),
        "resource_gate": _with_gate_results(stored.resource_gate),
        "compatibility": _with_probe(stored.compatibility),
        "promotion": _promotion(stored),
        "declared": _without_secrets(stored.declared),
        "superseded": None,
        "is_overturned": False,
    }
    return stored.model_copy(update=adapted)


def _outcome(stored: AssessmentView) -> str:
    """A hand-written assessment says it in its schema's name."""
    if stored.outcome == UNKNOWN and "incomplete-resource" in stored.schema_name:
        return "incomplete-resource"
    return stored.outcome


def _with_gate_results(section: ResourceGateView) -> ResourceGateView:
    """A hand-written assessment lists no gates. It has their worst readings, the swap limit and the stop."""
    if section.gates:
        return section
    figures: dict[Gate, tuple[float | None, float | None]] = {
        SWAP: (section.max_observed_host_swap_growth_bytes, section.swap_growth_limit_bytes),
        FREE: (section.minimum_observed_free_percentage, None),
        SERVER: (section.max_observed_server_memory_bytes, None),
        GPU: (section.max_observed_gpu_memory_bytes, None),
    }
    results = []
    for gate, (worst, limit) in figures.items():
        is_breached = is_stop_reason_of(gate, section.stop_reason)
        if is_breached or (worst, limit) != (None, None):
            status = "fail" if is_breached else UNKNOWN
            results.append(GateView(name=gate.name, observed=worst, limit=limit, status=status))
    return section.model_copy(update={"gates": results})


def is_stop_reason_of(gate: Gate, stop_reason: str | None) -> bool:
    """Whether a reason like `swap_growth_above_512MiB` names this gate."""
    return (stop_reason or "").startswith(gate.label.lower().replace(" ", "_"))


def _with_probe(section: CompatibilityView) -> CompatibilityView:
    """A hand-written assessment tells of a refusal to stream under other keys."""
    if section.streaming_probe.result or section.stream_true_supported is not False:
        return section
    probe = ProbeView(result="unsupported", observation=section.actual_negative_http_preflight.observation)
    return section.model_copy(update={"streaming_probe": probe})


def _promotion(stored: AssessmentView) -> PromotionView:
    """A hand-written assessment names only what it rejects, and rules 2 did not list what they leave unjudged."""
    promotion = stored.promotion
    if rejected := promotion.rejected_configuration:
        status = "rejected" if promotion.status == UNKNOWN else promotion.status
        promotion = promotion.model_copy(update={"status": status, "blockers": promotion.blockers or [rejected]})
    if stored.rules_version == 2:
        promotion = promotion.model_copy(update={"not_judged": list(v2.NOT_JUDGED)})
    return promotion


def _without_secrets(declared: DeclaredView) -> DeclaredView:
    """An earlier release stored overrides as they were typed."""
    if not declared.overrides:
        return declared
    typed = {"overrides": declared.overrides}
    masked = RunSecrets(typed).masked(typed)
    return declared.model_copy(update=masked or {"overrides": {}})
