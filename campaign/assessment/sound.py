"""From the recorded measures of each clip's sound to its findings.

A clip is flagged where a measure stands far above the rest of its voice. Where the voice's typical clip is itself
beyond what any speech does, every such clip is flagged, and `run_flags` then reports them once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median_high, median_low
from typing import NamedTuple

from campaign.assessment.cases import Requests
from campaign.assessment.clips import Clip, by_voice, first_takes
from campaign.evidence.records import Evidence
from campaign.evidence.sound import PURE_TONES, Peak
from campaign.evidence.steps import Transcripts
from campaign.speech.findings import Finding

NEVER = math.inf

_FEWEST_TO_COMPARE = 5
_ENOUGH_TEXTS = 10  # to show what is usual for a voice
_SPREADS = 6  # each is from the lower quartile to the median
_ODD_STRETCH = "this stretch does not sound like the rest of the voice"
_SAME_FAULT_S = 0.1
# These are learnt from the clips that are measured together.
LEARNT = {"odd_stretch", "odd_whole", "odd_sounds", "level_step", "level_swell", "level_swings"}
AMONG_TEXTS = "among_texts."  # before the name of one that was learnt from the first take of each text
_DEAD_EDGE_DB = -28  # a natural voice's typical clip is quieter than this where its sound starts and stops
_EDGES = ("cut_start", "dropout", "cut_end")
_MIRRORED = 0.58  # the `symmetry` of eSpeak's typical clip is over 0.65, and of a natural voice's under 0.5
_WHISPERED = 0.48  # the `breathy` of a typical clip that is spoken aloud is about 0.3
_BREATHY = "the voice whispers much of its speech, which is right only if it is meant to"
_ABRUPT = "the voice starts and stops dead at its pauses, which is right for a few old synthesisers and no other"

Peaks = Mapping[str, Peak]  # by measure


class SoundCheck(NamedTuple):
    """When one measure makes a finding. The figures are in the measure's own unit."""

    measure: str
    kind: str
    message: str
    limit: float  # no voice's typical clip reaches this
    least: float  # below this nothing is heard, however unusual it is
    margin: float  # above the voice's typical clip, at least


