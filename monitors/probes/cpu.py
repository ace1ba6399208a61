"""CPU counters of the host and of processes, in seconds since each began. The guard itself never loads this."""

import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import psutil

from monitors.probes.cgroup import locate_cgroup
from monitors.probes.kernel_files import number_after, read_file
from monitors.probes.macos import load_libsystem

TICK_S = 0.01  # both systems count a core's time in hundredths of a second

_TIMES, _IGNORED_SIGNALS = slice(11, 15), 30  # in /proc/PID/stat, after the name
_SIGCHLD_BIT = 1 << 16
_RUSAGE_INFO_V4, _RUSAGE_BYTES = 4, 296
_RUSAGE_OWN_AT, _RUSAGE_CHILDREN_AT = 16, 96  # each is user time, then system time


class CoreTime(NamedTuple):
    used_s: float  # by programs; interrupts are left out, as our own traffic causes them
    stolen_s: float  # by a hypervisor
    total_s: float


class ProcessTime(NamedTuple):
    own_s: float
    reaped_s: float  # of the children that it has waited for
    loses_children: bool = False  # it ignores SIGCHLD, so the time of a child that ends is added to nobody's


class ThreadTime(NamedTuple):
    ran_s: float
    waited_s: float  # ready to run, with no core free
    cores: frozenset[int]  # that it may run on


class Quota(NamedTuple):
    cores: float
    used_s: float  # by everything in that cgroup
    counter: str  # the file that says so, which tells one cgroup from another


class CpuCounters(Protocol):
    """Reads the CPU time of cores, processes and threads."""

    def cores(self) -> dict[int, CoreTime]: ...

    def process(self, pid: int) -> ProcessTime | None:
        """One process's time; None once it is reaped. Raises PermissionError where the system hides it."""

    def threads(self, pids: Iterable[int]) -> dict[int, ThreadTime]:
        """The times of these processes' threads, by thread id. Empty where the system does not say."""

    def own_cores(self) -> frozenset[int]:
        """The cores that this process may run on. Empty where the system does not say."""

    def quota(self, pid: int) -> Quota | None:
        """The tightest limit on that process's cgroup or a parent of it."""


def cpu_counters() -> CpuCounters:
    return MacCounters() if sys.platform == "darwin" else LinuxCounters()


