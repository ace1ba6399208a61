"""The figures of docs/benchmarks.md: how well the flags find errors, and what transcribing costs."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import HERE, WrongExit
from report import against, describe_system, table
from spoken_errors import DATA, Clip, clips_of, hear, read_rows, speak, written_case

from campaign.assessment.blind_test import wilson_interval
from campaign.corpora.corpus import Case
from campaign.evidence.steps import Transcript
from campaign.quality.words.scoring import score
from campaign.speech.checks import Levels, check_audio
from campaign.speech.findings import Finding
from campaign.speech.pace import plausible_duration

# A voice, its clean clips and its lists of errors. The last two rounds came after the rules were frozen.
ROUNDS = (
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


def findings_of(clip: Clip) -> set[Finding]:
    levels = Levels(clip["clipped_fraction"], clip["longest_silence_s"])
    return {*transcript_of(clip).findings, *check_audio(levels, clip["audio_s"], written_case(clip)).findings}


def is_too_short(clip: Clip, kept: float) -> bool:
    return clip["audio_s"] * kept < plausible_duration(written_case(clip).text)[0]


def share(label: str, marks: Sequence[object]) -> list[str]:
    count, total = sum(map(bool, marks)), len(marks)
    low, high = wilson_interval(count, total)
    return [label, f"{count} of {total}", f"{count / total:.1%}", f"{low:.1%} to {high:.1%}"]


def error_rate(clips: list[Clip], kind: str) -> float:
    counts = [getattr(transcript_of(clip), kind) for clip in clips]
    return sum(count.errors for count in counts) / sum(count.length for count in counts)


def flags(voice: str, clean: list[Clip], errors: dict[str, list[Clip]]) -> str:
    twins = {clip["case_id"]: clip for clip in clean}
    alarms = [findings_of(clip) for clip in clean]
    rows = [share("Clean clips flagged", alarms)]
    rows += [
        share(f"`too_short`, were they cut to {kept:.0%}", [is_too_short(c, kept) for c in clean]) for kept in KEPT
    ]
    notes = [
        f"Error rate of the clean clips: {error_rate(clean, 'plain'):.1%} plain,"
        f" {error_rate(clean, 'normalised'):.1%} normalised.",
        against("at most 10% of the clean clips flagged", met=sum(map(bool, alarms)) <= 0.1 * len(clean)),
        *(
            f"- False alarm, {clip['case_id']}: {'; '.join(sorted(finding.message for finding in found))}"
            for clip, found in zip(clean, alarms, strict=True)
            if found
        ),
    ]
    for name, clips in errors.items():
        # The clean clip of the same case, judged by the same critical words.
        anyway = [findings_of(twins[c["case_id"]] | {"critical_words": c.get("critical_words")}) for c in clips]
        found = list(map(findings_of, clips))
        rows.append(share(f"`{name}` errors flagged", found))
        rows.append(share("... for a reason that the clean clip lacks", list(map(set.difference, found, anyway))))
        critical = [each for clip, each in zip(clips, anyway, strict=True) if clip.get("critical_words")]
        unheard = [any(finding.kind == "critical_word" for finding in each) for each in critical]
        rows.append(share("... their critical words, flagged in the clean clip", unheard))
        caught = Counter(clip["kind"] for clip, each in zip(clips, found, strict=True) if each)
        kinds = (f"{kind} {caught[kind]} of {total}" for kind, total in Counter(c["kind"] for c in clips).items())
        notes.append(f"`{name}`, by kind: {', '.join(kinds)}.")
        notes.append(against("95% of them flagged", met=caught.total() >= 0.95 * len(clips)))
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
    return hear(voice, clips_of(name), afresh / f"{voice}-{name}") if afresh else read_rows(recorded(voice, name))


def recorded(voice: str, name: str) -> Path:
    return DATA / f"heard-{voice}-{name}.jsonl"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float


def cost_of(*command: str | Path, home: Path) -> Cost:
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"CAMPAIGN_HOME": str(home)}) as process:
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode:
        raise WrongExit(f"{command} exited with {process.returncode}")
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def speed(folder: Path) -> str:
    """From an empty home, so the one-off conversion counts. So does the download, unless the model is cached."""
    run, home = speak("ljspeech", clips_of("clean"), folder), folder / "home"
    ours = cost_of(sys.executable, "-m", "campaign", "transcribe", run, "--runs-dir", run.parent, home=home)
    rows = read_rows(run / "cases.jsonl")[1:]
    clips = [run / row["canonical_audio"]["file"] for row in rows]
    (model,) = (home / "models").iterdir()
    peer = cost_of(sys.executable, HERE / "programs" / "bare_whisper.py", model, *clips, home=home)
    return table(
        f"{len(clips)} clips, {sum(row['audio_s'] for row in rows):.0f} s of speech",
        ("", "Seconds", "CPU-seconds", "Peak resident MiB"),
        [
            ["`campaign transcribe`", *(f"{figure:.0f}" for figure in ours)],
            ["faster-whisper alone", *(f"{figure:.0f}" for figure in peer)],
            ["Ratio", *(f"{a / b:.2f}x" for a, b in zip(ours, peer, strict=True))],
        ],
        against("under three minutes", met=ours.wall_s < 180),
        against("under 1 GiB", met=ours.peak_mib < 1024),
        f"System: {describe_system()}.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("flags", "speed"))
    parser.add_argument("--afresh", type=Path, metavar="FOLDER", help="flags: speak and hear anew, working in FOLDER")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        with tempfile.TemporaryDirectory() as folder:
            print(speed(Path(folder)))
        return
    afresh = arguments.afresh and arguments.afresh.absolute()
    for voice, clean, names in ROUNDS:
        print(flags(voice, heard(voice, clean, afresh), {name: heard(voice, name, afresh) for name in names}), "\n")
    print(notation())


if __name__ == "__main__":
    main()
