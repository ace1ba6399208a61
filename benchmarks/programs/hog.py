"""Keeps a core busy: `hog BUSY_S IDLE_S`, by turns. It ends with its parent, or after ten minutes."""

import os
import signal
import sys
import time

signal.alarm(600)
busy_s, idle_s = map(float, sys.argv[1:])
parent = os.getppid()
while os.getppid() == parent:
    until = time.monotonic() + busy_s
    while time.monotonic() < until:
        pass
    time.sleep(idle_s)
