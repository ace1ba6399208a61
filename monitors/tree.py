"""The server's processes, each known by pid and start time, as pids are reused.

They also inherit marks, by which orphans that no scan saw can still be shown to be ours. One is a variable. Linux has a
second, which outlasts an emptied environment: the soft limit on file locks, which the kernel passes to every child and
has not enforced since 2.4.
"""

import os
import resource
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

from monitors.link import OutsideProcesses
from monitors.probes.base import ProcessTable
from monitors.probes.cgroup import processes_in

KILL_PATIENCE_S = 30.0  # a process that is deep in swap, or in a driver call, is slow to die
MARKER_VARIABLE = "CAMPAIGN_GUARD_ID"
_RLIMIT_LOCKS = 10


class Tree:
    """A set of processes that follows their descendants. `members` holds a start time for each pid."""

    def __init__(self, table: ProcessTable, *, parent: int | None = None, is_ours: bool = True) -> None:
        """`parent` is no member, but everything below it is, apart from the spared."""
        self._table, self._is_ours = table, is_ours
        self._parents = [] if parent is None else [parent]
        self.members: dict[int, int] = {}
        self.spared: set[int] = set()

    def adopt(self, pids: Iterable[int]) -> dict[int, int]:
        """Makes these processes members. Returns those that are new."""
        strangers = (pid for pid in pids if pid not in self.members and pid != os.getpid())
        new = {pid: started for pid in strangers if (started := self._table.started(pid)) is not None}
        self.members |= new
        return new

    def scan(self) -> dict[int, int]:
        """Forget the dead and find the newborn. Returns the newborn."""
        self.members = {pid: started for pid, started in self.members.items() if self._table.started(pid) == started}
        roots = [*self._parents, *self.members]
        return self.adopt(self._table.descendants(roots, self.spared, is_ours=self._is_ours)) if roots else {}

    def send(self, number: int, pids: Iterable[int] | None = None) -> None:
        """Sends a signal to these members, or to all. A pid that has been reused is left alone."""
        for pid in self.members if pids is None else pids:
            if self._table.started(pid) == self.members[pid]:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def destroy(self) -> int:
        """SIGKILL until nothing is left, for callers that have nothing to sample. Returns how many survived."""
        deadline = time.monotonic() + KILL_PATIENCE_S
        self.scan()
        while self.members and time.monotonic() < deadline:
            self.send(signal.SIGSTOP)  # so that nothing forks between the scan and the kill, and slips away
            if not self.scan():
                self.send(signal.SIGKILL)
                time.sleep(0.005)
                self.scan()
        self.send(signal.SIGKILL)
        return len(self.members)


class OutsideServer:
    """Follows the processes of a server that is not our child."""

    def __init__(self, table: ProcessTable, found: OutsideProcesses) -> None:
        self._table, self._tree, self._cgroup = table, Tree(table, is_ours=False), found.cgroup
        self._tree.spared.add(os.getppid())  # the supervisor may be the server's child
        self._tree.adopt(found.pids)
        self.is_followed, self._is_launched = bool(found.pids), found.is_launched
        self.is_a_bridge = found.is_a_bridge
        self.scan()
        self._read_before = table.bytes_read(self.pids) or 0

    @property
    def pids(self) -> Collection[int]:
        return self._tree.members

    def scan(self) -> None:
        if self._cgroup:
            self._tree.adopt(processes_in(self._cgroup))
        self._tree.scan()

    def kill_if_launched(self) -> None:
        if self._is_launched:
            self._tree.send(signal.SIGKILL)

    def private_bytes(self) -> int | None:
        """What it holds of its own, new workers included."""
        self.scan()
        return self._table.private_bytes(self._tree.members)

    def bytes_read(self) -> int | None:
        """What it has read since the run began."""
        total = self._table.bytes_read(self._tree.members)
        return None if total is None else max(0, total - self._read_before)


def _as_limit(marker: str) -> int:
    return 2**60 + int(marker[:15], 16)


def mark_descendants(marker: str) -> None:
    """Has every process that this one starts inherit the limit that stands for `marker`."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):  # under a low hard limit, the variable is the only mark
            resource.setrlimit(_RLIMIT_LOCKS, (_as_limit(marker), resource.getrlimit(_RLIMIT_LOCKS)[1]))


def marked_processes(marker: str) -> list[int]:
    """The host's processes that carry either mark."""
    import psutil

    def has_limit(pid: int) -> bool:
        if sys.platform == "linux":
            with suppress(OSError):
                return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == _as_limit(marker)
        return False

    def has_variable(pid: int) -> bool:
        with suppress(psutil.Error, OSError, SystemError):
            return psutil.Process(pid).environ().get(MARKER_VARIABLE) == marker
        return False

    return [pid for pid in psutil.pids() if has_limit(pid) or has_variable(pid)]
