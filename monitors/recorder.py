"""The guard's writes, on a thread, so that a slow or full disk never delays a sample."""

import os
import queue
import threading
from contextlib import suppress

from monitors.link import Message, json_line

_MOST_WAITING = 10_000


def open_for_rows(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)


def append_whole(descriptor: int, data: bytes) -> None:
    """Append all of `data` or none of it, so that a full disk leaves no torn row."""
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except OSError:
        if written:
            with suppress(OSError):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        raise


class Recorder:
    """Queues rows for a thread to write. The first failure is kept in `error`."""

    def __init__(self) -> None:
        self.error: str | None = None
        self._waiting: queue.SimpleQueue[tuple[int, list[Message], bool] | threading.Event] = queue.SimpleQueue()
        threading.Thread(target=self._write_all, daemon=True).start()

    def write(self, descriptor: int, rows: list[Message], *, durable: bool = False) -> None:
        """Queues rows for a file. `durable` syncs it afterwards."""
        if self._waiting.qsize() > _MOST_WAITING:
            self.error = self.error or "the disk has stopped taking writes"
        else:
            self._waiting.put((descriptor, rows, durable))

    def written(self) -> threading.Event:
        """Returns an event that is set once everything queued so far has been tried."""
        done = threading.Event()
        self._waiting.put(done)
        return done

    def _write_all(self) -> None:
        while True:
            job = self._waiting.get()
            if isinstance(job, threading.Event):
                job.set()
                continue
            descriptor, rows, durable = job
            try:
                append_whole(descriptor, b"".join(map(json_line, rows)))
            except OSError as error:
                self.error = self.error or error.strerror
            if durable:
                with suppress(OSError):  # pipes and devices cannot sync
                    os.fsync(descriptor)
