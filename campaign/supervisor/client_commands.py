"""Tells a command that makes speech from one that asks a service for it: a client script, or a launched bridge.

A client sleeps while the service works. That alone shows nothing, so there must also be one of two signs: the command
has connected to something outside its tree, or another process works whenever it sleeps and rests in between.
A server has no start-up in its requests, and is taken for a bridge only if it sleeps on a connection for most of one.
"""

import asyncio
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import filterfalse
from typing import NamedTuple

import psutil

from campaign.supervisor.address import ServerAddress
from campaign.supervisor.fingerprint.seen import held_by_lsof
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.plan import Workload
from campaign.supervisor.proxies import cpu_s_of, is_proxy, leading_out, name_of, relays_a_request, tcp_sockets
from campaign.supervisor.socket_facts import paths_connected_to, quiet_s
from monitors import command_runner
from monitors.link import OutsideProcesses
from monitors.probes import process_table
from monitors.probes.kernel_files import read_file

_MAKES_NO_SPEECH = re.compile(  # sockets that libraries open by themselves
    r"pulse/native|pipewire|jack|nscd|sss/|/systemd/(journal|userdb|resolve)|/dev/log|syslog|mDNSResponder|X11-unix"
    r"|wayland|nvidia|cuda"
)
_GPU = re.compile(r"/dev/(nvidia|dri/|kfd|dxg|accel)")
_METAL = re.compile(r"AGXMetal|com\.apple\.metal|\.metallib$")
_PROTOCOL = "system.sockprotoname"
_SHORTEST_PAUSE_S, _PAUSE_IN_LOOKS = 0.002, 10
_NEXT_TO_NO_CORES = 0.1
_WARM_REQUESTS = 3
_TICK_S = 0.01  # of the kernel's clock
_OF_THE_WORK_BEFORE, _OF_THE_WORK_SINCE = 0.1, 0.3
_LEAST_SLEEP_S, _LEAST_WORK_S, _WORKING_CORES = 0.02, 0.01, 0.1
_SETTLE_S, _REST_S, _RESTS, _TIMES_REST = 0.1, 0.2, 5, 3


class Service(NamedTuple):
    words: str
    is_remote: bool = False


class Sleep(NamedTuple):
    """How a command spent one request. Its work is in CPU time, which a busy host does not stretch."""

    wall_s: float
    asleep_s: float
    service: Service | None = None  # the first that it was seen to sleep on
    work_before_s: float = 0  # that moment
    work_since_s: float = 0
    asleep_since_s: float = 0

    @property
    def waited_for_the_service(self) -> bool:
        """An engine that checks for a newer model works afterwards, and one that reports its use has worked before."""
        least_s = _OF_THE_WORK_BEFORE * self.work_before_s if self.service and self.service.is_remote else 0
        return self.asleep_since_s > max(least_s, _OF_THE_WORK_SINCE * self.work_since_s)

    @property
    def only_passed_it_on(self) -> bool:
        return self.asleep_since_s > max(self.wall_s / 2, self.work_since_s)


def workers_during(sleep: Sleep, used_s: Mapping[int, float]) -> dict[int, float]:
    """The other processes that may have worked for it, each with the cores that it used while the command slept."""
    if sleep.asleep_s < _LEAST_SLEEP_S:
        return {}
    least_s = max(_LEAST_WORK_S, _WORKING_CORES * sleep.asleep_s)
    return {pid: cpu_s / sleep.wall_s for pid, cpu_s in used_s.items() if cpu_s >= least_s}


