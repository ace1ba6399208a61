"""Keeping the guard in memory: a host that thrashes evicts its code, and it then stalls for seconds."""

import os
import sys
from contextlib import suppress

from monitors.probes.kernel_files import read_file

_MCL_CURRENT, _MCL_ONFAULT, _MLOCK_ONFAULT = 1, 4, 1  # "on fault" locks the pages in use, and loads no others


def stay_resident() -> None:
    """Locks as much of this process as the system allows. Children inherit none of it. macOS has no `mlockall`."""
    if sys.platform == "linux":
        import ctypes

        libc = ctypes.CDLL(None)
        # Not MCL_FUTURE: under a limit, that would make later allocations fail.
        if libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT) != 0:
            with suppress(OSError, AttributeError):  # no /proc, or a libc from before mlock2
                for start, size in by_need(os.fsdecode(read_file("/proc/self/maps"))):
                    libc.mlock2(ctypes.c_void_p(start), ctypes.c_size_t(size), _MLOCK_ONFAULT)


def by_need(maps: str) -> list[tuple[int, int]]:
    """Start and size of each mapping, in the order in which to spend an ordinary user's allowance, often 8 MiB.

    Files come first, and of those the code, as the kernel drops them before it swaps anything.
    """
    ranked = []
    for line in maps.splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        start, end = (int(address, 16) for address in span.split("-"))
        if permissions.startswith("r"):
            ranked.append((inode == "0", "x" not in permissions, start, end - start))
    return [(start, size) for _, _, start, size in sorted(ranked)]
