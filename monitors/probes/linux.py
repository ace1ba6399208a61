"""The Linux host: /proc/meminfo, narrowed by any cgroup limit."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress

from monitors.probes.base import CGROUP_SWAP, HostReading
from monitors.probes.cgroup import Cgroups
from monitors.probes.kernel_files import KernelFile, number_after, read_file

# Two patterns, as a search leaps to its first word far faster than `.*?` walks there.
_MEMORY = re.compile(rb"MemTotal: *(\d+).*?MemAvailable: *(\d+)", re.DOTALL)
_SWAP = re.compile(rb"SwapTotal: *(\d+).*?SwapFree: *(\d+)", re.DOTALL)
_REREAD_PAGES = re.compile(rb"\nworkingset_refault(?:_anon|_file)? (\d+)")  # in vmstat, and in a cgroup's memory.stat
_REREAD_PAGES_V1 = re.compile(rb"\ntotal_workingset_refault(?:_anon|_file)? (\d+)")
_ANONYMOUS = re.compile(rb"^(?:anon|total_rss) (\d+)", re.MULTILINE)  # in a cgroup's memory.stat, v2 or v1
_SHARED = re.compile(rb"^(?:total_)?shmem (\d+)", re.MULTILINE)  # likewise; v1's total comes last
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_CLOCK_BOOTTIME = 7  # `time` names it only on Linux, and this module is type-checked on a Mac too


class LinuxHost:
    """The `HostProbe` for Linux. Tests give it a `root` of fake files."""

    def __init__(self, root: str = "") -> None:
        self._root = root
        self._meminfo = KernelFile(f"{root}/proc/meminfo")
        self._memory_bytes, swap_bytes = self._figures(b"MemTotal:", b"SwapTotal:")
        self._cgroups = Cgroups(root, host_bytes=self._memory_bytes)
        # Some containers are shown no swap, and are swapped all the same.
        self._hidden_swap = None if swap_bytes else self._cgroups.swap_counter()
        # Under a limit, the cgroup's stalls are the ones that reach the server, whatever causes them.
        tightest = self._cgroups.tightest
        self._is_confined = bool(tightest and _optional(f"{tightest}/memory.pressure"))
        self._pressure = _reader(f"{tightest}/memory.pressure" if self._is_confined else f"{root}/proc/pressure/memory")

    def _figures(self, *keys: bytes) -> list[int]:
        return _sizes(self._meminfo.read(), *keys)

    def read(self) -> HostReading:
        text = self._meminfo.read()
        memory, swaps = _MEMORY.search(text), _SWAP.search(text)
        if not (memory and swaps):
            raise ValueError("/proc/meminfo lacks MemTotal, MemAvailable, SwapTotal or SwapFree")
        total, available, swap_total, swap_free = int(memory[1]), int(memory[2]), int(swaps[1]), int(swaps[2])
        percent, limit_bytes = 100 * available / total, self._cgroups.limit_bytes
        if limit_bytes:
            percent = min(percent, *(100 * headroom / limit for headroom, limit in self._cgroups.pools()))
        swap = self._hidden_swap.read() if self._hidden_swap and not swap_total else (swap_total - swap_free) * 1024
        return HostReading(round(percent * 10_000) / 10_000, swap, limit_bytes or total * 1024)

    def sources(self) -> dict[str, str]:
        free = "/proc/meminfo MemAvailable / MemTotal"
        if self._cgroups.limit_bytes is not None:
            free = f"the lower of {free} and cgroup v{self._cgroups.version} headroom / limit"
        return {
            "free_percentage": free,
            "swap_used_bytes": CGROUP_SWAP if self._hidden_swap else "/proc/meminfo SwapTotal - SwapFree",
            "pressure": "the cgroup's memory.pressure" if self._is_confined else "/proc/pressure/memory",
            "oom_kills": "/proc/vmstat oom_kill (the whole host)",
        }

    def swap_room_bytes(self) -> int | None:
        if self._hidden_swap and self._hidden_swap.read():
            return min(self._cgroups.swap_rooms(), default=None)
        return min(self._figures(b"SwapFree:") + self._cgroups.swap_rooms())

    def strain(self) -> dict[str, int | None]:
        some, _, full = self._pressure().partition(b"\n")
        vmstat, meminfo = _optional(f"{self._root}/proc/vmstat"), self._meminfo.read()
        stat = _optional(f"{self._cgroups.tightest}/memory.stat") if self._cgroups.tightest else b""
        in_cgroup = _ANONYMOUS.search(stat)
        return {
            "pressure_some_us": number_after(some, b"total=") if some else None,
            "pressure_full_us": number_after(full, b"total=") if full else None,
            "oom_kills": number_after(vmstat, b"\noom_kill ") if b"\noom_kill " in vmstat else None,
            "reread_bytes": _reread_bytes(stat, vmstat),
            "smallest_pool_bytes": self._cgroups.limit_bytes or self._memory_bytes,
            "pool_bytes": self._fullest_pool_bytes(meminfo),
            "anonymous_bytes": self._anonymous_bytes(meminfo),
            "cgroup_anonymous_bytes": int(in_cgroup[1]) if in_cgroup else None,
        }

    def census(self) -> dict[str, int | None]:
        """Shared memory and files in a tmpfs: under a limit the cgroup's, or else the host's."""
        if self._cgroups.tightest:
            counts = _SHARED.findall(_optional(f"{self._cgroups.tightest}/memory.stat"))
            return {"shared_bytes": int(counts[-1]) if counts else None}
        with suppress(OSError, ValueError):
            return {"shared_bytes": self._figures(b"\nShmem:")[0]}
        return {}

    def _fullest_pool_bytes(self, meminfo: bytes) -> int | None:
        """The memory that the free percentage is a share of."""
        with suppress(OSError, ValueError):
            available, total = _sizes(meminfo, b"MemAvailable:", b"MemTotal:")
            pools = [(available, total), *self._cgroups.pools()]
            _, size = min(pools, key=lambda pool: pool[0] / pool[1])
            return size
        return None

    def _anonymous_bytes(self, meminfo: bytes) -> int | None:
        """What all programs hold of their own, in RAM or in swap."""
        with suppress(OSError, ValueError):
            resident, in_both, total, free = _sizes(meminfo, b"AnonPages:", b"SwapCached:", b"SwapTotal:", b"SwapFree:")
            swapped = self._hidden_swap.read() if self._hidden_swap and not total else total - free
            return max(0, resident + swapped - in_both)
        return None

    def asleep_s(self) -> float:
        return time.clock_gettime(_CLOCK_BOOTTIME) - time.monotonic()

    def facts(self) -> dict[str, object]:
        memory, swap = self._figures(b"MemTotal:", b"SwapTotal:")
        swaps = _optional(f"{self._root}/proc/swaps").decode(errors="replace")
        devices = [line.split() for line in swaps.splitlines()[1:]]
        zswap = _optional(f"{self._root}/sys/module/zswap/parameters/enabled").strip()
        return {
            "memory_bytes": memory,
            "swap_total_bytes": swap,
            "swap_devices": ["zram" if "zram" in name else kind for name, kind, *_ in devices],  # paths can be private
            "zswap": zswap == b"Y" if zswap else None,
            "cgroup_version": self._cgroups.version,
            "cgroup_limit_bytes": self._cgroups.limit_bytes,
        }


def _reread_bytes(stat: bytes, vmstat: bytes) -> int | None:
    """Evicted pages that had to be read back: the limited cgroup's where it counts them, or else the host's."""
    counts = _REREAD_PAGES_V1.findall(stat) or _REREAD_PAGES.findall(stat) or _REREAD_PAGES.findall(vmstat)
    return sum(map(int, counts)) * _PAGE_BYTES if counts else None


def _sizes(meminfo: bytes, *keys: bytes) -> list[int]:
    """These figures of /proc/meminfo, in bytes."""
    return [number_after(meminfo, key) * 1024 for key in keys]


def _reader(path: str) -> Callable[[], bytes]:
    """Returns a function that reads this file. One that the kernel lacks, or refuses to read, reads as empty."""
    try:
        file = KernelFile(path)
        file.read()
    except OSError:
        return bytes
    return file.read


def _optional(path: str) -> bytes:
    """A file's content, or nothing if it cannot be read."""
    try:
        return read_file(path)
    except OSError:
        return b""
