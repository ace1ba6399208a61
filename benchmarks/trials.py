"""Whether a real server passes the default trials, and how long they take beside its warm cases.

    trials.py piper-ljspeech                  the shipped corpus, ten times
    trials.py piper-ljspeech --leak-mib 3     the same server with a planted leak, which must be caught
    trials.py piper-ljspeech --splice-s 0.25  or with overlapping answers that exchange so much speech
    trials.py kokoro-onnx --cases 12          an even sample of the corpus, for a slow server

Options after `--` go to `campaign run`. Runs are kept in --folder, so a measurement that was cut off can go on.
"""

import argparse
import json
import math
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from harness import HERE, campaign, finish
from report import against, describe_system, spread, table

CONFIGS = HERE.parent / "configs"
MOST_COST = 0.5  # of the time of the 60 warm cases


class Planted(NamedTuple):
    """A fault in Piper's server, and the trial that must catch it."""

    program: str
    amount: float
    trial: str
    words: str


def _shortened(line: str, share: float) -> str:
    words = (case := json.loads(line))["text"].split(" ")
    return json.dumps(case | {"text": " ".join(words[: math.ceil(share * len(words))])}) + "\n"


def _arm(folder: Path, name: str, cases: int, share: float, fault: Planted | None) -> Path:
    lines = (CONFIGS / "corpora" / "warm-60.jsonl").read_text().splitlines(keepends=True)
    sample = (_shortened(lines[place * len(lines) // cases], share) for place in range(cases))
    (folder / "corpus.jsonl").write_text("".join(sample))
    text = f'extend = {json.dumps(name)}\ncorpus = "corpus.jsonl"\n'
    if fault:
        faulty = f'{json.dumps(str(HERE / "programs" / fault.program))}, "{fault.amount}"'
        text = (CONFIGS / "arms" / f"{name}.toml").read_text().replace('"warm-60"', '"corpus.jsonl"')
        text = text.replace('"-m", "piper.http_server"', faulty)
    (folder / "arm.toml").write_text(text)
    return folder / "arm.toml"


def _cost(run: Path) -> float:
    """The time of the trials over that of the warm cases, each with our own work between its requests."""
    began: dict[str, datetime] = {}
    for row in map(json.loads, (run / "events.jsonl").read_text().splitlines()):
        began.setdefault(row.get("phase") or row["event"], datetime.fromisoformat(row["at"]))
    rows = map(json.loads, (run / "trials.jsonl").read_text().splitlines())
    return (
        sum(row["elapsed_s"] for row in rows if row["event"] == "end")
        / (began["trial"] - began["warm"]).total_seconds()
    )


def _report(title: str, runs: list[Path], *, is_whole: bool, fault: Planted | None) -> str:
    assessments: list[Any] = [json.loads((run / "assessment.json").read_text()) for run in runs]
    trials = [assessment["trials"] for assessment in assessments]
    counts = {name: Counter(each[name]["status"] for each in trials) for name in trials[0]}
    rows = [(name, count["pass"], count["fail"], count["not_run"]) for name, count in counts.items()]
    growth = [each["memory_growth"]["figures"] for each in trials if each["memory_growth"]["figures"]]
    costs = [_cost(run) for run in runs]
    notes = [
        f"The trials took {spread(costs, 2)} of the warm cases' time.",
        f"The leak trial ended after {spread([each['requests'] for each in growth], 0)} requests in all, and found"
        f" {spread([each['bytes_per_request'] / 2**20 for each in growth], 2)} MiB a request.",
        f"The host was busy in {sum(bool(each['host_contention']['busy']) for each in assessments)} of the runs.",
    ]
    if fault:
        notes.append(against("caught in every run", met=counts[fault.trial]["fail"] == len(runs)))
    else:
        unpassed = [trial for each in trials for trial in each.values() if trial["status"] in ("fail", "not_run")]
        notes += [against("passed in every run", met=not unpassed), *(trial["message"] for trial in unpassed)]
        notes += [against("half the warm cases' time", met=max(costs) <= MOST_COST)] if is_whole else []
    return table(title, ("Trial", "Passed", "Failed", "Undecided"), [row for row in rows if any(row[1:])], *notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("arm")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--cases", type=int, default=60, choices=range(1, 61), metavar="1..60")
    parser.add_argument("--share", type=float, default=1, help="of each text's words, for a slow host")
    planted = parser.add_mutually_exclusive_group()
    planted.add_argument("--leak-mib", type=float, default=0, help="for a shipped Piper arm")
    planted.add_argument("--splice-s", type=float, default=0, help="likewise")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "trials")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, options = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    fault = None
    if mib := given.leak_mib:
        fault = Planted("leaking_piper.py", mib, "memory_growth", f", keeping {mib:g} MiB a request")
    elif seconds := given.splice_s:
        fault = Planted("splicing_piper.py", seconds, "overlap", f", exchanging {seconds:g} s")
    variant = f"{given.splice_s:g}s" if given.splice_s else f"{given.leak_mib:g}"
    folder = given.folder.absolute() / f"{Path(given.arm).stem}-{given.cases}-{given.share:g}-{variant}"
    folder.mkdir(parents=True, exist_ok=True)
    arm = _arm(folder, given.arm, given.cases, given.share, fault)
    while len(runs := sorted(path.parent for path in folder.glob("runs/*/assessment.json"))) < given.runs:
        with campaign(folder, "run", arm, *options) as process:
            finish(process)
    title = f"{given.arm}{fault.words if fault else ''}; {len(runs)} runs of {given.cases} cases"
    print(f"System: {describe_system()}.\n")
    print(_report(title, runs, is_whole=(given.cases, given.share) == (60, 1), fault=fault))


if __name__ == "__main__":
    main()
