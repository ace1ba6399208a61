"""How much a runaway takes past the limit before each watcher has stopped it."""

import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from harness import HERE, WrongExit, campaign, finish, program, resource_gate, subfolder, wait_for, write_arm
from programs import allocator
from programs.meminfo import meminfo
from report import against, spread, table
from watchers import EARLYOOM, OURS, OURS_FORKED, POLLER, WATCHERS, Limit, is_swapbox

from monitors.sizes import MIB

HOST_TRIALS, SWAP_TRIALS, REACTION_TRIALS = 10, 4, 20
HEADROOM_BYTES = 512 * MIB
GUEST_RAM_MIB, SWAP_LIMIT_BYTES = 320, 128 * MIB  # small, as the emulated guest is slow to fill
TIMES_LESS_THAN = {POLLER: 30, EARLYOOM: 5}


class Trial(NamedTuple):
    past_mib: float
    late_ms: float
    mib_per_s: float


def on_this_host(folder: Path) -> str:
    if meminfo(b"MemAvailable:")[0] < 2 * allocator.MOST_BYTES:
        return "Overshoot was not measured: it needs 10 GiB of free memory."

    def below_present_free() -> Limit:
        return Limit("free", meminfo(b"MemAvailable:")[0] - HEADROOM_BYTES)

    watchers = [name for name in (OURS, POLLER, EARLYOOM) if name != EARLYOOM or shutil.which("earlyoom")]
    free = _contest(folder, watchers, below_present_free, HOST_TRIALS)
    server = _contest(folder, [OURS, OURS_FORKED, POLLER], lambda: Limit("server", HEADROOM_BYTES), HOST_TRIALS)
    return "\n\n".join(
        [
            _table("`min_free_percent`, set 512 MiB below the free memory, on the host", free, HOST_TRIALS),
            _table("`max_server_memory` of 512 MiB, on the host", server, HOST_TRIALS),
        ]
    )


def in_swapbox(folder: Path) -> str:
    if missing := [name for name in ("qemu-system-x86_64", "busybox", "earlyoom") if not shutil.which(name)]:
        return f"Swap overshoot was not measured: it needs {' and '.join(missing)}."
    options = ["--ram", str(GUEST_RAM_MIB), "--timeout", "600", "--rw", str(folder)]
    command = [sys.executable, __file__, str(folder)]
    subprocess.run([HERE.parent / "tests" / "swapbox", *options, "--", *command], stdout=sys.stderr, check=True)
    found = json.loads((folder / "trials.json").read_text())
    trials = {name: [Trial(*trial) for trial in rows] for name, rows in found.items()}
    title = f"`max_swap_growth` of {SWAP_LIMIT_BYTES // MIB} MiB, in swapbox with {GUEST_RAM_MIB} MiB of RAM"
    return _table(title, trials, SWAP_TRIALS)


def _inside_the_guest(shared: Path) -> None:
    if not is_swapbox():
        raise SystemExit("this part changes swap, so it runs only inside swapbox: use guard.py --only swap")

    def on_empty_swap() -> Limit:
        """So that growth and use are the same figure, for every watcher."""
        for command in ("swapoff", "swapon"):
            subprocess.run(["busybox", command, "/dev/vda"], check=True)
        return Limit("swap", SWAP_LIMIT_BYTES)

    # The guest rereads evicted code over 9p, far more slowly than from any disk, which would count against a watcher.
    Path("/proc/sys/vm/swappiness").write_text("200")
    (scratch := Path("/dev/shm/trials")).mkdir()
    (shared / "trials.json").write_text(
        json.dumps(_contest(scratch, [OURS, POLLER, EARLYOOM], on_empty_swap, SWAP_TRIALS))
    )


def _contest(folder: Path, names: list[str], limit: Callable[[], Limit], rounds: int) -> dict[str, list[Trial]]:
    """Watchers take turns, so that drift hits all alike.

    Each round starts the allocator in another slice of the poller's second, at a random point of it: a few trials then
    cover every phase, where a plain random draw could flatter either side.
    """
    trials: dict[str, list[Trial]] = {name: [] for name in names}
    for number in range(rounds):
        for name in random.sample(names, len(names)):
            place, chosen = subfolder(folder), limit()
            board = allocator.open_board(str(place / "board"))
            start = partial(_start, board, (number + random.random()) / rounds)
            try:
                WATCHERS[name](place, program("allocator", place / "board", *chosen), chosen, start)
                trials[name].append(_read(board))
            except WrongExit as error:  # stopped, but not by the gate: the table shows one trial fewer
                print(error, file=sys.stderr)
    return trials


def _start(board: memoryview, delay_s: float) -> None:
    wait_for(lambda: board[allocator.PID])
    time.sleep(delay_s)
    board[allocator.GO] = 1


def _read(board: memoryview) -> Trial:
    taken, last_ns = board[allocator.TAKEN], board[allocator.TAKEN_NS]
    return Trial(
        past_mib=(taken + allocator.STEP_BYTES - board[allocator.WITHIN]) / MIB,  # it died somewhere in one more step
        late_ms=(last_ns - board[allocator.WITHIN_NS]) / 1e6,
        mib_per_s=taken / MIB / ((last_ns - board[allocator.BEGAN_NS]) / 1e9),
    )


def _table(title: str, trials: dict[str, list[Trial]], rounds: int) -> str:
    means = {name: mean(trial.past_mib for trial in found) for name, found in trials.items()}
    rows = [
        (
            name,
            f"{len(found)} of {rounds}",
            f"{means[name]:.1f}",
            spread([trial.past_mib for trial in found]),
            "" if name == OURS else f"{means[name] / means[OURS]:.1f}x",
            f"{median(trial.mib_per_s for trial in found):.0f}",
        )
        for name, found in trials.items()
    ]
    verdicts = [
        against(f"{times}x less than {name}", met=len(trials[OURS]) == rounds and means[name] >= times * means[OURS])
        for name, times in TIMES_LESS_THAN.items()
        if name in means
    ]
    header = (
        "Watcher",
        "Stopped by the gate",
        "Mean MiB past the limit",
        "Median (range)",
        "Mean against ours",
        "Allocator, MiB/s",
    )
    return table(title, header, rows, " ".join(verdicts))


def reaction(folder: Path) -> str:
    limit = Limit("server", 256 * MIB)
    reported_ms, seen_ms = [], []
    for _ in range(REACTION_TRIALS):
        place = subfolder(folder)
        board = allocator.open_board(str(place / "board"))
        arm = write_arm(place, program("allocator", place / "board", *limit), gates={"max_server_memory": "256MiB"})
        with campaign(place, "run", arm) as process:
            _start(board, random.uniform(0.1, 0.3))
            finish(process, status=3)
        reported_ms.append(resource_gate(place)["breach"]["reaction_ms"])
        seen_ms.append(_read(board).late_ms)
    return table(
        f"`max_server_memory` of 256 MiB, on the host; {REACTION_TRIALS} runs",
        ("Interval", "Median (range), ms"),
        [
            ("Start of the breaching sample to SIGKILL sent, by the guard's clock", spread(reported_ms, 2)),
            ("Last step within the limit to last step alive, by the allocator's clock", spread(seen_ms, 2)),
        ],
        against("10 ms at worst from sample to SIGKILL", met=max(reported_ms) <= 10),
    )


if __name__ == "__main__":
    _inside_the_guest(Path(sys.argv[1]))
