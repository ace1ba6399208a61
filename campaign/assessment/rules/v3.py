"""Rules 3. A verdict answers four questions.

1. Does it fit? A breach of a gate rejects, where the server is shown to have taken the memory.
2. Does it serve? A failed case or trial, the server's death and a missed playout limit reject, also under load.
3. Does it say the words? Checks flag clips, and only a listener rejects.
4. Can the measurement be trusted? What other programs spoilt decides nothing, and the run stays pending.
"""

from collections.abc import Iterator
from typing import Any, Literal

from campaign.assessment.blame import UNKNOWN_CAUSE
from campaign.assessment.capacity.section import promotion_of_sizing
from campaign.assessment.caveats import caveats, not_judged, topic_of
from campaign.assessment.contention import was_busy, was_in_doubt, were_spoilt
from campaign.assessment.model import Need, PhaseResult, Promotion
from campaign.assessment.outcome import died_in_service, last_followed
from campaign.assessment.requirements import (
    NAME_IT,
    RUN_AGAIN,
    Obstacle,
    faults_heard,
    listening_blockers,
    unmet_by_the_run,
    unmet_by_the_speech,
)
from campaign.assessment.resources import GPU_MEMORY_UNSEEN, NEIGHBOURS, UNMEASURED
from campaign.assessment.rules import v2
from campaign.assessment.rules.core import pick, pick_each, under
from campaign.assessment.sections import Sections
from campaign.assessment.trials import trial_failures, undecided_trials
from campaign.evidence.records import Evidence
from campaign.evidence.trials import TrialRequest
from monitors.gates import SERVER

_FREE_THE_MEMORY = f"that decides nothing about the server, so free the memory and {RUN_AGAIN}"

CORE = (
    *v2.CORE,
    *("fingerprint_sha256", "host_contention.busy", "stops.cause", "resource_gate.breach.caused_by"),
    *under("earlier_attempts", "fingerprint_sha256", "differences"),
    *("fingerprint.changed_during_run", "performance.cached_cases"),
    *under("host_contention", "warm_busy", "busy_cases", "warm_in_doubt", "load_phases_in_doubt"),
    *under("resource_gate.thrashing", "limit", "observed", "status"),
    *under("load.phases", "host_busy", "playout.limits.status", "peak_memory_bytes", "mixed_up", "speech"),
    *under("capacity", "text_characters", "listeners", "memory_bytes", "gpu_memory_bytes", "at_least"),
    *under("capacity", "summary", "repeated", "finished", "gave_way.name", "gave_way.kind"),
    *under("capacity.probes", "characters", "punctuated", "listeners", "status", "kind", "memory_bytes"),
    "independent_quality.flagged_cases.beyond_the_need",
    *under("independent_quality.likeness", "cases", "distance", "unlike"),
    *under("independent_quality.naturalness", "model", "score"),
    *under("independent_quality.flagged_cases.reasons", "start_s", "end_s"),
    *under("independent_quality.run_flags", "kind", "status", "case_ids", "sample_case_ids", "places"),
    *under("independent_quality.listening", "awaited", "excused"),
    *under("independent_quality.listening.unsigned_defects", "case_id", "listener"),
    *under("independent_quality.listening.withdrawn_defects", "case_id", "listener"),
    *under("independent_quality.blind_test.tally", "reviewed_first", "off_list", "control_defects"),
    *under("independent_quality.blind_test.tally.dropped", "listeners", "votes", "result_with_them"),
)


def can_judge(evidence: Evidence) -> bool:
    return True


def decide_promotion(evidence: Evidence, judged: Sections) -> Promotion:
    if judged.capacity:
        return promotion_of_sizing(evidence, judged.capacity)
    arm, policy = evidence.arm, evidence.arm.parsed().promotion
    rejections = list(_rejections(evidence, judged))
    obstacles = list(_obstacles(evidence, judged))
    is_promotable = not rejections and not obstacles
    unless_rejected: Literal["promotable", "pending"] = "pending" if obstacles else "promotable"
    return Promotion(
        status="rejected" if rejections else unless_rejected,
        promotable=is_promotable,
        policy=policy.title,
        policy_changes=policy.changes,
        blockers=rejections or [each.words for each in obstacles],
        needs=[] if rejections else [each.need for each in obstacles],
        caveats=caveats(evidence, judged, is_promotable=is_promotable),
        not_judged=not_judged(evidence, judged),
        rejected_configuration=(
            f"exact {arm.arm} configuration {arm.resolved_tts_configuration_sha256}, on this host"
            if rejections
            else None
        ),
        winner=arm.arm if is_promotable and policy.control else None,
    )


def _rejections(evidence: Evidence, judged: Sections) -> Iterator[str]:
    """Each reason to reject the configuration, in words."""
    breach, tts, kill = judged.gate.breach, judged.tts, judged.memory_kill
    trusts_the_guard = not evidence.runtime.self_test_failures
    was_asked_too_much = _was_asked_too_much(evidence, judged)
    if breach and judged.breach_rejects and trusts_the_guard and not was_asked_too_much:
        yield breach.message
    failed = {case.request_id for case in tts.failed_warm_cases if case.failure.kind not in ("aborted", "not_run")}
    excused = _timed_out_on_a_busy_host(evidence) | (kill.request_ids if kill else set())
    if count := len(failed - excused):
        yield f"{count} of {tts.expected_warm_cases} cases failed"
    has_died = died_in_service(evidence, judged.stops) and judged.outcome != "complete"  # else a trial tells
    if has_died and not (kill or was_asked_too_much):
        yield "the server died after it was ready"
    if judged.outcome == "complete":  # the limits are on the whole campaign, and a part of it is no measure of them
        yield from (limit.message for limit in judged.playout.limits if limit.status == "fail")
    trusted = {name: trial for name, trial in judged.trials.items() if trusts_the_guard or name != "memory_growth"}
    yield from trial_failures(trusted)
    for phase in judged.load.phases if judged.load and not kill else ():
        yield from phase.rejections or ()
    yield from faults_heard(judged.quality)