# Of findings that overlap, only the first is kept, so those that say most about the cause come first.
CHECKS = (
    SoundCheck("sped_up", "playback_rate", "the voice is small and quick, as at too high a sample rate", -1.5, 1, 4),
    SoundCheck("slowed_down", "playback_rate", "the voice is deep and slow, as at too low a sample rate", -2.5, 1, 4),
    SoundCheck("coarse", "distortion", "the samples have too few bits", -34, -34, 10),
    SoundCheck("background", "noise", "noise or hum runs under the speech", -37, -38, 9),
    SoundCheck("drone", "noise", "a steady sound that is not speech", 0.45, 0.45, 0.3),
    SoundCheck("loop", "stutter", "a stretch of audio is played again", 0.06, 0.06, 0.04),
    SoundCheck("flat_tops", "distortion", "the waveform's peaks are flattened", 0.1, 0.06, 0.04),
    SoundCheck("static", "noise", "a burst of static", -12, -13, 11),
    SoundCheck("held", "distortion", "samples are repeated, as in bad resampling", 0.2, 0.2, 0.1),
    SoundCheck("monotone", "metallic", "the voice buzzes at one pitch", 0.25, 0.26, 0.14),
    SoundCheck("beep", "tone", "a tone that is not speech", -33, -33, 10),
    SoundCheck("shrill", "tone", "a piercing whistle or shriek", 0, -5, 10),
    SoundCheck("muffled", "muffled", "the high frequencies are missing", 2.4, 2.4, 1),
    SoundCheck("comb", "metallic", "the voice has a metallic ring", 0.85, 0.8, 0.25),
    SoundCheck("hum", "tone", "a hum", -34, -34, 10),
    SoundCheck("pause", "stall", "the speech stalls", 1.4, 1.2, 0.7),
    SoundCheck("voiceless", "noise", "a long sound with no voice in it", 0.85, 1, 0.55),
    SoundCheck("backwards", "garbled_sound", "the voice seems to run backwards", 0.13, 0.08, 0.09),
    SoundCheck("cut_end", "cut_ending", "the sound stops abruptly", -23, -23, 14),
    SoundCheck("cut_off", "cut_ending", "the sound stops abruptly", -23, -23, 14),
    SoundCheck("dropout", "dropout", "the sound drops out", -20, -25, 18),
    SoundCheck("broken_cycle", "dropout", "the sound breaks off", NEVER, NEVER, 5),
    SoundCheck("cut_start", "cut_start", "the sound starts abruptly", -9, -12, 16),
    SoundCheck("seam_dips", "dropout", "the sound dips where chunks meet", 4, 5, 5),
    SoundCheck("seam_clicks", "click", "clicks where chunks meet", 2, 3, 5),
    SoundCheck("regular_dips", "flutter", "the sound dips at a fixed interval", 10, 18, 12),
    SoundCheck("click", "click", "a click or a pop", 11.5, 12, 6.5),
    SoundCheck("crackle", "click", "clicks or crackle", 9, 8.5, 4.5),
    SoundCheck("overflow", "distortion", "the loudest samples overflow, and crackle", 26, 26, 6),
    SoundCheck("lone_fall", "dropout", "the sound drops out", 24, 28, 18),
    SoundCheck("fall", "dropout", "the sound drops out", NEVER, 40, 15),
    SoundCheck("smear", "echo", "the speech is smeared, as in a hall", -11.5, -12, 7),
    SoundCheck("brief_echo", "echo", "an echo", 11, 11, 4),
    SoundCheck("echo", "echo", "an echo", 10, 11, 5),
    SoundCheck("flange", "metallic", "a ring sweeps through the voice", 1.9, 2.15, 1.1),
    SoundCheck("brief_flutter", "flutter", "the level flutters", 12, 13, 6),
    SoundCheck("flutter", "flutter", "the level flutters", 12, 15, 8),
    SoundCheck("deep_warble", "flutter", "the pitch warbles", 3, 3.5, 2),
    SoundCheck("brief_warble", "flutter", "the pitch warbles", 1.8, 2.3, 1.2),
    SoundCheck("warble", "flutter", "the pitch warbles", 2.2, 3, 2),
    SoundCheck("noise_floor", "noise", "noise runs under the speech", -40, -44, 7),
    SoundCheck("second_voice", "second_voice", "two voices speak at once", 0, 0, 3),
    SoundCheck("shaky", "flutter", "the voice shakes", -0.5, -0.5, 3),
    SoundCheck("splice", "splice", "the speech jumps, as where a chunk is lost or out of place", 4.5, 3.3, 3.8),
    SoundCheck("level_step", "level_step", "the level jumps", 7, 6, 4),
    SoundCheck("envelope_step", "level_step", "the level jumps", 13, 14, 8),
    SoundCheck("level_swell", "level_step", "a stretch is much louder or quieter than the rest", 9, 7.5, 4.5),
    SoundCheck("odd_stretch", "unusual_sound", _ODD_STRETCH, NEVER, 3.2, 1.6),
    SoundCheck("odd_sounds", "unusual_sound", _ODD_STRETCH, NEVER, 0.5, 0.14),
    SoundCheck("level_swings", "level_step", "the level lurches up and down", 4.2, 4.2, 2),
    SoundCheck("phasey", "metallic", "the voice sounds watery or hollow", -1.29, -2, 0.27),
    SoundCheck("odd_whole", "unusual_sound", "the clip does not sound like the voice's others", NEVER, 1.35, 1.15),
    SoundCheck("quiet", "level", "the speech is much too quiet", 40, -NEVER, 8),
    SoundCheck("loud", "level", "the speech is much louder than in the voice's other clips", NEVER, -NEVER, 8),
    SoundCheck("hurried", "pace", "the speech is much quicker than in the voice's other clips", NEVER, 0, 0.45),
    SoundCheck("dragging", "pace", "the speech is much slower than in the voice's other clips", NEVER, -NEVER, 0.5),
)
# A formant synthesiser such as eSpeak starts and stops dead at every pause, and plays one recording for every "s".
# Its cut ending still shows, as `cut_off`: the silence that should follow is missing.
_FORMANT_LIMITS = {"dropout": -7, "lone_fall": NEVER, "cut_end": NEVER, "cut_start": -3, "loop": 0.15, "comb": 0.95}
# One that mirrors its cycles shows a dropout by a broken one. Its variants add breath, a quaver or a faint echo.
_MIRRORED_LIMITS = _FORMANT_LIMITS | {"broken_cycle": -38, "dropout": -4, "fall": NEVER, "cut_start": -2}
_MIRRORED_LIMITS |= {"flange": 4, "echo": 14, "brief_echo": 16, "warble": 5, "brief_warble": 3.5}
# A voice that half whispers has no pitch for whole words, and little to hide its consonants behind.
_BREATHY_LIMITS = {"voiceless": 2.5, "click": 19, "crackle": 16, "seam_clicks": 9, "splice": 8}
_OF_PULSES = {"phasey", "backwards"}  # mirrored cycles ring both ways, so only a change in these says anything


