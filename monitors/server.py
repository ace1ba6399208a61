"""The guarded command, from launch until its last process is gone. No method waits: the guard keeps sampling."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from monitors.link import Launch, Message
from monitors.probes.base import ProcessTable
from monitors.tree import KILL_PATIENCE_S, MARKER_VARIABLE, OutsideServer, Tree, mark_descendants, marked_processes

TERM_GRACE_S = 4.0
STOP_COMMAND_LIMIT_S = 30.0
_SCAN_SHARE, _URGENT_SHARE = 1 / 1500, 1 / 10  # of a core
_SCAN_LATEST_S = 0.5
_SCAN_ANYWAY_S = 2.0  # a process is numbered a moment before a scan can see it


class GuardedCommand:
    """The command, its workers and its stop command."""

    def __init__(self, launch: Launch, table: ProcessTable, note: Callable[[Message], None]) -> None:
        """`note` takes entries for the ledger."""
        self._launch, self._table, self._note = launch, table, note
        self._adopts_orphans = table.adopt_orphans()
        self.tree = Tree(table, parent=os.getpid())
        self.outside: OutsideServer | None = None  # the server, where the tree holds at most its launcher
        self.exit_code: int | None = None
        self.stop_command_exit_code: int | None = None
        self.stopping_since: float | None = None
        self._leader: subprocess.Popen[bytes] | None = None
        self._stopper: subprocess.Popen[bytes] | None = None
        self._killed_at: float | None = None
        self._has_children = self._scan_wanted = self._may_have_strays = False
        self._scanned_at = self._scan_cost_s = 0.0

    @property
    def measured(self) -> Collection[int]:
        """The processes whose memory is the server's. A client or a bridge is a part, even if the rest is unseen."""
        if not self.outside:
            return self.tree.members
        return self.outside.pids if self._launch.stop_command else {*self.outside.pids, *self.tree.members}

    @property
    def is_all_measured(self) -> bool:
        return not self.outside or (bool(self.outside.pids) and not self.outside.is_a_bridge)

    def launch(self, output: int | None) -> None:
        """Starts the command, if there is one. `output` is a descriptor for its log, or None for our own streams."""
        if self._launch.command:
            mark_descendants(self._launch.env[MARKER_VARIABLE])
            self._leader = self._spawn(self._launch.command, output)
            self._may_have_strays = True
            self._remember(self.tree.adopt([self._leader.pid]))

    def _remember(self, newborn: dict[int, int]) -> None:
        if newborn:
            self._note({"members": list(newborn.items())})

    def _spawn(self, command: list[str], output: int | None) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            command,
            cwd=self._launch.cwd,
            env=self._launch.env,
            stdin=None if output is None else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=self._launch.descriptors,
            start_new_session=True,
        )
        self._has_children = True
        return process

    def terminate(self) -> None:
        """Begins a teardown with SIGTERM. `tend` follows it with SIGKILL after the grace period."""
        if self.stopping_since is None:
            self.scan()
            self.tree.send(signal.SIGTERM)
            self._begin_stopping()

    def kill(self) -> float:
        """Sends SIGKILL to the whole tree. Returns the time at which the signals had gone out."""
        if self._leader and self.exit_code is None:  # unreaped, so the number is still its own
            _kill_group(self._leader.pid)
        self.tree.send(signal.SIGKILL)
        if self.outside:
            self.outside.kill_if_launched()
        sent_at = time.monotonic()
        self._killed_at = self._killed_at or sent_at
        self._begin_stopping()
        return sent_at

    def _begin_stopping(self) -> None:
        if self.stopping_since is None:
            self.stopping_since = time.monotonic()
            if self._launch.stop_command:
                self._start_stop_command(self._launch.stop_command)

    def _start_stop_command(self, command: list[str]) -> None:
        if self._launch.command and not self._leader:  # it could only stop a stranger
            self._end_stop_command(None)
            return
        try:
            self._stopper = self._spawn(command, subprocess.DEVNULL)
            self.tree.spared.add(self._stopper.pid)
        except OSError:
            self._end_stop_command(127)

    def _end_stop_command(self, code: int | None) -> None:
        self.stop_command_exit_code = code
        self.tree.spared.clear()
        self._note({"stop_command_exit_code": code})

    def tend(self, now: float, safe_s: float) -> None:
        """Reap, look for workers, and carry a teardown forward. A new worker may stay unseen for `safe_s`."""
        reaped = self._reap()
        if self.stopping_since is not None:
            self._continue_teardown(now, self.stopping_since)
            return
        self._scan_wanted = self._table.may_have_grown() or self._scan_wanted
        if reaped or now - self._scanned_at >= self._scan_interval_s(safe_s):
            self.scan()

    def _scan_interval_s(self, safe_s: float) -> float:
        """How long to leave between scans, so that they take only a small share of a core."""
        if not self._scan_wanted:
            return _SCAN_ANYWAY_S
        urgent_s = max(safe_s, self._scan_cost_s / _URGENT_SHARE)
        return min(_SCAN_LATEST_S, self._scan_cost_s / _SCAN_SHARE, urgent_s)

    def scan(self) -> dict[int, int]:
        """Looks for new workers, notes them in the ledger, and returns them."""
        began = time.thread_time()
        newborn = self.tree.scan()
        if self._may_have_strays and not self.tree.members and not self._adopts_orphans:
            newborn = self.tree.adopt(set(marked_processes(self._launch.env[MARKER_VARIABLE])) - self.tree.spared)
            self._may_have_strays = bool(newborn)  # the sweep reads every process, so it is not repeated for nothing
        self._remember(newborn)
        if self.outside:
            self.outside.scan()
        self._scan_wanted = False
        self._scanned_at, self._scan_cost_s = time.monotonic(), time.thread_time() - began
        return newborn

    def _continue_teardown(self, now: float, since: float) -> None:
        newborn = self.scan()
        if self._killed_at or now - since > TERM_GRACE_S:
            self.kill()
        else:
            self.tree.send(signal.SIGTERM, newborn)
        if self._stopper and self.stop_command_exit_code is None and now - since > STOP_COMMAND_LIMIT_S:
            _kill_group(self._stopper.pid)

    def _reap(self) -> bool:
        """Collects the children that have exited. Returns whether there were any."""
        reaped = False
        while self._has_children:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                break
            if not pid:
                break
            reaped = True
            if self._leader and pid == self._leader.pid and self.exit_code is None:
                self._leader.returncode = self.exit_code = os.waitstatus_to_exitcode(status)
            elif self._stopper and pid == self._stopper.pid and self.stop_command_exit_code is None:
                self._stopper.returncode = os.waitstatus_to_exitcode(status)
                self._end_stop_command(self._stopper.returncode)
        return reaped

    def has_ended(self, *, may_detach: bool) -> bool:
        """Whether the server is over. With `may_detach`, a command that exits 0 may leave it running."""
        if self.exit_code is None:
            return False
        carries_on = self.processes_left() or self._launch.stop_command
        return not (may_detach and self.exit_code == 0 and carries_on)

    def processes_left(self) -> int:
        return len(self.tree.members) or int(self._has_children)

    def is_down(self, now: float) -> bool:
        """Whether a teardown is over: nothing is left, or we have given up on a process that will not die."""
        if self.stopping_since is None:
            return False
        return not self.processes_left() or now - self.stopping_since > STOP_COMMAND_LIMIT_S + KILL_PATIENCE_S


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies
        os.killpg(group, signal.SIGKILL)
