"""The Linux host: /proc/meminfo, narrowed by any cgroup limit."""

import re
import time

from monitors.probes.base import HostReading
from monitors.probes.cgroup import Cgroups
from monitors.probes.kernel_files import KernelFile, number_after, read_file

_FIGURES = re.compile(rb"MemTotal: *(\d+).*?MemAvailable: *(\d+).*?SwapTotal: *(\d+).*?SwapFree: *(\d+)", re.DOTALL)
_CLOCK_BOOTTIME = 7  # `time` names it only on Linux, and this module is type-checked on a Mac too


class LinuxHost:
    def __init__(self, root: str = "") -> None:
        self._root = root
        self._meminfo = KernelFile(f"{root}/proc/meminfo")
        self._cgroups = Cgroups(root, host_bytes=self._figures(b"MemTotal:")[0])

    def _figures(self, *keys: bytes) -> list[int]:
        text = self._meminfo.read()
        return [number_after(text, key) * 1024 for key in keys]

    def read(self) -> HostReading:
        if not (found := _FIGURES.search(self._meminfo.read())):
            raise ValueError("/proc/meminfo lacks MemTotal, MemAvailable, SwapTotal or SwapFree")
        total, available, swap_total, swap_free = map(int, found.groups())
        percent, limit_bytes = 100 * available / total, self._cgroups.limit_bytes
        if limit_bytes:
            percent = min(percent, *(100 * headroom / limit for headroom, limit in self._cgroups.pools()))
        return HostReading(
            round(percent * 10_000) / 10_000, (swap_total - swap_free) * 1024, limit_bytes or total * 1024
        )

    def sources(self) -> dict[str, str]:
        free = "/proc/meminfo MemAvailable / MemTotal"
        if self._cgroups.limit_bytes is not None:
            free = f"the lower of {free} and cgroup v{self._cgroups.version} headroom / limit"
        return {
            "free_percentage": free,
            "swap_used_bytes": "/proc/meminfo SwapTotal - SwapFree",
            "pressure": "/proc/pressure/memory",
            "oom_kills": "/proc/vmstat oom_kill (the whole host)",
        }

    def swap_room_bytes(self) -> int:
        return min(self._figures(b"SwapFree:") + self._cgroups.swap_rooms())

    def strain(self) -> dict[str, int | None]:
        some, _, full = self._optional("/proc/pressure/memory").partition(b"\n")
        vmstat = self._optional("/proc/vmstat")
        return {
            "pressure_some_us": number_after(some, b"total=") if some else None,
            "pressure_full_us": number_after(full, b"total=") if full else None,
            "oom_kills": number_after(vmstat, b"\noom_kill ") if b"\noom_kill " in vmstat else None,
        }

    def asleep_s(self) -> float:
        return time.clock_gettime(_CLOCK_BOOTTIME) - time.monotonic()

    def facts(self) -> dict[str, object]:
        memory, swap = self._figures(b"MemTotal:", b"SwapTotal:")
        devices = [line.split() for line in self._optional("/proc/swaps").decode(errors="replace").splitlines()[1:]]
        zswap = self._optional("/sys/module/zswap/parameters/enabled").strip()
        return {
            "memory_bytes": memory,
            "swap_total_bytes": swap,
            "swap_devices": ["zram" if "zram" in name else kind for name, kind, *_ in devices],  # paths can be private
            "zswap": zswap == b"Y" if zswap else None,
            "cgroup_version": self._cgroups.version,
            "cgroup_limit_bytes": self._cgroups.limit_bytes,
        }

    def _optional(self, path: str) -> bytes:
        try:
            return read_file(self._root + path)
        except OSError:
            return b""
