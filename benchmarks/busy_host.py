"""Measures whether `compare --fail-on-regression 10%` is right about real Piper runs, on a quiet host and a busy one.

A round is four runs: a control, the same again, the same beside CPU hogs, and one that is 30% slower. The last three
are each compared with that round's control, so a round gives two identical pairs and one real slowdown. No run is used
in two rounds. Finished rounds are kept until the last has ended, so the same command goes on after a stop.
"""

import argparse
import json
import os
import random
import shutil
import sys
import time
import tomllib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from harness import HERE, campaign, finish, running
from report import against, describe_system, spread, table

CONFIGS = HERE.parent / "configs"
MARGIN, SLOWDOWN, CAUGHT_SHARE = "10%", 0.3, 0.9
IDLE_CORES, IDLE_PATIENCE_S = 0.1, 60
STATUSES = ("pass", "not_evaluated", "fail")
TIMINGS = ("playback start", "first sound", "real-time factor")


class Hogs(NamedTuple):
    name: str
    share_of_cores: float
    busy_s: float
    idle_s: float


HOGS = (  # the light ones are the hard ones: they slow the server, and are easy to miss
    Hogs("on half the cores", 0.5, 1, 0),
    Hogs("on every core", 1, 1, 0),
    Hogs("on every core, 2 s in 8", 1, 2, 6),
    Hogs("on half the cores, 30 ms in 100", 0.5, 0.03, 0.07),
    Hogs("on half the cores, 10 ms in 100", 0.5, 0.01, 0.09),
)


class Pair(NamedTuple):
    candidate: str  # "again", "slower", or the name of its hogs
    status: str
    regressions: list[str]
    doubts: list[str]  # why it was not evaluated, or why a rise did not count
    control_busy: bool | None
    candidate_busy: bool | None
    rtf_ratio: float
    memory_ratio: float
    host_slowdown: float | None


def slowed_command(share: str) -> str:
    """The shipped arm's command, for a server that takes longer by this share, as TOML."""
    python, _, _, *options = tomllib.loads((CONFIGS / "arms" / "piper-ljspeech.toml").read_text())["server"]["command"]
    return json.dumps([python, str(HERE / "programs" / "slowed_piper.py"), share, *options])


