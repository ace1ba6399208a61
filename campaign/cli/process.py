"""How a command's process starts and ends: its standard streams, its imports, and signals at either end."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SLOW_READER_S = 2.0


@contextmanager
def importing() -> Iterator[None]:
    """Put a command's imports under this. It holds back Ctrl-C and garbage collection until they are done.

    Raised inside an import, a Ctrl-C can be swallowed, or come out as another error. Searching what was imported for
    garbage slows the start, and later holds up the reading of a stream.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def repair_standard_streams() -> None:
    """Reopen any that is closed, and make the others safe to write any text to."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:  # the next file that we open would take its number, and our output
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
        elif number and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        # Unbuffered, so without a lock: a thread stuck on a full pipe would hold it, and Python could not exit.
        raw = io.FileIO(2, "w", closefd=False)
        sys.stderr = io.TextIOWrapper(raw, sys.__stderr__.encoding, "backslashreplace", write_through=True)


@contextmanager
def keeping_exit_status(status: int) -> Iterator[None]:
    """Print a result that is already safe on disk under this, so that no signal changes the exit status.

    It waits for a reader who has stopped reading, as a pager needs. After a signal, though, the process soon exits.
    """
    import threading

    from monitors import signals

    exit_timer = threading.Timer(_SLOW_READER_S, os._exit, (status,))
    exit_timer.daemon = True
    once = threading.Lock()

    def exit_soon(*_: object) -> None:
        if once.acquire(blocking=False):
            exit_timer.start()

    signals.on_ending_signal(exit_soon)
    if signals.received:
        exit_soon()
    try:
        yield
    finally:
        exit_timer.cancel()
        signals.ignore_ending_signals()  # as Python exits it drops our handler, and a signal would replace the status
