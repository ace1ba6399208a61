"""Flags on the words: the recogniser's, unless the alignment overrules them, and what the aligned text leaves over."""

from collections.abc import Iterator

from campaign.assessment.clips import Clip
from campaign.evidence.records import Evidence
from campaign.evidence.steps import Transcript
from campaign.speech.findings import Finding


def judge_words(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    for case, _, transcripts in clips:
        yield from ((case.id, finding) for transcript in transcripts for finding in word_findings(transcript))


def word_findings(transcript: Transcript) -> list[Finding]:
    """Every reason to listen that this transcript gives."""
    if not (alignment := transcript.alignment):
        return transcript.findings
    return [*transcript.findings, *(opinion.finding for opinion in alignment.second_opinions)]
