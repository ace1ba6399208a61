"""Peak memory to run, seal, verify, report and collect a soak, by its length. Linux only.

    python benchmarks/long_runs.py [SHORTER LONGER]

The stored soaks are synthesised. A short real run against the simulator is killed just before its seal, and its rows
are replaced by long ones: ten requests and four trace rows a second, with figures that drift and never repeat, and an
event and a line of the server's log for each request. The running supervisor is measured in a real, shorter soak.
"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from report import against, describe_system, table

sys.path.insert(0, str(Path(__file__).absolute().parent.parent / "tests"))

from simulator.driver import Sim, rows_of, wait_until
from simulator.mishaps import trapped

from monitors.sizes import MIB

LENGTHS = (60_000, 600_000)
REAL_SOAK_S = 200  # well within the simulated server's life
MOST_GROWTH = 1.1
REQUESTS_PER_S, TRACE_ROWS_PER_S, MEMORY_ROWS = 10, 4, 600
COMMANDS = {
    "Seal (`recover`)": ["recover"],
    "`verify`": ["verify", "latest"],
    "`report`": ["report", "latest", "--output", "report.html"],
    "`collect --public`": ["collect", "latest", "--public", "--output", "public.zip"],
    "`verify` of that zip": ["verify", "public.zip", "--allow-withheld"],
}
# A child's peak starts at its parent's size, so the parent must be a small one.
METER = """
import os, resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_AS, (1_000_000 * 1024,) * 2)
child = subprocess.Popen([sys.executable, "-m", "campaign", *sys.argv[1:]], stdout=2)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    peak_bytes: float  # resident, of the command's largest process
    cpu_s: float  # of them all

    def __str__(self) -> str:
        return f"{self.peak_bytes / MIB:.1f} MiB, {self.cpu_s:.1f} s"


@contextmanager
def simulator() -> Iterator[Sim]:
    with tempfile.TemporaryDirectory() as folder, closing(Sim(folder)) as sim:
        yield sim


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


def long_events(short: list[dict], requests: int) -> Iterator[dict]:
    yield from short[:-1]
    yield from (short[-2] | {"event": "note", "number": number} for number in range(requests))
    yield short[-1]


def lengthen(folder: Path, requests: int) -> None:
    makers = {"load.jsonl": long_load, "resource-trace.jsonl": long_trace, "events.jsonl": long_events}
    for name, longer in makers.items():
        short = rows_of(folder / name)
        with (folder / name).open("w") as file:
            file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in longer(short, requests))
    with (folder / "server.log").open("a") as log:
        log.writelines(f"INFO: request {number} POST /v1/audio/speech 200 OK\n" for number in range(requests))


def cost(sim: Sim, arguments: list[str]) -> Cost:
    meter = sim.spawn([sys.executable, "-c", METER, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    figures, said = meter.communicate()
    if meter.returncode:
        sys.exit(f"campaign {' '.join(arguments)} failed:\n{said.decode(errors='replace')}")
    return Cost(*map(float, figures.split()))


def stored_costs(requests: int) -> list[Cost]:
    with simulator() as sim:
        lengthen(cut_off_soak(sim), requests)
        costs = [cost(sim, arguments) for arguments in COMMANDS.values()]
        assert sim.assessment["load"]["phases"][0]["requests"] == requests
        return costs


def supervisor_sizes() -> Iterator[tuple[int, int]]:
    """The requests made and its resident memory, a tenth of the way through a real soak and at the end."""
    with simulator() as sim:
        arm = sim.arm(load={"soak_s": 2 * REAL_SOAK_S, "soak_concurrency": 4, "warmup_s": 0})
        run = sim.start("run", arm, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        rows = wait_until(lambda: next(sim.runs.glob("*/load.jsonl"), None), "the soak")
        for share in (0.1, 0.9):
            time.sleep(share * REAL_SOAK_S)
            if run.poll() is not None:
                sys.exit(f"the real soak ended early: {sim.assessment['stops']}")
            yield rows.read_bytes().count(b'"due_s"'), psutil.Process(run.pid).memory_info().rss
        run.send_signal(signal.SIGINT)
        run.wait()


def main() -> None:
    shorter, longer = map(int, sys.argv[1:] or LENGTHS)
    pairs = dict(zip(COMMANDS, zip(stored_costs(shorter), stored_costs(longer), strict=True), strict=True))
    ratios = {name: long.peak_bytes / short.peak_bytes for name, (short, long) in pairs.items()}
    title = "Peak resident memory and processor time, one trial each, under `ulimit -v 1000000`"
    header = ["Command", f"{shorter:,} requests", f"{longer:,} requests", "Ratio of memory"]
    print(table(title, header, ([name, *pair, f"{ratios[name]:.2f}"] for name, pair in pairs.items())), flush=True)

    (few, early), (many, late) = supervisor_sizes()
    print(
        f"\nIn a real soak, the supervisor held {early / MIB:.1f} MiB after {few:,} requests",
        f"and {late / MIB:.1f} MiB after {many:,}, a ratio of {late / early:.2f}.",
    )
    print(against(f"no ratio above {MOST_GROWTH}", met=max(*ratios.values(), late / early) <= MOST_GROWTH))
    print(describe_system())


if __name__ == "__main__":
    main()
