"""The wait before a run: for room on the disks, and for memory to settle, so that no arm is charged with another's."""

import time
from collections import deque
from pathlib import Path
from typing import Literal, NamedTuple

from campaign.arms.load_plan import phases_of
from campaign.arms.resolve import ResolvedArm
from campaign.support.disks import capacity_of, why_no_room
from campaign.support.errors import CampaignError
from campaign.support.home import home_folder
from monitors.gates import Limits, Sample, find_breach
from monitors.power import in_dark_wake
from monitors.probes import host_probe, process_table
from monitors.sampler import Sampler
from monitors.sizes import KIB, MIB, round_size

_STEADY_SWAP_BYTES = 16 * MIB
_STEADY_FREE_POINTS = 2
_MEMORY_BACK_POINTS = 5

_FOLDER_BYTES = MIB  # the frozen arm, a short trace, and what is reserved for the seal
_BYTES_PER_CHARACTER = 6 * KIB  # of text: 15 of them a second, kept as the server sent them and again at 16 kHz
_BYTES_PER_LOAD_S = 8 * KIB  # the trace, and ten requests a second
_LARGEST_SHARE = 0.25  # of the disk, as an estimate must not keep a run off a small one for ever
_HOME_BYTES = 128 * KIB  # the run's ledger, and the queue's journal
_DISK_CHECK_EVERY_S = 2.0
_AFTER_A_DISK_FAULT_S = 10.0


class SettleTimes(NamedTuple):
    steady_s: float  # how long memory and swap must be steady
    limit_s: float  # the longest wait for that


class WaitReason(NamedTuple):
    kind: Literal["dark_wake", "disk", "gate", "unsettled"]
    detail: str


class MemoryReading(NamedTuple):
    at_s: float
    free_percentage: float | None
    swap_used_bytes: int | None


class Settling:
    """Decides from recent readings whether memory and swap have settled. It reads no clock and no host."""

    def __init__(self, window_s: float, free_before: float | None = None) -> None:
        self._window_s = window_s
        self._readings: deque[MemoryReading] = deque()
        self.free_before = free_before  # the free memory before the last run, which should come back

    def note_busy(self) -> None:
        """Note that a run is going, ours or another's."""
        if self._readings:
            self.free_before = self._readings[0].free_percentage
            self._readings.clear()

    def note(self, reading: MemoryReading) -> None:
        self._readings.append(reading)
        while len(self._readings) > 1 and reading.at_s - self._readings[1].at_s >= self._window_s:
            self._readings.popleft()

    def why_not(self) -> str | None:
        readings = self._readings
        swaps = [reading.swap_used_bytes for reading in readings if reading.swap_used_bytes is not None]
        frees = [reading.free_percentage for reading in readings if reading.free_percentage is not None]
        if swaps and (moved := max(swaps) - min(swaps)) > _STEADY_SWAP_BYTES:
            return f"swap moved by {round_size(moved)} in the last {self._window_s:g} s"
        if frees and self.free_before is not None and frees[-1] < self.free_before - _MEMORY_BACK_POINTS:
            return f"free memory is {frees[-1]:.0f}%, and was {self.free_before:.0f}% before the last run"
        if frees and max(frees) - min(frees) > _STEADY_FREE_POINTS:
            return f"free memory moved between {min(frees):.0f}% and {max(frees):.0f}% in the last {self._window_s:g} s"
        if not readings or readings[-1].at_s - readings[0].at_s < self._window_s:
            return f"it has been watched for under {self._window_s:g} s"
        return None


def expected_bytes(resolved: ResolvedArm) -> int:
    """Roughly what a run of this arm writes."""
    load = resolved.arm.load
    characters = sum(len(case.text) for case in resolved.cases)
    load_s = sum(load.warmup_s + phase.measured_s for phase in phases_of(load))
    return _FOLDER_BYTES + _BYTES_PER_CHARACTER * characters + round(_BYTES_PER_LOAD_S * load_s)


class DiskSpace:
    """Says whether the disks have room for one run. It looks seldom, as each look is a real write."""

    def __init__(self, runs_dir: Path, expected: int) -> None:
        self._runs_dir, self._expected = runs_dir, expected
        self._why_not: str | None = None
        self._next_look = 0.0

    def why_not(self) -> str | None:
        if time.monotonic() >= self._next_look:
            self._why_not = why_no_room(self._runs_dir, self._needed()) or why_no_room(home_folder(), _HOME_BYTES)
            self._next_look = time.monotonic() + _DISK_CHECK_EVERY_S
        return self._why_not

    def note_fault(self, reason: str) -> None:
        """Hold the run back for a while, as it met a full disk that no look had shown."""
        self._why_not = reason
        self._next_look = time.monotonic() + _AFTER_A_DISK_FAULT_S

    def _needed(self) -> int:
        capacity = capacity_of(self._runs_dir)
        return min(self._expected, round(capacity * _LARGEST_SHARE)) if capacity else self._expected


class HostWait:
    """Watches the host between runs, and says when the next may begin. Its owner calls it a few times a second."""

    def __init__(self, times: SettleTimes, free_before: float | None = None) -> None:
        self.times = times
        self.settling = Settling(times.steady_s, free_before)
        self._sampler = Sampler(host_probe(), process_table(), {})
        self._idle_since = self._waiting_since = time.monotonic()

    @property
    def waited_s(self) -> float:
        return time.monotonic() - self._waiting_since

    def restart(self) -> None:
        """Count the limit of the wait from now."""
        self._waiting_since = time.monotonic()

    def note_busy(self) -> None:
        """Note that a run is going, ours or another's."""
        self._idle_since = self._waiting_since = time.monotonic()
        self.settling.note_busy()

    def note_idle(self) -> None:
        """Watch the host while no run waits. Memory that has long been gone is no longer laid to the last run."""
        self._read_free_percentage()
        self.restart()
        if time.monotonic() - self._idle_since > self.times.limit_s:
            self.settling.free_before = None

    def reason_to_wait(self, limits: Limits, disk: DiskSpace) -> WaitReason | None:
        """Look at the host. None means that the run may begin; raises CampaignError if it never may."""
        breach = find_breach(Sample(free_percentage=self._read_free_percentage()), limits)
        if in_dark_wake():
            self.restart()  # this wait has no limit: the Mac would sleep in the middle of the run
            return WaitReason("dark_wake", "the Mac is asleep, and has woken only for a moment")
        if no_room := disk.why_not():
            self.restart()  # this wait has no limit, as the runs behind would fare no better
            return WaitReason("disk", no_room)
        is_overdue = self.waited_s > self.times.limit_s
        if breach and is_overdue:
            raise CampaignError(
                f"the host stayed beyond a gate for {self.times.limit_s:g} s: {breach}; "
                f"close other programs, or change {breach.gate.name}"
            )
        if breach:
            return WaitReason("gate", str(breach))
        unsettled = self.settling.why_not()
        return WaitReason("unsettled", unsettled) if unsettled and not is_overdue else None

    def unsettled_note(self) -> str | None:
        """The note for a run that begins now only because the wait reached its limit."""
        unsettled = self.settling.why_not()
        return unsettled and f"it began on a host that had not settled: {unsettled}"

    def _read_free_percentage(self) -> float | None:
        sample = self._sampler.take(())
        self.settling.note(MemoryReading(time.monotonic(), sample.free_percentage, sample.swap_used_bytes))
        return sample.free_percentage
