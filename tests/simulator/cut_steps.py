"""`python -m simulator.cut_steps RUN FOLDER`: copies of a run, in each of which a step was killed one operation later.

The copies are FOLDER/1/run and so on. In the last, the step ran to its end.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from simulator.listeners import add, evidence_of, transcripts

_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "fcntl.flock")


def die_before(operation):
    count = itertools.count(1)

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in _CHANGES) and next(count) == operation:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


run, folder = map(Path, sys.argv[1:])
record = transcripts(evidence_of(run), model="cut")
for operation in itertools.count(1):
    copy = shutil.copytree(run, folder / str(operation) / "run")
    if not (child := os.fork()):
        die_before(operation)
        add(copy, record)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        raise SystemExit(status)
