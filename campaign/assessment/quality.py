"""The `independent_quality` section: audio checks, transcripts and listeners. Later evidence never undoes earlier."""

from collections import defaultdict
from dataclasses import replace

from campaign.arms.load_plan import is_beyond_the_need, phases_of
from campaign.assessment.blind_test import judge_blind_test
from campaign.assessment.clips import Clip, Judge
from campaign.assessment.model import (
    EarlierTranscription,
    ErrorRate,
    ErrorRates,
    FlaggedCase,
    FlagStatus,
    IndependentQuality,
    ListeningState,
    Outcome,
)
from campaign.assessment.pace import judge_pace
from campaign.assessment.requirements import faults_heard, listening_blockers, unmet_by_the_speech
from campaign.assessment.run_flags import FindingsByCase, left_to_hear, run_flag, shared_faults
from campaign.assessment.sound import judge_sound
from campaign.assessment.trials.fields import unconfirmed_voices
from campaign.assessment.voice import judge_voice, likeness_of, naturalness_of
from campaign.assessment.words import judge_words, word_findings
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.steps import (
    Ballot,
    DefectReport,
    ErrorCount,
    Listening,
    Review,
    Transcript,
    Transcripts,
    name_key,
    pseudonyms_for_format_1,
)
from campaign.speech.findings import Finding

TranscriptsByCase = dict[str, Transcript]

HEARD_BY_A_LISTENER = Finding(kind="heard_by_listener", message="a listener heard a defect that no check had flagged")

# From rules 3 on, these turn recorded measurements into findings. A review answers a finding by its exact value, so
# their limits, places and messages are part of the rules.
JUDGES: tuple[Judge, ...] = (judge_sound, judge_words, judge_pace, unconfirmed_voices, judge_voice)


def judge_quality(evidence: Evidence, outcome: Outcome, successes: list[CaseRow], *, rules: int) -> IndependentQuality:
    """Gathers what the audio checks, every transcription and every listener found."""
    if rules >= 3:
        evidence = _without_names(evidence)
    transcriptions = [
        (step, heard)
        for step in evidence.steps
        if isinstance(step, Transcripts) and (heard := _transcripts_by_case(step, successes))
    ]
    newest, heard = transcriptions[-1] if transcriptions else (None, {})
    clips = _clips(evidence, successes, [each for _, each in transcriptions]) + _sample_clips(evidence)
    findings, reviews = _findings(evidence, clips, JUDGES if rules >= 3 else ()), _reviews(evidence)
    needed = [clip for clip in clips if not _is_beyond_the_need(evidence, clip.row.request_id)]
    shared = list(shared_faults(needed, findings)) if rules >= 3 else []
    flagged = _flagged_cases(evidence, clips, left_to_hear(findings, shared, reviews), reviews)
    was_checked = bool(heard) or any(row.audio_checks for row in successes)
    quality = IndependentQuality(
        asr_status=_asr_status(len(heard), len(evidence.corpus)),
        qualification_status="not_evaluated",
        flagged_cases=flagged if was_checked or flagged else None,
        run_flags=[run_flag(fault, flagged) for fault in shared] if was_checked and rules >= 3 else None,
        confirmed_acoustic_quality_claims=[_claim(case) for case in flagged if case.status == "confirmed"],
        recogniser=newest.recogniser if newest else None,
        error_rates=_error_rates(evidence, heard) if heard else None,
        earlier_transcriptions=[
            EarlierTranscription(
                recorded_at=step.recorded_at, recogniser=step.recogniser, error_rate=_error_rate(list(each.values()))
            )
            for step, each in transcriptions[:-1]
        ],
        blind_test=judge_blind_test(evidence) if outcome == "complete" else None,
        listening=_listening_state(evidence),
        likeness=likeness_of(evidence),
        naturalness=naturalness_of(evidence),
    )
    return quality.model_copy(
        update={
            "human_listening_status": _listening_status(evidence, quality),
            "qualification_status": _qualification(evidence, outcome, quality),
        }
    )


def _asr_status(transcribed: int, cases: int) -> str:
    if not transcribed:
        return "not_evaluated"
    return "complete" if transcribed == cases else "partial"


