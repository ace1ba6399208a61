"""What must be read with a promotion status: its caveats, and what the verdict does not cover."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from campaign.assessment.fingerprint import summarise_fingerprint
from campaign.assessment.model import BlindTest, IndependentQuality, ResourceGate
from campaign.assessment.requirements import reported_cases
from campaign.assessment.sections import Sections
from campaign.assessment.sound import unjudged_sound
from campaign.assessment.trials import unjudged_trials
from campaign.assessment.voice import unjudged_voice
from campaign.evidence.records import Attempt, Evidence
from campaign.evidence.steps import Transcripts
from monitors.gates import ALL_GATES

_NOT_TRANSCRIBED = "the speech was not transcribed"


def caveats(evidence: Evidence, judged: Sections, *, is_promotable: bool) -> list[str]:
    """What a reader must know beside the status, such as a gate that was off."""
    quality = judged.quality
    found = list(_idle_gates(judged.gate).values())
    if changes := evidence.arm.parsed().promotion.changes:
        found.append(f"the policy is not the default: {spelled(changes)}")
    if earlier := quality.earlier_transcriptions:
        found.append(
            f"the run was transcribed {len(earlier) + 1} times; every flag stands, and the worst error rate counts"
        )
    if quality.blind_test:
        found += _blind_test_caveats(quality.blind_test)
    found += _listening_caveats(quality)
    if is_promotable:
        found += _left_unproved(evidence, quality)
        found += _earlier_runs(evidence.runtime.earlier_attempts or [])
    return found


def not_judged(evidence: Evidence, judged: Sections) -> list[str]:
    """What the verdict does not cover. Each entry is like "topic: why"."""
    reasons = [
        *_idle_gates(judged.gate).items(),
        *_unjudged_speed(judged),
        *unjudged_trials(judged.trials),
        *_unjudged_speech(judged.quality),
        *_unjudged_meaning(evidence),
        *_unaligned(evidence),
        *unjudged_voice(evidence, judged.quality),
        *unjudged_sound(evidence),
        *_unjudged_files(evidence),
    ]
    return [f"{topic}: {why}" for topic, why in reasons]


def topic_of(entry: str) -> str:
    """The topic of an entry of `not_judged`."""
    return entry.partition(": ")[0]


def _idle_gates(gate: ResourceGate) -> dict[str, str]:
    """By the gate's label, why it had no say."""
    idle = {}
    for result in (*gate.gates, *filter(None, [gate.thrashing])):
        label = ALL_GATES[result.name].label
        if result.status == "off":
            idle[label] = f"the {label} gate was off"
        elif result.status == "not_applicable":
            idle[label] = f"the {label} gate did not apply: {result.reason}"
        elif result.status == "not_evaluated":
            idle[label] = f"the {label} gate was not evaluated: {result.reason}"
    return idle


def _unjudged_speed(judged: Sections) -> Iterator[tuple[str, str]]:
    if not judged.playout.limits:
        yield "speed", "the arm sets no [playout] limits"
    elif unjudged := [limit.name for limit in judged.playout.limits if limit.status == "not_evaluated"]:
        yield "speed", f"{' and '.join(unjudged)} could not be judged"
    if judged.contention.busy is not False:
        yield "timings" if judged.contention.busy else "host load", judged.contention.summary


def _unjudged_speech(quality: IndependentQuality) -> Iterator[tuple[str, str]]:
    if quality.asr_status != "complete":
        yield "words", _NOT_TRANSCRIBED if quality.asr_status == "not_evaluated" else "not every case was transcribed"
    if unheard := _unheard_flags(quality):
        yield "flags", unheard


