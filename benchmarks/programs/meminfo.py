"""The yardsticks' own reading of the host, which shares no code with the guard's."""

import os
from functools import cache


@cache
def _descriptor() -> int:
    return os.open("/proc/meminfo", os.O_RDONLY)


def meminfo(*keys: bytes) -> list[int]:
    text = os.pread(_descriptor(), 4096, 0)
    return [int(text.partition(key)[2].split(None, 1)[0]) * 1024 for key in keys]


def host_is_beyond(gate: str, limit_bytes: int) -> bool:
    available, swap_total, swap_free = meminfo(b"MemAvailable:", b"SwapTotal:", b"SwapFree:")
    return available < limit_bytes if gate == "free" else swap_total - swap_free > limit_bytes


def pss_bytes(pid: int) -> int:
    with open(f"/proc/{pid}/smaps_rollup", "rb") as rollup:
        return int(rollup.read().partition(b"\nPss:")[2].split(None, 1)[0]) * 1024
