"""Each watcher, set to one and the same limit around the allocator."""

import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from harness import Process, campaign, finish, program, running, wait_for_line
from programs.meminfo import meminfo

OURS, POLLER, EARLYOOM = "campaign", "1 Hz poller", "earlyoom"
OURS_FORKED = "campaign, in a newly forked worker"


class Limit(NamedTuple):
    gate: str  # server, free or swap
    bytes: int  # of PSS, of MemAvailable, or of swap in use


Start = Callable[[], None]  # lets the allocator go
Watcher = Callable[[Path, list[str], Limit, Start], None]


def is_swapbox() -> bool:
    return "swapbox=1" in Path("/proc/cmdline").read_text().split()


def ours(folder: Path, allocator: list[str], limit: Limit, start: Start) -> None:
    flags = {"--max-swap-growth": "off", "--min-free-percent": "off"} | {
        "server": {"--max-server-memory": str(limit.bytes)},
        "free": {"--min-free-percent": str(100 * limit.bytes / meminfo(b"MemTotal:")[0])},
        "swap": {"--max-swap-growth": str(limit.bytes)},
    }[limit.gate]
    with campaign(folder, "guard", *(word for pair in flags.items() for word in pair), "--", *allocator) as process:
        start()
        finish(process, status=3)


def ours_with_a_new_worker(folder: Path, allocator: list[str], limit: Limit, start: Start) -> None:
    """Our hard case: the memory is taken by a process that the guard has yet to find."""
    ours(folder, [*allocator, "fork"], limit, start)


def poller(_: Path, allocator: list[str], limit: Limit, start: Start) -> None:
    with running(allocator) as victim, running(program("poller", victim.pid, *limit)) as process:
        wait_for_line(process, "watching")
        start()
        finish(victim, status=-signal.SIGKILL)


def earlyoom(_: Path, allocator: list[str], limit: Limit, start: Start) -> None:
    """Outside swapbox it may not choose a victim, so we kill on its word, which spares it the search for one."""
    with running(allocator) as victim, running_earlyoom(limit, may_kill=is_swapbox()) as process:
        wait_for_line(process, "SIGKILL when")
        start()
        if not is_swapbox():
            wait_for_line(process, "low memory!")
            victim.kill()
        finish(victim, status=-signal.SIGKILL)


def running_earlyoom(limit: Limit, *, may_kill: bool = False) -> AbstractContextManager[Process]:
    """It acts only when memory and swap are both low, so the one that is not the gate is set to be always low."""
    if limit.gate == "swap":
        free_kib = (meminfo(b"SwapTotal:")[0] - limit.bytes) // 1024
        limits = ["-m", "99,99", "-S", f"{free_kib},{free_kib}"]
    else:
        limits = ["-M", f"{limit.bytes // 1024},{limit.bytes // 1024}", "-s", "100,100"]
    return running(["earlyoom", "-r", "0", *limits, *(() if may_kill else ("--dryrun",))])


WATCHERS: dict[str, Watcher] = {OURS: ours, OURS_FORKED: ours_with_a_new_worker, POLLER: poller, EARLYOOM: earlyoom}
