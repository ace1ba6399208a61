"""Has Piper speak the shipped corpus, as written and with errors put in, and keeps what the recogniser heard."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import HERE

from campaign.arms.catalog import find_arm
from campaign.arms.corpus import Case, read_corpus
from campaign.quality.recognisers import LocalWhisper

DATA = HERE / "data"
CASES = {case.id: case for case in read_corpus(HERE.parent / "configs" / "corpora" / "warm-60.jsonl")}
Clip = dict[str, Any]


def read_rows(path: Path) -> list[Clip]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def written_case(clip: Clip) -> Case:
    """What the clip is judged against: always the text without the error."""
    return Case.model_validate(CASES[clip["case_id"]].content() | {"critical_words": clip.get("critical_words")})


def spoken_text(clip: Clip) -> str:
    text = CASES[clip["case_id"]].text
    return text if clip["kind"] == "clean" else text.replace(clip["written"], clip["spoken"])


def speak(voice: str, texts: list[str], folder: Path) -> Path:
    """A real run of the voice's shipped arm on `texts`, unless `folder` already holds one."""
    if not any(folder.glob("runs/*/assessment.json")):
        folder.mkdir(parents=True, exist_ok=True)
        rows = (json.dumps({"id": str(number), "text": text, "language": "en"}) for number, text in enumerate(texts))
        (folder / "corpus.jsonl").write_text("\n".join(rows))
        arm = find_arm(f"piper-{voice}").read_text().replace('"warm-60"', '"corpus.jsonl"')
        (folder / "arm.toml").write_text(arm)
        command = [sys.executable, "-m", "campaign", "run", folder / "arm.toml", "--runs-dir", folder / "runs"]
        subprocess.run(
            command, check=True, capture_output=True, env=os.environ | {"CAMPAIGN_HOME": str(folder / "home")}
        )
    return max(folder.glob("runs/*/assessment.json")).parent


def hear(voice: str, errors: str, folder: Path) -> list[Clip]:
    """Carries on from whatever `folder` holds."""
    clips = [{"kind": "clean", "case_id": case_id} for case_id in CASES]
    clips += read_rows(DATA / f"errors-{errors}.jsonl")
    run, log = speak(voice, list(map(spoken_text, clips)), folder), folder / "heard.jsonl"
    recogniser, rows = LocalWhisper(None, print), read_rows(run / "cases.jsonl")[1:]
    for clip, row in list(zip(clips, rows, strict=True))[len(read_rows(log)) :]:
        heard = recogniser.hear((run / row["canonical_audio"]["file"]).read_bytes(), name="clip", language="en")
        checks = [finding["kind"] for finding in row["audio_checks"]["findings"]]
        with log.open("a") as file:
            file.write(
                json.dumps(clip | {"heard": heard, "audio_s": round(row["audio_s"], 2), "checks": checks}) + "\n"
            )
    return read_rows(log)
