"""Transcribing a sealed run. The caller holds the run lock, so that no run's resource figures are touched."""

import hashlib
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from campaign._version import __version__
from campaign.arms.warnings import language_warnings
from campaign.assessment.capacity.hearing import clips_to_hear
from campaign.assessment.sound import measured_sound
from campaign.assessment.words import word_findings
from campaign.corpora.corpus import Case
from campaign.custody.amend import amend, require_amendable
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.evidence.base import FileRecord
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.keys import signing_key
from campaign.evidence.records import CaseRow, Evidence
from campaign.evidence.sound import SoundRow
from campaign.evidence.steps import Transcript, Transcripts
from campaign.quality.acoustic.wav2vec2 import CLIPS_AT_ONCE
from campaign.quality.sound.measure import measure_run
from campaign.quality.transcription.choice import RecogniserOverrides, for_corpus, is_as_frozen, settings_for
from campaign.quality.transcription.heard_so_far import HeardSoFar
from campaign.quality.transcription.recognisers import require_extra
from campaign.quality.transcription.transcriber import ClipTranscriber, SpokenClip
from campaign.quality.voice.measure import VoiceMeter
from campaign.speech.audio import decode
from campaign.speech.checks import check_audio
from campaign.speech.containers import stored_layout
from campaign.speech.failure import InvalidAudio
from campaign.speech.findings import Finding
from campaign.support.errors import CampaignError
from monitors.trace import timestamp

OnClip = Callable[[int, int, Transcript], None]  # how many are done, of how many, and the latest


class _StoredClip(NamedTuple):
    case: Case
    row: CaseRow
    audio: FileRecord


def transcribe_run(
    folder: Path,
    overrides: RecogniserOverrides,
    *,
    signers: Path | None,
    key: Path | None,
    tell: Callable[[str], None],
    on_clip: OnClip,
    reference: Path | None = None,
) -> dict[str, Any]:
    """Hears and scores each successful case, signs the transcripts into the run, and returns the new assessment.

    `reference` is a recording or a run that says who should speak.
    Where this recogniser has already heard the run, with the same references, it adds nothing.
    """
    require_amendable(folder)
    if reference and reference.resolve().is_relative_to(folder.resolve()):
        raise CampaignError("a run cannot be its own reference; name a recording of the speaker, or another run")
    run = read_verified(folder, signers=signers, key=key)
    signing_key(key)  # a key that cannot sign is refused now, and not after the work
    clips, frozen = _clips(run.evidence), run.evidence.arm.parsed().transcription
    settings = for_corpus(settings_for(frozen, overrides, is_own_run=signers is None), run.evidence.corpus)
    require_extra(settings)
    meter = None if run.evidence.runtime.sizing else VoiceMeter(run.evidence, reference)
    method = meter.method if meter else None
    transcriber = ClipTranscriber(settings, tell, aligns=not run.evidence.runtime.sizing)  # sizing needs only the words
    identity = transcriber.identity | {"as_frozen": is_as_frozen(settings, for_corpus(frozen, run.evidence.corpus))}
    earlier = [(step.recogniser, step.voice) for step in run.evidence.steps if isinstance(step, Transcripts)]
    if (identity, method) in earlier:
        tell(f"{_recogniser_name(identity)} has already transcribed this run, so nothing was added")
        return run.assessment
    if not identity["as_frozen"]:
        tell("this is not the recogniser that the arm was frozen with, and the assessment will say so")
    if earlier:
        tell("this run already has transcripts: their flags still stand, and the worst error rate counts")
    for warning in language_warnings(run.evidence.corpus):
        tell(warning)
    so_far = HeardSoFar(run.evidence.runtime.run_id, transcriber.recogniser.identity)
    kept = sum((row.request_id, audio.sha256) in so_far.heard for _, row, audio in clips)
    tell(
        f"transcribing {len(clips)} {'clips' if run.evidence.samples else 'cases'} with {_recogniser_name(identity)}"
        + (f"; {kept} were heard before" if kept else "")
    )

    def hear(stored: _StoredClip) -> Transcript:
        case, row, audio = stored
        clip = SpokenClip(case, row.request_id, _read_unchanged(folder, audio))
        if (row.request_id, audio.sha256) not in so_far.heard:
            so_far.add(row.request_id, audio.sha256, transcriber.recognise(clip))
        scored = transcriber.transcript(clip, so_far.heard[row.request_id, audio.sha256])
        findings = [*_missing_audio_checks(folder, case, row), *scored.findings]
        return scored.model_copy(update={"findings": findings})

    transcripts: list[Transcript] = []
    in_turn = _in_turn(clips, run.evidence, transcripts)
    at_once = 1 if settings.endpoint or run.evidence.runtime.sizing else CLIPS_AT_ONCE
    with closing(_each_heard(hear, in_turn, at_once=at_once)) as heard:
        for transcript in heard:
            transcripts.append(transcript)
            on_clip(len(transcripts), len(clips), transcript)
    if meter:
        voices = meter.measure([(case, row) for case, row, _ in clips], partial(_read_unchanged, folder))
        transcripts = [each.model_copy(update={"voice": voices.get(each.case_id)}) for each in transcripts]

    def require_same_audio(now: VerifiedRun) -> None:
        if _clips(now.evidence) != clips:
            raise CampaignError(f"{folder} was replaced while it was being transcribed; transcribe it again")

    record = Transcripts(
        recorded_at=timestamp(time.time()),
        campaign_version=__version__,
        recogniser=identity,
        cases=transcripts,
        voice=method,
        sound=_missing_sound(folder, run.evidence),
    )
    assessment = amend(folder, record, signers=signers, key=key, require=require_same_audio)
    so_far.discard()
    return assessment


