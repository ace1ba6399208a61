"""Whether a configuration speaks as the control does: its speaker, pace, pauses, loudness and naturalness.

All but the last are measured here from the clips, so a run need not have been transcribed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from campaign.assessment.clips import Clip, by_voice
from campaign.comparison.differences import name_sides, paired_difference
from campaign.comparison.measures import LOUDNESS, NATURALNESS, PACE, PAUSES, ByCase, Measure, successes, transcripts_of
from campaign.comparison.model import Difference, VoiceChange, VoiceFinding
from campaign.corpora.voices import voice_fields
from campaign.custody.verified import VerifiedRun
from campaign.speech.audio import samples_of
from campaign.speech.timbre import FRAME_S, OTHER_SPEAKER, Profile, distance_between, profile_of

_MOST_CASES = 30
_SHORTEST_PAUSE_S = 0.15
_CHANGED = 0.08  # two runs of one voice stay well within this
_FEWEST_TOGETHER = 3  # cases, for a voice to be judged on its own
_ONE_CLIP_APART = 0.5  # the distance from which two single clips are different speakers
_HIGHER_IS_BETTER = {"better": "worse", "worse": "better"}
_NEITHER_IS_BETTER = {"better": "changed", "worse": "changed"}


class Speaking(NamedTuple):
    """A configuration's complete runs, each with the speech of the same few cases."""

    runs: Sequence[VerifiedRun]
    profiles: list[dict[str, Profile]]  # by case, without those that hold too little speech


def speaking_of(runs: Sequence[VerifiedRun]) -> Speaking:
    return Speaking(runs, [dict(_profiles(run)) for run in runs])


def _profiles(run: VerifiedRun) -> Iterator[tuple[str, Profile]]:
    rows = successes(run)
    for row in rows[:: -(-len(rows) // _MOST_CASES)]:
        if row.canonical_audio and (profile := profile_of(samples_of(run.files.read(row.canonical_audio.file)))):
            yield row.case_id, profile


def voice_change(control: Speaking, candidate: Speaking) -> VoiceChange:
    """Sets each of the candidate's runs against the control's first. The least alike counts."""
    ours, theirs = (voice_fields(side.runs[0].evidence.arm.parsed().request.body) for side in (control, candidate))
    first, distances, strays = control.profiles[0], [], 0
    for profiles in candidate.profiles:
        shared = [case_id for case_id in first if case_id in profiles]
        for cases in _voices(control.runs[0], shared):
            distances.append(distance_between([first[each] for each in cases], [profiles[each] for each in cases]))
        singly = (distance_between([first[each]], [profiles[each]]) or 0 for each in shared)
        strays = max(strays, sum(distance > _ONE_CLIP_APART for distance in singly))
    distance = max((each for each in distances if each is not None), default=None)
    finding: VoiceFinding
    if distance is None:
        finding, basis = "unknown", "too little speech to tell a speaker by"
    elif distance > OTHER_SPEAKER:
        finding, basis = "another_speaker", f"distance {distance:.2f}, where one speaker stays within {OTHER_SPEAKER}"
    elif strays >= _FEWEST_TOGETHER:
        finding, basis = "another_speaker", f"in {strays} of the {len(first)} cases that were measured"
    else:
        finding = "changed" if distance > _CHANGED else "same"
        basis = f"distance {distance:.2f}, where another speaker is beyond {OTHER_SPEAKER}"
    return VoiceChange(
        finding=finding,
        distance=distance,
        same_request=ours == theirs,
        may_be_default=any(map(_is_unconfirmed, candidate.runs)),
        basis=basis,
    )


def _is_unconfirmed(run: VerifiedRun) -> bool:
    flagged = run.assessment["independent_quality"].get("flagged_cases") or ()
    kinds = {reason["kind"] for case in flagged if case["status"] == "open" for reason in case["reasons"]}
    return not kinds.isdisjoint(("voice_unconfirmed", "wrong_speaker"))


def _voices(run: VerifiedRun, case_ids: list[str]) -> list[list[str]]:
    """These cases, by the voice that they ask for. Voices with few cases are taken together."""
    cases = {case.id: case for case in run.evidence.corpus}
    clips = (Clip(cases[row.case_id], row, []) for row in successes(run) if row.case_id in case_ids)
    voices = [[clip.case.id for clip in voice] for voice in by_voice(clips)]
    rest = [case_id for voice in voices if len(voice) < _FEWEST_TOGETHER for case_id in voice]
    return [*(voice for voice in voices if len(voice) >= _FEWEST_TOGETHER), rest]


def differences_in_speech(control: Speaking, candidate: Speaking) -> list[Difference]:
    """Pace, pauses and loudness, which change for neither better nor worse, and then naturalness."""
    return [_difference(measure, control, candidate) for measure in (PACE, PAUSES, LOUDNESS, NATURALNESS)]


def _difference(measure: Measure, control: Speaking, candidate: Speaking) -> Difference:
    """Compares the cases that have the figure in every run that has it at all."""
    old, new = (
        [table for run in zip(*side, strict=True) if (table := _by_case(measure, *run))]
        for side in (control, candidate)
    )
    if not (old and new and (cases := sorted(set(old[0]).intersection(*old, *new)))):
        who = name_sides(not old, not new).replace("both", "either")
        basis = f"not measured for {who}" + ("; `campaign transcribe` does it" if measure is NATURALNESS else "")
        return Difference(figure=measure.key, control=None, candidate=None, finding="unknown", basis=basis)
    if measure is NATURALNESS and len({_scorer_of(run) for run in (*control.runs, *candidate.runs)} - {None}) > 1:
        basis = "different models scored the two"
        return Difference(figure=measure.key, control=None, candidate=None, finding="unknown", basis=basis)
    before, after = (np.array([[table[case] for case in cases] for table in side], float) for side in (old, new))
    found = paired_difference(measure, before, after)
    names = _HIGHER_IS_BETTER if measure is NATURALNESS else _NEITHER_IS_BETTER
    ratios = {"ratio": None, "ratio_interval": None} if measure is LOUDNESS else {}  # decibels have none
    return found.model_copy(update={"finding": names.get(found.finding, found.finding), **ratios})


def _scorer_of(run: VerifiedRun) -> str | None:
    return (run.assessment["independent_quality"].get("naturalness") or {}).get("model")


def _by_case(measure: Measure, run: VerifiedRun, profiles: dict[str, Profile]) -> ByCase:
    if measure is NATURALNESS:
        voices = {each.case_id: each.voice for each in step.cases} if (step := transcripts_of(run)) else {}
        return {case: (voice.naturalness,) for case, voice in voices.items() if voice and voice.naturalness}
    texts, table = {case.id: case.text for case in run.evidence.corpus}, {}
    for case, profile in profiles.items():
        gaps_s = np.diff(profile.times_s) - FRAME_S
        paused_s = float(gaps_s[gaps_s >= _SHORTEST_PAUSE_S].sum())
        spoken_s = float(np.ptp(profile.times_s)) - paused_s
        parts = {PACE: (len(texts[case]), spoken_s), PAUSES: (1000 * paused_s,), LOUDNESS: (profile.level_db,)}
        table[case] = parts[measure]
    return table
