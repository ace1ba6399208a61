"""Linux processes, straight from /proc: psutil's scans cost more with every process on the host."""

import os
import re
import resource
from collections.abc import Collection
from contextlib import suppress

from monitors.probes.base import ServerReading
from monitors.probes.kernel_files import KernelFile, number_after, read_file
from monitors.probes.pss import PAGE_BYTES, Counters, Exact, PssMeter
from monitors.probes.relatives import relatives

_GONE = (FileNotFoundError, ProcessLookupError)
_SIZES = re.compile(rb"\nRssAnon:\s*(\d+) kB\nRssFile:\s*(\d+) kB\nRssShmem:\s*(\d+).*?\nVmSwap:\s*(\d+)", re.DOTALL)
_PR_SET_CHILD_SUBREAPER = 36
_MOST_KEPT_OPEN = 100  # processes; a large tree must not use up the guard's descriptors
_STATE, _MINOR_FAULTS, _MAJOR_FAULTS, _THREADS, _STARTED, _RSS = 0, 7, 9, 17, 19, 21  # in stat, after the name


class LinuxProcesses:
    """The `ProcessTable` for Linux."""

    memory_source = (
        "proportional set size with swapped pages (/proc/PID/smaps_rollup), and between readings a lower bound from "
        "/proc/PID/status; RSS and swap for a process that hides its pages"
    )

    def __init__(self) -> None:
        self._meter = PssMeter(_read_exact)
        self._lists_children = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
        self._loadavg, self._newest_pid = KernelFile("/proc/loadavg"), b""
        self._followed: dict[int, _Followed] = {}

    def host_id(self) -> str:
        machine = b""
        with suppress(OSError):
            machine = read_file("/etc/machine-id").strip()
        return f"{machine.decode(errors='replace')}/{os.uname().nodename}"  # cloned images share a machine id

    def boot_id(self) -> str:
        boot = read_file("/proc/sys/kernel/random/boot_id").decode().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"  # containers share a boot, and not their pids

    def started(self, pid: int) -> int | None:
        stat = _stat(pid)
        return int(stat[_STARTED]) if stat else None

    def descendants(self, roots: Collection[int], spared: Collection[int], *, is_ours: bool = True) -> set[int]:
        if not self._lists_children:
            return relatives(roots, spared, is_ours=is_ours)
        found, waiting = set(roots), list(roots)
        while waiting:
            children = [pid for pid in _children(waiting.pop()) if pid not in found and pid not in spared]
            found.update(children)
            waiting += children
        return found.difference(roots)

    def may_have_grown(self) -> bool:
        before, self._newest_pid = self._newest_pid, self._loadavg.read().split()[-1]
        return before != self._newest_pid

    def adopt_orphans(self) -> bool:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)

    def measure(
        self, pids: Collection[int], limit_bytes: float | None, swap_limit_bytes: float | None = None
    ) -> ServerReading:
        followed: dict[int, _Followed] = {}
        counters = {}
        for pid in pids:
            try:
                process = self._followed.get(pid) or _Followed(pid, keep_open=len(followed) < _MOST_KEPT_OPEN)
                if found := process.counters():
                    followed[pid], counters[pid] = process, found
            except _GONE:
                continue
        self._followed = followed
        return self._meter.measure(counters, limit_bytes, swap_limit_bytes) if counters else ServerReading()

    def private_bytes(self, pids: Collection[int]) -> int | None:
        try:
            counters = [found for pid in pids if (found := _read_counters(pid, _stat(pid)))]
        except (OSError, ValueError):
            return None
        return sum(found.anonymous + found.swapped for found in counters)

    def bytes_filled_by_children(self) -> int | None:
        try:
            written = number_after(read_file("/proc/self/io"), b"wchar:")  # reaping adds a child's count to ours
        except (OSError, ValueError):
            return None
        return written + resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt * PAGE_BYTES

    def bytes_read(self, pids: Collection[int]) -> int | None:
        try:
            counters = [read_file(f"/proc/{pid}/io") for pid in pids]
        except OSError:
            return None
        # The first figure leaves out mapped files, and the second anything that does not come from a disk.
        return sum(max(number_after(text, b"rchar:"), number_after(text, b"read_bytes:")) for text in counters) or None

    def sharpen(self, since: float) -> bool:
        return not self._followed or self._meter.sharpen(since)


