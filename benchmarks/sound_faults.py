"""How many planted faults of sound and voice are flagged and placed, and how many clean clips are flagged.

Each set of clips is served to a real `campaign run`, and then transcribed. Finished runs are kept in the folder, so
the benchmark goes on from where it was stopped. To judge the same clips by changed checks, delete `replays` there.
"""

import argparse
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import damage
import more_damage
import numpy as np
import soundfile
import soxr
import third_damage
from damage import RATE, Damaged, Fault, Samples, Source
from harness import HERE, campaign, finish, program, running, write_arm
from report import against, table
from spoken_errors import written_case
from transcripts import share

from campaign.arms.catalog import find_corpus
from campaign.arms.transcription import Transcription
from campaign.assessment.blind_test import wilson_interval
from campaign.assessment.sound import judge_sound, sound_findings
from campaign.assessment.words import word_findings
from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_evidence
from campaign.evidence.steps import Transcripts
from campaign.quality.acoustic.damage import damage_peaks
from campaign.quality.acoustic.wav2vec2 import Wav2Vec2
from campaign.quality.sound.measure import measure_run
from campaign.quality.transcription.transcriber import ClipTranscriber, SpokenClip
from campaign.quality.words.alignment.readings import ENGLISH

SEED = 21  # this draw has had no part in tuning
KOKORO = ("af_heart", "bf_emma", "am_michael")
ARMS = {
    "ljspeech": "piper-ljspeech",
    "john": "piper-john",
    "cori": HERE / "data" / "piper-cori.toml",
    "espeak": "espeak-ng",
    "espeak-gb": HERE / "data" / "espeak-gb.toml",
}
MORE_KOKORO = ("bf_alice", "bm_daniel", "am_onyx")
ONLY_CLEAN = ("bm_george", "af_bella", "am_puck", "bf_isabella", "am_fenrir", "af_sarah", "am_adam", "af_nicole")
VOICES = (*KOKORO, *MORE_KOKORO, *ONLY_CLEAN, *ARMS)
CASES = {case["id"]: case for case in map(json.loads, find_corpus("warm-60", HERE).read_text().splitlines())}
SMALL_RUN = 12
WITHIN_S = 0.3
REFEREE = "openai/whisper-small"  # it has no part in any flag
Json = dict[str, Any]
Span = tuple[float, float]


class Recipes(NamedTuple):
    title: str
    voices: tuple[str, ...]
    rounds: int  # runs of each voice
    faults: list[tuple[str, Fault]]  # of one run


RECIPES = (
    Recipes("damage.py", KOKORO, 3, [*damage.FAULTS.items()]),
    Recipes("more_damage.py", MORE_KOKORO, 2, 2 * [*more_damage.FAULTS.items()]),
    Recipes("third_damage.py", MORE_KOKORO, 2, 2 * [*third_damage.FAULTS.items()]),
)


class Planted(NamedTuple):
    kind: str
    damaged: Damaged


class Replay(NamedTuple):
    """One run: a voice's clean clips of these cases, but for those that have a fault."""

    name: str
    voice: str
    case_ids: list[str]
    faults: dict[str, Planted]
    reference: str | None = None  # the voice that should speak


def clip_file(folder: Path, voice: str, case_id: str) -> Path:
    return folder / "clean" / voice / f"{case_id}.wav"


def keep_clips(run: Path, folder: Path, voice: str) -> None:
    for row in list(map(json.loads, (run / "cases.jsonl").read_text().splitlines()))[1:]:
        source, target = run / row["source_audio"]["file"], clip_file(folder, voice, row["case_id"])
        target.parent.mkdir(parents=True, exist_ok=True)
        samples = soundfile.read(source, dtype="int16")[0] if source.suffix == ".wav" else np.fromfile(source, "<i2")
        soundfile.write(target, samples, row["sample_rate"])