def _unjudged_meaning(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Where the checks of meaning do not know a case's language."""
    newest = [step for step in evidence.steps if isinstance(step, Transcripts)][-1:]
    gaps = Counter(case.unchecked_meaning for step in newest for case in step.cases if case.unchecked_meaning)
    yield from (("meaning", f"{words} ({count} case(s))") for words, count in gaps.items())


def _unaligned(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Where no transcription had a second opinion. Of a case that had one, every flag stands."""
    transcripts = [case for step in evidence.steps if isinstance(step, Transcripts) for case in step.cases]
    aligned = {case.request_id for case in transcripts if case.alignment}
    older = "the transcripts are older than the aligner"
    reasons = {case.request_id: case.unaligned or older for case in transcripts if case.request_id not in aligned}
    for why, count in Counter(reasons.values()).items():
        missed = "short repeats, cut words and stray speech can pass unheard"
        yield "alignment", f"{why}, so {missed} ({count} case(s))"


def _unjudged_files(evidence: Evidence) -> Iterator[tuple[str, str]]:
    if (fingerprint := summarise_fingerprint(evidence)) is None:
        yield "files", "the run has no fingerprint of the model files and packages that served"
    else:
        yield from (("files", words) for words in fingerprint.not_covered)


def _unheard_flags(quality: IndependentQuality) -> str | None:
    still_open = sum(case.status == "open" for case in quality.flagged_cases or ())
    return f"nobody listened to {still_open} flagged case(s)" if still_open else None


def spelled(settings: Mapping[str, Any]) -> str:
    """Settings as they would be typed: `key = value, ...`."""
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())


def _blind_test_caveats(test: BlindTest) -> Iterator[str]:
    if test.control.overrides:
        yield f"the control's run had overrides: {spelled(test.control.overrides)}"
    if test.abandoned_tests:
        yield f"{test.abandoned_tests} earlier blind test(s) of this run were begun and abandoned"
    if test.tally and test.tally.fewest_votes < test.tally.listener_count:
        yield f"not every listener finished: some cases have {test.tally.fewest_votes} vote(s)"
    if test.tally and test.tally.reviewed_first:
        yield (
            f"{len(test.tally.reviewed_first)} listener(s) were not blind: the arm's clips were played, labelled, "
            "under their name or in their browser before they voted"
        )


def _listening_caveats(quality: IndependentQuality) -> Iterator[str]:
    """What a reader of the verdict should know about how the listening went."""
    for flag in quality.run_flags or ():
        if flag.status == "cleared":
            heard = len(flag.sample_case_ids)
            yield f"{flag.kind} was flagged in {len(flag.case_ids)} cases, and cleared by listening to {heard} of them"
    if (state := quality.listening) and state.withdrawn_defects:
        cases = reported_cases(state.withdrawn_defects)
        yield f"a listener reported a defect in {cases}, and took it back before signing"
    if state and state.excused:
        yield f"{len(state.excused)} listener(s) were excused, and not waited for"
    if not (quality.blind_test and (tally := quality.blind_test.tally)):
        return
    if dropped := tally.dropped:
        effect = "the same" if dropped.result_with_them == tally.result else f"a {dropped.result_with_them}"
        yield (
            f"{dropped.votes} vote(s) under {len(dropped.listeners)} name(s) were dropped from the blind test; "
            f"with them the result would be {effect}"
        )
    if tally.off_list:
        yield f"{len(tally.off_list)} listener(s) of the blind test were not among those named beforehand"
    if tally.control_defects:
        yield f"listeners heard a defect in {len(tally.control_defects)} of the control's clips"


def _left_unproved(evidence: Evidence, quality: IndependentQuality) -> Iterator[str]:
    """What a reader would otherwise take `promotable` to cover."""
    recognisers = [step.recogniser for step in evidence.steps if isinstance(step, Transcripts)]
    if quality.asr_status == "not_evaluated":
        yield _NOT_TRANSCRIBED
        if not any(row.audio_checks for row in evidence.cases):  # `transcribe` would have made them
            yield "the run is older than the audio checks, and had none"
    elif all(recogniser.get("as_frozen") is False for recogniser in recognisers):
        yield "the recogniser was chosen after the run, and is not the one that the arm froze"
    if unheard := _unheard_flags(quality):
        yield unheard


def _earlier_runs(attempts: list[Attempt]) -> Iterator[str]:
    if same := [attempt for attempt in attempts if not attempt.differences]:
        rejected = sum(attempt.promotion == "rejected" for attempt in same)
        yield f"this configuration had {len(same)} earlier run(s), {rejected} of them rejected"
    if others := [attempt for attempt in attempts if attempt.differences and attempt.promotion == "rejected"]:
        yield f"{len(others)} run(s) of nearly this configuration were rejected; the last was {others[-1].described}"