def _without_names(evidence: Evidence) -> Evidence:
    """The evidence, with pseudonyms in place of the names in format 1 steps, and without their notes."""
    pseudonyms = pseudonyms_for_format_1(evidence.steps)

    def renamed(answer: Review | Ballot, **changes: str | None) -> Review | Ballot:
        return answer.model_copy(update={"listener": pseudonyms[name_key(answer.listener)], **changes})

    def anonymous(step: Transcripts | Listening) -> Transcripts | Listening:
        if not isinstance(step, Listening) or step.format_version >= 2:
            return step
        reviews = [renamed(review, note=None) for review in step.reviews]
        ballots = [renamed(ballot, order_key=ballot.listener) for ballot in step.poll.ballots] if step.poll else []
        poll = step.poll and step.poll.model_copy(update={"ballots": ballots})
        return step.model_copy(update={"reviews": reviews, "poll": poll})

    return replace(evidence, steps=[anonymous(step) for step in evidence.steps])


def _listening_status(evidence: Evidence, quality: IndependentQuality) -> str:
    if any(listening_blockers(evidence, quality)):
        return "partial"
    flagged, has_tally = quality.flagged_cases or [], bool(quality.blind_test and quality.blind_test.tally)
    if not (quality.blind_test or any(case.reviews for case in flagged)):
        return "not_evaluated"
    awaits_votes = evidence.arm.parsed().promotion.control and not has_tally
    return "partial" if awaits_votes or any(case.status == "open" for case in flagged) else "complete"


def _qualification(evidence: Evidence, outcome: Outcome, quality: IndependentQuality) -> str:
    if outcome != "complete":
        return "resource_failed_and_incomplete" if outcome == "incomplete-resource" else "incomplete"
    if quality.asr_status == quality.human_listening_status == "not_evaluated":
        return "not_evaluated"
    if faults_heard(quality):
        return "failed"
    is_pending = unmet_by_the_speech(evidence, quality) or any(listening_blockers(evidence, quality))
    return "pending" if is_pending else "passed"


def _transcripts_by_case(step: Transcripts, successes: list[CaseRow]) -> TranscriptsByCase:
    """A step's transcripts that are of this run's very audio."""
    by_audio = {(case.request_id, case.audio_sha256): case for case in step.cases}
    return {
        row.case_id: transcript
        for row in successes
        if row.canonical_audio and (transcript := by_audio.get((row.request_id, row.canonical_audio.sha256)))
    }


def _clips(evidence: Evidence, successes: list[CaseRow], transcriptions: list[TranscriptsByCase]) -> list[Clip]:
    cases = {case.id: case for case in evidence.corpus}
    return [
        Clip(cases[row.case_id], row, [heard[row.case_id] for heard in transcriptions if row.case_id in heard])
        for row in successes
    ]


def _sample_clips(evidence: Evidence) -> list[Clip]:
    """What was kept from the trials and from load. It is flagged like the cases, and has no part in error rates."""
    steps = [step for step in evidence.steps if isinstance(step, Transcripts)]
    return [
        Clip(case, row, [heard for step in steps for heard in _transcripts_by_case(step, [row]).values()])
        for case, row in ([] if evidence.runtime.sizing else evidence.sample_clips())
    ]


def _is_beyond_the_need(evidence: Evidence, request_id: str) -> bool:
    """Whether this is a clip from a load phase with more clients than the service will meet."""
    sources = {sample.source for sample in evidence.samples if sample.sample_id == request_id}
    if not sources:
        return False
    arm = evidence.arm.parsed()
    return any(
        is_beyond_the_need(each.concurrency, arm.service) for each in phases_of(arm.load) if each.name in sources
    )


def _findings(evidence: Evidence, clips: list[Clip], judges: tuple[Judge, ...]) -> FindingsByCase:
    """By case, the findings that were stored, and those that the judges make."""
    found: dict[str, list[Finding]] = {}
    for case, row, transcripts in clips:
        found[case.id] = [each for source in (row.audio_checks, *transcripts) if source for each in source.findings]
    for judge in judges:
        for case_id, finding in judge(evidence, clips):
            found[case_id].append(finding)
    return {case_id: list(dict.fromkeys(findings)) for case_id, findings in found.items()}


