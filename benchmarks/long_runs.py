"""Peak memory and processor time to seal, verify and report a soak, by its length. Linux only.

    python benchmarks/long_runs.py [REQUESTS...]

The soak is synthesised. A short real run against the simulator is killed just before its seal, and its load.jsonl and
trace are replaced by long ones: ten requests and four trace rows a second, with figures that drift and never repeat.
"""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from report import describe_system, table

sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))

from simulator.driver import Sim, rows_of
from simulator.mishaps import trapped

from monitors.sizes import MIB

LENGTHS = (60_000, 600_000)
REQUESTS_PER_S, TRACE_ROWS_PER_S, MEMORY_ROWS = 10, 4, 600
ADDRESS_SPACE_BYTES = 1_000_000 * 1024  # ulimit -v 1000000
COMMANDS = {
    "Seal (`recover`)": ["recover"],
    "`verify`": ["verify", "latest"],
    "`report`": ["report", "latest", "--output", "report.html"],
}


def cut_off_soak(sim: Sim) -> Path:
    arm = sim.arm(load={"soak_s": 1, "warmup_s": 0}, playout={"max_p95_audible_ttfa_ms": 1000, "max_rtf": 2})
    trapped(sim, "SIGKILL", "os.rename", "assessment.json.sig", "run", arm)
    return sim.latest


def long_load(short: list[dict], requests: int) -> Iterator[dict]:
    draw, length_s = random.Random(0), requests / REQUESTS_PER_S
    request = next(row for row in short if row["event"] == "request" and not row["failure"])
    for number in range(requests):
        due_s, first_ms = number / REQUESTS_PER_S, draw.lognormvariate(5, 0.3) * (1 + number / requests)
        stall_ms = draw.expovariate(0.1) if draw.random() < 0.3 else 0.0
        yield request | {
            "due_s": due_s,
            "ended_s": due_s + 0.1,
            "late_ms": draw.expovariate(2),
            "ttfa_ms": first_ms,
            "audible_ttfa_ms": first_ms + draw.random(),
            "playback_start_ms": first_ms + stall_ms,
            "stall_at_ttfa_ms": stall_ms,
            "longest_stall_ms": stall_ms,
            "rtf": draw.uniform(0.1, 0.5),
        }
        if number % max(1, requests // MEMORY_ROWS) == 0:
            yield {"event": "memory", "phase": "soak", "at_s": due_s, "server_memory_bytes": 200 * MIB + number}
    yield short[-1] | {"measured_s": length_s}


def long_trace(short: list[dict], requests: int) -> Iterator[dict]:
    *before, under_load = short[: max(n for n, row in enumerate(short) if row["phase"] == "load") + 1]
    yield from before
    for number in range(requests * TRACE_ROWS_PER_S // REQUESTS_PER_S):
        elapsed_s = under_load["elapsed_seconds"] + number / TRACE_ROWS_PER_S
        yield under_load | {"elapsed_seconds": elapsed_s, "server_memory_bytes": 200 * MIB + number}


def lengthen(folder: Path, requests: int) -> None:
    for name, longer in (("load.jsonl", long_load), ("resource-trace.jsonl", long_trace)):
        short = rows_of(folder / name)
        with (folder / name).open("w") as file:
            file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in longer(short, requests))


def limit_address_space() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))


def cost(sim: Sim, arguments: list[str], *, limited: bool) -> str:
    """The peak resident memory of the command's largest process, and the processor time of them all."""
    quiet, limit = subprocess.DEVNULL, limit_address_space if limited else None
    process = sim.start(*arguments, stdout=quiet, stderr=quiet, preexec_fn=limit)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode:
        return f"**failed** ({process.returncode})"
    return f"{usage.ru_maxrss / 1024:.0f} MiB, {usage.ru_utime + usage.ru_stime:.1f} s"


def measure(sim: Sim, requests: int) -> Iterator[list[str]]:
    lengthen(folder := cut_off_soak(sim), requests)
    ledgers = shutil.copytree(sim.home / "active", sim.folder / "ledgers")
    for limited in (False, True):
        shutil.copytree(ledgers, sim.home / "active", dirs_exist_ok=True)
        for signed in folder.glob("assessment.json*"):
            signed.unlink()
        costs = [cost(sim, arguments, limited=limited) for arguments in COMMANDS.values()]
        yield [f"{requests:,}", "1000000" if limited else "none", *costs]


def main() -> None:
    rows: list[list[str]] = []
    for requests in map(int, sys.argv[1:] or LENGTHS):
        with tempfile.TemporaryDirectory() as folder:
            sim = Sim(folder)
            try:
                rows += measure(sim, requests)
            finally:
                sim.close()
    title = "A synthesised soak: peak memory and processor time"
    print(table(title, ["Requests", "`ulimit -v`", *COMMANDS], rows, describe_system()))


if __name__ == "__main__":
    main()
