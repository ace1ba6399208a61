"""The guard process. It decides and kills first, and writes afterwards.

It is a process of its own because a large one is paged out when the host thrashes, and because a sampler in the
client's interpreter would disturb the playback clock. `monitors.owner` starts it.
"""

import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from monitors import signals
from monitors.causes import Cause
from monitors.gates import LONGEST_PAUSE_S, Breach, Sample, describe_silence, find_breach
from monitors.link import (
    BEAT_INTERVAL_S,
    SILENCE_LIMIT_S,
    GuardPlan,
    Launch,
    Link,
    Message,
    NeighbourProbe,
    OutsideProcesses,
)
from monitors.pressure import Strain, describe_starving
from monitors.probes import host_probe, process_table
from monitors.probes.residence import stay_resident
from monitors.recorder import Recorder, open_for_rows
from monitors.sampler import Sampler
from monitors.server import GuardedCommand
from monitors.server_log import ServerLog
from monitors.trace import FORMAT_VERSION, ROW_INTERVAL_S, Moment, Thinner, timestamp
from monitors.tree import OutsideServer

if TYPE_CHECKING:
    from monitors.neighbours import NeighbourWatch

_SLEEP_LIMIT_S = 1.0
_SHORT_PAUSE_S = 0.005
_ACKED_FIGURES = ("server_memory_bytes", "gpu_memory_bytes", "free_percentage")
_STRAIN_INTERVAL_S = 1.0
_FLUSH_LIMIT_S = 20.0
_TRACE_SYNC_INTERVAL_S = 5.0  # the most of the trace that a power cut can take


