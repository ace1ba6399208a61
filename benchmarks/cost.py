"""What watching costs, far from any limit. All the watchers follow one server at the same time."""

import json
import shutil
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import HERE, campaign, finish, program, resource_gate, run_file, running, subfolder, wait_for, write_arm
from report import against, table
from watchers import EARLYOOM, OURS, POLLER, Limit, running_earlyoom

from monitors.sizes import GIB, MIB

WINDOWS, WINDOW_S, SETTLE_S = 3, 10, 2
SERVER_LIMIT_BYTES = 8 * GIB
CONFIGS = HERE.parent / "configs"


class Usage(NamedTuple):
    at: float
    cpu_s: float
    rss_bytes: int


def measure(folder: Path) -> str:
    idle, busy = subfolder(folder), subfolder(folder)
    gates = {"max_server_memory": str(SERVER_LIMIT_BYTES)}
    idle_arm = write_arm(idle, program("tone_server", "{port}", 1, 2), gates=gates)
    return "\n\n".join(
        [
            _watch("An idle server, asked every 2 s", idle, idle_arm),
            _watch("Piper, speaking without a pause", busy, _endless_piper(busy)),
        ]
    )


def _endless_piper(folder: Path) -> Path:
    cases = [json.loads(line) for line in (CONFIGS / "corpora" / "warm-60.jsonl").read_text().splitlines()]
    rows = (json.dumps(case | {"id": f"{case['id']}-{lap}"}) + "\n" for lap in range(30) for case in cases)
    (folder / "corpus.jsonl").write_text("".join(rows))
    arm = (CONFIGS / "arms" / "piper-ljspeech.toml").read_text().replace('"warm-60"', '"corpus.jsonl"')
    (folder / "arm.toml").write_text(arm.replace("[gates]", f"[gates]\nmax_server_memory = {SERVER_LIMIT_BYTES}"))
    return folder / "arm.toml"


def _watch(title: str, folder: Path, arm: Path) -> str:
    with campaign(folder, "run", arm) as supervisor:
        wait_for(lambda: run_file(folder, "cases.jsonl"))
        (guard,) = psutil.Process(supervisor.pid).children()
        (server,) = guard.children()
        with ExitStack() as peers:
            pids = {OURS: guard.pid} | _start_peers(peers, server.pid, folder)
            time.sleep(SETTLE_S)
            readings = [{name: _usage(pid) for name, pid in pids.items()}]
            for _ in range(WINDOWS):
                time.sleep(WINDOW_S)
                readings.append({name: _usage(pid) for name, pid in pids.items()})
        threads = server.num_threads()
        supervisor.terminate()
        finish(supervisor, status=5)
    usages = {name: [reading[name] for reading in readings] for name in pids}
    rows = [
        (
            name,
            f"{_percent(found[0], found[-1]):.2f}",
            ", ".join(f"{_percent(*pair):.2f}" for pair in pairwise(found)),
            ", ".join(f"{usage.rss_bytes / MIB:.1f}" for usage in found[1:]),
        )
        for name, found in usages.items()
    ]
    ours, gate = usages[OURS], resource_gate(folder)
    last_row = json.loads(wait_for(lambda: run_file(folder, "resource-trace.jsonl")).read_text().splitlines()[-1])
    return table(
        f"{title} (threads: {threads}); swap, free-memory and server-memory gates on, on the host",
        ("Watcher", "% of a core", f"In each {WINDOW_S} s", "Resident MiB after each"),
        rows,
        f"The guard took {gate['samples'] / last_row['elapsed_seconds']:.1f} samples a second;"
        f" the longest gap was {gate['longest_sample_gap_ms']:.0f} ms.\n"
        f"{against('1% of a core', met=_percent(ours[0], ours[-1]) <= 1)}"
        f" {against('20 MiB', met=max(usage.rss_bytes for usage in ours) <= 20 * MIB)}",
    )


def _start_peers(stack: ExitStack, server: int, folder: Path) -> dict[str, int]:
    psrecord = [Path(sys.executable).with_name("psrecord"), server, "--include-children", "--log", folder / "psrecord"]
    peers = {
        POLLER: running(program("poller", server, "server", SERVER_LIMIT_BYTES)),
        "psrecord at 20 Hz": running([*psrecord, "--interval", 0.05]),
    }
    if shutil.which("earlyoom"):
        peers[EARLYOOM] = running_earlyoom(Limit("free", psutil.virtual_memory().total * 15 // 100))
    return {name: stack.enter_context(peer).pid for name, peer in peers.items()}


def _usage(pid: int) -> Usage:
    cpu_clock = ~pid << 3 | 2  # clock_getcpuclockid(3): all threads, in nanoseconds, where /proc counts 10 ms ticks
    return Usage(time.monotonic(), time.clock_gettime(cpu_clock), psutil.Process(pid).memory_info().rss)


def _percent(before: Usage, after: Usage) -> float:
    return 100 * (after.cpu_s - before.cpu_s) / (after.at - before.at)
