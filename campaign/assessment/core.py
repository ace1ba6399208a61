"""The core of an assessment, which `verify` recomputes.

Rules 2 add to rules 1 and change none: evidence from before them gives the same core under both.
"""

from typing import Any

_CORE_1 = (
    *("schema", "outcome", "recovered", "run_id", "arm", "resolved_tts_configuration_sha256", "corpus_sha256"),
    *(f"resource_gate.{key}" for key in ("pass", "stop_reason", "swap_growth_limit_bytes", "managed_down_exit_code")),
    *(f"resource_gate.max_observed_{figure}_bytes" for figure in ("host_swap_growth", "server_memory", "gpu_memory")),
    *(f"resource_gate.{key}" for key in ("minimum_observed_free_percentage", "startup_transient_peaks_observed")),
    *("resource_gate.all_host_swap_growth_attributed_to_arm", "compatibility.stream_true_supported", "host"),
    "tts.cold_failure.kind",
    *(f"resource_gate.gates.{key}" for key in ("name", "limit", "observed", "status")),
    *(f"resource_gate.breach.{key}" for key in ("gate", "phase", "case_id")),
    *(f"tts.{key}" for key in ("complete", "expected_warm_cases", "successful_warm_cases")),
    *(f"tts.failed_warm_cases.{key}" for key in ("case_id", "request_id", "failure.kind")),
    *(f"promotion.{key}" for key in ("status", "promotable", "winner", "incomplete_cells_ranked")),
    "promotion.model_family_permanently_rejected",
    *(f"independent_quality.{key}" for key in ("asr_status", "human_listening_status", "qualification_status")),
    "independent_quality.confirmed_acoustic_quality_claims",
)
_CORE_2 = (
    *("playout.pass", "tts.duration_source", "previous_assessment", "earlier_attempts"),
    *(f"playout.limits.{key}" for key in ("name", "limit", "observed", "status")),
    *("compatibility.model.status", "compatibility.streaming_probe.result", "compatibility.sources"),
    *(f"load.highest_{level}_within_limits" for level in ("concurrency", "arrivals_per_s")),
    *(f"load.phases.{key}" for key in ("name", "finished", "requests", "failures", "within_limits")),
    "resource_gate.maximum_observed_completed_generation_allocator_peak_bytes",
    *(f"independent_quality.flagged_cases.{key}" for key in ("case_id", "status", "reasons.kind", "reviews")),
    *(f"independent_quality.{key}" for key in ("error_rates.overall", "recogniser", "earlier_transcriptions")),
    *(f"independent_quality.blind_test.{key}" for key in ("control", "abandoned_tests")),
    *(f"independent_quality.blind_test.tally.{key}" for key in ("result", "arm_preferred", "control_preferred")),
    *(f"independent_quality.blind_test.tally.{key}" for key in ("tied", "listeners", "listener_count", "fewest_votes")),
    *("promotion.policy", "promotion.policy_changes"),
)
_CORE_BY_RULES = {1: _CORE_1, 2: (*_CORE_1, *_CORE_2), 3: (*_CORE_1, *_CORE_2)}


def core_of(assessment: dict[str, Any], rules_version: int) -> dict[str, Any]:
    """Parsed values only: prose and statistics may change between releases."""
    return {path: _pick(assessment, path.split(".")) for path in _CORE_BY_RULES[rules_version]}


def _pick(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, list):
        return [_pick(item, path) for item in value]
    return _pick(value.get(path[0]), path[1:]) if isinstance(value, dict) else None
