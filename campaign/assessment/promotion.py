"""Promotion: what rejects a configuration, what still stands in its way, and what must be read with its status."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from campaign.assessment.model import Promotion, Tts
from campaign.assessment.quality_model import BlindTest, IndependentQuality
from campaign.assessment.requirements import faults_heard, unmet_by_the_run, unmet_by_the_speech
from campaign.assessment.resource_model import ResourceGate
from campaign.assessment.sections import Sections
from campaign.evidence.records import Evidence, Stop
from campaign.evidence.transcripts import Transcripts
from monitors.gates import GATES

_NOT_ITS_FAULT = ("aborted", "not_run")


def decide_promotion(evidence: Evidence, judged: Sections) -> Promotion:
    outcome, stops, gate, tts = judged.outcome, judged.stops, judged.gate, judged.tts
    playout, quality = judged.playout, judged.quality
    arm, policy = evidence.arm, evidence.arm.parsed().promotion
    rejections = [*_rejections(evidence, stops, gate, tts), *faults_heard(quality)]
    obstacles = list(unmet_by_the_run(evidence, outcome, gate, tts, playout))
    if outcome == "complete" and tts.duration_source != "tokens":  # otherwise no later step would help
        obstacles += unmet_by_the_speech(evidence, quality)
    promotable = not rejections and not obstacles
    return Promotion(
        status="rejected" if rejections else "promotable" if promotable else "pending",
        promotable=promotable,
        policy=policy.title,
        policy_changes=policy.changes,
        blockers=rejections or obstacles,
        caveats=[*_caveats(evidence, gate, quality), *(_left_unproved(evidence, quality) if promotable else ())],
        rejected_configuration=(
            f"exact {arm.arm} configuration {arm.resolved_tts_configuration_sha256}, on this host"
            if rejections
            else None
        ),
        winner=arm.arm if promotable and policy.control else None,
    )


def _rejections(evidence: Evidence, stops: list[Stop], gate: ResourceGate, tts: Tts) -> list[str]:
    reasons = [gate.breach.message] if gate.breach else []
    if failed := sum(case.failure.kind not in _NOT_ITS_FAULT for case in tts.failed_warm_cases):
        reasons.append(f"{failed} of {tts.expected_warm_cases} cases failed")
    # Only as the first stop: a shutdown that signals every process is no fault of the server.
    if evidence.ending.readiness and stops and stops[0].cause in ("server_exit", "server_lost"):
        reasons.append("the server died after it was ready")
    return reasons


def _caveats(evidence: Evidence, gate: ResourceGate, quality: IndependentQuality) -> Iterator[str]:
    for result in gate.gates:
        if result.status in ("off", "not_applicable"):
            why = f"did not apply: {result.reason}" if result.reason else "was off"
            yield f"the {GATES[result.name].label} gate {why}"
    if changes := evidence.arm.parsed().promotion.changes:
        yield f"the policy is not the default: {spelled(changes)}"
    if earlier := quality.earlier_transcriptions:
        yield f"the run was transcribed {len(earlier) + 1} times; every flag stands, and the worst error rate counts"
    if quality.blind_test:
        yield from _blind_test_caveats(quality.blind_test)


def spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())


def _blind_test_caveats(test: BlindTest) -> Iterator[str]:
    if test.control.overrides:
        yield f"the control's run had overrides: {spelled(test.control.overrides)}"
    if test.abandoned_tests:
        yield f"{test.abandoned_tests} earlier blind test(s) of this run were begun and abandoned"
    if test.tally and test.tally.fewest_votes < test.tally.listener_count:
        yield f"not every listener finished: some cases have {test.tally.fewest_votes} vote(s)"
    if test.tally and test.tally.reviewed_first:
        yield f"{len(test.tally.reviewed_first)} listener(s) had reviewed the arm's flagged clips before they voted"


def _left_unproved(evidence: Evidence, quality: IndependentQuality) -> Iterator[str]:
    """What a reader would otherwise take `promotable` to cover."""
    recognisers = [step.recogniser for step in evidence.steps if isinstance(step, Transcripts)]
    if quality.asr_status == "not_evaluated":
        yield "the speech was not transcribed"
        if not any(row.audio_checks for row in evidence.cases):  # `transcribe` would have made them
            yield "the run is older than the audio checks, and had none"
    elif all(recogniser.get("as_frozen") is False for recogniser in recognisers):
        yield "the recogniser was chosen after the run, and is not the one that the arm froze"
    if still_open := sum(case.status == "open" for case in quality.flagged_cases or ()):
        yield f"nobody listened to {still_open} flagged case(s)"
    if earlier := evidence.runtime.earlier_attempts:
        rejected = sum(attempt.promotion == "rejected" for attempt in earlier)
        yield f"this configuration had {len(earlier)} earlier run(s), {rejected} of them rejected"