class LinuxCounters:
    """Counters straight from /proc: psutil numbers cores by position, which is wrong once one is offline."""

    def __init__(self, root: str = "", clock: Callable[[], float] = time.monotonic) -> None:
        self._root, self._clock = root, clock
        self._quotas: dict[int, tuple[float, str] | None] = {}

    def cores(self) -> dict[int, CoreTime]:
        """Each core's time, where use is what went to nothing else.

        Idle time is measured, while use is only sampled at each tick, and a virtual machine can lose most of its ticks.
        """
        found, stat, now_s = {}, read_file(f"{self._root}/proc/stat"), self._clock()
        for line in stat.splitlines():
            if line.startswith(b"cpu") and line[3:4].isdigit():
                name, *counts = line.split()
                ticks = [int(count) for count in counts[:8]]  # user, nice, system, idle, iowait, irq, softirq, steal
                used_s = now_s - sum(ticks[3:]) * TICK_S
                found[int(name[3:])] = CoreTime(used_s, sum(ticks[7:]) * TICK_S, sum(ticks) * TICK_S)
        return found

    def process(self, pid: int) -> ProcessTime | None:
        try:
            fields = read_file(f"{self._root}/proc/{pid}/stat").rpartition(b") ")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        if not fields:
            return None
        user, system, children_user, children_system = map(int, fields[_TIMES])
        loses_children = bool(int(fields[_IGNORED_SIGNALS]) & _SIGCHLD_BIT)
        return ProcessTime((user + system) * TICK_S, (children_user + children_system) * TICK_S, loses_children)

    def threads(self, pids: Iterable[int]) -> dict[int, ThreadTime]:
        found = {}
        for pid in pids:
            with suppress(OSError):
                for thread in map(int, os.listdir(f"{self._root}/proc/{pid}/task")):
                    with suppress(OSError):
                        found[thread] = self._thread(pid, thread)
        return found

    def _thread(self, pid: int, thread: int) -> ThreadTime:
        ran_ns = waited_ns = 0
        with suppress(FileNotFoundError):  # a kernel may be built without it
            ran_ns, waited_ns, _ = map(int, read_file(f"{self._root}/proc/{pid}/task/{thread}/schedstat").split())
        return ThreadTime(ran_ns / 1e9, waited_ns / 1e9, frozenset(os.sched_getaffinity(thread)))

    def own_cores(self) -> frozenset[int]:
        return frozenset(os.sched_getaffinity(0))

    def quota(self, pid: int) -> Quota | None:
        if pid not in self._quotas:
            self._quotas[pid] = self._find_quota(pid)
        if not (found := self._quotas[pid]):
            return None
        cores, usage_file = found
        with suppress(OSError, ValueError):
            text = read_file(usage_file)
            is_v2 = usage_file.endswith("cpu.stat")
            return Quota(cores, number_after(text, b"usage_usec ") / 1e6 if is_v2 else int(text) / 1e9, usage_file)
        return None

    def _find_quota(self, pid: int) -> tuple[float, str] | None:
        """The tightest quota's size in cores, and the file that counts what is used of it."""
        version, folders = locate_cgroup(self._root, "cpu", pid)
        if version == 2:
            limit_files, usage_files = ["cpu.max"], [f"{folder}/cpu.stat" for folder in folders]
        else:
            limit_files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            usage_files = [f"{folder}/cpuacct.usage" for folder in locate_cgroup(self._root, "cpuacct", pid)[1]]
        quotas = []
        for folder, usage_file in zip(folders, usage_files, strict=False):
            with suppress(OSError, ValueError):  # "max" is no limit
                quota_us, period_us = map(int, b" ".join(read_file(f"{folder}/{name}") for name in limit_files).split())
                if quota_us > 0:
                    quotas.append((quota_us / period_us, usage_file))
        return min(quotas, default=None)


class MacCounters:
    """Counters for macOS. Processes come from libSystem, as psutil gives zero for a Mac's reaped children."""

    def __init__(self, library: Any = None) -> None:
        self._library = library or load_libsystem()
        timebase = ctypes.create_string_buffer(8)
        self._library.mach_timebase_info(timebase)
        numerator, denominator = struct.unpack("=II", timebase.raw)
        self._unit_s: float = numerator / denominator / 1e9  # Apple silicon does not count in nanoseconds

    def cores(self) -> dict[int, CoreTime]:
        used = [(times.user + times.nice + times.system, times.idle) for times in psutil.cpu_times(percpu=True)]
        return {core: CoreTime(used_s, 0, used_s + idle_s) for core, (used_s, idle_s) in enumerate(used)}

    def process(self, pid: int) -> ProcessTime | None:
        usage = ctypes.create_string_buffer(_RUSAGE_BYTES)
        if self._library.proc_pid_rusage(pid, _RUSAGE_INFO_V4, usage):
            error = OSError(ctypes.get_errno(), "proc_pid_rusage failed")
            if isinstance(error, ProcessLookupError):
                return None
            raise error
        own, reaped = (sum(struct.unpack_from("=2Q", usage.raw, at)) for at in (_RUSAGE_OWN_AT, _RUSAGE_CHILDREN_AT))
        return ProcessTime(own * self._unit_s, reaped * self._unit_s)

    def threads(self, pids: Iterable[int]) -> dict[int, ThreadTime]:
        return {}

    def own_cores(self) -> frozenset[int]:
        return frozenset()

    def quota(self, pid: int) -> Quota | None:
        return None
