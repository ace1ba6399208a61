"""Printing a result that is already safe on disk, to a reader who may have stopped reading."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from monitors import signals

_PATIENCE_S = 2.0


@contextmanager
def last_words(status: int) -> Iterator[None]:
    """Waits for the reader, as a pager needs. After a signal, though, the process soon exits with `status`."""
    leave = threading.Timer(_PATIENCE_S, os._exit, (status,))
    leave.daemon = True
    once = threading.Lock()

    def leave_soon(*_: object) -> None:
        if once.acquire(blocking=False):
            leave.start()

    signals.on_ending_signal(leave_soon)
    if signals.received:
        leave_soon()
    try:
        yield
    finally:
        leave.cancel()
        signals.ignore_ending_signals()  # as Python exits it drops our handler, and a signal would replace the status
