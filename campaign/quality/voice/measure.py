"""Measures the voice in each clip of a run: against the other clips, and against any reference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from campaign.arms.voice import recall_file, reference_files
from campaign.assessment.clips import Clip, by_voice, first_takes
from campaign.assessment.voice import is_another_speaker
from campaign.corpora.corpus import Case
from campaign.corpora.voices import recordings_named_by, voice_fields
from campaign.evidence.base import FileRecord
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.voice import ClipVoice, OddStretch, VoiceMethod
from campaign.quality.voice.naturalness import Naturalness
from campaign.quality.voice.stretches import Stretch, odd_stretches
from campaign.speech.audio import samples_of
from campaign.speech.clock import CANONICAL_RATE
from campaign.speech.failure import InvalidAudio
from campaign.speech.timbre import FRAME_S, Profile, distance_between, profile_of
from campaign.support.errors import CampaignError

_VERSION = 3
_MOST_AT_ONCE = 200  # clips; each batch is spread over the whole run, so a drift shows in all
_MOST_SCORED = 60


class VoiceMeter:
    """Finds a run's references at once, so that a missing one is refused before any work."""

    def __init__(self, evidence: Evidence, reference: Path | None) -> None:
        self._corpus, self._naturalness = evidence.corpus, Naturalness()
        self._files = _run_reference(evidence.arm.parsed().voice.reference, reference)
        self._of_the_run = sorted(self._files)
        if self._files and distance_between(*[self._profiles(self._of_the_run)] * 2) is None:
            raise CampaignError("the reference holds too little speech to tell a speaker by; give a longer one")
        named = {sha256 for case in evidence.corpus for sha256 in recordings_named_by(case)}
        self._files |= {sha256: path for sha256 in named if (path := recall_file(sha256))}
        self._asks_for_one_voice = all(_voice_of(case) == _voice_of(evidence.corpus[0]) for case in evidence.corpus)
        self.method = VoiceMethod(
            version=_VERSION, naturalness_model=self._naturalness.name, references=sorted(self._files)
        )

    def measure(self, clips: list[tuple[Case, CaseRow]], read: Callable[[FileRecord], bytes]) -> dict[str, ClipVoice]:
        """By case, for the clips that hold enough speech."""
        scored = {case.id for case in self._corpus[:: -(-len(self._corpus) // _MOST_SCORED)]}
        measured = {}
        for batch in _batches([Clip(case, row, []) for case, row in clips]):
            profiles, scores, lengths_s = {}, {}, {}
            for clip in batch:
                assert clip.row.canonical_audio
                samples = samples_of(read(clip.row.canonical_audio))
                if profile := profile_of(samples):
                    profiles[clip.case.id], lengths_s[clip.case.id] = profile, len(samples) / CANONICAL_RATE
                    if clip.case.id in scored:
                        scores[clip.case.id] = round(self._naturalness.score(samples), 3)
            if not profiles:
                continue
            takes = first_takes({case.id: case.text for case, _, _ in batch if case.id in profiles})
            stretches = dict(zip(profiles, odd_stretches([*profiles.values()], [*takes.values()]), strict=True))
            odd = {name: placed(stretches[name], profiles[name], lengths_s[name]) for name in profiles}
            steady = [profiles[name] for name in profiles if not is_another_speaker(odd[name])]
            hashes = self._reference_for(batch[0].case)
            distance = distance_between(steady or list(profiles.values()), self._profiles(hashes))
            for name in profiles:
                measured[name] = ClipVoice(
                    odd=odd[name],
                    peers=len(profiles) - 1,
                    reference_clips=len(hashes),
                    reference_distance=None if distance is None else round(distance, 3),
                    naturalness=scores.get(name),
                )
        return measured

    def _reference_for(self, case: Case) -> list[str]:
        """A case's own recordings, or else the run's, unless it asks for a voice that other cases do not."""
        usual = _voice_of(self._corpus[0]) if self._asks_for_one_voice else {}
        return recordings_named_by(case) or (self._of_the_run if _voice_of(case) == usual else [])

    def _profiles(self, hashes: Sequence[str]) -> list[Profile]:
        profiles = []
        for sha256 in hashes:
            with suppress(KeyError, OSError, InvalidAudio):  # not found, or a tensor and no audio
                profiles.append(profile_of(samples_of(self._files[sha256].read_bytes())))
        return list(filter(None, profiles))


def _voice_of(case: Case) -> dict[str, object]:
    return voice_fields(case.request or {})


def _run_reference(frozen: list[str], given: Path | None) -> dict[str, Path]:
    """The recordings that say who should speak in the whole run, by hash."""
    if given:
        files = reference_files(given)
        if frozen and sorted(files) != frozen:
            raise CampaignError(f"{given} is not the voice.reference that the arm was frozen with")
        return files
    found = {sha256: path for sha256 in frozen if (path := recall_file(sha256))}
    if len(found) < len(frozen):
        raise CampaignError("the arm's voice.reference has moved, changed or is on another machine; pass --reference")
    return found


def _batches(clips: list[Clip]) -> Iterator[list[Clip]]:
    for voice in by_voice(clips):
        count = -(-len(voice) // _MOST_AT_ONCE)
        yield from (voice[start::count] for start in range(count))


def placed(stretch: Stretch, profile: Profile, audio_s: float) -> OddStretch:
    """A stretch in seconds. One that reaches the first or last speech takes the silence beyond it too."""
    from_the_start, to_the_end = stretch.first == 0, stretch.end == len(profile.times_s)
    return OddStretch(
        start_s=0 if from_the_start else round(float(profile.times_s[stretch.first]), 2),
        end_s=round(audio_s if to_the_end else float(profile.times_s[stretch.end - 1]) + FRAME_S, 2),
        is_whole=from_the_start and to_the_end,
        speech_s=round(profile.speech_s, 2),
        distance=round(stretch.distance, 3),
        clip_distance=round(stretch.clip_distance, 3),
        deviations=None if stretch.deviations is None else round(stretch.deviations, 2),
    )
