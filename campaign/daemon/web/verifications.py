"""What Verify has found, and whether that still holds."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from campaign.custody.history import History
from campaign.custody.verify import verify_run
from campaign.views.model.verdict import Custody


class Verified(NamedTuple):
    custody: Custody
    at: str
    stamp: int  # of the files, just before they were read

    @property
    def doubt(self) -> Custody | None:
        """Its custody, if that speaks against the run."""
        return None if self.custody.status == "verified" else self.custody


def files_stamp(folder: Path) -> int:
    """A value that changes with any file of the run, and when this machine learns another verdict on it."""
    return hash((frozenset(_file_states(folder)), History().stamp_of(folder.name)))


def _file_states(folder: Path) -> Iterator[tuple[str, int, int]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                found = os.lstat(path := f"{parent}/{name}")
                yield path, found.st_size, found.st_ctime_ns


class Verifications:
    """Verifies a run only when asked to, as that reads every file, which a run in progress would feel."""

    def __init__(self) -> None:
        self._found: dict[Path, Verified] = {}
        self._one_at_a_time = threading.Lock()

    def verify(self, folder: Path, key: Path | None) -> Verified:
        """Nothing is withheld from a run's own folder, so a file that is absent is lost."""
        with self._one_at_a_time:
            stamp = files_stamp(folder)
            custody = Custody.of(verify_run(folder, signers=None, key=key, allow_withheld=False))
            self._found[folder] = Verified(custody, datetime.now(UTC).isoformat(), stamp)
            return self._found[folder]

    def of(self, folder: Path) -> Verified | None:
        """The last result. A pass lapses when the run changes, and a failure stands until it is verified again."""
        found = self._found.get(folder)
        if found and not found.doubt and found.stamp != files_stamp(folder):
            return found._replace(custody=Custody.unchecked("the run has changed since it was verified"))
        return found

    def failures(self) -> dict[str, str]:
        """The custody status of each run that failed, by its folder's name."""
        return {folder.name: found.custody.status for folder, found in list(self._found.items()) if found.doubt}