def judged_together(evidence: Evidence) -> list[list[Clip]]:
    """The clips whose sound is measured, by voice. Kept samples are stored at another rate, so they go apart."""
    if evidence.runtime.sizing:
        return []
    voices = _warm_voices(evidence) + by_voice(Clip(case, row, []) for case, row in evidence.sample_clips())
    return [group for voice in voices for group in _comparable(voice)]


def _warm_voices(evidence: Evidence) -> list[list[Clip]]:
    """Empty for a sizing, whose sound is not judged."""
    if evidence.runtime.sizing:
        return []
    cases = {case.id: case for case in evidence.corpus}
    return by_voice(Clip(cases[row.case_id], row, []) for row in Requests(evidence).successes)


def _comparable(voice: list[Clip]) -> list[list[Clip]]:
    """All of a voice's clips. Where it has few texts, the takes of one that is often repeated go apart."""
    takes = Counter(clip.case.text for clip in voice)
    groups = defaultdict(list)
    for clip in voice:
        goes_apart = len(takes) < _ENOUGH_TEXTS and takes[clip.case.text] >= _FEWEST_TO_COMPARE
        groups[clip.case.text if goes_apart else None].append(clip)
    return list(groups.values())


def texts_set_apart(evidence: Evidence) -> list[list[Clip]]:
    """The voices in which some text's takes went apart, and that have enough texts to set beside each other."""
    return [
        voice
        for voice in _warm_voices(evidence)
        if len(_comparable(voice)) > 1 and len({clip.case.text for clip in voice}) >= _FEWEST_TO_COMPARE
    ]


def measured_sound(evidence: Evidence) -> dict[str, Peaks]:
    """By request, what the run measured or, if it did not, what a transcription did.

    A clip with speech in it also has the damage model's measures, from the first transcription that made them.
    """
    steps = [step for step in evidence.steps if isinstance(step, Transcripts)]
    damage = {case.request_id: case.damage for step in reversed(steps) for case in step.cases if case.damage}
    rows = (*(row for step in steps for row in step.sound), *evidence.sound)
    measured = {row.request_id: row.peaks for row in rows}
    return {name: peaks | damage.get(name, {}) if _is_speech(peaks) else peaks for name, peaks in measured.items()}


def _is_speech(peaks: Peaks | None) -> bool:
    return bool(set(peaks or ()) - {PURE_TONES})


def judge_sound(evidence: Evidence, clips: list[Clip]) -> Iterator[tuple[str, Finding]]:
    """The findings in every clip. A stall that is already flagged as a long silence is not flagged again."""
    measured = measured_sound(evidence)
    stored = {case.id: row.audio_checks.findings for case, row, _ in clips if row.audio_checks}
    warm, found = _warm_voices(evidence), list[tuple[str, Finding]]()
    for group in judged_together(evidence):
        cases = next((voice for voice in warm if len(by_voice([group[0], voice[0]])) == 1), [])
        found += _findings_among(group, measured, cases)
    known = {(case_id, finding.kind) for case_id, finding in found}
    found += [each for each in _across_texts(evidence, measured) if (each[0], each[1].kind) not in known]
    found += _doubtful_voices(evidence, measured)
    for case_id, finding in found:
        silences = (each for each in stored.get(case_id, ()) if each.kind == "long_silence")
        if finding.kind != "stall" or not any(finding.overlaps(each) for each in silences):
            yield case_id, finding


def _findings_among(
    clips: list[Clip], measured: Mapping[str, Peaks], warm: Sequence[Clip] = ()
) -> Iterator[tuple[str, Finding]]:
    """`warm` is all the warm cases in these clips' voice."""

    def examples_of(voice: Sequence[Clip]) -> dict[str, Peaks]:
        peaks = {case.id: measured[row.request_id] for case, row, _ in voice if row.request_id in measured}
        takes = first_takes({case.id: case.text for case, _, _ in voice if case.id in peaks})
        return {case_id: peaks[case_id] for case_id in takes.values()}

    peaks = {case.id: measured[row.request_id] for case, row, _ in clips if row.request_id in measured}
    return sound_findings(peaks, examples_of(clips), list(examples_of(warm).values()))


