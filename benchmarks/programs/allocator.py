"""Takes memory flat out until it is killed: `allocator BOARD GATE LIMIT_BYTES [fork]`.

It is also the yardstick. After each step it checks the limit itself and posts its progress in BOARD, a shared file that
outlives it, so the overshoot owes nothing to any watcher's reading.
"""

import mmap
import os
import signal
import sys
import time

from programs.meminfo import host_is_beyond, pss_bytes

STEP_BYTES = 2**19
MOST_BYTES = 5 * 2**30
LIFETIME_S = 120
SLOTS = PID, GO, BEGAN_NS, TAKEN, TAKEN_NS, WITHIN, WITHIN_NS = range(7)  # WITHIN: at the last look inside the limit


def open_board(path: str) -> memoryview:
    with open(path, "a+b") as file:
        file.truncate(8 * len(SLOTS))
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


def main() -> None:
    signal.alarm(LIFETIME_S)
    board, gate, limit_bytes = open_board(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    memory = mmap.mmap(-1, MOST_BYTES, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    one_byte_a_page = b"\1" * (STEP_BYTES // mmap.PAGESIZE)
    board[PID] = os.getpid()
    while not board[GO]:
        time.sleep(0.002)
    own_bytes = pss_bytes(os.getpid())
    if sys.argv[4:] == ["fork"] and os.fork():
        signal.pause()
    signal.alarm(LIFETIME_S)
    board[BEGAN_NS] = time.monotonic_ns()
    for taken in range(STEP_BYTES, MOST_BYTES, STEP_BYTES):
        memory[taken - STEP_BYTES : taken : mmap.PAGESIZE] = one_byte_a_page
        board[TAKEN], board[TAKEN_NS] = taken, time.monotonic_ns()
        if not (own_bytes + taken > limit_bytes if gate == "server" else host_is_beyond(gate, limit_bytes)):
            board[WITHIN], board[WITHIN_NS] = taken, board[TAKEN_NS]
    signal.pause()


if __name__ == "__main__":
    main()
