"""`qualify` on Piper, side by side with an earlier release's `run` and `transcribe`.

    python benchmarks/qualify.py OLD_CHECKOUT [--rounds 2]

Both sides use this environment's packages, and take turns. An untimed two-case round first converts the models.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from harness import HERE, WrongExit
from report import against, describe_system, spread, table

ARM = "piper-ljspeech"
DECIDED = (0, 6)  # a flag may wait for a listener


def timed(checkout: Path, home: Path, *words: object) -> tuple[float, float]:
    """The seconds, and the CPU-seconds, that a command of this checkout takes."""
    env = os.environ | {"PYTHONPATH": str(checkout), "CAMPAIGN_HOME": str(home)}
    command = [sys.executable, "-P", "-m", "campaign", *map(str, words)]
    began, began_cpu = time.monotonic(), _children_cpu_s()
    ended = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ended.returncode not in DECIDED:
        raise WrongExit(f"{command} exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
    return time.monotonic() - began, _children_cpu_s() - began_cpu


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def before(checkout: Path, folder: Path, *settings: str) -> tuple[float, float]:
    place = ("--runs-dir", tempfile.mkdtemp(dir=folder))
    run = timed(checkout, folder / "old-home", "run", ARM, *place, *settings)
    transcribe = timed(checkout, folder / "old-home", "transcribe", "latest", *place)
    return run[0] + transcribe[0], run[1] + transcribe[1]


def now(checkout: Path, folder: Path, *settings: str) -> tuple[float, float]:
    return timed(checkout, folder / "home", "qualify", ARM, "--runs-dir", tempfile.mkdtemp(dir=folder), *settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--warmed", type=Path, help="a folder to keep the converted models in, for the next time")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds should be at least 1")
    sides = {"`run` and `transcribe`, before": (before, options.old.absolute()), "`qualify`": (now, HERE.parent)}
    costs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.warmed or Path(scratch)
        if not (short := folder / "short.txt").exists():
            short.write_text("The first case.\nAnd then the second.\n")
            for side, checkout in sides.values():
                side(checkout, folder, "--set", f"corpus={short}", "--set", "promotion.min_cases=2")
        for number in range(options.rounds):
            for name, (side, checkout) in list(sides.items())[:: -1 if number % 2 else 1]:
                costs[name].append(side(checkout, folder))
                print(name, *(f"{figure:.1f}" for figure in costs[name][-1]), file=sys.stderr)
    old_s, new_s = (fmean(wall_s for wall_s, _ in rounds) for rounds in costs.values())
    rows = [(name, *(spread(figures, 0) for figures in zip(*rounds, strict=True))) for name, rounds in costs.items()]
    verdict = f"That is {new_s / old_s:.2f}x. {against('1.0x', met=new_s <= old_s)}"
    print(table(describe_system(), ("", "Seconds", "CPU-seconds"), rows, verdict))


if __name__ == "__main__":
    main()
