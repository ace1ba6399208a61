"""The `independent_quality` section: audio checks, transcripts and listeners."""

from collections import defaultdict

from campaign.assessment.quality_model import ErrorRate, ErrorRates, FlaggedCase, IndependentQuality
from campaign.assessment.section import Outcome
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.transcripts import ErrorCount, Transcript, Transcripts

_QUALIFICATION = {"complete": "not_evaluated", "incomplete-resource": "resource_failed_and_incomplete"}


def judge_quality(evidence: Evidence, outcome: Outcome, successes: list[CaseRow]) -> IndependentQuality:
    newest = next((step for step in reversed(evidence.steps) if isinstance(step, Transcripts)), None)
    by_audio = {(case.request_id, case.audio_sha256): case for case in newest.cases} if newest else {}
    heard = {
        row.case_id: transcript
        for row in successes
        if row.canonical_audio and (transcript := by_audio.get((row.request_id, row.canonical_audio.sha256)))
    }
    was_checked = bool(heard) or any(row.audio_checks for row in successes)
    flagged = [case for row in successes if (case := _flagged(row, heard.get(row.case_id))).reasons]
    return IndependentQuality(
        asr_status="not_evaluated" if not heard else "complete" if len(heard) == len(evidence.corpus) else "partial",
        qualification_status=_QUALIFICATION.get(outcome, "incomplete"),
        flagged_cases=flagged if was_checked else None,
        recogniser=newest.recogniser if newest else None,
        error_rates=_error_rates(evidence, heard) if heard else None,
    )


def _flagged(row: CaseRow, transcript: Transcript | None) -> FlaggedCase:
    reasons = [finding for source in (row.audio_checks, transcript) if source for finding in source.findings]
    diff = transcript.diff if transcript else None
    return FlaggedCase(case_id=row.case_id, request_id=row.request_id, reasons=reasons, diff=diff)


def _error_rates(evidence: Evidence, heard: dict[str, Transcript]) -> ErrorRates:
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