class Guard:
    """Samples the host, obeys its owner, and takes the server down at the first reason to stop."""

    def __init__(self, plan: GuardPlan, link: Link, ledger: int) -> None:
        self._plan, self._link = plan, link
        self._host, self._table = host_probe(), process_table()
        self._recorder, self._thinner = Recorder(), Thinner()
        self._trace = open_for_rows(plan.trace_path)
        self._events = open_for_rows(plan.events_path) if plan.events_path else None
        self._log = ServerLog(plan.log_path, plan.secrets) if plan.log_path else None
        self._server = GuardedCommand(plan.launch, self._table, lambda entry: self._recorder.write(ledger, [entry]))
        if plan.outside:
            self._server.outside = OutsideServer(self._table, plan.outside)
        is_in_our_tree = plan.launch.command and not plan.launch.stop_command
        self._sampler = Sampler(self._host, self._table, plan.limits, plan.launch.env if is_in_our_tree else None)
        self._neighbours = _watches_of(plan.neighbours)
        self._mark: Message = {"phase": "baseline"}
        self._causes: set[Cause] = set()
        self._syncs: list[Message] = []  # not yet answered
        self._child_exited = False
        self._strain_due_at = 0.0
        self._shortage: str | None = None  # as the owner last heard it
        self._peak_bytes = 0  # of the server's memory, since the last mark
        self._latest = Sample()
        self._asleep_s = self._host.asleep_s()
        self._began = self._ticked_at = self._heard_at = self._beat_at = self._synced_at = time.monotonic()

    def watch(self, messages: list[Message]) -> None:
        """Runs from the baseline until the server is down. `messages` are those that came with the plan."""
        signals.on_ending_signal()
        signal.signal(signal.SIGCHLD, lambda *_: setattr(self, "_child_exited", True))
        try:
            self._begin()
            while not self._server.is_down(self._ticked_at) or self._may_be_going_blind():
                messages = messages or self._wait()
                self._tick()
                self._check_health(heard=bool(messages))
                while messages:
                    self._obey(messages.pop(0))
                while self._syncs and self._can_answer(self._syncs[0]):
                    self._answer(self._syncs.pop(0))
        except BaseException:
            self._server.tree.destroy()
            raise
        self._finish()

    def _wait(self) -> list[Message]:
        """Waits until a whole sample is due, and returns the owner's messages.

        Far from every limit, most wake-ups only glance at the host.
        """
        sampler, link, looked_at = self._sampler, self._link, self._ticked_at
        if self._syncs or self._server.stopping_since is not None or self._plan.launch.has_brief_workers:
            return link.receive(looked_at + min(sampler.pause_s, _SHORT_PAUSE_S) - time.monotonic())
        calm_until = looked_at + min(sampler.calm_s - LONGEST_PAUSE_S, ROW_INTERVAL_S)
        while True:
            messages = link.receive(looked_at + sampler.pause_s - time.monotonic())
            looked_at = time.monotonic()
            needs_attention = (
                link.closed or signals.received or self._child_exited or not all(map(_is_routine, messages))
            )
            if needs_attention or looked_at >= calm_until or not sampler.glance():
                return messages
            for message in messages:
                self._heard_at = looked_at
                if message["event"] == "sync":
                    self._answer(message)

    def _may_be_going_blind(self) -> bool:
        """Whether a gated figure is missing, and has not been for long enough to stop the run.

        Until that is settled no request goes out and the watch does not end, or a short run would pass unseen.
        """
        return bool(self._sampler.unread) and "blind" not in self._causes

    def _begin(self) -> None:
        """Takes the baseline, and launches the server unless there is already a reason to stop."""
        sampler = self._sampler
        sampler.follow_gpu(self._link.waker)
        stay_resident()
        opening = {"format_version": FORMAT_VERSION, "swap_room_bytes": sampler.swap_room_bytes}
        if self._plan.outside:
            self._report_following(self._plan.outside)
        baseline = self._tick(keep=True, extra=opening)
        self._emit("baseline", row=baseline, sources=sampler.sources(), cannot_fire=sampler.cannot_fire)
        if sampler.unread:
            self._stop("blind", f"the guard could not read {' or '.join(sampler.unread)} before the launch")
        if self._link.closed:
            self._stop("supervisor_lost", "the supervisor died")
        if self._causes:
            return
        self._mark = {"phase": "startup"}
        try:
            self._server.launch(self._log.sink if self._log else None)
            self._emit("launched")
        except OSError as error:
            self._stop("launch_failed", f"the command could not be started: {error.strerror}")
        if self._log:
            self._log.start()
        self._ticked_at = self._heard_at = time.monotonic()

    def _tick(self, *, keep: bool = False, extra: Message | None = None) -> Message | None:
        """Takes a whole sample, and acts on it. Returns its row, if it was written.

        `keep` has it written whatever it shows, with the slower figures and `extra`.
        """
        now, wall_s = time.monotonic(), time.time()
        sample = self._sampler.take(self._server.measured)
        breach = None if "breach" in self._causes else find_breach(sample, self._plan.limits)
        silence = self._find_silence(now) if self._neighbours and not breach else None
        must_kill = bool(breach or silence)
        # A stop_command would take an outside server's memory out of sight before it was counted.
        strain = self._read_strain(now, with_census=True) if must_kill and self._server.outside else None
        killed_at = self._server.kill() if must_kill else now

        # A client's or a bridge's memory is not the server's figure, unless it is too much already.
        traced = sample if breach or self._server.is_all_measured else sample._replace(server_memory_bytes=None)
        moment = Moment(now - self._began, wall_s, traced, self._mark, self._sampler.gpu_source)
        row = None
        keep = keep or must_kill
        if chosen := self._thinner.offer(moment, keep=keep):
            rows = [kept.row() for kept in chosen]
            row = rows[-1]
            if keep or now >= self._strain_due_at:
                row.update(strain or self._read_strain(now, with_census=keep), **(extra or {}))
            if self._neighbours:
                row["neighbours"] = [watch.reading(now) for watch in self._neighbours]
            if silence:
                self._stop("neighbour", silence, row=row)
            if breach:
                self._report_breach(breach, row, reaction_s=killed_at - now)
            self._write_rows(rows, now)
        self._child_exited = False
        self._latest = sample
        self._peak_bytes = max(self._peak_bytes, sample.server_memory_bytes or 0)
        self._server.tend(now, 0 if self._plan.launch.has_brief_workers else self._sampler.scan_within_s)
        self._ticked_at = now
        return row

    def _find_silence(self, now: float) -> str | None:
        """In words, a neighbour that has been silent for too long."""
        for watch in self._neighbours if self._server.stopping_since is None else ():
            if watch.silent_s(now) > watch.neighbour.timeout_s:
                return describe_silence(watch.neighbour.name, watch.neighbour.timeout_s)
        return None

    def _report_breach(self, breach: Breach, row: Message, *, reaction_s: float) -> None:
        self._causes.add("breach")
        reaction_ms = None if self._server.outside else round(reaction_s * 1000, 3)
        self._emit("breach", stop_reason=breach.stop_reason, message=str(breach), row=row, reaction_ms=reaction_ms)
        self._mark = {"phase": "teardown"}

    def _report_following(self, found: OutsideProcesses) -> None:
        self._emit("follow", processes=0 if found.is_a_bridge else len(found.pids), message=found.words)

    def _write_rows(self, rows: list[Message], now: float) -> None:
        is_sync_due = now - self._synced_at > _TRACE_SYNC_INTERVAL_S
        if is_sync_due:
            self._synced_at = now
        self._recorder.write(self._trace, rows, durable=is_sync_due)

    def _read_strain(self, now: float, *, with_census: bool) -> Strain:
        self._strain_due_at = now + _STRAIN_INTERVAL_S
        strain = self._sampler.read_strain(self._server.tree.members, self._server.outside, with_census=with_census)
        self._tell_of_shortage()
        return strain

    def _tell_of_shortage(self) -> None:
        """Tells the owner whether memory is short, so that it knows why if this process freezes or is killed."""
        if (shortage := self._sampler.shortage()) != self._shortage:
            self._shortage = shortage
            self._link.send({"event": "shortage", "words": shortage})

    def _check_health(self, *, heard: bool) -> None:
        """Stops the run for anything but a breach: sleep, silence, blindness, a signal or the server's exit."""
        now, server = self._ticked_at, self._server
        # It is the difference of two clocks, so it dips if we are held up between reading them.
        slept_s = max(0.0, self._host.asleep_s() - self._asleep_s)
        self._asleep_s += slept_s
        if slept_s > _SLEEP_LIMIT_S:
            self._stop("slept", f"the host slept for {slept_s:.0f} s")
        if now - self._beat_at > SILENCE_LIMIT_S + BEAT_INTERVAL_S:
            self._lose_watcher("guard_stalled", f"the guard did not run for {now - self._beat_at:.1f} s")
            self._heard_at = now
        if now - self._beat_at >= BEAT_INTERVAL_S:
            self._beat_at = now
            self._link.beat()
        if self._may_be_going_blind() and now - self._sampler.seen_at > (limit_s := self._sampler.blind_limit_s):
            server.kill()  # nobody could see what it takes during a grace period
            self._stop("blind", f"the guard could not read {' or '.join(self._sampler.unread)} for {limit_s:g} s")
        if heard:
            self._heard_at = now
        if self._link.closed:
            self._lose_watcher("supervisor_lost", "the supervisor died")
        elif now - self._heard_at > SILENCE_LIMIT_S:
            self._lose_watcher("supervisor_paused", f"the supervisor was silent for over {SILENCE_LIMIT_S:g} s")
        if signals.received:
            self._stop("signal", f"the guard received {signals.received[0]}")
        self._check_writes()
        if server.stopping_since is None and server.has_ended(may_detach=self._plan.may_detach):
            self._stop("server_exit", f"the server {signals.describe_exit(server.exit_code or 0)}")
        if server.stopping_since is None and server.outside and server.outside.is_followed and not server.outside.pids:
            self._stop("server_lost", "the server's processes have ended")

    def _check_writes(self) -> None:
        if error := self._recorder.error or (self._log and self._log.error):
            self._stop("write_failure", f"the guard could not write: {error}")

    def _obey(self, message: Message) -> None:
        match message["event"]:
            case "sync":
                self._syncs.append(message | {"heard_at": self._ticked_at})
                if message["exact"] and self._sampler.gpu:
                    self._sampler.gpu.hurry()
            case "follow":
                found = OutsideProcesses(*message["found"])
                self._server.outside = OutsideServer(self._table, found)
                self._sampler.is_server_new = not self._plan.launch.command
                self._report_following(found)
                self._tick()  # it may be beyond a gate already
            case "note_following":
                self._report_following(OutsideProcesses(*message["found"]))
            case "paused":
                self._lose_watcher("supervisor_paused", message["message"])
            case "stop":
                self._tear_down()
            case "kill":
                self._tear_down()
                self._server.kill()

    def _can_answer(self, sync: Message) -> bool:
        """Whether the latest sample is good enough to answer this `sync`."""
        is_close_enough = not sync["exact"] or self._causes or self._is_exact_since(sync["heard_at"])
        awaited = self._neighbours if sync["last"] and not self._causes else ()
        have_answered = [watch.has_answered_since(sync["heard_at"]) for watch in awaited]
        return bool(is_close_enough) and all(have_answered) and not self._may_be_going_blind()

    def _is_exact_since(self, moment: float) -> bool:
        return self._table.sharpen(moment) and self._sampler.has_asked_the_gpu_since(moment)

    def _answer(self, sync: Message) -> None:
        if sync["scan"]:
            self._server.scan()
        if sync["keep"]:
            self._tick(keep=True)
        memory = {name: getattr(self._latest, name) for name in _ACKED_FIGURES}
        memory |= {"peak_bytes": self._peak_bytes or None, "pool_bytes": self._sampler.pool_bytes}
        if sync["mark"] and self._server.stopping_since is None:
            self._mark, self._peak_bytes = sync["mark"], 0
        pids = {"pids": list(self._server.tree.members), "server_pids": list(self._server.measured)}
        self._link.send({"event": "ack", **memory, **pids, "is_whole": self._server.is_all_measured})

    def _lose_watcher(self, cause: Cause, message: str) -> None:
        """Stops the run because the guard or the supervisor did not run: a resource stop, if memory was short."""
        if cause in self._causes:
            return
        row = self._tick(keep=True)
        if self._shortage and not self._causes & {"breach", "starved", "neighbour"}:
            self._server.kill()
            self._causes.add("starved")
            self._emit("stop", cause="starved", message=describe_starving(message, self._shortage), row=row)
        self._stop(cause, message)

    def _stop(self, cause: Cause, message: str, **fields: object) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            self._emit("stop", cause=cause, message=message, **self._mark, **fields)
            self._tear_down()

    def _tear_down(self) -> None:
        self._server.terminate()
        self._mark = {"phase": "teardown"}

    def _finish(self) -> None:
        """Writes the last row and the `down` event, and waits for the disk."""
        server = self._server
        down_s = time.monotonic() - (server.stopping_since or 0)
        self._tick(keep=True, extra={"server_filled_bytes": self._table.bytes_filled_by_children()})
        log_cut_bytes = self._log.close() if self._log else 0
        self._recorder.write(self._trace, [], durable=True)
        self._wait_for_disk()
        self._check_writes()
        self._emit(
            "down",
            processes_left=server.processes_left(),
            server_exit_code=server.exit_code,
            stop_command_exit_code=server.stop_command_exit_code,
            down_s=round(down_s, 3),
            samples=self._sampler.samples,
            failed_readings=self._sampler.failed_readings,
            log_cut_bytes=log_cut_bytes,
        )
        self._wait_for_disk()

    def _wait_for_disk(self) -> None:
        written, deadline = self._recorder.written(), time.monotonic() + _FLUSH_LIMIT_S
        while not written.wait(BEAT_INTERVAL_S) and time.monotonic() < deadline:
            self._link.beat()
        self._link.flush()

    def _emit(self, event: str, **fields: object) -> None:
        """Writes an event. The owner gets a copy, and writes the file anew if the disk refused ours."""
        message = {"event": event, "at": timestamp(time.time()), **fields}
        self._link.send(message)
        if self._events is not None:
            self._recorder.write(self._events, [message], durable=True)


def _watches_of(neighbours: Sequence[NeighbourProbe]) -> "list[NeighbourWatch]":
    if not neighbours:
        return []
    from monitors.neighbours import NeighbourWatch  # sockets would make every guard larger

    return [NeighbourWatch(NeighbourProbe(*neighbour)) for neighbour in neighbours]


def _is_routine(message: Message) -> bool:
    """Whether a glance at the host is enough to answer this message."""
    if message["event"] == "sync":
        return not (message["scan"] or message["exact"] or message["last"])
    return bool(message["event"] == "beat")


def main() -> None:
    """Runs as `python -m monitors.guard LINK LEDGER`, with two open descriptors."""
    link, ledger = Link(int(sys.argv[1])), int(sys.argv[2])
    sys.setswitchinterval(0.0005)  # the writer and log threads must hand the interpreter back quickly
    messages: list[Message] = []
    while not messages:
        if link.closed:
            return
        messages = link.receive(1.0)
    plan = GuardPlan(*messages.pop(0)["plan"])  # JSON has made lists of its parts
    plan = plan._replace(launch=Launch(*plan.launch), outside=plan.outside and OutsideProcesses(*plan.outside))
    Guard(plan, link, ledger).watch(messages)


if __name__ == "__main__":
    main()
