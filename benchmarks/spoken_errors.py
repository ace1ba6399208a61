"""Has Piper speak the shipped corpus, as written or with errors put in, and keeps what the recogniser heard."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import HERE

from campaign.corpora.corpus import Case, read_corpus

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


def speak(voice: str, clips: list[Clip], folder: Path) -> Path:
    """A real run of the voice's arm, shipped or in DATA, unless `folder` already holds one."""
    if not any(folder.glob("runs/*/assessment.json")):
        folder.mkdir(parents=True, exist_ok=True)
        rows = ({"id": str(number), "text": spoken_text(clip), "language": "en"} for number, clip in enumerate(clips))
        (folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
        arm = DATA / f"piper-{voice}.toml"
        base = json.dumps(str(arm) if arm.exists() else f"piper-{voice}")
        (folder / "arm.toml").write_text(f'extend = {base}\ncorpus = "corpus.jsonl"\n')
        _campaign(folder, "run", folder / "arm.toml")
    return max(folder.glob("runs/*/assessment.json")).parent


def hear(voice: str, clips: list[Clip], folder: Path) -> list[Clip]:
    """Carries on from whatever `folder` holds. The recogniser sees no text, so it cannot know of the errors."""
    run = speak(voice, clips, folder)
    if not any(run.glob("steps/*/transcripts.json")):
        _campaign(folder, "transcribe", run)
    return with_what_was_heard(clips, run)


def with_what_was_heard(clips: list[Clip], run: Path) -> list[Clip]:
    transcripts = json.loads(min(run.glob("steps/*/transcripts.json")).read_text())["cases"]
    return [
        clip
        | {"heard": transcript["heard"], "audio_s": round(row["audio_s"], 2)}
        | {level: row["audio_checks"][level] for level in ("clipped_fraction", "longest_silence_s")}
        for clip, row, transcript in zip(clips, read_rows(run / "cases.jsonl")[1:], transcripts, strict=True)
    ]


def _campaign(folder: Path, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", "campaign", *arguments, "--runs-dir", folder / "runs"]
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"CAMPAIGN_HOME": str(folder / "home")})