def _across_texts(evidence: Evidence, measured: Mapping[str, Peaks]) -> Iterator[tuple[str, Finding]]:
    """Where a text's takes went apart, a fault that all of them have shows only beside the other texts."""
    for voice in texts_set_apart(evidence):
        rows = (row for _, row, _ in voice if row.request_id in measured)
        yield from _findings_among(voice, {row.request_id: _among_texts(measured[row.request_id]) for row in rows})


def _among_texts(peaks: Peaks) -> Peaks:
    return {name.removeprefix(AMONG_TEXTS): peak for name, peak in peaks.items() if name not in LEARNT}


def sound_findings(
    voice: Mapping[str, Peaks], examples: Collection[str] = (), warm: Sequence[Peaks] = ()
) -> Iterator[tuple[str, Finding]]:
    """The findings in one voice's clips, which are given by case. `examples`, or else all, say what is usual.

    Where they are too few, nothing is flagged that would pass among the voice's `warm` cases.
    """
    usual = [voice[case_id] for case_id in examples or voice]
    limits = [(check, *_limits(check, usual, warm)) for check in _checks_for(warm or usual)]
    are_mostly_speech = 2 * sum(PURE_TONES in peaks for peaks in voice.values()) <= len(voice)
    shared_kinds = {check.kind for check, *both in limits if NEVER not in both}

    def apart(kind: str) -> str:
        """The kind for a clip's own fault. It is never one that the voice shares, so that no sample stands for it."""
        return f"worse_{kind}" if kind in shared_kinds else kind

    for case_id, peaks in voice.items():
        own: list[Finding] = []
        shared: list[Finding] = []
        if PURE_TONES in peaks and are_mostly_speech:
            _add(own, apart("tone"), "tones in place of speech", peaks[PURE_TONES])
        for check, shared_from, unusual_from in limits:
            if not (peak := peaks.get(check.measure)):
                continue
            if peak.value >= shared_from:
                _add(shared, check.kind, check.message, peak)
            if peak.value >= unusual_from and shared_from < NEVER:
                _add(own, apart(check.kind), f"{check.message}, more than in the other clips", peak)
            elif peak.value >= unusual_from + check.margin:
                _add(own, apart(check.kind), check.message, peak)
            elif peak.value >= unusual_from:  # a shared fault may explain it, as hiss makes a steady sound of a pause
                _add(shared if check.kind in shared_kinds else own, check.kind, check.message, peak)
        yield from ((case_id, finding) for finding in own + shared)


def _is_abrupt(voice: Collection[Peaks]) -> bool:
    """Whether the typical clip starts, pauses and stops as a formant synthesiser's does.

    All three are needed. Dropouts in every clip make a natural voice pause so, and cuts make it start or stop so.
    """
    edges = ([peaks[measure].value for peaks in voice if measure in peaks] for measure in _EDGES)
    return all(values and median_high(values) >= _DEAD_EDGE_DB for values in edges)


def _is_mirrored(voice: Collection[Peaks]) -> bool:
    """Whether the voice is a sum of sine waves, as eSpeak is with or without its echo."""
    return _typically_reaches(voice, "symmetry", _MIRRORED)


def _is_breathy(voice: Collection[Peaks]) -> bool:
    return _typically_reaches(voice, "breathy", _WHISPERED)


def _typically_reaches(voice: Collection[Peaks], measure: str, least: float) -> bool:
    values = [peaks[measure].value for peaks in voice if measure in peaks]
    return bool(values) and median_low(values) >= least


def _doubtful_voices(evidence: Evidence, measured: Mapping[str, Peaks]) -> Iterator[tuple[str, Finding]]:
    """One clip of each voice whose looser limits a fault in every clip could have earned.

    A synthesiser that rings as a throat does measures like a natural voice behind a gate, and a whisper like a
    vocoder that keeps losing its pitch.
    """
    for voice in _warm_voices(evidence):
        peaks = {case.id: measured[row.request_id] for case, row, _ in voice if row.request_id in measured}
        if _is_abrupt(peaks.values()) and not _is_mirrored(peaks.values()):
            yield _at_its_worst(peaks, "dropout", "abrupt_voice", _ABRUPT)
        if _is_breathy(peaks.values()):
            yield _at_its_worst(peaks, "breathy", "breathy_voice", _BREATHY)


