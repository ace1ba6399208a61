"""Promotion: what rejects a configuration, and what still stands in its way."""

from campaign.assessment.model import ResourceGate, Tts
from campaign.assessment.quality_model import IndependentQuality, Promotion
from campaign.assessment.section import Outcome
from campaign.assessment.streaming_model import PlayoutLimits
from campaign.evidence.records import Evidence, Stop
from monitors.gates import GATES, SWAP
from monitors.sizes import round_size

_NOT_ITS_FAULT = ("aborted", "not_run")


def decide_promotion(
    evidence: Evidence,
    outcome: Outcome,
    stops: list[Stop],
    gate: ResourceGate,
    tts: Tts,
    playout: PlayoutLimits,
    quality: IndependentQuality,
) -> Promotion:
    rejections = _rejections(evidence, stops, gate, tts)
    arm = evidence.arm
    return Promotion(
        status="rejected" if rejections else "pending",
        promotable=False,
        blockers=rejections or _obstacles(evidence, outcome, gate, tts, playout),
        caveats=[
            f"the {GATES[result.name].label} gate "
            + (f"did not apply: {result.reason}" if result.reason else "was off")
            for result in gate.gates
            if result.status in ("off", "not_applicable")
        ],
        rejected_configuration=(
            f"exact {arm.arm} configuration {arm.resolved_tts_configuration_sha256}, on this host"
            if rejections
            else None
        ),
    )


def _rejections(evidence: Evidence, stops: list[Stop], gate: ResourceGate, tts: Tts) -> list[str]:
    reasons = [gate.breach.message] if gate.breach else []
    if failed := sum(case.failure.kind not in _NOT_ITS_FAULT for case in tts.failed_warm_cases):
        reasons.append(f"{failed} of {tts.expected_warm_cases} cases failed")
    # Only as the first stop: a shutdown that signals every process is no fault of the server.
    if evidence.ending.readiness and stops and stops[0].cause in ("server_exit", "server_lost"):
        reasons.append("the server died after it was ready")
    return reasons


def _obstacles(evidence: Evidence, outcome: Outcome, gate: ResourceGate, tts: Tts, playout: PlayoutLimits) -> list[str]:
    obstacles = [] if outcome == "complete" else ["the run is incomplete; run the arm again"]
    if outcome == "complete" and gate.passed is None:
        obstacles.append("no resource gate could judge this run")
    rise, limit = gate.max_observed_host_swap_rise_bytes, gate.swap_growth_limit_bytes
    if rise is not None and limit is not None and SWAP.beyond(rise, limit):
        obstacles.append(
            f"swap rose by {round_size(rise)} from an earlier low, past the limit of {round_size(limit)}, "
            "though net growth hid it; run again on a settled host"
        )
    obstacles += [result.message for result in playout.limits if result.status != "pass"]
    if tts.duration_source == "tokens":
        obstacles.append("durations are token-derived and no audio was decoded; set codec.decoder and run again")
    if evidence.runtime.stand_in_probe:
        obstacles.append("the host's figures came from a stand-in probe, not from the system")
    return [*obstacles, "the speech itself has not been checked, by transcripts or by listeners"]