class _Followed:
    """One process's counters. Its long `status` is read only when its short `stat` shows that they have moved."""

    def __init__(self, pid: int, *, keep_open: bool) -> None:
        self._pid, path = pid, f"/proc/{pid}/stat"
        self._read_stat = KernelFile(path).read if keep_open else lambda: read_file(path)
        self._activity: tuple[bytes, ...] = ()
        self._counters: Counters | None = None

    def counters(self) -> Counters | None:
        if not (stat := _live_fields(self._read_stat())):
            return None
        activity = (stat[_MINOR_FAULTS], stat[_MAJOR_FAULTS], stat[_RSS])
        if activity != self._activity or stat[_STATE] == b"Z":
            self._activity, self._counters = activity, _read_counters(self._pid, stat)
        return self._counters


def _stat(pid: int) -> list[bytes] | None:
    """The fields of a process's `stat` that follow its name. None once it has exited."""
    try:
        return _live_fields(read_file(f"/proc/{pid}/stat"))
    except _GONE:
        return None


def _live_fields(stat: bytes) -> list[bytes] | None:
    fields = stat.rpartition(b") ")[2].split(None, _RSS + 1)
    exited = not fields or (fields[_STATE] in b"ZX" and int(fields[_THREADS]) <= 1)  # a zombie's threads may live on
    return None if exited else fields


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(*_GONE, PermissionError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(*_GONE):
                children += map(int, read_file(f"/proc/{pid}/task/{thread}/children").split())
    return children


def _memory_folder(pid: int, stat: list[bytes]) -> str:
    """The folder of /proc that shows a process's memory: another thread's, once the main one has exited."""
    threads = set(os.listdir(f"/proc/{pid}/task")) - {str(pid)} if stat[_STATE] == b"Z" else None
    return f"/proc/{pid}/task/{min(threads)}" if threads else f"/proc/{pid}"


def _read_counters(pid: int, stat: list[bytes] | None) -> Counters | None:
    try:
        status = read_file(f"{_memory_folder(pid, stat)}/status") if stat else b""
    except _GONE:
        return None
    if stat is None or b"\nVmRSS:" not in status:  # it is exiting
        return None
    if not (found := _SIZES.search(status)):
        raise ValueError(f"/proc/{pid}/status lacks RssAnon, RssFile, RssShmem or VmSwap")
    anonymous, files, shared, swapped = (int(kib) * 1024 for kib in found.groups())
    return Counters(anonymous, files + shared, swapped, int(stat[_MINOR_FAULTS]) + int(stat[_MAJOR_FAULTS]), shared)


def _read_exact(pid: int) -> Exact | None:
    """Walks one process's pages, which is slow. None if it exits meanwhile."""
    if not (stat := _stat(pid)):
        return None
    if not (before := _read_counters(pid, stat)):
        return None
    try:
        rollup = read_file(f"{_memory_folder(pid, stat)}/smaps_rollup")
        pss, swap_pss, swap = (number_after(rollup, key) * 1024 for key in (b"\nPss:", b"\nSwapPss:", b"\nSwap:"))
    except (OSError, ValueError):  # a set-uid worker hides its pages; RSS errs on the safe side
        pss, swap_pss, swap = before.anonymous + before.mapped, before.swapped, before.swapped
    if not (after := _read_counters(pid, _stat(pid))):
        return None
    return Exact(pss, swap_pss, before, after, shared_swap=max(0, swap - max(before.swapped, after.swapped)))
