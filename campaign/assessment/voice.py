"""Who speaks, and how natural it sounds, from what `transcribe` measured."""

import math
from collections.abc import Iterator
from statistics import fmean, median, stdev

from campaign.assessment.clips import Clip
from campaign.assessment.model import IndependentQuality, Likeness, NaturalnessScore
from campaign.evidence.records import Evidence
from campaign.evidence.steps import Transcripts
from campaign.evidence.voice import ClipVoice, OddStretch
from campaign.speech.findings import Finding

_MOST_DEVIATIONS, _MOST_DEVIATIONS_OF_A_CLIP = 6, 7.5  # one speaker varies more between clips than within one
_LEAST_DISTANCE = 0.13  # however steady a voice is, a whole clip this near is still that voice
_LEAST_CHANGE = 0.06  # and so is a stretch
_MOST_DISTANCE = 0.3  # however much it wanders
_MOST_WITHIN_A_CLIP = 0.4  # where no other clips say how much it wanders
_LEAST_SPEECH_S = 1.2
_FROM_A_RUN, _FROM_A_RECORDING = 0.25, 0.3  # a recording also differs by its room and microphone
_FEWEST_FOR_AN_INTERVAL = 10


def judge_voice(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    for case, row, transcripts in clips:
        for voice in filter(None, (transcript.voice for transcript in transcripts)):
            yield from ((case.id, finding) for finding in _findings(voice, round(row.audio_s or 0, 2)))


def _findings(voice: ClipVoice, audio_s: float) -> Iterator[Finding]:
    odd = voice.odd
    if _changes(odd):
        yield Finding(kind="speaker_change", message="the voice changes", start_s=odd.start_s, end_s=odd.end_s)
    elif is_another_speaker(odd):
        message = "it does not sound like the speaker of the other clips"
        yield Finding(kind="other_speaker", message=message, start_s=0, end_s=audio_s)
        return
    if (voice.reference_distance or 0) > _reference_limit(voice):
        message = "it does not sound like the reference's speaker"
        yield Finding(kind="wrong_speaker", message=message, start_s=0, end_s=audio_s)


def is_another_speaker(odd: OddStretch) -> bool:
    """Whether a stranger speaks in all or part of a clip."""
    limit = _LEAST_DISTANCE if (odd.deviations or 0) > _MOST_DEVIATIONS_OF_A_CLIP else _MOST_DISTANCE
    return _changes(odd) or (odd.speech_s >= _LEAST_SPEECH_S and odd.clip_distance > limit)


def _changes(odd: OddStretch) -> bool:
    if odd.deviations is None:
        return not odd.is_whole and odd.distance > _MOST_WITHIN_A_CLIP
    return not odd.is_whole and odd.deviations > _MOST_DEVIATIONS and odd.distance > _LEAST_CHANGE


def _reference_limit(voice: ClipVoice) -> float:
    return _FROM_A_RUN if voice.reference_clips > 1 else _FROM_A_RECORDING


def _measured(evidence: Evidence) -> list[tuple[Transcripts, list[ClipVoice]]]:
    """The transcriptions that measured a voice, newest first, each with what it found in the corpus's cases."""
    case_ids = {case.id for case in evidence.corpus}
    return [
        (step, [each.voice for each in step.cases if each.voice and each.case_id in case_ids])
        for step in reversed(evidence.steps)
        if isinstance(step, Transcripts) and step.voice
    ]


def likeness_of(evidence: Evidence) -> Likeness | None:
    """From the newest transcription that had a reference."""
    for _, voices in _measured(evidence):
        if compared := [voice for voice in voices if voice.reference_distance is not None]:
            return Likeness(
                cases=len(compared),
                distance=round(median(voice.reference_distance or 0 for voice in compared), 2),
                limit=max(map(_reference_limit, compared)),
                unlike=sum(any(_findings(voice, 0)) for voice in compared),
            )
    return None


def naturalness_of(evidence: Evidence) -> NaturalnessScore | None:
    for step, voices in _measured(evidence):
        if step.voice and (scores := [voice.naturalness for voice in voices if voice.naturalness is not None]):
            score = fmean(scores)
            reach = 2 * stdev(scores) / math.sqrt(len(scores)) if len(scores) >= _FEWEST_FOR_AN_INTERVAL else None
            return NaturalnessScore(
                model=step.voice.naturalness_model,
                cases=len(scores),
                score=round(score, 2),
                interval=None if reach is None else (round(score - reach, 2), round(score + reach, 2)),
            )
    return None


def unjudged_voice(evidence: Evidence, quality: IndependentQuality) -> Iterator[tuple[str, str]]:
    """What the checks of the voice leave open, for `not_judged`."""
    if not (measured := _measured(evidence)):
        yield "voice", "who speaks is checked by `campaign transcribe`"
        return
    (step, voices), case_ids = measured[0], {case.id for case in evidence.corpus}
    if brief := sum(each.case_id in case_ids for each in step.cases) - len(voices):
        yield "voice", f"{brief} case(s) have too little speech to tell a speaker by"
    if alone := sum(not voice.peers and not voice.reference_clips for voice in voices):
        yield "voice", f"{alone} case(s) share their voice with no other"
    if few := sum(bool(voice.peers) and voice.odd.deviations is None for voice in voices):
        yield "voice", f"{few} case(s) have little other speech in their voice, so a similar speaker can pass"
    if lacking := sum(bool(voice.reference_clips) and voice.reference_distance is None for voice in voices):
        yield "likeness", f"for {lacking} case(s), the reference was not found, or one side has too little speech"
    if not (quality.likeness or lacking or evidence.arm.parsed().voice.reference):
        yield "likeness", "no reference says who should speak; set voice.reference"
    elif (others := len(voices) - lacking - (quality.likeness.cases if quality.likeness else 0)) > 0:
        yield "likeness", f"{others} case(s) ask for a voice that has no reference"


def unmet_by_the_voice(evidence: Evidence) -> Iterator[str]:
    """An arm that says who should speak waits for that to be checked, even under a policy that needs no transcripts."""
    if evidence.arm.parsed().voice.reference and not _measured(evidence):
        yield f"the voice has not been set against its reference; run `campaign transcribe {evidence.runtime.run_id}`"