def _each_heard(
    hear: Callable[[_StoredClip], Transcript], clips: Iterable[_StoredClip], *, at_once: int
) -> Generator[Transcript, None, None]:
    """Hears the clips, and yields them in order. The first goes alone, as it loads the models."""
    left = iter(clips)
    yield from map(hear, islice(left, 1 if at_once > 1 else None))
    with ThreadPoolExecutor(at_once) as pool:
        yield from pool.map(hear, left)  # closing this cancels those that have not begun


def clip_line(done: int, total: int, transcript: Transcript) -> str:
    """A line of progress for a clip that has been heard."""
    kinds = ", ".join(dict.fromkeys(finding.kind for finding in word_findings(transcript)))
    words = f"needs listening ({kinds})" if kinds else "no flag on its words"
    return f"{done}/{total} {transcript.case_id}: {words}"


def _clips(evidence: Evidence) -> list[_StoredClip]:
    """The run's successful cases that have audio, and its kept samples. Raises if there are none."""
    kept = [_StoredClip(case, row, row.canonical_audio) for case, row in evidence.sample_clips() if row.canonical_audio]
    if sizing := evidence.runtime.sizing:
        if sizing.why_unheard or not kept:
            raise CampaignError("`campaign size` transcribes as it searches; this result can be given no transcripts")
        return kept
    cases, run_id = {case.id: case for case in evidence.corpus}, evidence.runtime.run_id
    successes = [row for row in evidence.cases if row.phase == "warm" and not row.failure]
    if not successes:
        raise CampaignError(
            f"no case of {run_id} succeeded, so there is nothing to transcribe; `campaign show` says why"
        )
    clips = [_StoredClip(cases[row.case_id], row, row.canonical_audio) for row in successes if row.canonical_audio]
    if not clips:
        raise CampaignError(f"{run_id} holds codec tokens and no audio; give the arm a codec.decoder, and run it again")
    return clips + kept


def _in_turn(clips: list[_StoredClip], evidence: Evidence, transcripts: list[Transcript]) -> Iterable[_StoredClip]:
    """The clips to hear: all of them, or of a sizing run those that `transcripts` so far leave in doubt."""
    if not (sizing := evidence.runtime.sizing):
        return clips
    by_id = {clip.row.request_id: clip for clip in clips}
    return (by_id[request_id] for request_id in clips_to_hear(sizing, evidence.size_probes, transcripts))


def _recogniser_name(identity: dict[str, Any]) -> str:
    return f"{identity['model']} at {identity['endpoint']}" if "endpoint" in identity else str(identity["model"])


def _read_unchanged(folder: Path, record: FileRecord) -> bytes:
    """A file of the run, which must still have its recorded hash."""
    try:
        content = (folder / record.file).read_bytes()
    except OSError as error:
        raise CampaignError(f"{folder / record.file}: {error.strerror}") from None
    if hashlib.sha256(content).hexdigest() != record.sha256:
        raise CampaignError(f"{folder / record.file} has changed since the run was verified; restore it")
    return content


def _missing_sound(folder: Path, evidence: Evidence) -> list[SoundRow]:
    """Measures the sound of a run that has no measures: an older one, or one that was stopped."""
    if measured_sound(evidence):
        return []
    return measure_run(evidence, LiveFolder(folder), lambda record: _read_unchanged(folder, record))


def _missing_audio_checks(folder: Path, case: Case, row: CaseRow) -> list[Finding]:
    """Makes the audio checks of a case that has none, as in a run of the first release.

    They need the source, as resampling rounds off what was clipped.
    """
    if row.audio_checks or not row.source_audio or not row.sample_rate:
        return []
    body = _read_unchanged(folder, row.source_audio)
    try:
        audio = decode(body, stored_layout(body, row.source_audio.file, row.sample_rate))
    except InvalidAudio as fault:
        message = f"the audio could not be checked: {fault}"
        return [Finding(kind="unchecked_audio", message=message, start_s=0, end_s=row.audio_s)]
    return check_audio(audio.levels, audio.samples / audio.sample_rate, case).findings
