"""What the guard and its owner say to each other: JSON lines on a socket pair.

The owner sends the GuardPlan, then `beat`, `sync`, `follow`, `note_following`, `paused`, `stop` and `kill`. The guard
sends `beat`, `ack`, `shortage`, and each event that it also writes down. Neither ever blocks on the other.
"""

import json
import os
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

Message = dict[str, Any]

BEAT_INTERVAL_S = 0.25
SILENCE_LIMIT_S = 3.0
_BEAT, _BEAT_LINE = {"event": "beat"}, b'{"event":"beat"}'  # all that an idle guard hears or says, so not parsed


class Launch(NamedTuple):
    """How to start the server, and how to stop one that is outside our process tree."""

    command: list[str] | None  # None for a server that is already running
    cwd: str
    env: dict[str, str]
    stop_command: list[str] | None = None
    descriptors: tuple[int, ...] = ()  # open files to hand on, beyond the standard three
    has_brief_workers: bool = False  # they may come and go within the usual pause between samples


class OutsideProcesses(NamedTuple):
    """A server that is not the guard's child. It is measured, and never signalled unless we launched it."""

    words: str  # how it was found; or with no pids, why it was not
    pids: Sequence[int] = ()
    cgroup: str | None = None  # a folder, all of whose processes are the server's
    is_launched: bool = False  # a container of ours, which a signal stops sooner than its engine does
    is_a_bridge: bool = False  # they are gated, but the server is behind them, out of sight


class NeighbourProbe(NamedTuple):
    """How to ask another service whether it still answers."""

    name: str
    host: str
    port: int
    timeout_s: float
    request: str  # in HTTP; with none, it is only connected to
    is_encrypted: bool
    is_remote: bool


class GuardPlan(NamedTuple):
    """All that the guard is told at its start."""

    launch: Launch
    limits: dict[str, float]
    trace_path: str
    events_path: str | None = None
    log_path: str | None = None  # None leaves the command our own standard streams
    secrets: tuple[str, ...] = ()  # masked in the log
    may_detach: bool = False  # a command that exits 0 has not ended while its workers run
    outside: OutsideProcesses | None = None  # as far as it is known before the launch
    neighbours: Sequence[NeighbourProbe] = ()


def json_line(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Link:
    """One end of the socket pair."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.closed = False
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._incoming = self._outgoing = b""
        self._wake_ups: int | None = None

    def waker(self) -> Callable[[], None]:
        """Makes the one function with which another thread can end a wait in `receive`."""
        self._wake_ups, sink = os.pipe()
        os.set_blocking(sink, False)
        self._poll.register(self._wake_ups, select.POLLIN)

        def wake() -> None:
            with suppress(BlockingIOError):
                os.write(sink, b".")

        return wake

    def send(self, message: Message) -> None:
        self._outgoing += json_line(message)
        self.flush()

    def beat(self) -> None:
        """Sends a heartbeat, unless earlier messages are still waiting to go."""
        if self.flush():  # beats must not pile up before a frozen reader
            self._outgoing = _BEAT_LINE + b"\n"
            self.flush()

    def flush(self) -> bool:
        """Writes what the socket will take. Returns whether nothing is left."""
        with suppress(OSError):  # full for now, or closed, which receive() reports
            while self._outgoing:
                self._outgoing = self._outgoing[os.write(self.descriptor, self._outgoing) :]
        return not self._outgoing

    def receive(self, timeout_s: float = 0) -> list[Message]:
        """Returns the messages that have come, waiting up to `timeout_s` for the first."""
        if not (ready := self._poll.poll(round(timeout_s * 1000) if timeout_s > 0 else 0)):
            return []
        while ready:
            if self._wake_ups is not None and (self._wake_ups, select.POLLIN) in ready:
                os.read(self._wake_ups, 65536)
                ready = self._poll.poll(0)
                continue
            try:
                block = os.read(self.descriptor, 65536)
            except BlockingIOError:
                break
            except OSError:
                block = b""
            if not block:
                self.closed = True
                self._poll.unregister(self.descriptor)
            self._incoming += block
            ready = self._poll.poll(0)
        *lines, self._incoming = self._incoming.split(b"\n")
        return [_BEAT if line == _BEAT_LINE else json.loads(line) for line in lines]
