"""What the self-test gives the guard to watch: a small program whose children try to get away.

Run as `allocator.py ORDERS LIFELINE`, with two open sockets. Every process holds the lifeline, so the other end sees it
close when the last has gone, and each ends when that end closes. It imports nothing of ours.

    leader -> parent -> worker    the worker has a session of its own, and is orphaned when it is told to `escape`
           -> (gone) -> stray     orphaned at once, before any scan can have seen it
"""

import mmap
import os
import signal
import sys
from collections.abc import Callable
from functools import partial

TAKEN_BYTES = 32 * 2**20  # the most that it ever takes, and the size of the file that it maps
MAPPED_FILE = "mapped"
_LONGEST_LIFE_S = 600


def _fork(work: Callable[[], object]) -> int:
    """Does `work` in a child, and returns its pid."""
    if pid := os.fork():
        return pid
    try:
        signal.alarm(_LONGEST_LIFE_S)
        work()
    finally:
        os._exit(0)


def _obey(orders: int, parent: int) -> None:
    """Carries out each order, and answers it with this process's pid."""
    os.setsid()
    taken, mapped = b"", None
    while order := os.read(orders, 16):
        if order == b"escape" and os.getppid() == parent:
            os.kill(parent, signal.SIGKILL)
        elif order == b"take":
            taken = taken or b"\1" * TAKEN_BYTES
        elif order == b"map":
            with open(MAPPED_FILE, "rb") as file:
                mapped = mapped or mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            mapped.find(b"\0")  # reads every page
        os.write(orders, b"%d" % os.getpid())


def main() -> None:
    orders, lifeline = map(int, sys.argv[1:])

    def linger() -> None:
        os.read(lifeline, 1)

    def leave_a_stray() -> None:
        os.setsid()
        _fork(linger)

    def start_the_worker() -> None:
        _fork(partial(_obey, orders, os.getpid()))
        linger()

    signal.alarm(_LONGEST_LIFE_S)
    os.waitpid(_fork(leave_a_stray), 0)
    _fork(start_the_worker)
    linger()


if __name__ == "__main__":
    main()
