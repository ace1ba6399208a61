"""Rules 2, released and frozen: rules 1, with listeners who can reject a run and a policy that can promote one."""

from typing import Any

from campaign.arms.policy import Policy
from campaign.assessment.model import IndependentQuality, Promotion
from campaign.assessment.rules import v1
from campaign.assessment.rules.core import pick, under
from campaign.assessment.sections import Sections
from campaign.evidence.records import Evidence

_ERROR_RATE = ("cases", "unit", "plain", "normalised")
_TALLY = ("result", "arm_preferred", "control_preferred", "tied", "listeners", "listener_count", "fewest_votes")
_CONTROL = ("arm", "run_id", "assessment_sha256", "resolved_tts_configuration_sha256", "corpus_sha256", "overrides")

CORE = (
    *v1.CORE,
    *("playout.pass", "tts.duration_source"),
    *under("playout.limits", "name", "limit", "observed", "status"),
    *under("previous_assessment", "file", "sha256"),
    *under("earlier_attempts", "run_id", "started_at", "outcome", "stop_reason", "promotion"),
    *under("compatibility", "model.status", "streaming_probe.result"),
    *under("compatibility.sources", "file", "sha256", "matches_declared_sha256"),
    *under("compatibility.sources.lines", "first", "last", "sha256"),
    *under("load", "highest_concurrency_within_limits", "highest_arrivals_per_s_within_limits"),
    *under("load.phases", "name", "finished", "requests", "failures", "within_limits"),
    "resource_gate.maximum_observed_completed_generation_allocator_peak_bytes",
    "independent_quality.recogniser",
    *under("independent_quality.flagged_cases", "case_id", "status", "reasons.kind"),
    *under("independent_quality.flagged_cases.reviews", "case_id", "listener", "verdict", "note"),
    *under("independent_quality.flagged_cases.reviews.reasons", "kind", "message"),
    *under("independent_quality.error_rates.overall", *_ERROR_RATE),
    *under("independent_quality.earlier_transcriptions", "recorded_at", "recogniser"),
    *under("independent_quality.earlier_transcriptions.error_rate", *_ERROR_RATE),
    "independent_quality.blind_test.abandoned_tests",
    *under("independent_quality.blind_test.control", *_CONTROL),
    *under("independent_quality.blind_test.tally", *_TALLY),
    *under("promotion", "policy", "policy_changes"),
)

NOT_JUDGED = (  # shown beside a run that these rules left open or promoted, as its assessment has no such list
    "swap: rules 2 left the server's own swapped pages out of the swap gate and out of its size",
    "thrashing: rules 2 did not stop a host that stalled for memory",
    "host load: rules 2 did not record whether other programs kept the host busy",
    "files: rules 2 took no fingerprint of the model files and packages that served",
    "listening: rules 2 did not count a defect that a listener saved and never signed",
    "sound: pops, noise, steps in level and cut endings were not looked for",
    "voice: nothing checked who speaks",
    "service: overlapping requests, leaks and long texts had no part in the verdict",
)


def can_judge(evidence: Evidence) -> bool:
    return not evidence.fingerprint and all(step.format_version == 1 for step in evidence.steps)


def decide_promotion(evidence: Evidence, judged: Sections) -> Promotion:
    """Decides the status alone. Nothing is signed under these rules any more, so no reasons are worded."""
    policy = evidence.arm.parsed().promotion
    is_rejected = v1.is_rejected(evidence, judged) or _listeners_reject(judged.quality)
    is_promotable = not is_rejected and _run_meets(policy, evidence, judged) and _speech_meets(policy, judged.quality)
    return Promotion(
        status="rejected" if is_rejected else "promotable" if is_promotable else "pending",
        promotable=is_promotable,
        policy=policy.title,
        policy_changes=policy.changes,
        blockers=[],
        caveats=[],
        rejected_configuration=None,
        winner=evidence.arm.arm if is_promotable and policy.control else None,
    )


def _listeners_reject(quality: IndependentQuality) -> bool:
    return _has_flag(quality, "confirmed") or _blind_test_result(quality) == "loss"


def _run_meets(policy: Policy, evidence: Evidence, judged: Sections) -> bool:
    gate = judged.gate
    gates_held = {result.name for result in gate.gates if result.status == "pass"}
    rise, limit = gate.max_observed_host_swap_rise_bytes, gate.swap_growth_limit_bytes
    return (
        judged.outcome == "complete"
        and gate.passed is not None
        and gates_held >= set(policy.required_gates)
        and (rise is None or limit is None or rise <= limit)
        and all(result.status == "pass" for result in judged.playout.limits)
        and judged.tts.duration_source != "tokens"
        and judged.tts.expected_warm_cases >= policy.min_cases
        and not evidence.runtime.stand_in_probe
    )


def _speech_meets(policy: Policy, quality: IndependentQuality) -> bool:
    if policy.require_cleared_flags and _has_flag(quality, "open"):
        return False
    if policy.control and _blind_test_result(quality) != "win":
        return False
    if policy.max_error_percent is None:
        return True
    newest = quality.error_rates.overall.normalised if quality.error_rates else None
    if quality.asr_status != "complete" or newest is None:
        return False
    earlier = [each.error_rate.normalised or 0 for each in quality.earlier_transcriptions or ()]
    return round(100 * max([newest, *earlier]), 9) <= policy.max_error_percent


def _has_flag(quality: IndependentQuality, status: str) -> bool:
    return any(case.status == status for case in quality.flagged_cases or ())


def _blind_test_result(quality: IndependentQuality) -> str | None:
    return quality.blind_test.tally.result if quality.blind_test and quality.blind_test.tally else None


def core_of(assessment: dict[str, Any]) -> dict[str, Any]:
    return pick(assessment, CORE)
