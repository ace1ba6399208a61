"""Measures the guard beside its peers, on Linux, and prints the tables of docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cost
import overshoot
import speed
from report import describe_system

SECTIONS = {
    "overshoot": overshoot.on_this_host,
    "swap": overshoot.in_swapbox,
    "reaction": overshoot.reaction,
    "cost": cost.measure,
    "commands": speed.commands,
    "scale": speed.scale,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    sections = parser.parse_args().only
    if sys.platform != "linux":
        parser.error("the yardsticks read /proc, so this runs on Linux only")
    print(f"System: {describe_system()}.\n", flush=True)
    failed = False
    for name in sections:
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="campaign-bench-") as folder:
            try:
                print(SECTIONS[name](Path(folder)), end="\n\n", flush=True)
            except (OSError, RuntimeError, ValueError, subprocess.SubprocessError) as error:
                print(f"**Section `{name}` failed:** {error}\n", flush=True)
                failed = True
        print(f"[{name}: {time.monotonic() - began:.0f} s]", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
