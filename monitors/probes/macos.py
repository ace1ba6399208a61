"""macOS, through libSystem. psutil will not do: the kernel hands it cached memory figures, and RSS misses Metal."""

import ctypes
import errno
import os
import struct
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from monitors.probes.base import HostReading, ServerReading

_SWAP_USAGE = "=QQQIi"  # total, available, used, page size, encrypted
_MOST_LISTED = 4096
_MOST_ON_THE_HOST = 32_768  # processes
_RUSAGE_INFO_V4 = 4
_RUSAGE_BYTES = 296  # the call takes no length, so a shorter buffer corrupts memory
_RUSAGE_FIGURES_AT = 64
_TASK_VM_INFO = 22
_VM_INFO_WORDS = 38  # of 4 bytes: the record's first revision
_EXTERNAL_AT = 64


def load_libsystem() -> Any:
    """Loads libSystem, with the argument types of the calls that we make."""
    library = ctypes.CDLL("/usr/lib/libSystem.B.dylib", use_errno=True)
    size_pointer = ctypes.POINTER(ctypes.c_size_t)
    library.sysctlbyname.argtypes = [ctypes.c_char_p, ctypes.c_void_p, size_pointer, ctypes.c_void_p, ctypes.c_size_t]
    library.proc_pid_rusage.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p]
    library.proc_listallpids.argtypes = [ctypes.c_void_p, ctypes.c_int]
    library.gethostuuid.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    port, word_pointer = ctypes.c_uint, ctypes.POINTER(ctypes.c_uint)
    library.task_name_for_pid.argtypes = [port, ctypes.c_int, word_pointer]
    library.task_info.argtypes = [port, ctypes.c_uint, ctypes.c_void_p, word_pointer]
    library.mach_port_deallocate.argtypes = [port, port]
    for listing in (library.proc_listchildpids, library.proc_listpgrppids):  # each returns a count of pids
        listing.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int]
    return library


def _sysctl(library: Any, name: str, room: int) -> bytes | None:
    buffer, size = ctypes.create_string_buffer(room), ctypes.c_size_t(room)
    failed = library.sysctlbyname(name.encode(), buffer, ctypes.byref(size), None, 0)
    return None if failed else buffer.raw[: size.value]


def _sysctl_text(library: Any, name: str) -> str | None:
    answer = _sysctl(library, name, 256)
    return answer.rstrip(b"\0").decode(errors="replace") if answer else None


class _Usage(NamedTuple):
    resident: int
    footprint: int
    started: int
    exited: int


def _usage(library: Any, pid: int) -> _Usage | None:
    """The process's use of resources, or None once it has exited. Raises PermissionError for another user's."""
    buffer = ctypes.create_string_buffer(_RUSAGE_BYTES)
    if library.proc_pid_rusage(pid, _RUSAGE_INFO_V4, buffer):
        if (code := ctypes.get_errno()) == errno.ESRCH:
            return None
        raise OSError(code, os.strerror(code))
    usage = _Usage(*struct.unpack_from("=4Q", buffer.raw, _RUSAGE_FIGURES_AT))
    return None if usage.exited else usage  # a zombie still answers


def _mapped_bytes(library: Any, pid: int, usage: _Usage) -> int:
    """The pages of files that a process has in memory, which its footprint leaves out."""
    ours, theirs = library.mach_task_self(), ctypes.c_uint()
    if not library.task_name_for_pid(ours, pid, ctypes.pointer(theirs)):
        record, words = ctypes.create_string_buffer(4 * _VM_INFO_WORDS), ctypes.c_uint(_VM_INFO_WORDS)
        failed = library.task_info(theirs.value, _TASK_VM_INFO, record, ctypes.pointer(words))
        library.mach_port_deallocate(ours, theirs.value)
        if not failed:
            return int(struct.unpack_from("=Q", record.raw, _EXTERNAL_AT)[0])
    return max(0, usage.resident - usage.footprint)  # it will not say; this also counts what it has freed


