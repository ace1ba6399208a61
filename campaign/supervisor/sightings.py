"""Watches a server's processes through one request: their work, their sleep, and what they are connected to."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple, TypeVar

import psutil

from campaign.supervisor.address import ServerAddress
from campaign.supervisor.fingerprint.seen import held_by_lsof
from campaign.supervisor.proxies import cpu_s_of, leading_out, name_of, tcp_sockets
from campaign.supervisor.socket_facts import paths_connected_to, quiet_s
from monitors.probes import process_table, scripted
from monitors.probes.cpu import TICK_S
from monitors.probes.kernel_files import read_file

_MAKES_NO_SPEECH = re.compile(  # sockets that libraries open by themselves
    r"pulse/native|pipewire|jack|nscd|sss/|/systemd/(journal|userdb|resolve)|/dev/log|syslog|mDNSResponder|X11-unix"
    r"|wayland|nvidia|cuda"
)
_GPU = re.compile(r"/dev/(nvidia|dri/|kfd|dxg|accel)")
_METAL = re.compile(r"AGXMetal|com\.apple\.metal|\.metallib$")
_SHORTEST_LOOK_S, _TIMED_PAUSE_IN_LOOKS = 0.0002, 10
_TABLE_S, _FEW_SOCKETS = 0.01, 8  # Linux takes so long to say where TCP sockets lead, so only a few are hurried
_REAPED_S = 0.02  # by when a command's time has gone to its parent

Answer = TypeVar("Answer")


class Sighting(NamedTuple):
    """How the processes spent one request. Work is in CPU time, which a busy host does not stretch."""

    characters: int = 0
    wall_s: float = 0  # between the readings of work
    work_s: float = 0
    others_s: Mapping[int, float] = {}  # the work of other programs, by pid
    asleep_s: float = 0
    service: str | None = None  # in words, the first that they were seen connected to
    has_opened: bool = False  # a TCP socket besides the request's own, however briefly
    holds_a_gpu: bool = False

    @property
    def has_connected(self) -> bool:
        return bool(self.service or self.has_opened)


async def sight(
    request: Callable[..., Awaitable[Answer]],
    tree: Callable[[], set[int]],
    others: Collection[int] | None,
    *,
    is_timed: bool,
    is_named: bool,
) -> tuple[Answer, Sighting]:
    """Makes a request, which calls `on_end` as its answer ends. With None for `others`, every program is clocked."""

    def clocks() -> tuple[float, dict[int, float]]:
        return sum(map(cpu_s_of, pids := tree())), cpu_times(_strangers(pids) if others is None else others)

    # A connection that it had before may be to a proxy's server, or to a server's database. A name settles that.
    ignored = await asyncio.to_thread(lambda: set(_services_of(tree(), 0) if is_named else ()))
    clocked_at, (own_s, before), ended = time.monotonic(), await asyncio.to_thread(clocks), Future[float]()
    watching = asyncio.create_task(asyncio.to_thread(_watch, tree, ended, ignored, is_timed=is_timed))
    began = time.monotonic()
    try:
        answer = await request(on_end=lambda: ended.set_result(time.monotonic()))
    finally:
        if not ended.done():
            ended.set_result(began)
    await asyncio.sleep(0 if is_timed else _REAPED_S)
    (now_s, after), wall_s, seen = await asyncio.to_thread(clocks), time.monotonic() - clocked_at, await watching
    if sys.platform != "linux":  # a Mac calls nearly every process running
        seen = seen._replace(asleep_s=max(0, ended.result() - began - (now_s - own_s)))
    others_s = {pid: cpu_s - before.get(pid, 0) for pid, cpu_s in after.items()}
    return answer, seen._replace(wall_s=wall_s, work_s=now_s - own_s, others_s=others_s)


def _watch(tree: Callable[[], set[int]], ended: Future[float], ignored: set[str], *, is_timed: bool) -> Sighting:
    """Looks until the request has ended. Looks, and searches, take half a core at most, or a tenth if it is timed."""
    pause_in_looks = _TIMED_PAUSE_IN_LOOKS if is_timed else 1
    search, kept, opened = _Search(ignored, pause_in_looks), _tcp_names_of(tree()), set[str]()
    looked_at, look_s, asleep_s = time.monotonic(), 0.0, 0.0
    with ThreadPoolExecutor(1) as searcher:  # a search may outlast a sleep, which the looks must not miss
        searching, is_hurried = searcher.submit(lambda: None), False
        while not wait([ended], pause_in_looks * max(look_s, _SHORTEST_LOOK_S)).done:
            now, own_s, pids = time.monotonic(), time.thread_time(), tree()
            if new := _tcp_names_of(pids) - kept - opened:
                opened |= new
                is_hurried = 1 < len(opened) <= _FEW_SOCKETS  # the first is the request's own
            may_sleep = sys.platform != "linux" or not any(map(_is_awake, pids))
            asleep_s += now - looked_at if may_sleep else 0
            looked_at, look_s = now, time.thread_time() - own_s
            if may_sleep and searching.done() and not search.is_over and (is_hurried or now >= search.due_at):
                searching.result()  # raises what the last one did
                searching, is_hurried = searcher.submit(search.run, pids, now), False
    searching.result()
    if not is_timed:  # no request is too quick for a connection that is kept alive
        search.find_a_service(tree())
    return Sighting(asleep_s=asleep_s, service=search.service, has_opened=len(opened) > 1, holds_a_gpu=search.has_a_gpu)


class _Search:
    """The slow part of watching one request: what the processes are connected to, and whether they hold a GPU."""

    def __init__(self, ignored: set[str], pause_in_looks: int) -> None:
        self._ignored, self._pause_in_looks = ignored, pause_in_looks
        self._began, self._is_linux = time.monotonic(), sys.platform == "linux"
        self.due_at = self._began + (_TABLE_S if self._is_linux else 0)
        self.service: str | None = None
        self.has_a_gpu = False

    @property
    def is_over(self) -> bool:
        return bool(self.service) and (self._is_linux or self.has_a_gpu)

    def find_a_service(self, pids: set[int]) -> None:
        services = (each for each in _services_of(pids, self._began) if each not in self._ignored)
        self.service = self.service or next(services, None)

    def run(self, pids: set[int], now: float) -> None:
        own_s = time.thread_time()
        self.find_a_service(pids)
        # A Mac is slow to say, so the connection is looked for first.
        holds_one = _holds_metal if self.service and not self._is_linux else _holds_a_gpu
        self.has_a_gpu = self.has_a_gpu or any(map(holds_one, pids))
        took_s = time.thread_time() - own_s if self._is_linux else time.monotonic() - now
        self.due_at = now + (1 + self._pause_in_looks) * took_s


def cpu_times(pids: Collection[int]) -> dict[int, float]:
    return {pid: cpu_s for pid in pids if (cpu_s := cpu_s_of(pid))}


def _strangers(tree: Collection[int]) -> set[int]:
    """Every program but these, ourselves, our parents and our descendants."""
    table, us = process_table(), psutil.Process()
    kernel = table.descendants([2], (), is_ours=False) if name_of(2) == "kthreadd" else ()
    ours = {us.pid, *(parent.pid for parent in us.parents()), *table.descendants([us.pid], ())}
    return set(scripted("pids", psutil.pids)).difference(tree, ours, kernel)


def _services_of(pids: Collection[int], began: float) -> Iterator[str]:
    """What these processes may be waiting for, in a request that `began` then. Paths and addresses are private."""
    if not all(map(_MAKES_NO_SPEECH.search, paths_connected_to(pids))):
        yield "a service on a Unix socket"
    for _, near, far in leading_out(tcp_sockets([pid for pid in pids if _tcp_names(pid) != set()])):
        if far and quiet_s(near, far) < time.monotonic() - began + TICK_S:
            yield "another host" if ServerAddress("", *far).is_remote else f"a service on port {far[1]}"
    if "say" in map(name_of, pids):  # it asks through a Mach port
        yield "the system's speech service"


def _is_awake(pid: int) -> bool:
    """Whether any of its threads runs, or waits for a core or a disk."""
    try:
        stats = (read_file(f"/proc/{pid}/task/{thread}/stat") for thread in os.listdir(f"/proc/{pid}/task"))
        return any(stat.rpartition(b") ")[2][:1] in b"RD" for stat in stats)
    except OSError:  # one has just ended
        return True


def _holds_a_gpu(pid: int) -> bool:
    with suppress(OSError):
        return any(_GPU.search(os.readlink(entry)) for entry in list(os.scandir(f"/proc/{pid}/fd")))
    return False


def _holds_metal(pid: int) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        return name_of(pid) != "say" and any(_METAL.search(path) for path, _ in held_by_lsof(pid))
    return False


def _tcp_names_of(pids: Collection[int]) -> set[str]:
    return {name for pid in pids for name in _tcp_names(pid) or ()}


def _tcp_names(pid: int) -> set[str] | None:
    """Its TCP sockets, which Linux names at once. None where the system does not."""
    if sys.platform == "linux":
        with suppress(OSError):
            names = set()
            for each in list(os.scandir(f"/proc/{pid}/fd")):
                with suppress(FileNotFoundError):
                    name = os.readlink(each)
                    if name.startswith("socket:") and b"TCP" in os.getxattr(each, "system.sockprotoname"):
                        names.add(name)
            return names
    return None