def speak(folder: Path, voice: str, kokoro: str) -> None:
    if all(clip_file(folder, voice, case_id).exists() for case_id in CASES):
        return
    arm = [ARMS[voice]] if voice in ARMS else [kokoro, "--set", f"request.body.voice={voice}"]
    with campaign(folder / "spoken" / voice, "run", *arm, trials=False) as process:
        finish(process)
    keep_clips(max((folder / "spoken" / voice / "runs").glob("[!.]*")), folder, voice)


def read_clip(folder: Path, voice: str, case_id: str) -> Samples:
    return soundfile.read(clip_file(folder, voice, case_id))[0]


def mixed_runs(folder: Path, recipes: Recipes) -> Iterator[Replay]:
    """24 faults among 60 clips. Every case is clean in at least one run of each voice."""
    for number, voice in enumerate(recipes.voices):
        random = np.random.default_rng([SEED, number])
        order = random.permutation(list(CASES)).tolist() * 2
        strangers = [other for other in recipes.voices if other != voice]
        for turn in range(recipes.rounds):
            faults = {}
            for at, (kind, fault) in enumerate(recipes.faults, turn * len(recipes.faults)):
                clips = ((voice, order[at]), (strangers[turn % 2], order[at]), (voice, order[at + 1]))
                source = Source(*(read_clip(folder, *clip) for clip in clips), random)
                faults[order[at]] = Planted(kind, fault(source))
            yield Replay(f"{Path(recipes.title).stem}-{voice}-{turn + 1}", voice, list(CASES), faults)


def small_run(number: int) -> tuple[list[str], str]:
    """Cases of one sentence or so, and a long one that is not among them."""
    order = np.random.default_rng([SEED, 100 + number]).permutation(list(CASES)).tolist()
    short = [case_id for case_id in order if CASES[case_id]["category"] != "long-form"]
    return short[:SMALL_RUN], next(case_id for case_id in order if case_id not in short)


def faulty_runs(folder: Path) -> Iterator[Replay]:
    """Every clip has the same fault, with the same settings."""
    for number, (kind, fault) in enumerate((damage.RUN_FAULTS | more_damage.RUN_FAULTS).items()):
        voice, (case_ids, other_id) = KOKORO[number % len(KOKORO)], small_run(number)
        other_text, faults = read_clip(folder, voice, other_id), {}
        for case_id in case_ids:
            clip = read_clip(folder, voice, case_id)
            source = Source(clip, clip, other_text, np.random.default_rng([SEED, 200 + number]))
            faults[case_id] = Planted(kind, fault(source))
        yield Replay(f"all-{kind}", voice, case_ids, faults)


def reference_runs() -> Iterator[Replay]:
    """Against one clip of the first voice: itself, another woman's voice and a man's."""
    for voice in KOKORO:
        yield Replay(f"reference-{voice}", voice, small_run(0)[0], {}, reference=KOKORO[0])


def clean_runs() -> Iterator[Replay]:
    for voice in VOICES:
        yield Replay(f"clean-{voice}", voice, list(CASES), {})


def write_replay(folder: Path, replay: Replay, home: Path) -> Path:
    """Writes the clips, and an arm that serves them."""
    home.mkdir(parents=True)
    files = {case_id: clip_file(folder, replay.voice, case_id) for case_id in replay.case_ids}
    for case_id, (kind, damaged) in replay.faults.items():
        files[case_id] = home / f"{kind}.{case_id}.wav"
        soundfile.write(files[case_id], damaged.clip / max(1, abs(damaged.clip).max()), RATE, "PCM_16")
    (home / "index.json").write_text(json.dumps({CASES[key]["text"]: str(file) for key, file in files.items()}))
    (home / "corpus.jsonl").write_text("".join(json.dumps(CASES[case_id]) + "\n" for case_id in files))
    return write_arm(home, program("replay_server", "{port}", home / "index.json"))