def _at_its_worst(voice: Mapping[str, Peaks], measure: str, kind: str, message: str) -> tuple[str, Finding]:
    peak, case_id = max((peaks[measure], case_id) for case_id, peaks in voice.items() if measure in peaks)
    return case_id, Finding(kind=kind, message=message, start_s=peak.start_s, end_s=peak.end_s)


def _checks_for(voice: Sequence[Peaks]) -> Iterator[SoundCheck]:
    """The checks, with their own limits for a formant synthesiser and for a breathy voice."""
    is_mirrored = _is_mirrored(voice)
    limits = _MIRRORED_LIMITS if is_mirrored else _FORMANT_LIMITS if _is_abrupt(voice) else {}
    if _is_breathy(voice):
        limits = limits | _BREATHY_LIMITS
    for check in CHECKS:
        if limit := limits.get(check.measure):
            yield check._replace(limit=limit, least=limit)
        else:
            yield check._replace(limit=NEVER) if is_mirrored and check.measure in _OF_PULSES else check


def _limits(check: SoundCheck, clips: Sequence[Peaks], warm: Sequence[Peaks] = ()) -> tuple[float, float]:
    """The values from which a clip has a fault that the voice shares, and from which it is unusual for the voice."""
    values = sorted(peaks[check.measure].value for peaks in clips if check.measure in peaks)
    if len(values) < _FEWEST_TO_COMPARE:
        return max(check.limit, check.least, min(_limits(check, warm)) if warm else -NEVER), NEVER
    typical = median_low(values)
    spread = typical - values[len(values) // 4]
    outlying, audible = typical + _SPREADS * spread, max(check.least, typical + check.margin)
    if typical >= check.limit:
        return check.limit, max(outlying, audible)
    return NEVER, max(min(outlying, check.limit), audible)


def _add(findings: list[Finding], kind: str, message: str, peak: Peak) -> None:
    """Adds a finding, unless an earlier one already sends the listener there."""
    finding = Finding(kind=kind, message=message, start_s=peak.start_s, end_s=peak.end_s)
    if not any(finding.overlaps(each, _SAME_FAULT_S) for each in findings):
        findings.append(finding)


def unjudged_sound(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """What the checks of the sound could not cover, for `not_judged`."""
    measured = measured_sound(evidence)
    voices = [[measured.get(row.request_id) for _, row, _ in voice] for voice in judged_together(evidence)]
    clips = [peaks for voice in voices for peaks in voice]
    if not any(clips):
        yield "sound", "no clip was checked for pops, noise, steps in level or cut endings"
    elif unchecked := sum(not _is_speech(peaks) for peaks in clips):
        yield "sound", f"{unchecked} clip(s) were not measured, or hold tones and no speech"
    elif alone := sum(len(voice) for voice in voices if not any(map(_was_compared, voice))):
        yield "sound", f"{alone} clip(s) have too little other speech in their voice to be compared with"
    elif repeated := sum(len(voice) for voice in _warm_voices(evidence) if _lacks_other_texts(voice, measured)):
        yield "sound", f"{repeated} clip(s) are in a voice with too few texts to show a fault in every take of one"
    unheard = sum(_is_speech(peaks) and "splice" not in (peaks or ()) for peaks in clips)
    if unheard and any(isinstance(step, Transcripts) for step in evidence.steps):
        yield "sound", f"{unheard} clip(s) were not checked for a second voice, a splice or a wrong sample rate"
    known = [[peaks for peaks in voice if peaks] for voice in voices]
    if abrupt := sum(len(voice) for voice in known if _is_mirrored(voice) or _is_abrupt(voice)):
        yield "sound", f"{abrupt} clip(s) are in a voice that starts and pauses dead, which can hide a cut or a dropout"
    if breathy := sum(len(voice) for voice in known if _is_breathy(voice)):
        yield "sound", f"{breathy} clip(s) are in a voice that half whispers, which can hide a pop or a splice"


def _was_compared(peaks: Peaks | None) -> bool:
    return "odd_sounds" in (peaks or ()) or f"{AMONG_TEXTS}odd_sounds" in (peaks or ())


def _lacks_other_texts(voice: list[Clip], measured: Mapping[str, Peaks]) -> bool:
    """Whether takes were compared only with those of their own text."""
    was_set_apart = len(voice) > 1 and any(len({clip.case.text for clip in each}) == 1 for each in _comparable(voice))
    return was_set_apart and not any(
        f"{AMONG_TEXTS}odd_sounds" in measured.get(row.request_id, ()) for _, row, _ in voice
    )
