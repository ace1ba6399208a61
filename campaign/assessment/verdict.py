"""The assessment of a run, and the core of it that `verify` recomputes."""

from typing import Any

from campaign.assessment.cases import Requests
from campaign.assessment.compatibility import judge_compatibility
from campaign.assessment.limitations import limitations
from campaign.assessment.load import judge_load
from campaign.assessment.model import RULES_VERSION, Assessment, Declared, ResourceGate, ServerFacts, Tts
from campaign.assessment.playout import judge_playout
from campaign.assessment.promotion import decide_promotion
from campaign.assessment.quality import judge_quality
from campaign.assessment.remedy import propose_remedy
from campaign.assessment.resources import judge_resources
from campaign.assessment.section import Outcome
from campaign.evidence.base import FileRecord
from campaign.evidence.probes import SourceFile
from campaign.evidence.records import Evidence, Stop

SERVER_CAUSES = (
    "launch_failed",
    "not_ready",
    "cold_failed",
    "server_exit",
    "server_lost",
    "setup_failed",
    "model_mismatch",
)


def assess(evidence: Evidence) -> Assessment:
    arm, ending, down = evidence.arm, evidence.ending, evidence.guard_event("down")
    stops, requests = _stops(evidence), Requests(evidence)
    gate, tts = judge_resources(evidence, {stop.cause for stop in stops}), requests.tts()
    outcome, reason = _outcome(stops, gate, tts, watched=down is not None)
    playout = judge_playout(arm.parsed().playout, requests.successes)
    quality = judge_quality(evidence, outcome, requests.successes)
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
        assessed_at_utc=evidence.steps[-1].recorded_at if evidence.steps else ending.ended_at,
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
        playout=playout,
        load=judge_load(evidence),
        compatibility=judge_compatibility(evidence),
        independent_quality=quality,
        promotion=decide_promotion(evidence, outcome, stops, gate, tts, playout, quality),
        bounded_remedy_observation=propose_remedy(arm, gate.breach),
        limitations=list(limitations(evidence, gate)),
        declared=Declared(
            description=arm.description,
            remedy=arm.remedy.model_dump() if arm.remedy else None,
            parent_run=arm.parent_run,
            overrides=arm.overrides or None,
            sources=[_as_declared(source) for source in evidence.runtime.sources],
        ),
        earlier_attempts=evidence.runtime.earlier_attempts,
        previous_assessment=evidence.previous_assessment,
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
            "setup": "during the setup requests",
            "load": f"under load, in {breach.case_id}",
            "probe": "during the streaming probe",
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


def _as_declared(source: SourceFile) -> dict[str, Any]:
    lines = [[span.first, span.last] for span in source.lines]
    return {"file": source.file, "lines": lines, "sha256": source.declared_sha256, "note": source.declared_note}
