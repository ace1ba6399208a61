"""The assessment of a run, and the core of it that `verify` recomputes."""

from typing import Any

from campaign.assessment.cases import Requests
from campaign.assessment.limitations import limitations
from campaign.assessment.model import (
    RULES_VERSION,
    Assessment,
    Compatibility,
    Declared,
    IndependentQuality,
    Outcome,
    ResourceGate,
    ServerFacts,
    Tts,
)
from campaign.assessment.promotion import decide_promotion
from campaign.assessment.remedy import propose_remedy
from campaign.assessment.resources import judge_resources
from campaign.evidence.records import Evidence, FileRecord, Stop

SERVER_CAUSES = ("launch_failed", "not_ready", "cold_failed", "server_exit", "server_lost")

_QUALIFICATION = {"complete": "not_evaluated", "incomplete-resource": "resource_failed_and_incomplete"}
_CORE = (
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


def assess(evidence: Evidence) -> Assessment:
    arm, ending, down = evidence.arm, evidence.ending, evidence.guard_event("down")
    stops, requests = _stops(evidence), Requests(evidence)
    gate, tts = judge_resources(evidence, {stop.cause for stop in stops}), requests.tts()
    outcome, reason = _outcome(stops, gate, tts, watched=down is not None)
    bound_by_cases = {record.file for row in evidence.cases for record in row.audio_files}
    return Assessment(
        schema_name="campaign.tts-incomplete-resource-assessment/v1" if gate.breach else "campaign.tts-assessment/v1",
        rules_version=RULES_VERSION,
        campaign_version=evidence.runtime.campaign_version,
        run_id=evidence.runtime.run_id,
        arm=arm.arm,
        outcome=outcome,
        outcome_reason=reason,
        stops=stops,
        recovered=ending.recovered,
        started_at_utc=evidence.runtime.started_at,
        assessed_at_utc=ending.ended_at,
        resolved_tts_configuration_sha256=arm.resolved_tts_configuration_sha256,
        corpus_sha256=arm.corpus_sha256,
        host=evidence.runtime.host,
        server=ServerFacts(
            launched=bool(gate.startup_transient_peaks_observed),
            ready_s=ending.readiness.ready_s if ending.readiness else None,
            listener=ending.readiness.listener if ending.readiness else None,
            log_cut_bytes=down.log_cut_bytes if down else None,
        ),
        resource_gate=gate,
        tts=tts,
        performance=requests.performance(),
        compatibility=Compatibility(),
        independent_quality=IndependentQuality(qualification_status=_QUALIFICATION.get(outcome, "incomplete")),
        promotion=decide_promotion(evidence, outcome, stops, gate, tts),
        bounded_remedy_observation=propose_remedy(arm, gate.breach),
        limitations=list(limitations(evidence, gate)),
        declared=Declared(description=arm.description, remedy=arm.remedy.model_dump() if arm.remedy else None),
        source_records=[
            FileRecord(file=name, sha256=sha256)
            for name, sha256 in sorted(evidence.sha256.items())
            if name not in bound_by_cases
        ],
    )


def _stops(evidence: Evidence) -> list[Stop]:
    """The guard's and the supervisor's, oldest first, each cause once."""
    guards = [
        Stop(cause=event.cause or event.event, message=event.message or "", at=event.at)
        for event in evidence.guard
        if event.event in ("stop", "breach")
    ]
    first: dict[str, Stop] = {}
    for stop in sorted([*guards, *evidence.ending.stops], key=lambda stop: stop.at):
        first.setdefault(stop.cause, stop)
    return list(first.values())


def _outcome(stops: list[Stop], gate: ResourceGate, tts: Tts, *, watched: bool) -> tuple[Outcome, str]:
    if breach := gate.breach:
        when = {"baseline": "before the launch", "startup": "during start-up", "teardown": "during teardown"}
        when |= {
            "cold": "at the cold request",
            "warm": f"during {breach.case_id}" if breach.case_id else "between cases",
        }
        return "incomplete-resource", f"{breach.message}, {when.get(breach.phase or '', 'at an unknown point')}"
    if ours := [stop for stop in stops if stop.cause not in SERVER_CAUSES]:
        return "interrupted", ours[0].message
    if not watched:
        return "interrupted", "the guard did not watch to the end"
    if stops:  # its exit says more than the failed request that the exit caused
        return "incomplete-server", next((stop for stop in stops if stop.cause == "server_exit"), stops[0]).message
    if tts.cold_failure:
        return "incomplete-server", f"the cold request failed: {tts.cold_failure.message}"
    if tts.failed_warm_cases:
        return "incomplete-cases", f"{len(tts.failed_warm_cases)} of {tts.expected_warm_cases} cases failed"
    return "complete", "every case succeeded"


def core_of(assessment: dict[str, Any]) -> dict[str, Any]:
    """Parsed values only: prose and statistics may change between releases."""
    return {path: _pick(assessment, path.split(".")) for path in _CORE}


def _pick(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, list):
        return [_pick(item, path) for item in value]
    return _pick(value.get(path[0]), path[1:]) if isinstance(value, dict) else None
