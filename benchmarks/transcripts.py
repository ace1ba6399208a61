"""The figures of docs/benchmarks.md: how well the flags find errors, and what transcribing costs."""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import soundfile
from harness import HERE, WrongExit
from report import against, describe_system, table
from spoken_errors import CASES, DATA, Clip, clips_of, hear, read_rows, written_case

from campaign.assessment.blind_test import wilson_interval
from campaign.assessment.words import word_findings
from campaign.corpora.corpus import Case
from campaign.evidence.steps import Transcript
from campaign.quality.words.scoring import score
from campaign.speech.pace import plausible_duration

# A voice, its clean clips and its lists of errors. `sixth` and `close` were spoken after the last change of rules.
ROUNDS = (("ljspeech", "clean-fourth", ["fourth", "sixth"]), ("john", "clean-fifth", ["fifth", "close"]))
# These were recorded with the recogniser alone, as it hears where the aligner cannot be fetched.
UNALIGNED_ROUNDS = (
    ("ljspeech", "clean", ["tuning"]),
    ("john", "clean", ["drawn", "held-out"]),
    ("john", "clean-final", ["final"]),
    ("cori", "clean", ["third"]),
)
KEPT = (0.3, 0.4, 0.5, 0.6)  # shares of a clip's duration


def transcript_of(clip: Clip) -> Transcript:
    return _scored(written_case(clip).model_dump_json(), clip["heard"])


@cache  # a clean clip is the twin of many
def _scored(case_json: str, heard: str) -> Transcript:
    return score(Case.model_validate_json(case_json), heard, request_id="", audio_sha256="")


def findings_of(clip: Clip) -> set[str]:
    transcript = transcript_of(clip)
    if clip.get("alignment"):
        measured = {key: clip[key] for key in ("alignment", "rehearings") if key in clip}
        transcript = Transcript.model_validate(transcript.model_dump() | measured | {"findings": []})
    return {finding.message for finding in word_findings(transcript)}


def is_too_short(clip: Clip, kept: float) -> bool:
    return clip["audio_s"] * kept < plausible_duration(written_case(clip).text)[0]


def share(label: str, marks: Sequence[object]) -> list[str]:
    count, total = sum(map(bool, marks)), len(marks)
    low, high = wilson_interval(count, total)
    return [label, f"{count} of {total}", f"{count / total:.1%}", f"{low:.1%} to {high:.1%}"]


def error_rate(clips: list[Clip], kind: str) -> float:
    counts = [getattr(transcript_of(clip), kind) for clip in clips]
    return sum(count.errors for count in counts) / sum(count.length for count in counts)


def alone(clips: list[Clip]) -> list[list[str]]:
    """For clips that were aligned, a row of what the recogniser would have flagged without that."""
    marks = [transcript_of(clip).findings for clip in clips]
    return [share("... by the recogniser alone", marks)] if "alignment" in clips[0] else []


def flags(voice: str, clean: list[Clip], errors: dict[str, list[Clip]]) -> str:
    twins = {clip["case_id"]: clip for clip in clean}
    alarms = [findings_of(clip) for clip in clean]
    rows = [share("Clean clips flagged", alarms), *alone(clean)]
    rows += [
        share(f"`too_short`, were they cut to {kept:.0%}", [is_too_short(c, kept) for c in clean]) for kept in KEPT
    ]
    notes = [
        f"Error rate of the clean clips: {error_rate(clean, 'plain'):.1%} plain,"
        f" {error_rate(clean, 'normalised'):.1%} normalised.",
        against("at most 5% of the clean clips flagged", met=sum(map(bool, alarms)) <= 0.05 * len(clean)),
        *(
            f"- False alarm, {clip['case_id']}: {'; '.join(sorted(found))}"
            for clip, found in zip(clean, alarms, strict=True)
            if found
        ),
    ]
    for name, clips in errors.items():
        anyway = [findings_of(twins[clip["case_id"]]) for clip in clips]
        found = list(map(findings_of, clips))
        rows.append(share(f"`{name}` errors flagged", found))
        rows.append(share("... for a reason that the clean clip lacks", list(map(set.difference, found, anyway))))
        rows += alone(clips)
        rows.append(
            share("... cleared by the aligner", [transcript_of(c).findings and not findings_of(c) for c in clips])
        )
        caught = Counter(clip["kind"] for clip, each in zip(clips, found, strict=True) if each)
        kinds = (f"{kind} {caught[kind]} of {total}" for kind, total in Counter(c["kind"] for c in clips).items())
        notes.append(f"`{name}`, by kind: {', '.join(kinds)}.")
        notes.append(against("98% of them flagged", met=caught.total() >= 0.98 * len(clips)))
        notes += [
            f"- Missed, {clip['case_id']}: {clip['written']!r} spoken as {clip['spoken']!r}, heard {clip['heard']!r}"
            for clip, each in zip(clips, found, strict=True)
            if not each
        ]
    return table(f"piper-{voice}", ("", "Count", "Share", "95% interval"), rows, *notes)


