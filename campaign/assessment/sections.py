"""The sections that every version of the rules judges, and the assessment that is put together from them."""

from dataclasses import replace
from typing import Any, NamedTuple

from campaign.assessment.blame import MemoryKill
from campaign.assessment.capacity.section import judge_capacity, measurements
from campaign.assessment.cases import Requests
from campaign.assessment.compatibility import judge_compatibility
from campaign.assessment.contention import judge_contention, warm_contention
from campaign.assessment.fingerprint import fingerprint_sha256, summarise_fingerprint
from campaign.assessment.limitations import limitations
from campaign.assessment.load import judge_load
from campaign.assessment.load_leaks import known_cache
from campaign.assessment.model import (
    Assessment,
    Capacity,
    Declared,
    HostContention,
    IndependentQuality,
    LoadResults,
    Outcome,
    PlayoutLimits,
    Promotion,
    ResourceGate,
    ServerFacts,
    Trial,
    Tts,
)
from campaign.assessment.outcome import DEATHS, ENGINE_UNCHECKED, last_followed, outcome_of, stops_of
from campaign.assessment.playout import judge_playout, judge_warm_playout
from campaign.assessment.quality import judge_quality
from campaign.assessment.remedy import propose_remedy
from campaign.assessment.resources import judge_resources
from campaign.assessment.trials import died_in_a_trial, judge_trials
from campaign.assessment.trials.cache import cached_cases
from campaign.assessment.trials.tried import Tried, not_applicable
from campaign.evidence.base import FileRecord
from campaign.evidence.probes import SourceFile
from campaign.evidence.records import Evidence, Stop
from campaign.evidence.sizing import Measurement


class Sections(NamedTuple):
    """What promotion is decided from."""

    stops: list[Stop]
    outcome: Outcome
    outcome_reason: str
    gate: ResourceGate
    breach_rejects: bool
    memory_kill: MemoryKill | None
    requests: Requests
    tts: Tts
    playout: PlayoutLimits
    cached_cases: list[str] | None
    trials: dict[str, Trial]  # empty before rules 3, and for a sizing run
    load: LoadResults | None
    quality: IndependentQuality
    contention: HostContention
    measurements: list[Measurement]  # of a sizing run
    capacity: Capacity | None


def judge_sections(evidence: Evidence, *, rules: int) -> Sections:
    """Judges each section. One that differs from one version to the next is told which `rules` apply."""
    stops, requests = stops_of(evidence), Requests(evidence)
    gate, breach_rejects, memory_kill = judge_resources(evidence, {stop.cause for stop in stops}, rules=rules)
    tts = requests.tts()
    tried = Tried(evidence.arm.parsed(), evidence.corpus, evidence.cases, evidence.trials)
    of_the_run = [stop for stop in stops if not (stop.cause in DEATHS and died_in_a_trial(tried))]
    outcome, reason = outcome_of(evidence, of_the_run, gate, tts)
    cached = cached_cases(tried) if rules >= 3 else None
    limits, warm_host = evidence.arm.parsed().playout, warm_contention(evidence)
    if rules >= 3:
        playout = judge_warm_playout(limits, requests.timed(cached), warm_host)
    else:
        playout = judge_playout(limits, requests.successes)
    measured = measurements(evidence, stops, gate, memory_kill)
    quality = judge_quality(evidence, outcome, requests.successes, rules=rules)
    load = judge_load(evidence, quality, rules=rules, cache=known_cache(tried))
    if load and load.phases and load.phases[-1].kind == "soak":
        tried = replace(tried, soak=load.phases[-1])
    return Sections(
        stops=stops,
        outcome=outcome,
        outcome_reason=reason,
        gate=gate,
        breach_rejects=breach_rejects,
        memory_kill=memory_kill,
        requests=requests,
        tts=tts,
        playout=playout,
        cached_cases=cached,
        trials=_trials(evidence, tried, stops, memory_kill) if rules >= 3 and evidence.warm_cases else {},
        load=load,
        quality=quality,
        contention=judge_contention(evidence, warm_host),
        measurements=measured,
        capacity=judge_capacity(evidence, measured),
    )


def _trials(evidence: Evidence, tried: Tried, stops: list[Stop], kill: MemoryKill | None) -> dict[str, Trial]:
    """A leak in a client or a bridge counts, but its having none says nothing of the server behind it."""
    trials, followed = judge_trials(tried, stops, kill), last_followed(evidence)
    if followed and not followed.processes and trials["memory_growth"].status == "pass":
        trials["memory_growth"] = not_applicable(f"the server was not measured, as {followed.message}")
    elif evidence.ending.is_engine_unchecked and trials["memory_growth"].status == "pass":
        trials["memory_growth"] = not_applicable(ENGINE_UNCHECKED)
    return trials


def assemble(evidence: Evidence, judged: Sections, promotion: Promotion, *, rules: int) -> Assessment:
    """Puts the judged sections, the promotion and the run's plain facts together."""
    arm, ending, down, gate = evidence.arm, evidence.ending, evidence.guard_event("down"), judged.gate
    bound_by_cases = {record.file for row in evidence.cases for record in row.audio_files}
    return Assessment(
        schema_name="campaign.tts-incomplete-resource-assessment/v1" if gate.breach else "campaign.tts-assessment/v1",
        rules_version=rules,
        campaign_version=evidence.runtime.campaign_version,
        run_id=evidence.runtime.run_id,
        arm=arm.arm,
        outcome=judged.outcome,
        outcome_reason=judged.outcome_reason,
        stops=judged.stops,
        recovered=ending.recovered,
        started_at_utc=evidence.runtime.started_at,
        assessed_at_utc=evidence.steps[-1].recorded_at if evidence.steps else ending.ended_at,
        resolved_tts_configuration_sha256=arm.resolved_tts_configuration_sha256,
        corpus_sha256=arm.corpus_sha256,
        fingerprint_sha256=fingerprint_sha256(evidence),
        fingerprint=summarise_fingerprint(evidence),
        host=evidence.runtime.host,
        host_contention=judged.contention,
        server=ServerFacts(
            launched=bool(gate.startup_transient_peaks_observed),
            ready_s=ending.readiness.ready_s if ending.readiness else None,
            listener=ending.readiness.listener if ending.readiness else None,
            log_cut_bytes=down.log_cut_bytes if down else None,
        ),
        resource_gate=gate,
        tts=judged.tts,
        performance=judged.requests.performance(judged.cached_cases),
        playout=judged.playout,
        trials=judged.trials or None,
        load=judged.load,
        capacity=judged.capacity,
        compatibility=judge_compatibility(evidence),
        independent_quality=judged.quality,
        promotion=promotion,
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


def _as_declared(source: SourceFile) -> dict[str, Any]:
    lines = [[span.first, span.last] for span in source.lines]
    return {"file": source.file, "lines": lines, "sha256": source.declared_sha256, "note": source.declared_note}