def judged(folder: Path, replay: Replay) -> Json:
    """The `independent_quality` of a replay's assessment, after `transcribe`."""
    home = folder / "replays" / replay.name
    if not (kept := home / "quality.json").exists():
        shutil.rmtree(home, ignore_errors=True)
        arguments = [write_replay(folder, replay, home), "--set", f"corpus={home / 'corpus.jsonl'}"]
        if replay.reference:
            arguments += ["--set", f"voice.reference={clip_file(folder, replay.reference, small_run(0)[1])}"]
        with campaign(folder, "run", *arguments, trials=False) as process:
            finish(process)
        run = max((folder / "runs").glob("[!.]*"))
        transcribe = [sys.executable, "-P", HERE / "programs" / "heard_once.py", "transcribe", run]
        with running(["env", f"CAMPAIGN_HOME={folder / 'home'}", *transcribe, "--runs-dir", run.parent]) as process:
            finish(process)
        (home / "run").symlink_to(run)
        kept.write_text(json.dumps(json.loads((run / "assessment.json").read_text())["independent_quality"]))
    return json.loads(kept.read_text())


class Reason(NamedTuple):
    kind: str
    span: Span


def reasons_by_case(quality: Json) -> dict[str, list[Reason]]:
    """From the flagged cases, and from the faults of the whole run."""
    found = {
        case["case_id"]: [Reason(each["kind"], (each["start_s"], each["end_s"])) for each in case["reasons"]]
        for case in quality["flagged_cases"]
        if case["case_id"] in CASES
    }
    for flag in quality["run_flags"]:
        for case_id in flag["case_ids"]:
            found.setdefault(case_id, []).extend(Reason(flag["kind"], span) for span in flag["places"][case_id])
    return found


def is_placed(span: Span, damaged: Damaged) -> bool:
    """Whether a flag reaches no more than 0.3 s outside the fault, and has an edge that close to a change of sound."""
    start, end = (time_s * RATE for time_s in span)
    margin = WITHIN_S * RATE
    is_inside = any(first - margin <= start and end <= last + margin for first, last in damaged.stretches)
    return is_inside and any(abs(edge - moment) <= margin for edge in (start, end) for moment in damaged.moments)


def is_near(span: Span, damaged: Damaged) -> bool:
    """Whether a flag marks under half of the clip and comes within 0.3 s of the fault, or is placed."""
    start, end = (time_s * RATE for time_s in span)
    margin = WITHIN_S * RATE
    touches = start - margin <= max(damaged.moments) and min(damaged.moments) <= end + margin
    return is_placed(span, damaged) or (touches and end - start < len(damaged.clip) / 2)


class Score(NamedTuple):
    kind: str
    clip: str
    flagged: bool
    placed: bool | None  # None for a fault of the whole clip
    near: bool | None


def scores_of(replay: Replay, quality: Json, clean: dict[str, list[Reason]]) -> Iterator[Score]:
    """A reason of a kind that the same clip has when it is clean earns nothing."""
    found = reasons_by_case(quality)
    for case_id, (kind, damaged) in replay.faults.items():
        anyway = {reason.kind for reason in clean.get(case_id, ())}
        spans = [reason.span for reason in found.get(case_id, ()) if reason.kind not in anyway]
        placed, near = (
            any(test(span, damaged) for span in spans) if damaged.moments else None for test in (is_placed, is_near)
        )
        yield Score(kind, f"{replay.name}/{kind}.{case_id}.wav", bool(spans), placed, near)


def counted(marks: list[bool | None]) -> str:
    known = [mark for mark in marks if mark is not None]
    if not known:
        return "no place"
    low, high = wilson_interval(sum(known), len(known))
    return f"{sum(known)} of {len(known)} ({low:.0%} to {high:.0%})"


def mixed_tables(folder: Path) -> str:
    return "\n\n".join(tables_of(folder, recipes) for recipes in RECIPES)