def notation() -> str:
    """Texts with ranges, fractions, amounts, units and dates, each spoken in words: rightly, or with a change."""
    clips = read_rows(recorded("ljspeech", "notation"))
    flagged: dict[bool, list[object]] = {True: [], False: []}
    notes = []
    for clip in clips:
        case = Case(id="a", text=clip["text"], language="en")
        flagged[clip["is_changed"]].append(found := score(case, clip["heard"], request_id="", audio_sha256="").findings)
        if bool(found) != clip["is_changed"]:
            notes.append(f"- {'False alarm' if found else 'Missed'}: {clip['text']!r}, heard {clip['heard'][:80]!r}")
    rows = [share("`notation` errors flagged", flagged[True]), share("Clean clips flagged", flagged[False])]
    return table("Notation, by piper-ljspeech", ("", "Count", "Share", "95% interval"), rows, *notes)


def heard(voice: str, name: str, afresh: Path | None) -> list[Clip]:
    record = recorded(voice, name)
    return hear(voice, clips_of(name), afresh / record.name) if afresh else read_rows(record)


def recorded(voice: str, name: str) -> Path:
    return DATA / f"heard-{voice}-{name}.jsonl"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def cost_of(*command: str | Path, home: Path, output: Path = Path(os.devnull)) -> Cost:
    began, env = time.monotonic(), os.environ | {"CAMPAIGN_HOME": str(home)}
    with output.open("w") as stdout, subprocess.Popen(command, stdout=stdout, env=env) as process:
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode:
        raise WrongExit(f"{command} exited with {process.returncode}")
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def speed(folder: Path) -> str:
    """The one-off conversions count. So does the download, unless the models are cached."""
    campaign, home = (sys.executable, "-m", "campaign"), folder / "home"
    if not any(folder.glob("runs/*/assessment.json")):
        cost_of(*campaign, "run", "piper-ljspeech", "--runs-dir", folder / "runs", home=home)
    for earlier in (home / "models", folder / "copy"):
        shutil.rmtree(earlier, ignore_errors=True)
    run = max(shutil.copytree(folder / "runs", folder / "copy").glob("*/assessment.json")).parent
    ours = cost_of(*campaign, "transcribe", run, "--runs-dir", run.parent, home=home)
    (step,) = run.glob("steps/*/transcripts.json")
    transcripts = json.loads(step.read_text())["cases"]
    by_hash = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in run.rglob("*.wav")}
    clips = [by_hash[transcript["audio_sha256"]] for transcript in transcripts]
    (model,) = (weights.parent for weights in home.glob("models/*/model.bin"))
    peer = cost_of(
        sys.executable, HERE / "programs" / "bare_whisper.py", model, *clips, home=home, output=folder / "peer"
    )
    cases = [transcript for transcript in transcripts if transcript["case_id"] in CASES]  # the trials' clips come last
    peers = [
        case | {"heard": line} for case, line in zip(cases, (folder / "peer").read_text().split("\n"), strict=False)
    ]
    return table(
        f"{len(clips)} clips, {sum(soundfile.info(clip).duration for clip in clips):.0f} s of speech",
        ("", "Seconds", "CPU-seconds", "Peak resident MiB"),
        [
            ["`campaign transcribe`", *(f"{figure:.0f}" for figure in ours)],
            ["faster-whisper alone", *(f"{figure:.0f}" for figure in peer)],
            ["Ratio", *(f"{a / b:.2f}x" for a, b in zip(ours, peer, strict=True))],
        ],
        against("no slower than faster-whisper alone", met=ours.wall_s <= peer.wall_s),
        against("under 1.5 GiB", met=ours.peak_mib < 1536),
        f"Error rate: {error_rate(cases, 'normalised'):.1%}, and {error_rate(peers, 'normalised'):.1%} alone.",
        f"System: {describe_system()}.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("flags", "speed"))
    parser.add_argument("--afresh", type=Path, metavar="FOLDER", help="flags: speak and hear anew, working in FOLDER")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="speed: keep the run in FOLDER, for the next time")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        with tempfile.TemporaryDirectory() as folder:
            print(speed(arguments.keep or Path(folder)))
        return
    if afresh := arguments.afresh:
        afresh.mkdir(parents=True, exist_ok=True)
    for voice, clean, names in ROUNDS:
        print(flags(voice, heard(voice, clean, afresh), {name: heard(voice, name, afresh) for name in names}), "\n")
    for voice, clean, names in () if afresh else UNALIGNED_ROUNDS:
        errors = {name: heard(voice, name, None) for name in names}
        print(flags(f"{voice}, without the aligner", heard(voice, clean, None), errors), "\n")
    print(notation())


if __name__ == "__main__":
    main()