def _write_arms(folder: Path, cases: int) -> None:
    """The shipped arm on an even sample of its corpus, and the same with a slower server."""
    rows = (CONFIGS / "corpora" / "warm-60.jsonl").read_text().splitlines(keepends=True)
    (folder / "corpus.jsonl").write_text("".join(rows[n * len(rows) // cases] for n in range(cases)))
    arm = 'extend = "piper-ljspeech"\ncorpus = "corpus.jsonl"\n'
    (folder / "piper.toml").write_text(arm)
    (folder / "slower.toml").write_text(f"{arm}server.command = {slowed_command(str(SLOWDOWN))}\n")


def _run(folder: Path, arm: str, hogs: Hogs | None = None) -> Path:
    earlier = set(folder.glob("runs/[!.]*"))
    with ExitStack() as beside:
        if hogs:
            for _ in range(max(1, round(hogs.share_of_cores * len(os.sched_getaffinity(0))))):
                beside.enter_context(running([sys.executable, HERE / "programs" / "hog.py", hogs.busy_s, hogs.idle_s]))
        with campaign(folder, "run", folder / f"{arm}.toml", trials=False) as process:
            finish(process)
    (run,) = set(folder.glob("runs/[!.]*")) - earlier
    return run


def _compare(folder: Path, name: str, controls: Sequence[Path], candidates: Sequence[Path], *more: object) -> Pair:
    options = (*(f"--control={control}" for control in controls), "--fail-on-regression", MARGIN, "--json", *more)
    with campaign(folder, "compare", *candidates, *options) as process:
        output, _ = process.communicate()
    if process.returncode not in (0, 1):
        raise RuntimeError(f"compare exited with {process.returncode}:\n{output}")
    comparison: Any = json.JSONDecoder().raw_decode(output, output.index("{\n"))[0]  # its warnings share the pipe
    check, (before, after) = comparison["regression_check"], comparison["configurations"]
    busy = (side["runs"][0]["host_busy"] for side in (before, after))
    ratios = (after["figures"][key] / before["figures"][key] for key in ("rtf", "peak_server_memory_bytes"))
    (slowdown,) = (found["host_slowdown"] for found in after["against_control"] if found["figure"] == "rtf")
    doubts = [*check["unknown"], *(words for words in check["not_judged"] if " rose " in words)]
    return Pair(name, check["status"], check["regressions"], doubts, *busy, *ratios, slowdown)


def _host_goes_idle() -> bool:
    deadline = time.monotonic() + IDLE_PATIENCE_S
    while sum(psutil.cpu_percent(2, percpu=True)) / 100 > IDLE_CORES:
        if time.monotonic() > deadline:
            return False
    return True


def _is_caught(pair: Pair) -> bool:
    return any(timing in words for words in pair.regressions for timing in TIMINGS)


def _plans(number: int) -> list[tuple[str, str, Hogs | None]]:
    """A round's runs in their order: each one's name, arm and hogs."""
    hogs = HOGS[number % len(HOGS)]
    plans = [
        ("control", "piper", None),
        ("again", "piper", None),
        (hogs.name, "piper", hogs),
        ("slower", "slower", None),
    ]
    random.Random(number).shuffle(plans)
    return plans


def _round(folder: Path, number: int, cases: int) -> list[Pair]:
    """A round that was cut off starts afresh, so that no pair straddles the stop."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    _write_arms(folder, cases)
    runs = {name: _run(folder, arm, beside) for name, arm, beside in _plans(number)}
    names = ("again", HOGS[number % len(HOGS)].name, "slower")
    return [_compare(folder, name, [runs["control"]], [runs[name]]) for name in names]


def _with_repeats(home: Path, rounds: int) -> list[Pair]:
    """The runs without hogs again, pooled over two rounds in a row."""
    runs: dict[str, list[Path]] = defaultdict(list)
    with (signers := home / "signers").open("w") as keys:
        for number in range(rounds):
            folder = home / f"round-{number}"
            for (name, _, _), run in zip(_plans(number), sorted(folder.glob("runs/[!.]*")), strict=True):
                runs[name].append(run)
            with campaign(folder, "key") as process:
                keys.write(process.communicate()[0])
    return [
        _compare(home, name, runs["control"][first : first + 2], runs[name][first : first + 2], "--signers", signers)
        for first in range(0, rounds - 1, 2)
        for name in ("again", "slower")
    ]


def _row(label: str, pairs: Sequence[Pair]) -> list[object]:
    statuses = Counter(pair.status for pair in pairs)
    slowdowns = [pair.host_slowdown for pair in pairs if pair.host_slowdown]
    return [
        label,
        len(pairs),
        sum(bool(pair.control_busy or pair.candidate_busy) for pair in pairs),
        spread([pair.rtf_ratio for pair in pairs], 2),
        spread([pair.memory_ratio for pair in pairs], 2),
        spread(slowdowns, 2) if slowdowns else "",
        *(statuses[status] for status in STATUSES),
    ]


def _report(pairs: Sequence[Pair], repeated: Sequence[Pair], cases: int) -> tuple[str, bool]:
    """Also whether both targets were met."""
    labels = {"again": "Identical, no hogs", **{hogs.name: f"Identical, hogs {hogs.name}" for hogs in HOGS}}
    labels["slower"] = f"{SLOWDOWN:.0%} slower, no hogs"
    groups = {label: [pair for pair in pairs if pair.candidate == name] for name, label in labels.items()}
    for name in ("again", "slower"):
        groups[f"{labels[name]}, two runs a side"] = [pair for pair in repeated if pair.candidate == name]
    identical, slower = [pair for pair in pairs if pair.candidate != "slower"], groups[labels["slower"]]
    false = [pair for pair in identical if pair.status == "fail"]
    caught = sum(map(_is_caught, slower))
    catches_enough = caught >= CAUGHT_SHARE * len(slower)
    unpassed = [pair for pair in identical if pair.candidate == "again" and pair.status == "not_evaluated"]
    report = table(
        f"Piper on {cases} cases; `compare --fail-on-regression {MARGIN}`; a round's three pairs share its control",
        ("Candidate", "Pairs", "Called busy", "RTF ratio", "Memory ratio", "Host slowdown", *STATUSES),
        [_row(label, group) for label, group in groups.items() if group],
        f"False regressions: {len(false)} of {len(identical)}. {against('none', met=not false)}"
        f" Slowdowns caught: {caught} of {len(slower)}. {against('9 in 10', met=catches_enough)}",
        *(f"False, {labels[pair.candidate].lower()}: {words}" for pair in false for words in pair.regressions),
        *(f"Not evaluated with no hogs: {'; '.join(pair.doubts)}" for pair in unpassed),
        *(f"Missed: {'; '.join(pair.doubts) or 'no timing rose'}" for pair in slower if not _is_caught(pair)),
    )
    return report, catches_enough and not false


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cases", type=int, default=30, choices=range(6, 61), metavar="6..60")
    parser.add_argument("--minutes", type=float, default=25, help="start no round that is likely to end after this")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "busy-host", help="for the rounds")
    parser.add_argument("--keep", action="store_true", help="leave the runs there at the end")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this runs on Linux only")
    if arguments.rounds < 1:
        parser.error("--rounds must be 1 or more")
    home = arguments.folder.absolute() / f"{arguments.cases}-cases"
    deadline, longest_s = time.monotonic() + 60 * arguments.minutes, 0.0
    pairs: list[Pair] = []
    stop = None
    for number in range(arguments.rounds):
        result = home / f"round-{number}.json"
        if not result.exists():
            if time.monotonic() + longest_s > deadline:
                stop = f"Out of time after {number} of {arguments.rounds} rounds; run it again to go on."
                break
            if not _host_goes_idle():
                stop = f"The host is in use after {number} of {arguments.rounds} rounds; run it again when it is idle."
                break
            began = time.monotonic()
            draft = result.with_suffix(".draft")
            draft.write_text(json.dumps(fresh := _round(result.with_suffix(""), number, arguments.cases)))
            draft.replace(result)
            longest_s = max(longest_s, time.monotonic() - began)
            statuses = "; ".join(f"{pair.candidate}: {pair.status}" for pair in fresh)
            print(f"[round {number + 1}, {time.monotonic() - began:.0f} s] {statuses}", file=sys.stderr)
        pairs += [Pair(*fields) for fields in json.loads(result.read_text())]
    repeated = [] if stop else _with_repeats(home, arguments.rounds)
    report, is_met = _report(pairs, repeated, arguments.cases) if pairs else ("No round has ended.", False)
    print(f"System: {describe_system()}.\n\n{report}")
    if stop:
        print(stop)
    elif is_met and not arguments.keep:
        shutil.rmtree(home)
    else:
        print(f"The runs are in {home}; delete it to measure afresh.")
    return 1 if stop else 0


if __name__ == "__main__":
    sys.exit(main())
