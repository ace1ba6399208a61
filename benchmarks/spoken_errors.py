"""Has Piper speak the shipped corpus, as written or with errors put in, and keeps what the two models heard."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from harness import HERE

from campaign.arms.resolve import resolve_arm
from campaign.arms.transcription import Transcription
from campaign.corpora.corpus import Case, read_corpus
from campaign.evidence.steps import Transcript
from campaign.quality.transcription.transcriber import ClipTranscriber, SpokenClip

RATE = 16_000
DATA = HERE / "data"
CASES = {case.id: case for case in read_corpus(HERE.parent / "configs" / "corpora" / "warm-60.jsonl")}
Clip = dict[str, Any]


def read_rows(path: Path) -> list[Clip]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def clips_of(name: str) -> list[Clip]:
    """A name that starts with `clean`, or that of a list of errors."""
    if name.startswith("clean"):
        return [{"kind": "clean", "case_id": case_id} for case_id in CASES]
    return read_rows(DATA / f"errors-{name}.jsonl")


def written_case(clip: Clip) -> Case:
    """What the clip is judged against: always the text without the error."""
    return Case.model_validate(CASES[clip["case_id"]].content() | {"critical_words": clip.get("critical_words")})


def spoken_text(clip: Clip) -> str:
    text = CASES[clip["case_id"]].text
    if clip["kind"] == "clean":
        return text
    if text.count(clip["written"]) != 1 or clip["written"] == clip["spoken"]:
        raise ValueError(f"{clip} should change exactly one place")
    return text.replace(clip["written"], clip["spoken"])


def hear(voice: str, clips: list[Clip], record: Path) -> list[Clip]:
    """Speaks and transcribes the clips that `record` does not hold yet, and adds them to it."""
    from piper import PiperVoice

    arm = DATA / f"piper-{voice}.toml"
    files = resolve_arm(str(arm) if arm.exists() else f"piper-{voice}", {}).with_assets().assets["voice"]
    speaker, transcriber = PiperVoice.load(files.path / min(files.sha256)), ClipTranscriber(Transcription(), print)
    with record.open("a", buffering=1) as file:
        for clip in clips[len(read_rows(record)) :]:
            samples = np.concatenate([chunk.audio_float_array for chunk in speaker.synthesize(spoken_text(clip))])
            samples, wav = soxr.resample(samples, speaker.config.sample_rate, RATE), io.BytesIO()
            soundfile.write(wav, samples.clip(-1, 1), RATE, format="WAV")
            transcript = transcriber.transcript(SpokenClip(written_case(clip), "", wav.getvalue()))
            print(json.dumps(clip | measurements(transcript, len(samples) / RATE)), file=file)
    return read_rows(record)


def measurements(transcript: Transcript, audio_s: float) -> Clip:
    """What the flags are made of. The word times have no part in that."""
    alignment = transcript.alignment and transcript.alignment.model_dump() | {"words": []}
    rehearings = [each.model_dump() for each in transcript.rehearings]
    return {"heard": transcript.heard, "audio_s": round(audio_s, 2), "alignment": alignment, "rehearings": rehearings}
