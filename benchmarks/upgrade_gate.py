"""Measures whether `qualify --baseline` is right about real Piper, with the repeats that it makes by itself.

A round is two gates, in random order: one for a server that is 30% slower, and one for the same server under another
name. Every run but the baseline's first is new. Finished gates are kept, so the same command goes on after a stop.
"""

import argparse
import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from busy_host import CAUGHT_SHARE, CONFIGS, SLOWDOWN, STATUSES, slowed_command
from harness import HERE
from report import against, describe_system, spread, table

from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.custody.verified import read_verified
from campaign.execution.executor import RunStatus, Task, run_one
from campaign.execution.host_wait import SettleTimes
from campaign.execution.local import LocalExecutor
from campaign.studies.qualify.baseline import Baseline
from campaign.studies.qualify.console import SilentConsole
from campaign.studies.qualify.gate import UpgradeGate

MARGIN = 0.1
ARMS = {"baseline": "0", "identical": "0.0", "slower": str(SLOWDOWN)}  # the share of extra time, as it is typed


class Gate(NamedTuple):
    arm: str
    status: str
    reason: str
    pairs: int
    rtf_ratio: float | None
    seconds: float


def _write_arms(folder: Path, cases: int) -> None:
    """On short texts, to save time."""
    rows = (CONFIGS / "corpora" / "warm-60.jsonl").read_text().splitlines(keepends=True)
    shortest = sorted(rows, key=lambda row: len(json.loads(row)["text"]))
    (folder / "corpus.jsonl").write_text("".join(shortest[12 : 12 + cases]))
    for name, share in ARMS.items():
        arm = f'extend = "piper-ljspeech"\ncorpus = "corpus.jsonl"\nserver.command = {slowed_command(share)}\n'
        (folder / f"{name}.toml").write_text(arm)


def _run_once(resolved: ResolvedArm, runs_dir: Path) -> RunStatus:
    task = Task(resolved.name, resolved, resolved.frozen().resolved_tts_configuration_sha256)
    return run_one(LocalExecutor(runs_dir, None, SettleTimes(0, 0)), task, SilentConsole())


def _first_run(folder: Path, name: str) -> tuple[ResolvedArm, Path]:
    resolved = resolve_arm(str(folder / f"{name}.toml"), {}).prepared()
    status = _run_once(replace(resolved, timings_only=True), folder / "runs")
    if not status.folder:
        raise RuntimeError(f"{name} made no run: {status.note}")
    return resolved, status.folder


def _gate(folder: Path, baseline: Baseline, name: str) -> Gate:
    began = time.monotonic()
    resolved, run = _first_run(folder, name)
    candidate = read_verified(run, signers=None, key=None)
    upgrade = UpgradeGate(baseline, resolved, candidate, MARGIN, folder / "runs", None, _run_once).decide()
    (rtf,) = (found for found in upgrade.comparison.configurations[1].against_control or () if found.figure == "rtf")
    return Gate(
        name, upgrade.status, upgrade.reason, len(upgrade.repeat_runs) // 2, rtf.ratio, time.monotonic() - began
    )


def _report(gates: Sequence[Gate], cases: int) -> str:
    identical, slower = ([gate for gate in gates if gate.arm == name] for name in ("identical", "slower"))
    false, caught = (sum(gate.status == "fail" for gate in group) for group in (identical, slower))
    rows = [
        [
            label,
            len(group),
            spread([gate.pairs for gate in group], 0),
            spread([gate.seconds for gate in group], 0),
            spread(ratios, 2) if (ratios := [gate.rtf_ratio for gate in group if gate.rtf_ratio]) else "",
            *(Counter(gate.status for gate in group)[status] for status in STATUSES),
        ]
        for label, group in (("Identical", identical), (f"{SLOWDOWN:.0%} slower", slower))
        if group
    ]
    catches_enough = caught >= CAUGHT_SHARE * max(1, len(slower))
    unexpected = (gate for gate in gates if gate.status != ("fail" if gate.arm == "slower" else "pass"))
    return table(
        f"Piper on {cases} cases; the gate of `qualify --baseline`, at a margin of {MARGIN:.0%}",
        ("Candidate", "Gates", "Pairs of repeats", "Seconds", "RTF ratio", *STATUSES),
        rows,
        f"False regressions: {false} of {len(identical)}. {against('none', met=bool(identical) and not false)}"
        f" Slowdowns caught: {caught} of {len(slower)}. {against('9 in 10', met=catches_enough)}",
        *(f"{gate.arm}, {gate.status}: {gate.reason}" for gate in unexpected),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cases", type=int, default=8, choices=range(6, 49), metavar="6..48")
    parser.add_argument("--minutes", type=float, default=25, help="start no gate after this")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "upgrade-gate", help="for the runs")
    arguments = parser.parse_args()
    deadline, folder = time.monotonic() + 60 * arguments.minutes, arguments.folder.absolute()
    os.environ["CAMPAIGN_HOME"] = str(folder / "home")
    folder.mkdir(parents=True, exist_ok=True)
    _write_arms(folder, arguments.cases)
    baseline = Baseline(_first_run(folder, "baseline")[1], folder / "runs", signers=None, key=None)
    names = [name for n in range(arguments.rounds) for name in random.Random(n).sample(["identical", "slower"], 2)]
    gates = []
    for number, name in enumerate(names):
        if not (result := folder / f"gate-{arguments.cases}-{number}.json").exists():
            if time.monotonic() > deadline:
                break
            result.write_text(json.dumps(gate := _gate(folder, baseline, name)))
            print(f"[{gate.seconds:.0f} s] {name}: {gate.status} after {gate.pairs} pairs", file=sys.stderr)
        gates.append(Gate(*json.loads(result.read_text())))
    print(f"System: {describe_system()}.\n\n{_report(gates, arguments.cases)}")
    if len(gates) < len(names):
        print(f"Out of time after {len(gates)} of {len(names)} gates; run it again to go on.")
        return 1
    print(f"The runs are in {folder}; delete it to measure afresh.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
