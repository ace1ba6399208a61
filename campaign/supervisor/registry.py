"""This user's live work: the one-run-at-a-time lock, and a ledger for each guard, from which recovery starts."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from campaign.support.errors import CampaignError, HostBusy
from campaign.support.files import sync_path
from campaign.support.home import home_folder, make_home
from monitors.ledger import opening_entry
from monitors.link import json_line
from monitors.probes import process_table
from monitors.recorder import append_whole

LEDGER_VERSION = 1
_LEDGERS = "active"
_RUN_LOCK = "run.lock"


def try_lock(descriptor: int, *, patience_s: float = 0) -> bool:
    """Takes an exclusive lock on an open file, and returns whether it got it within `patience_s`."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True


@contextmanager
def run_lock(arm: str) -> Iterator[int]:
    """Holds the lock that allows one run at a time, and gives its descriptor. Raises HostBusy if it is taken."""
    path = make_home() / _RUN_LOCK
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}; set CAMPAIGN_HOME to a writable folder") from None
    try:
        if not try_lock(descriptor, patience_s=0.2):  # the daemon takes it for an instant, to look
            raise HostBusy(f"another run holds the lock ({_holder(descriptor)}); wait for it, or use `campaign submit`")
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
            os.write(descriptor, f"arm {arm}, process {os.getpid()}".encode())
        yield descriptor
    finally:
        os.close(descriptor)


def run_lock_holder() -> str | None:
    """The arm and process that hold the run lock, if any do."""
    with suppress(FileNotFoundError), (home_folder() / _RUN_LOCK).open("rb") as file:
        return None if try_lock(file.fileno()) else _holder(file.fileno())
    return None


def _holder(descriptor: int) -> str:
    return os.pread(descriptor, 300, 0).decode(errors="replace") or "unknown"


def ledger_paths() -> list[Path]:
    return sorted((home_folder() / _LEDGERS).glob("*.jsonl"))


class OpenLedger:
    """The locked ledger of one guard. `finish` removes it; any other end leaves it for recovery."""

    def __init__(self, name: str, **facts: Any) -> None:
        self._path = make_home(_LEDGERS) / f"{name}.jsonl"
        draft = self._path.with_suffix(".new")  # recovery must never find it unlocked
        try:
            self.descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            entry = {"format_version": LEDGER_VERSION, **opening_entry(process_table()), **facts}
            append_whole(self.descriptor, json_line(entry))
            os.fsync(self.descriptor)
            draft.rename(self._path)
            sync_path(self._path.parent)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise CampaignError(f"{draft.parent}: {error.strerror}; free some space, or set CAMPAIGN_HOME") from None

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        os.close(self.descriptor)