def _reviews(evidence: Evidence) -> dict[str, list[Review]]:
    """By case, oldest first."""
    reviews = defaultdict(list)
    for step in evidence.steps:
        for review in step.reviews if isinstance(step, Listening) else ():
            reviews[review.case_id].append(review)
    return reviews


def _flagged_cases(
    evidence: Evidence, clips: list[Clip], findings: FindingsByCase, reviews: dict[str, list[Review]]
) -> list[FlaggedCase]:
    """The cases in which a check or a listener found something, each with its reviews."""
    has_defect = {
        review.case_id
        for step in evidence.steps
        if isinstance(step, Listening) and step.format_version >= 2  # format 1 could review only flags
        for review in step.reviews
        if review.verdict == "confirmed"
    }
    flagged = []
    for _, row, transcripts in clips:
        reasons = list(findings[row.case_id])
        if not reasons and row.case_id in has_defect:
            reasons = [HEARD_BY_A_LISTENER.model_copy(update={"start_s": 0.0, "end_s": round(row.audio_s or 0, 2)})]
        if reasons:
            telling = [transcript for transcript in transcripts if word_findings(transcript)] or transcripts
            flagged.append(
                FlaggedCase(
                    case_id=row.case_id,
                    request_id=row.request_id,
                    status=_status(reasons, reviews[row.case_id]),
                    reasons=reasons,
                    diff=telling[-1].diff if telling else None,
                    reviews=reviews[row.case_id],
                    beyond_the_need=_is_beyond_the_need(evidence, row.request_id),
                )
            )
    return flagged


def _status(reasons: list[Finding], reviews: list[Review]) -> FlagStatus:
    """One confirmation confirms a case. It is cleared only once every reason has been reviewed."""
    if any(review.verdict == "confirmed" for review in reviews):
        return "confirmed"
    return "cleared" if set(reasons) <= {reason for review in reviews for reason in review.reasons} else "open"


def _claim(case: FlaggedCase) -> str:
    """A confirmed defect, like `case-7: negation`. `verify` compares these, so their form is fixed."""
    kinds = {reason.kind for review in case.reviews if review.verdict == "confirmed" for reason in review.reasons}
    return f"{case.case_id}: {', '.join(sorted(kinds))}"


def _error_rates(evidence: Evidence, heard: TranscriptsByCase) -> ErrorRates:
    groups: dict[str, list[Transcript]] = defaultdict(list)
    for case in evidence.corpus:
        if case.id in heard:
            groups[case.category or "uncategorised"].append(heard[case.id])
    by_category = {category: _error_rate(transcripts) for category, transcripts in groups.items()}
    return ErrorRates(overall=_error_rate(list(heard.values())), by_category=by_category)


def _error_rate(transcripts: list[Transcript]) -> ErrorRate:
    units = {transcript.unit for transcript in transcripts}
    return ErrorRate(
        cases=len(transcripts),
        unit=units.pop() if len(units) == 1 else "mixed",
        plain=_pooled([transcript.plain for transcript in transcripts]),
        normalised=_pooled([transcript.normalised for transcript in transcripts]),
    )


def _pooled(counts: list[ErrorCount]) -> float | None:
    length = sum(count.length for count in counts)
    return sum(count.errors for count in counts) / length if length else None


def _listening_state(evidence: Evidence) -> ListeningState | None:
    """Follows each reported defect to its review or its withdrawal. None before any step of format 2."""
    steps = [step for step in evidence.steps if isinstance(step, Listening) and step.format_version >= 2]
    if not steps:
        return None
    unsigned: list[DefectReport] = []
    withdrawn: list[DefectReport] = []
    for step in steps:
        confirmed = {(review.listener, review.case_id) for review in step.reviews if review.verdict == "confirmed"}
        withdrawn += [report for report in step.withdrawn if report in unsigned]
        unsigned = [
            report
            for report in dict.fromkeys((*unsigned, *step.reported))
            if report not in step.withdrawn and (report.listener, report.case_id) not in confirmed
        ]
    return ListeningState(
        unsigned_defects=unsigned, withdrawn_defects=withdrawn, awaited=steps[-1].awaited, excused=steps[-1].excused
    )