class MacHost:
    """The `HostProbe` for macOS. Tests give it a fake `library`."""

    def __init__(self, library: Any = None) -> None:
        self._library = library or load_libsystem()
        self._memory_bytes = self._number("hw.memsize", "=Q")

    def _number(self, name: str, layout: str = "=i", field: int = 0) -> int | None:
        size = struct.calcsize(layout)
        answer = _sysctl(self._library, name, size)
        return struct.unpack(layout, answer)[field] if answer and len(answer) == size else None

    def read(self) -> HostReading:
        used = self._number("vm.swapusage", _SWAP_USAGE, 2)
        return HostReading(self._number("kern.memorystatus_level"), used, self._memory_bytes or 0)

    def sources(self) -> dict[str, str]:
        return {
            "free_percentage": "sysctl kern.memorystatus_level (memory in active use counts as free)",
            "swap_used_bytes": "sysctl vm.swapusage",
            "pressure": "sysctl kern.memorystatus_vm_pressure_level",
        }

    def swap_room_bytes(self) -> int | None:
        # The total covers only the swap files made so far, so it says nothing about room.
        return 0 if self._number("vm.swap_enabled") == 0 else None

    def strain(self) -> dict[str, int | None]:
        return {"pressure_level": self._number("kern.memorystatus_vm_pressure_level")}

    def census(self) -> dict[str, int | None]:
        """Adds up the footprints of this user's processes. The kernel will not tell those of other users."""
        pids = (ctypes.c_int * _MOST_ON_THE_HOST)()
        count = self._library.proc_listallpids(pids, ctypes.sizeof(pids))
        footprints = 0
        for pid in pids[: max(0, count)]:
            with suppress(OSError):
                if usage := _usage(self._library, pid):
                    footprints += usage.footprint
        return {"anonymous_bytes": footprints or None, "pool_bytes": self._memory_bytes}

    def asleep_s(self) -> float:
        return time.clock_gettime(time.CLOCK_MONOTONIC_RAW) - time.monotonic()

    def facts(self) -> dict[str, object]:
        return {
            "memory_bytes": self._memory_bytes,
            "swap_total_bytes": self._number("vm.swapusage", _SWAP_USAGE),
            "processor": _sysctl_text(self._library, "machdep.cpu.brand_string"),
        }


class MacProcesses:
    """The `ProcessTable` for macOS. Tests give it a fake `library`."""

    memory_source = "phys_footprint (proc_pid_rusage), with the mapped files of the process that has most (task_info)"

    def __init__(self, library: Any = None) -> None:
        self._library = library or load_libsystem()

    def host_id(self) -> str:
        identity, patience = ctypes.create_string_buffer(16), struct.pack("=qq", 5, 0)
        # A Mac's name changes with its network, so it is only the fallback.
        return os.uname().nodename if self._library.gethostuuid(identity, patience) else identity.raw.hex()

    def boot_id(self) -> str:
        if not (boot := _sysctl_text(self._library, "kern.bootsessionuuid")):
            raise OSError("sysctl kern.bootsessionuuid gave no answer")
        return boot

    def started(self, pid: int) -> int | None:
        try:
            usage = _usage(self._library, pid)
        except PermissionError:  # another user's, which we could not signal either
            return None
        return usage.started if usage else None

    def descendants(self, roots: Collection[int], spared: Collection[int], *, is_ours: bool = True) -> set[int]:
        """Children, and orphans still in a member's process group. The kernel lists both, where psutil reads all."""
        found, waiting, groups = set(roots), list(roots), {os.getpgrp()}
        while waiting:
            pid = waiting.pop()
            kin = self._list(self._library.proc_listchildpids, pid)
            with suppress(OSError):
                if is_ours and (group := os.getpgid(pid)) not in groups:
                    groups.add(group)
                    kin |= self._list(self._library.proc_listpgrppids, group)
            new = kin.difference(found, spared)
            waiting += new
            found |= new
        return found.difference(roots)

    def _list(self, call: Any, number: int) -> set[int]:
        pids = (ctypes.c_int * _MOST_LISTED)()
        return {pid for pid in pids[: max(0, call(number, pids, ctypes.sizeof(pids)))] if pid > 1}

    def private_bytes(self, pids: Collection[int]) -> int | None:
        try:
            return sum(usage.footprint for usage in self._usages(pids).values())
        except OSError:
            return None

    def bytes_filled_by_children(self) -> int | None:
        return None

    def bytes_read(self, pids: Collection[int]) -> int | None:
        return None

    def sharpen(self, since: float) -> bool:
        return True

    def may_have_grown(self) -> bool:
        return True

    def adopt_orphans(self) -> bool:
        return False

    def measure(
        self, pids: Collection[int], limit_bytes: float | None, swap_limit_bytes: float | None = None
    ) -> ServerReading:
        if not (usages := self._usages(pids)):
            return ServerReading()
        # Workers usually map the same files, and nothing tells which pages they share.
        mapped = max(_mapped_bytes(self._library, pid, usage) for pid, usage in usages.items())
        memory = sum(usage.footprint for usage in usages.values()) + mapped
        return ServerReading(sum(usage.resident for usage in usages.values()), memory, None, memory)

    def _usages(self, pids: Collection[int]) -> dict[int, _Usage]:
        return {pid: usage for pid in pids if (usage := _usage(self._library, pid))}
