"""Whether a real server passes the default trials, and how long they take beside its warm cases.

    trials.py piper-ljspeech                  the shipped corpus, ten times
    trials.py piper-ljspeech --leak-mib 3     the same server with a planted leak, which must be caught
    trials.py piper-ljspeech --splice-s 0.25  or with overlapping answers that exchange so much speech
    trials.py piper-ljspeech --cache-mib 3    or with a cache of 300 answers, each with so much more; that is no fault
    trials.py kokoro-onnx --cases 12          an even sample of the corpus, for a slow server

Options after `--` go to `campaign run`. Runs are kept in --folder, so a measurement that was cut off can go on.
"""

import argparse
import json
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import HERE, campaign, finish
from report import against, describe_system, spread, table

CONFIGS = HERE.parent / "configs"
MOST_COST = 0.5  # of the time of the 60 warm cases
CHANGES = {"leak-mib": "memory_growth", "splice-s": "overlap", "cache-mib": None}  # and the trial that must catch each


def _arm(folder: Path, name: str, cases: int, changes: list[str]) -> Path:
    lines = (CONFIGS / "corpora" / "warm-60.jsonl").read_text().splitlines(keepends=True)
    sample = (lines[place * len(lines) // cases] for place in range(cases))
    (folder / "corpus.jsonl").write_text("".join(sample))
    text = f'extend = {json.dumps(name)}\ncorpus = "corpus.jsonl"\n'
    if changes:
        altered = ", ".join(map(json.dumps, [str(HERE / "programs" / "altered_piper.py"), *changes]))
        text = (CONFIGS / "arms" / f"{name}.toml").read_text().replace('"warm-60"', '"corpus.jsonl"')
        text = text.replace('"-m", "piper.http_server"', altered)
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


def _report(title: str, runs: list[Path], *, is_whole: bool, fault: str | None) -> str:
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
        notes.append(against("caught in every run", met=counts[fault]["fail"] == len(runs)))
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
    for change in CHANGES:
        parser.add_argument(f"--{change}", dest=change, type=float, default=0, help="for a shipped Piper arm")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "trials")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    given, options = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    changes = [f"--{change}={amount:g}" for change in CHANGES if (amount := getattr(given, change))]
    fault = next((trial for change, trial in CHANGES.items() if getattr(given, change)), None)
    folder = given.folder.absolute() / f"{Path(given.arm).stem}-{given.cases}{''.join(changes)}"
    folder.mkdir(parents=True, exist_ok=True)
    arm = _arm(folder, given.arm, given.cases, changes)
    while len(runs := sorted(path.parent for path in folder.glob("runs/*/assessment.json"))) < given.runs:
        with campaign(folder, "run", arm, *options) as process:
            finish(process)
    title = f"{' '.join([given.arm, *changes])}; {len(runs)} runs of {given.cases} cases"
    print(f"System: {describe_system()}.\n")
    print(_report(title, runs, is_whole=given.cases == 60 and not changes, fault=fault))


if __name__ == "__main__":
    main()