def tables_of(folder: Path, recipes: Recipes) -> str:
    runs = [(replay, judged(folder, replay)) for replay in mixed_runs(folder, recipes)]
    clean: dict[str, dict[str, list[Reason]]] = {voice: {} for voice in recipes.voices}
    for replay, quality in runs:
        found = reasons_by_case(quality)
        for case_id in CASES.keys() - replay.faults.keys():
            clean[replay.voice].setdefault(case_id, found.get(case_id, []))
    scores = [score for replay, quality in runs for score in scores_of(replay, quality, clean[replay.voice])]
    flagged, local = [score.flagged for score in scores], [score for score in scores if score.placed is not None]
    placed = [score.placed for score in local]
    totals = table(
        f"Faults of {recipes.title}, among clean clips",
        ("", "Count", "Share", "95% interval"),
        [
            share("Flagged", flagged),
            share("Placed, of those that have a place", placed),
            share("Placed or near", [score.near for score in local]),
            *(share(f"Clean clips beside them flagged, {voice}", list(clean[voice].values())) for voice in clean),
        ],
        against("95% flagged", met=np.mean(flagged) >= 0.95),
        against("90% placed", met=np.mean(placed) >= 0.9),
        *(f"- Missed: {score.clip}" for score in scores if not score.flagged),
        *(f"- Not placed: {score.clip}" for score in local if score.flagged and not score.placed),
    )
    by_kind = [
        [kind, *(counted([getattr(s, mark) for s in scores if s.kind == kind]) for mark in ("flagged", "placed"))]
        for kind in dict(recipes.faults)
    ]
    return f"{totals}\n\n{table('By kind', ('Kind', 'Flagged', 'Placed'), by_kind)}"


def whole_run_table(folder: Path) -> str:
    rows = []
    for replay in (*faulty_runs(folder), *reference_runs()):
        quality = judged(folder, replay)
        run_flags = ", ".join(f"`{flag['kind']}` in {len(flag['case_ids'])}" for flag in quality["run_flags"])
        rows.append([replay.name, run_flags or "none", len(reasons_by_case(quality)), len(quality["flagged_cases"])])
    return table(f"Runs of {SMALL_RUN} clips", ("Run", "Flags on the run", "Clips flagged", "Clips to hear"), rows)


def sample_rate_table(folder: Path) -> str:
    """Two cases of each voice, labelled with a rate so many times their own. Both must be flagged."""

    def is_flagged(voice: str, times: float) -> bool:
        clips = {key: soundfile.read(clip_file(folder, voice, key), dtype="float32") for key in list(CASES)[::30]}
        played = {key: soxr.resample(clip, rate * times, 16_000) for key, (clip, rate) in clips.items()}
        found = sound_findings({key: damage_peaks(model.hear(clip).damage) for key, clip in played.items()})
        return clips.keys() == {key for key, finding in found if finding.kind == "playback_rate"}

    model, rows = Wav2Vec2(print), []
    for times in (0.5, 16 / 24, 16 / 22.05, 22.05 / 16, 24 / 16, 2):
        passed = [voice for voice in VOICES if not is_flagged(voice, times)]
        rows.append([f"{times:.2f}", f"{len(VOICES) - len(passed)} of {len(VOICES)}", ", ".join(passed)])
    return table("`playback_rate`", ("Times its rate", "Voices flagged", "Not flagged"), rows)


@cache
def referee() -> ClipTranscriber:
    return ClipTranscriber(Transcription(model=REFEREE), print, aligns=False)


