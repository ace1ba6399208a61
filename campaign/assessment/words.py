"""Flags on the words: those of a clip's first hearing, less the slips that hearing it again has cleared."""

from collections.abc import Iterator

from campaign.assessment.clips import Clip
from campaign.assessment.second_opinion import OF_ONE_WORD, aligned_flags, doubts, lost_or_added
from campaign.evidence.alignment import Rehearing
from campaign.evidence.records import Evidence
from campaign.evidence.steps import Transcript
from campaign.speech.findings import Finding

_OF_OTHER_WORDS = {*OF_ONE_WORD, "other_words", "garbled"}
_SPEEDS = (0.88, 1.12)  # at which a clip is heard again
_SAME_PLACE_S = 0.2


def judge_words(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    for clip in clips:
        yield from ((clip.case.id, finding) for each in clip.transcripts for finding in word_findings(each))


def word_findings(transcript: Transcript) -> list[Finding]:
    """Every reason to listen that this transcript gives."""
    if not (alignment := transcript.alignment):
        return transcript.findings
    slips = _possible_slips(transcript) if len(transcript.rehearings) == len(_SPEEDS) else []
    found = [flag for flag in aligned_flags(alignment) if flag not in slips]
    return [*transcript.findings, *sorted(dict.fromkeys(found), key=lambda finding: finding.start_s or 0)]


def next_speed(transcript: Transcript) -> float | None:
    """The speed at which to hear a clip again, for as long as that may spare a listener the clip.

    A slip of the models seldom comes back at another speed, and a wrong word nearly always does.
    """
    flags, done = aligned_flags(transcript.alignment) if transcript.alignment else [], transcript.rehearings
    is_worth_it = flags and len(done) < len(_SPEEDS) and flags == _possible_slips(transcript)
    return _SPEEDS[len(done)] if is_worth_it else None


def _possible_slips(transcript: Transcript) -> list[Finding]:
    """The flags of changed words that no hearing since has borne out.

    None is where words were lost or added, as both models lean toward passing those. A doubled "13" may be a `number`.
    """
    if not (alignment := transcript.alignment):
        return []
    return [
        flag
        for flag in aligned_flags(alignment)
        if flag.kind in _OF_OTHER_WORDS
        and not any(map(flag.overlaps, lost_or_added(alignment)))
        and all(_is_clear(rehearing, flag) for rehearing in transcript.rehearings)
        and not _is_never_made_out(flag, transcript.rehearings)
    ]


def _is_clear(rehearing: Rehearing, flag: Finding) -> bool:
    played, alignment = _as_played(flag, rehearing.speed), rehearing.alignment
    return bool(alignment and not any(played.overlaps(each, _SAME_PLACE_S) for each in aligned_flags(alignment)))


def _is_never_made_out(flag: Finding, rehearings: list[Rehearing]) -> bool:
    """Whether the aligner doubts ordinary words at every speed. A garbled stretch may fall just short of a flag."""
    doubted = [
        any(map(_as_played(flag, each.speed).overlaps, doubts(each.alignment))) for each in rehearings if each.alignment
    ]
    return flag.kind not in OF_ONE_WORD and sum(doubted) == len(_SPEEDS)


def _as_played(flag: Finding, speed: float) -> Finding:
    return flag.model_copy(update={"start_s": (flag.start_s or 0) / speed, "end_s": (flag.end_s or 0) / speed})