class ClientWatch:
    """Watches the cold request, and three warm ones if that leaves a doubt. A client's engine counts as unmeasured."""

    def __init__(self, server: GuardedServer, warm_cases: int, on_found: Callable[[], None]) -> None:
        """With no `warm_cases`, call `settle` after the cold request."""
        self._server, self._on_found, self._is_a_server = server, on_found, not server.engine.runs_the_command
        # The cold request may download a model. The first warm one repeats its text, so a cache may answer that.
        later = range(2, 2 + _WARM_REQUESTS)
        positions = [0, *((later[: warm_cases - 1] or [1]) if warm_cases else later)]
        self._container = server.found.processes if server.found and server.found.may_be_a_bridge else None
        self._positions, self._has_relayed = positions if server.place == "ours" or self._container else [], False
        self._sleep, self._has_connected = Sleep(0, 0), False
        self._workers: dict[int, float] | None = {} if self._is_a_server else None  # in every request so far

    @asynccontextmanager
    async def during(self, position: int) -> AsyncIterator[Callable[[], None]]:
        """Holds a request, which calls what it is given when its answer ends. Call `conclude` before the next."""
        ended = threading.Event()
        if position not in self._positions:
            yield ended.set
            return
        if self._container:  # its processes are often another user's, and show only their CPU time and their network
            watching = asyncio.create_task(self._watch_container(self._container, ended))
        else:
            before = await asyncio.to_thread(_cpu_times, self._workers)
            watching = asyncio.create_task(self._watch_tree(before, time.monotonic(), ended))
        try:
            yield ended.set
        finally:
            ended.set()
        await watching

    async def _watch_container(self, container: OutsideProcesses, ended: threading.Event) -> None:
        self._has_relayed = await relays_a_request(asyncio.to_thread(ended.wait), container.pids, is_named=False)

    async def _watch_tree(self, before: Mapping[int, float], began: float, ended: threading.Event) -> None:
        guard_pid = self._server.guard.guard_pid
        self._sleep = await asyncio.to_thread(_watch, guard_pid, began, ended, is_a_server=self._is_a_server)
        after = await asyncio.to_thread(_cpu_times, self._workers)
        self._workers = workers_during(self._sleep, {pid: after[pid] - before.get(pid, 0) for pid in after})

    async def conclude(self, position: int) -> None:
        server, sleep = self._server, self._sleep
        if position not in self._positions or server.is_stopped:
            return
        if self._container:
            self._conclude_of_a_container(self._container, position)
            return
        workers = self._workers = await _those_that_rest(self._workers or {})
        has_waited = sleep.only_passed_it_on if self._is_a_server else sleep.waited_for_the_service
        self._has_connected |= bool(sleep.service)
        server.place = "outside" if has_waited or workers else "ours"  # or the service would make the host look busy
        is_last = position == self._positions[-1]
        if (has_waited and position) or (is_last and (has_waited or workers)):
            server.guard.follow_outside_server(OutsideProcesses(_in_words(sleep.service, workers)))
            self._on_found()
            self._positions = []
        elif not (workers or self._has_connected):
            self._positions = []

    def _conclude_of_a_container(self, container: OutsideProcesses, position: int) -> None:
        """It is a bridge if it passed on every request that was watched."""
        if self._has_relayed and position == self._positions[-1]:
            words = f"{container.words} passes requests on to another server"
            self._server.guard.follow_outside_server(container._replace(words=words, is_a_bridge=True))
            self._on_found()
        if not self._has_relayed or position == self._positions[-1]:
            self._positions = []

    async def settle(self, workload: Workload) -> None:
        """Sends new texts for as long as the cold request has left a doubt."""
        for position in self._positions[1:]:
            if self._positions and not self._server.is_stopped:
                case = workload.fresh.like(workload.cases[0])
                body = workload.bodies.for_case(case)
                async with self.during(position) as on_end:
                    await self._server.speak(body, case.text, timeout_s=workload.timeout_s, on_end=on_end)
                await self.conclude(position)


def _in_words(service: Service | None, workers: Mapping[int, float]) -> str:
    words = f"the command hands its work to {service.words if service else 'a service'}"
    if (service and service.is_remote) or not (pids := [pid for pid in workers if not is_proxy(pid)]):
        return words
    busiest = max(pids, key=lambda pid: workers[pid])
    return f"{words}, probably {name_of(busiest)} with pid {busiest}"


async def _those_that_rest(workers: dict[int, float]) -> dict[int, float]:
    """A neighbour that works in bursts may fall in step with the requests, so one short pause is not enough."""
    if not workers:
        return {}
    await asyncio.sleep(_SETTLE_S)  # a pool of threads spins for a moment after its work
    before, began = _cpu_times(workers), time.monotonic()
    while workers and time.monotonic() - began < _RESTS * _REST_S:
        await asyncio.sleep(_REST_S)
        rested_s = time.monotonic() - began
        at_rest = {pid: (cpu_s - before.get(pid, 0)) / rested_s for pid, cpu_s in _cpu_times(workers).items()}
        workers = {pid: workers[pid] for pid, cores in at_rest.items() if _TIMES_REST * cores < workers[pid]}
    return workers


def _cpu_times(pids: Collection[int] | None) -> dict[int, float]:
    """Of these processes; or with None, of every program but ourselves, our parents and our descendants."""
    if pids is None:
        table, us = process_table(), psutil.Process()
        kernel = table.descendants([2], (), is_ours=False) if name_of(2) == "kthreadd" else ()
        ours = {us.pid, *(parent.pid for parent in us.parents()), *table.descendants([us.pid], ())}
        pids = set(psutil.pids()).difference(ours, kernel)
    return {pid: cpu_s for pid in pids if (cpu_s := cpu_s_of(pid))}


