"""Whether the disks have room for a job. One that would only fill them waits."""

import time
from pathlib import Path

from campaign.arms.load_plan import phases_of
from campaign.arms.resolve import ResolvedArm
from campaign.support.disks import capacity_of, why_no_room
from campaign.support.home import home_folder
from monitors.sizes import KIB, MIB

_FOLDER_BYTES = MIB  # the frozen arm, a short trace, and what is reserved for the seal
_BYTES_PER_CHARACTER = 6 * KIB  # of text: 15 of them a second, kept as the server sent them and again at 16 kHz
_BYTES_PER_LOAD_S = 8 * KIB  # the trace, and ten requests a second
_LARGEST_SHARE = 0.25  # of the disk, as an estimate must not keep a job off a small one for ever
_HOME_BYTES = 128 * KIB  # the run's ledger, and the queue's journal
_LOOK_EVERY_S = 2.0
_AFTER_A_FAULT_S = 10.0


def expected_bytes(resolved: ResolvedArm) -> int:
    """Roughly what a run of this arm writes."""
    load = resolved.arm.load
    characters = sum(len(case.text) for case in resolved.cases)
    load_s = sum(load.warmup_s + phase.measured_s for phase in phases_of(load))
    return _FOLDER_BYTES + _BYTES_PER_CHARACTER * characters + round(_BYTES_PER_LOAD_S * load_s)


class Room:
    """For one job. It looks seldom, as each look is a real write."""

    def __init__(self, runs_dir: Path, expected: int) -> None:
        self._runs_dir, self._expected = runs_dir, expected
        self._why_not: str | None = None
        self._next_look = 0.0

    def why_not(self) -> str | None:
        if time.monotonic() >= self._next_look:
            self._why_not = why_no_room(self._runs_dir, self._needed()) or why_no_room(home_folder(), _HOME_BYTES)
            self._next_look = time.monotonic() + _LOOK_EVERY_S
        return self._why_not

    def note_fault(self, reason: str) -> None:
        """The job met a full disk that a look did not show, so it is tried again only after a while."""
        self._why_not, self._next_look = reason, time.monotonic() + _AFTER_A_FAULT_S

    def _needed(self) -> int:
        capacity = capacity_of(self._runs_dir)
        return min(self._expected, round(capacity * _LARGEST_SHARE)) if capacity else self._expected
