"""The other end of the link: start a guard, hear from it, and take the server down if it dies or freezes."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import psutil

from monitors.causes import Cause
from monitors.ledger import add_to_ledger, leftovers, read_ledger
from monitors.link import BEAT_INTERVAL_S, SILENCE_LIMIT_S, GuardPlan, Launch, Link, Message, OutsideProcesses
from monitors.power import keep_awake
from monitors.pressure import PressureWatch, describe_starving
from monitors.probes import census_of, host_probe, process_table
from monitors.server import STOP_COMMAND_LIMIT_S
from monitors.signals import on_ending_signal
from monitors.trace import timestamp
from monitors.tree import MARKER_VARIABLE

_TICK_S = 0.1
_START_LIMIT_S = 60.0
_FINE_TICK_S, _COARSE_TICK_S = 0.02, 0.25
_LONGEST_HARMLESS_GAP_S = 0.05  # some shells send SIGCONT on `fg`, with no pause before it


class StopReason(NamedTuple):
    """One reason to end the run, and when we learnt of it."""

    cause: Cause
    message: str
    at: str


class Teardown(NamedTuple):
    """What taking the server down came to."""

    processes_left: int
    stop_command_exit_code: int | None


class Stops:
    """Every reason to end, in the order in which we learnt of them."""

    def __init__(self, without_secrets: Callable[[str], str] = str) -> None:
        self._without_secrets = without_secrets
        self.all: list[StopReason] = []
        self.any = asyncio.Event()
        self.hurry = False  # a second signal: skip the grace period

    def add(self, cause: Cause, message: str) -> None:
        """Notes a reason to end. Of each cause, only the first is kept."""
        if not self.has(cause):
            self.all.append(StopReason(cause, self._without_secrets(message), timestamp(time.time())))
        self.any.set()

    def has(self, *causes: Cause) -> bool:
        return any(stop.cause in causes for stop in self.all)

    def listen_for_signals(self, why_signalled: Callable[[], str | None] = lambda: None) -> None:
        """Turns the ending signals into stops, for good: a late Ctrl-C must not cut the seal short.

        `why_signalled` gives the sender's own reason, if it left one.
        """
        loop = asyncio.get_running_loop()

        def note(name: str) -> None:
            self.hurry = self.has("signal")
            self.add("signal", why_signalled() or f"campaign received {name}")

        def on_signal(name: str) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(note, name)

        on_ending_signal(on_signal)


def is_pause(gap_s: float, *, ended_by_sigcont: bool) -> bool:
    """Whether this process was held up for long enough to spoil a timing."""
    return gap_s > (_LONGEST_HARMLESS_GAP_S if ended_by_sigcont else SILENCE_LIMIT_S)


class PauseWatch:
    """Notices that this process was not running, so that a time measured across the pause is never taken as real."""

    def __init__(self, on_pause: Callable[[float], None], *, timing: bool) -> None:
        """Without `timing`, only a pause as long as a freeze matters."""
        self.longest_gap_s = 0.0
        self._on_pause = on_pause
        self._tick_s = _FINE_TICK_S if timing else _COARSE_TICK_S
        self._ran_at = time.monotonic()
        self._stopped_s = 0.0
        if timing:
            signal.signal(signal.SIGCONT, self._note_sigcont)
        self._tick()

    def _note_sigcont(self, *_: object) -> None:
        self._stopped_s = max(self._stopped_s, time.monotonic() - self._ran_at)

    def _tick(self) -> None:
        self.check()
        self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._tick)

    def check(self) -> None:
        """Reports a pause that has just ended, without waiting for the next tick."""
        now = time.monotonic()
        gap_s, self._ran_at = now - self._ran_at, now
        self.longest_gap_s = max(self.longest_gap_s, gap_s, self._stopped_s)
        if is_pause(self._stopped_s, ended_by_sigcont=True) or is_pause(gap_s, ended_by_sigcont=False):
            self._on_pause(max(gap_s, self._stopped_s))

    def close(self) -> None:
        self._timer.cancel()


class RunningGuard:
    """The owner's handle on a guard process. `guarded` makes one."""

    def __init__(self, plan: GuardPlan, stops: Stops, ledger: int, locks: Sequence[int], *, timing: bool) -> None:
        self.stops = stops
        self.events: list[Message] = []
        self.teardown: Teardown | None = None
        self._ledger, self._table = ledger, process_table()
        marker = {MARKER_VARIABLE: read_ledger(ledger).facts["marker"]}
        launch = plan.launch._replace(env=plan.launch.env | marker)
        self._plan = plan._replace(launch=launch)
        # Earlier children, such as a shell's process substitution, would bring us orphans that are not the server's.
        self._adopts_orphans = not psutil.Process().children() and self._table.adopt_orphans()
        self._acks: asyncio.Queue[Message | None] = asyncio.Queue()
        self._heard = self._closing = False
        self._silent_s = 0.0
        self._host, self._pressure = host_probe(), PressureWatch()  # read only while the guard is silent
        self._shortage: str | None = None  # the guard's last word on it
        self._start(locks)
        self.pauses = PauseWatch(self._note_pause, timing=timing)

    def _start(self, locks: Sequence[int]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._guard = subprocess.Popen(
                [sys.executable, "-m", "monitors.guard", str(theirs.fileno()), str(self._ledger)],
                cwd=os.path.dirname(os.path.dirname(os.path.abspath(__file__))),  # this `monitors`, not the user's
                pass_fds=[theirs.fileno(), self._ledger, *locks, *self._plan.launch.descriptors],
                stdin=subprocess.DEVNULL if self._plan.log_path else None,
                stdout=subprocess.DEVNULL if self._plan.log_path else None,
                start_new_session=True,  # beyond the reach of Ctrl-C, and of a kill of our group
            )
        self._link = Link(ours.detach())
        add_to_ledger(self._ledger, guard=[self._guard.pid, self._table.started(self._guard.pid)])
        self._link.send({"event": "plan", "plan": self._plan})
        self._caffeinate = keep_awake(self._guard.pid)
        asyncio.get_running_loop().add_reader(self._link.descriptor, self._receive)
        self._supervision = asyncio.create_task(self._supervise())

    @property
    def guard_pid(self) -> int:
        return self._guard.pid

    def event(self, name: str) -> Message | None:
        """The guard's first event of this kind, if it has sent one."""
        return next((event for event in self.events if event["event"] == name), None)

    async def sync(
        self,
        mark: Message | None = None,
        *,
        scan: bool = False,
        exact: bool = False,
        keep: bool = False,
        last: bool = False,
    ) -> Message | None:
        """Have the guard sample now, then adopt `mark`. Whatever it knew by then is in `stops` on return.

        Returns its figures, the server's `peak_bytes` since the last mark, the `pids` of its tree and the
        `server_pids` that it measures; or None if the guard is gone.
        `exact` waits for a close figure of the server's memory, and `keep` puts a sample in the trace. `last` waits
        for each neighbour to answer once more.
        """
        self.pauses.check()
        if self._supervision.done():
            return None
        self._link.send({"event": "sync", "mark": mark, "scan": scan, "exact": exact, "keep": keep, "last": last})
        return await self._acks.get()

    def follow_outside_server(self, found: OutsideProcesses) -> None:
        """Has the guard measure these processes from now on, and not its own tree."""
        self._link.send({"event": "follow", "found": found})

    def note_following(self, found: OutsideProcesses) -> None:
        """Has the guard write down that these are the server's processes, and go on measuring as before."""
        self._link.send({"event": "note_following", "found": found})

    async def close(self) -> None:
        """Has the server taken down, and waits until the guard is gone."""
        self._closing = True
        self._link.send({"event": "stop"})
        try:
            await asyncio.shield(self._supervision)
        finally:
            self.pauses.close()

    def _receive(self) -> None:
        for message in self._link.receive():
            self._heard, self._silent_s = True, 0.0
            if message["event"] == "ack":
                self._acks.put_nowait(message)
            elif message["event"] == "shortage":
                self._shortage = message["words"]
            elif message["event"] != "beat":
                self.events.append(message)
                if message["event"] in ("stop", "breach"):
                    self.stops.add(message.get("cause", "breach"), message["message"])
        if self._link.closed:
            asyncio.get_running_loop().remove_reader(self._link.descriptor)

    def _note_pause(self, pause_s: float) -> None:
        message = f"the supervisor was paused for {pause_s:.2f} s"
        if pause_s > SILENCE_LIMIT_S and not self.stops.has("supervisor_paused") and not self._supervision.done():
            self._link.send({"event": "paused", "message": message})  # the guard knows whether memory was to blame
        self.stops.add("supervisor_paused", message)

    async def _supervise(self) -> None:
        """Sends heartbeats until the guard ends or freezes, and then clears up after it."""
        beat_at = 0.0
        try:
            while not self._link.closed and not self._is_frozen():
                if self.stops.hurry:
                    self._link.send({"event": "kill"})
                slept_at = time.monotonic()
                if slept_at - beat_at >= BEAT_INTERVAL_S:  # each beat wakes the guard for an extra sample
                    beat_at = slept_at
                    self._link.beat()
                await asyncio.sleep(_TICK_S / 10 if self._closing else _TICK_S)
                self._silent_s += min(time.monotonic() - slept_at, 2 * _TICK_S)  # our own pause is not its silence
                if self._heard and self._silent_s > 2 * BEAT_INTERVAL_S:
                    self._pressure.note(time.monotonic(), self._host.strain())
            await self._end_guard()
        finally:
            self._acks.put_nowait(None)

    def _is_frozen(self) -> bool:
        if self._silent_s > 2 * BEAT_INTERVAL_S and is_stopped(self._guard.pid):
            return True
        return self._silent_s > (SILENCE_LIMIT_S if self._heard else _START_LIMIT_S)

    async def _end_guard(self) -> None:
        """Reaps a guard that finished, or takes over from one that died or froze."""
        how = "died" if self._link.closed else "froze"
        self._receive()
        asyncio.get_running_loop().remove_reader(self._link.descriptor)
        if down := self.event("down"):
            self.teardown = Teardown(down["processes_left"], down["stop_command_exit_code"])
            await asyncio.to_thread(self._reap_guard)
        else:
            if (shortage := self._shortage or self._pressure.shortage()) and not self.stops.has("breach"):
                self.stops.add("starved", describe_starving(f"the guard {how}", shortage))
            self.stops.add("guard_lost", f"the guard {how}")
            self.teardown = await asyncio.to_thread(self._take_over)
            self._note_what_others_hold()
        os.close(self._link.descriptor)
        if self._caffeinate:
            self._caffeinate.kill()
            self._caffeinate.wait()

    def _note_what_others_hold(self) -> None:
        """Takes the last reading, with the server down, that a lost guard could not."""
        with suppress(OSError, ValueError):
            figures = self._host.strain() | census_of(self._host)
            row = {name: figures.get(name) for name in ("anonymous_bytes", "cgroup_anonymous_bytes")}
            self.events.append({"event": "taken_over", "at": timestamp(time.time()), "row": row})

    def _reap_guard(self) -> None:
        self._guard.kill()
        self._guard.wait()

    def _take_over(self) -> Teardown:
        """Kills a lost guard and the server's whole tree, and runs the stop command."""
        below_guard = self._table.descendants([self._guard.pid], ())  # a frozen guard still holds its orphans
        tree = leftovers(read_ledger(self._ledger), self._table, parent=os.getpid() if self._adopts_orphans else None)
        tree.adopt(below_guard)
        tree.members.pop(self._guard.pid, None)
        self._reap_guard()
        left = tree.destroy()
        with suppress(ChildProcessError):
            while self._adopts_orphans and os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if self._plan.launch.command and not self.event("baseline"):  # that comes before the launch
            add_to_ledger(self._ledger, stop_command_exit_code=None)
        return Teardown(left, run_stop_command_once(self._plan.launch, self._ledger))


@asynccontextmanager
async def guarded(
    plan: GuardPlan, stops: Stops, *, ledger: int, locks: Sequence[int] = (), timing: bool = False
) -> AsyncIterator[RunningGuard]:
    """Runs the block under a guard. However it ends, the server is down and the guard reaped before the next line.

    `timing` says that the block measures times, so that even a short pause of this process is a stop.
    """
    watch = RunningGuard(plan, stops, ledger, locks, timing=timing)
    try:
        yield watch
    finally:
        await watch.close()


def is_stopped(pid: int) -> bool:
    """Whether a process is suspended, as by SIGSTOP."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def run_stop_command_once(launch: Launch, ledger: int) -> int | None:
    """Runs the stop command unless the ledger says that it has run, and returns its exit status.

    A second time it would fail, or stop a server that someone has started since.
    """
    facts = read_ledger(ledger).facts
    code: int | None = facts.get("stop_command_exit_code")
    if launch.stop_command and "stop_command_exit_code" not in facts:
        code = _call(launch.stop_command, launch)
        add_to_ledger(ledger, stop_command_exit_code=code)
    return code


def _call(command: list[str], launch: Launch) -> int:
    """Runs a command in the server's folder and environment. Returns its exit status, as a shell would."""
    quiet = subprocess.DEVNULL
    try:
        return subprocess.call(
            command,
            cwd=launch.cwd,
            env=launch.env,
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
            timeout=STOP_COMMAND_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        return -signal.SIGKILL
    except OSError:
        return 127