def _obstacles(evidence: Evidence, judged: Sections) -> Iterator[Obstacle]:
    """What keeps a run that is not rejected pending. Each says what to do next."""
    if _was_asked_too_much(evidence, judged):
        fact = f"a text of {evidence.ending.overlong_characters:,} characters, sent to see who makes the speech,"
        advice = f"set service.text_characters to the longest that it must speak, and {RUN_AGAIN}"
        yield Obstacle("change", f"{fact} was too much for the server ({judged.outcome_reason}); {advice}")
    elif (breach := judged.gate.breach) and breach.gate == NEIGHBOURS and not breach.caused_by:
        advice = f"{RUN_AGAIN}, and if it recurs, they cannot share this host"
        yield Obstacle("quiet_host", f"{breach.message}, and nothing shows why; {advice}")
    elif breach:
        why = breach.message if breach.caused_by else f"{breach.message} ({UNKNOWN_CAUSE})"
        yield Obstacle("quiet_host", f"{why}; {_FREE_THE_MEMORY}")
    elif (kill := judged.memory_kill) and judged.outcome in ("incomplete-server", "incomplete-cases"):
        yield Obstacle("quiet_host", f"{kill.message}; {_FREE_THE_MEMORY}")
    elif late := _timed_out_on_a_busy_host(evidence):
        fact = f"{len(late)} request(s) timed out while the cores were in heavy use"
        yield Obstacle("quiet_host", f"{fact}; {RUN_AGAIN} on a quiet host")
    elif judged.outcome == "incomplete-server":
        yield Obstacle("change", f"the run is incomplete; mend what the outcome and server.log show, and {RUN_AGAIN}")
    elif judged.outcome != "complete":
        yield Obstacle("run", f"the run is incomplete; {RUN_AGAIN}")
    if evidence.fingerprint and (changed := evidence.fingerprint.changed_during_run):
        yield Obstacle("run", f"{changed[0].path} changed during the run, so it is not known what served; {RUN_AGAIN}")
    for gate in judged.gate.gates if judged.outcome == "complete" else ():
        is_unseen = gate.name == SERVER.name or (gate.reason or "").startswith((GPU_MEMORY_UNSEEN, UNMEASURED))
        if gate.status == "not_applicable" and is_unseen:
            was_found = (followed := last_followed(evidence)) and followed.processes
            way = "have server.command launch the server itself" if was_found else NAME_IT
            advice = f"{way}, or drop the gate, and {RUN_AGAIN}"
            yield Obstacle("change", f"the arm sets {gate.name}, and {gate.reason}; {advice}")
    yield from unmet_by_the_run(evidence, judged.outcome, judged.gate, judged.tts, judged.playout)
    if judged.outcome == "complete":
        yield from (Obstacle(_need_of_trials(evidence, judged), words) for words in undecided_trials(judged.trials))
    for phase in judged.load.phases if judged.load else ():
        if phase.undecided:
            yield Obstacle(_need_of_phase(phase), phase.undecided)
    if judged.outcome == "complete" and judged.tts.duration_source != "tokens":  # otherwise no later step would help
        yield from unmet_by_the_speech(evidence, judged.quality)
    yield from listening_blockers(evidence, judged.quality)


def _was_asked_too_much(evidence: Evidence, judged: Sections) -> bool:
    """Whether it breached or died at a text of the engine check that is longer than the arm needs."""
    has_died = died_in_service(evidence, judged.stops) and not judged.memory_kill
    return bool(evidence.ending.overlong_characters) and (judged.breach_rejects or has_died)


def _need_of_trials(evidence: Evidence, judged: Sections) -> Need:
    """A trial that is undecided takes another run, on a quiet host if others disturbed this one."""
    uses = [row.cpu for row in evidence.trials if isinstance(row, TrialRequest) and row.cpu]
    was_disturbed = judged.memory_kill or judged.contention.busy_cases or judged.contention.busy or were_spoilt(uses)
    return "quiet_host" if was_disturbed else "run"


def _need_of_phase(phase: PhaseResult) -> Need:
    """A quiet host settles a timing, and neither a figure that is missing nor a soak that is too short."""
    timed = {limit.status for limit in phase.playout.limits if limit.observed is not None}
    is_spoilt = "not_evaluated" in timed or ("fail" in timed and phase.client_bottleneck)
    return "quiet_host" if is_spoilt or phase.failures.get("timeout") else "change"


def _timed_out_on_a_busy_host(evidence: Evidence) -> set[str]:
    """The ids of requests whose timeout decides nothing, as it is a timing like any other."""
    timeouts = (row for row in evidence.cases if row.failure and row.failure.kind == "timeout")
    return {row.request_id for row in timeouts if was_busy(row.cpu) or was_in_doubt(row.cpu)}


def core_of(assessment: dict[str, Any]) -> dict[str, Any]:
    """The values that `verify` compares. Of `not_judged` that is the topics, as their wording is prose."""
    core = pick(assessment, (*CORE, "promotion.not_judged"))
    if isinstance(entries := core["promotion.not_judged"], list):
        core["promotion.not_judged"] = sorted({topic_of(str(entry)) for entry in entries})
    if isinstance(gate := assessment.get("resource_gate"), dict) and gate.get("neighbours") is not None:
        core |= pick(assessment, under("resource_gate.neighbours", "status", "longest_silence_s"))
    trials = assessment.get("trials")
    core["trials"] = pick_each(trials, "status") if isinstance(trials, dict) else trials
    return core