def _watch(guard_pid: int, began: float, ended: threading.Event, *, is_a_server: bool) -> Sleep:
    """Looks at the guard's tree until the request has ended, with a tenth of a core at most while that is awake."""
    table, service, pause_s = process_table(), None, _SHORTEST_PAUSE_S
    looked_at = sockets_due_at = metal_due_at = time.monotonic()
    first_cpu_s = cpu_s = connected_cpu_s = sum(map(cpu_s_of, table.descendants([guard_pid], ())))
    asleep_s = asleep_since_s = 0.0
    harmless: set[str] = set()
    while not ended.wait(pause_s):
        now, own_s, earlier_cpu_s = time.monotonic(), time.thread_time(), cpu_s
        pids = sorted(table.descendants([guard_pid], ()), reverse=True)
        if service or sys.platform != "linux":
            cpu_s = max(cpu_s, sum(map(cpu_s_of, pids)))
        if sys.platform == "linux":
            is_asleep = not any(map(_is_awake, pids))
        else:  # a Mac calls nearly every process running
            is_asleep = cpu_s - earlier_cpu_s < _NEXT_TO_NO_CORES * (now - looked_at)
        pause_s = max(_SHORTEST_PAUSE_S, _PAUSE_IN_LOOKS * (time.thread_time() - own_s))
        if is_asleep and (commands := list(filterfalse(_is_our_runner, pids))):
            if not service and now >= sockets_due_at and not any(map(_holds_a_gpu, commands)):
                cpu_s = connected_cpu_s = sum(map(cpu_s_of, pids))
                service = next(_services_of(commands, harmless, began), None)
                sockets_due_at = now + _PAUSE_IN_LOOKS * (time.thread_time() - own_s)
            if service and sys.platform == "darwin" and now >= metal_due_at:  # asking is too slow to come first
                if any(map(_holds_metal, commands)):
                    return Sleep(now - began, 0)
                metal_due_at = now + _PAUSE_IN_LOOKS * (time.monotonic() - now)
            asleep_s += now - looked_at
            asleep_since_s += now - looked_at if service else 0
        elif not is_a_server:  # which always has sockets, and may wake for every chunk
            sockets_due_at = now
        looked_at = now
    cpu_s = max(cpu_s, sum(map(cpu_s_of, table.descendants([guard_pid], ()))))
    work_s = (connected_cpu_s - first_cpu_s, cpu_s - connected_cpu_s)
    return Sleep(time.monotonic() - began, asleep_s, service, *work_s, asleep_since_s)


def _is_our_runner(pid: int) -> bool:
    with suppress(psutil.Error):
        return command_runner.__name__ in psutil.Process(pid).cmdline()
    return False


def _is_awake(pid: int) -> bool:
    """Whether any of its threads runs, or waits for a core or a disk."""
    try:
        stats = (read_file(f"/proc/{pid}/task/{thread}/stat") for thread in os.listdir(f"/proc/{pid}/task"))
        return any(stat.rpartition(b") ")[2][:1] in b"RD" for stat in stats)
    except OSError:  # one has just ended
        return True


def _holds_a_gpu(pid: int) -> bool:
    """If so it may sleep on that, whatever it is connected to."""
    with suppress(OSError):
        return any(_GPU.search(os.readlink(entry)) for entry in list(os.scandir(f"/proc/{pid}/fd")))
    return False


def _holds_metal(pid: int) -> bool:
    """The same on a Mac."""
    with suppress(OSError, subprocess.SubprocessError):
        return name_of(pid) != "say" and any(_METAL.search(path) for path, _ in held_by_lsof(pid))
    return False


def _tcp_socket_names(pid: int) -> set[str]:
    """Linux gives these at once, and takes 10 ms to say where they lead. By then a quick service has answered."""
    names = set()
    if sys.platform == "linux":
        with suppress(OSError):
            for each in list(os.scandir(f"/proc/{pid}/fd")):
                if (name := os.readlink(each)).startswith("socket:") and b"TCP" in os.getxattr(each, _PROTOCOL):
                    names.add(name)
    return names


def _services_of(pids: Collection[int], harmless: set[str], began: float) -> Iterator[Service]:
    """What these processes may be waiting for, in a request that `began` then.

    `harmless` gathers the TCP sockets that were seen to lead nowhere, or to be only kept alive.
    """
    for path in paths_connected_to(pids):
        if not _MAKES_NO_SPEECH.search(path):
            yield Service("a service on a Unix socket")  # its folder is private, as is a host's address
    held = {pid: names for pid in pids if (names := _tcp_socket_names(pid))}
    sockets = tcp_sockets(held if sys.platform == "linux" else pids)
    ends = [(each.near, each.far) for each in leading_out(sockets) if each.far]
    for host, port in sorted(far for near, far in ends if quiet_s(near, far) < time.monotonic() - began + _TICK_S):
        is_remote = ServerAddress("", host, port).is_remote
        yield Service("another host" if is_remote else f"a service on port {port}", is_remote)
    has_hung_up = {each.status for each in sockets} == {psutil.CONN_CLOSE_WAIT}
    was_closed = not sockets and any(names - harmless - _tcp_socket_names(pid) for pid, names in held.items())
    if held and (has_hung_up or was_closed):
        yield Service("a service")
    harmless.update(*held.values())
    if "say" in map(name_of, pids):  # it asks through a Mach port
        yield Service("the system's speech service")
