"""Another program on a Linux host that is short of memory: `neighbour.py HABIT MIB FOLDER`. Only for a swapbox guest.

It says that it is ready with the mark `neighbour-ready` in FOLDER, and acts once the server leaves the mark `go`.
"""

import mmap
import signal
import sys
import time
from pathlib import Path

MIB = 2**20
BLOCK_MIB = 4
MADV_PAGEOUT = 21


def new_block():
    block = mmap.mmap(-1, BLOCK_MIB * MIB, flags=mmap.MAP_PRIVATE)
    block[:: mmap.PAGESIZE] = b"\1" * (len(block) // mmap.PAGESIZE)
    return block


def swap_free_kib():
    return int(Path("/proc/meminfo").read_text().partition("SwapFree:")[2].split()[0])


def wait_for_the_server(folder):
    (folder / "neighbour-ready").touch()
    while not (folder / "go").exists():
        time.sleep(0.1)


def take(mib, folder):
    wait_for_the_server(folder)
    held = [new_block() for _ in range(mib // BLOCK_MIB)]
    while held:
        time.sleep(1)


def hide_swap(mib, folder):
    """Parks memory in swap, and frees it as fast as others swap."""
    parked = []
    for _ in range(mib // BLOCK_MIB):
        parked.append(new_block())
        parked[-1].madvise(MADV_PAGEOUT)
    free_kib = swap_free_kib()
    wait_for_the_server(folder)
    while parked:
        if swap_free_kib() < free_kib:
            parked.pop().close()
        else:
            time.sleep(0.01)


def reread(mib, folder):
    """Reads more of the guest's disk than fits in memory, again and again."""
    wait_for_the_server(folder)
    with open("/dev/vda", "rb", buffering=0) as disk:
        while True:
            disk.seek(0)
            for _ in range(mib):
                disk.read(MIB)


if __name__ == "__main__":
    assert "swapbox=1" in Path("/proc/cmdline").read_text()
    signal.alarm(900)
    {"take": take, "hide_swap": hide_swap, "reread": reread}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
