"""The `[promotion]` policy, requirement by requirement. Each one that is not met says what to do next."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from campaign.arms.policy import Policy
from campaign.assessment.model import IndependentQuality, Need, Outcome, PlayoutLimits, ResourceGate, Tts
from campaign.assessment.outcome import ENGINE_UNCHECKED
from campaign.assessment.voice import unmet_by_the_voice
from campaign.evidence.records import Evidence
from campaign.evidence.steps import DefectReport
from campaign.support.validation import first_few
from monitors.gates import GATES, SWAP
from monitors.sizes import round_size

RUN_AGAIN = "`campaign run` the arm again"
NAME_IT = "name the server with server.pid, server.unit or server.container"
_MOST_NAMED = 5


class Obstacle(NamedTuple):
    """One thing that keeps a run pending."""

    need: Need
    words: str


def unmet_by_the_run(
    evidence: Evidence, outcome: Outcome, gate: ResourceGate, tts: Tts, playout: PlayoutLimits
) -> Iterator[Obstacle]:
    """The requirements that the run itself missed, which no later step mends."""
    policy = evidence.arm.parsed().promotion
    if outcome == "complete":
        unproven = {result.name for result in gate.gates if result.reason == ENGINE_UNCHECKED}
        if unproven:
            yield Obstacle("run", f"{ENGINE_UNCHECKED}; {RUN_AGAIN}")
        elif gate.passed is None:
            yield Obstacle(
                "change", "no resource gate could judge this run; `campaign doctor` says which can fire here"
            )
        held = {result.name for result in gate.gates if result.status == "pass"}
        for name in policy.required_gates:
            if name not in held | unproven:
                advice = f"set {name}, on a host where it can fire"
                yield Obstacle("change", f"the policy needs the {GATES[name].label} gate; {advice}")
        for result in playout.limits:
            if result.status == "not_evaluated":
                yield Obstacle("change" if result.observed is None else "quiet_host", result.message)
    rise, limit = gate.max_observed_host_swap_rise_bytes, gate.swap_growth_limit_bytes
    if rise is not None and limit is not None and SWAP.beyond(rise, limit):
        yield Obstacle(
            "quiet_host",
            f"swap rose by {round_size(rise)} from an earlier low, past the limit of {round_size(limit)}, "
            f"though net growth hid it; {RUN_AGAIN} on a settled host",
        )
    if tts.duration_source == "tokens":
        advice = f"set codec.decoder and {RUN_AGAIN}"
        yield Obstacle("change", f"durations are token-derived and no audio was decoded; {advice}")
    if (cases := tts.expected_warm_cases) < policy.min_cases:
        yield Obstacle(
            "change",
            f"the corpus has {cases} case(s) and the policy needs {policy.min_cases}; "
            f"{RUN_AGAIN} with a larger one, or with a lower promotion.min_cases",
        )
    if failures := evidence.runtime.self_test_failures:
        yield Obstacle(
            "change",
            f"the guard failed its self-test ({failures[0]}), so its figures decide nothing; "
            f"{RUN_AGAIN} where `campaign doctor --self-test` passes",
        )
    if evidence.runtime.stand_in_probe:
        fact = "the host's figures came from a stand-in probe, not from the system"
        yield Obstacle("change", f"{fact}; {RUN_AGAIN} without it")


def unmet_by_the_speech(evidence: Evidence, quality: IndependentQuality) -> list[Obstacle]:
    """The requirements that transcription and listening have yet to meet."""
    policy, run_id = evidence.arm.parsed().promotion, evidence.runtime.run_id
    unmet = list(_unmet_by_transcripts(policy, quality, run_id))
    unmet = unmet or [Obstacle("checks", words) for words in unmet_by_the_voice(evidence)]
    still_open, listen = _flagged(quality, "open"), f"run `campaign listen {run_id}`"
    if policy.require_cleared_flags and still_open:
        unmet.append(Obstacle("listener", f"{len(still_open)} flagged case(s) need listening; {listen}"))
    if policy.control:
        test = quality.blind_test
        if not (test and test.tally):
            state = "is not finished" if test else "has not been held"
            unmet.append(Obstacle("listener", f"the blind test against {policy.control} {state}; {listen}"))
        elif test.tally.result != "win":
            advice = f"the test is held once, so change the configuration and {RUN_AGAIN}"
            unmet.append(Obstacle("change", f"{test.tally.summary}; {advice}"))
    return unmet


def _flagged(quality: IndependentQuality, status: str) -> list[str]:
    """The ids of the flagged clips that have this status, and a say in promotion."""
    return [case.case_id for case in quality.flagged_cases or () if case.status == status and not case.beyond_the_need]


def _unmet_by_transcripts(policy: Policy, quality: IndependentQuality, run_id: str) -> Iterator[Obstacle]:
    if (limit := policy.max_error_percent) is None:
        return
    newest = quality.error_rates.overall.normalised if quality.error_rates else None
    if quality.asr_status != "complete":
        whose = "the speech has not" if quality.asr_status == "not_evaluated" else "not every case has"
        yield Obstacle("checks", f"{whose} been transcribed; run `campaign transcribe {run_id}`")
    elif newest is None:
        yield Obstacle("change", f"the texts hold no words to count errors in; {RUN_AGAIN} with another corpus")
    rates = [newest, *(each.error_rate.normalised for each in quality.earlier_transcriptions or ())]
    worst = max((rate for rate in rates if rate is not None), default=0)
    if worst and round(100 * worst, 9) > limit:
        which = "is" if worst == newest else "of an earlier transcription, which still counts, is"
        yield Obstacle(
            "change",
            f"the normalised error rate {which} {worst:.2%}, above the limit of {limit:g}%; "
            f"mend the arm or choose a better recogniser, and {RUN_AGAIN}",
        )


def faults_heard(quality: IndependentQuality) -> list[str]:
    """What listeners said that rejects the configuration. Nothing else about the speech does."""
    faults = []
    if confirmed := _flagged(quality, "confirmed"):
        faults.append(f"a listener confirmed a defect in {first_few(confirmed, _MOST_NAMED)}")
    if quality.blind_test and (tally := quality.blind_test.tally) and tally.result == "loss":
        faults.append(tally.summary)
    return faults


def listening_blockers(evidence: Evidence, quality: IndependentQuality) -> Iterator[Obstacle]:
    """What listeners left unfinished, which keeps a run pending whatever its flags say."""
    if not (state := quality.listening):
        return
    command = f"`campaign listen {evidence.runtime.run_id}`"
    if state.unsigned_defects:
        yield Obstacle(
            "listener",
            f"a listener reported a defect in {reported_cases(state.unsigned_defects)}; "
            f"they sign it or take it back in {command}, or `--excuse NAME` signs it for them",
        )
    if state.awaited and evidence.arm.parsed().promotion.require_cleared_flags:
        yield Obstacle(
            "listener",
            f"{len(state.awaited)} named listener(s) have yet to review the flags; "
            f"run {command}, with `--excuse NAME` for one who will not come",
        )


def reported_cases(reports: Sequence[DefectReport]) -> str:
    """Names the first case that has a report, and counts the rest."""
    first, *others = dict.fromkeys(report.case_id for report in reports)
    return first + (f" and {len(others)} more case(s)" if others else "")
