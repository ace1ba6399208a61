"""The usual home-made guard, which looks once a second and kills: `poller PID GATE LIMIT_BYTES`."""

import os
import signal
import sys
import time
from contextlib import suppress

from programs.meminfo import host_is_beyond, pss_bytes


def main() -> None:
    pid, gate, limit_bytes = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    print("watching", flush=True)
    with suppress(FileNotFoundError, ProcessLookupError):
        while not (pss_bytes(pid) > limit_bytes if gate == "server" else host_is_beyond(gate, limit_bytes)):
            time.sleep(1)
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
