"""Rules 1, released and frozen: the gates and the cases can reject a run, and nothing can promote one."""

from typing import Any

from campaign.assessment.model import Promotion
from campaign.assessment.rules.core import pick, under
from campaign.assessment.sections import Sections
from campaign.evidence.records import Evidence

CORE = (
    *("schema", "outcome", "recovered", "run_id", "arm", "resolved_tts_configuration_sha256", "corpus_sha256", "host"),
    *under("resource_gate", "pass", "stop_reason", "swap_growth_limit_bytes", "managed_down_exit_code"),
    *under("resource_gate", "max_observed_host_swap_growth_bytes", "all_host_swap_growth_attributed_to_arm"),
    *under("resource_gate", "max_observed_server_memory_bytes", "max_observed_gpu_memory_bytes"),
    *under("resource_gate", "minimum_observed_free_percentage", "startup_transient_peaks_observed"),
    *under("resource_gate.gates", "name", "limit", "observed", "status"),
    *under("resource_gate.breach", "gate", "phase", "case_id"),
    *under("tts", "complete", "expected_warm_cases", "successful_warm_cases", "cold_failure.kind"),
    *under("tts.failed_warm_cases", "case_id", "request_id", "failure.kind"),
    "compatibility.stream_true_supported",
    *under("independent_quality", "asr_status", "human_listening_status", "qualification_status"),
    "independent_quality.confirmed_acoustic_quality_claims",
    *under("promotion", "status", "promotable", "winner", "incomplete_cells_ranked"),
    "promotion.model_family_permanently_rejected",
)


def can_judge(evidence: Evidence) -> bool:
    return not (evidence.steps or evidence.probe or evidence.model_lists or evidence.fingerprint)


def decide_promotion(evidence: Evidence, judged: Sections) -> Promotion:
    """Decides the status alone. Nothing is signed under these rules any more, so no reasons are worded."""
    return Promotion(
        status="rejected" if is_rejected(evidence, judged) else "pending",
        promotable=False,
        blockers=[],
        caveats=[],
        rejected_configuration=None,
    )


def is_rejected(evidence: Evidence, judged: Sections) -> bool:
    has_failed_case = any(case.failure.kind not in ("aborted", "not_run") for case in judged.tts.failed_warm_cases)
    first_cause = judged.stops[0].cause if judged.stops else None
    has_died = evidence.ending.readiness is not None and first_cause in ("server_exit", "server_lost")
    return judged.gate.breach is not None or has_failed_case or has_died


def core_of(assessment: dict[str, Any]) -> dict[str, Any]:
    return pick(assessment, CORE)