def misspoken(run: Path, case_id: str, reasons: list[Reason]) -> str | None:
    """What the referee heard, if every reason is about the words and it too hears a flagged word as another."""
    step = Transcripts.model_validate_json(max(run.glob("steps/*/transcripts.json")).read_text())
    ours = next(each for each in step.cases if each.case_id == case_id)
    if not ours.alignment or len(word_findings(ours)) < len(reasons):
        return None
    wav = (run / "audio" / f"{ours.request_id}.16k.wav").read_bytes()
    if ours.alignment.misreadings and (heard := currency_first(CASES[case_id]["text"], wav)):
        return heard
    flagged = " ".join(
        word.word
        for word in ours.alignment.words
        if any(word.start_s < end_s and start_s < word.end_s for _, (start_s, end_s) in reasons)
    )
    theirs = referee().transcript(SpokenClip(written_case({"case_id": case_id}), ours.request_id, wav))
    unheard = {word for part in theirs.diff if part.op != "equal" for word in part.expected.split()}
    return theirs.heard if unheard.intersection(ENGLISH.normalised(flagged)) else None


def currency_first(text: str, wav: bytes) -> str | None:
    """The text with "dollar" before each amount, if the referee finds that likelier. Left alone, it writes "$"."""
    first, last = (re.sub(r"\$([\d,.]*\d)", order, text) for order in (r"dollar \1", r"\1 dollars"))
    costs = referee().recogniser.cost_of(soundfile.read(io.BytesIO(wav), dtype="float32")[0], first, last)
    return first if costs and costs[0] < costs[1] else None


def reasons_as_streamed(run: Path) -> dict[str, list[Reason]]:
    """What today's checks of the sound find in the run that spoke the clips. Only that run has chunks."""
    with open_bundle(run) as bundle:
        evidence = read_evidence(bundle, {})
        rows = measure_run(evidence, bundle, lambda record: (run / record.file).read_bytes())
    found: dict[str, list[Reason]] = {}
    for case_id, finding in judge_sound(replace(evidence, sound=rows), []):
        found.setdefault(case_id, []).append(Reason(finding.kind, (finding.start_s, finding.end_s)))
    return found


def clean_table(folder: Path) -> str:
    flagged, false, notes = {}, {}, []
    for replay in clean_runs():
        found, run = reasons_by_case(judged(folder, replay)), folder / "replays" / replay.name / "run"
        for case_id, reasons in reasons_as_streamed(max(folder.glob(f"spoken/{replay.voice}/runs/[!.]*"))).items():
            known = {reason.kind for reason in found.setdefault(case_id, [])}
            found[case_id] += [reason for reason in reasons if reason.kind not in known]
        heard = {case_id: misspoken(run, case_id, reasons) for case_id, reasons in found.items()}
        flagged[replay.voice] = [case_id in found for case_id in CASES]
        false[replay.voice] = [case_id in found for case_id in CASES if not heard.get(case_id)]
        notes += [
            f"- {replay.voice}, {case_id}: {', '.join(reason.kind for reason in reasons)}"
            + (f"; the referee heard {heard[case_id]!r}" if heard[case_id] else "")
            for case_id, reasons in found.items()
        ]
    return "\n\n".join(
        [
            rates_table("Undamaged clips flagged", flagged),
            rates_table(f"Without those that {REFEREE} mishears too", false),
            *notes,
        ]
    )


def rates_table(title: str, marks: dict[str, list[bool]]) -> str:
    pooled = [mark for each in marks.values() for mark in each]
    is_met = np.mean(pooled) <= 0.03 and max(map(np.mean, marks.values())) <= 0.05
    rows = [*(share(voice, each) for voice, each in marks.items()), share("All", pooled)]
    return table(title, ("Voice", "Count", "Share", "95% interval"), rows, against("3%, no voice above 5%", met=is_met))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the clips and runs are kept")
    parser.add_argument("--kokoro", default=HERE / "data" / "kokoro-more.toml", metavar="ARM", help="speaks as Kokoro")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    os.environ["CAMPAIGN_HOME"] = str(folder / "home")  # where the referee is converted
    for voice in VOICES:
        speak(folder, voice, arguments.kokoro)
    for make_table in (mixed_tables, whole_run_table, sample_rate_table, clean_table):
        print(make_table(folder), "\n", flush=True)


if __name__ == "__main__":
    main()
