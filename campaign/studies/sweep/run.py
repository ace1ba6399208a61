"""Running a sweep's cells on one of the executors, with every attempt in its journal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from campaign.daemon.executor import QueueExecutor, cancel_jobs, job_status
from campaign.evidence.keys import signing_key
from campaign.execution.child_run import ChildRun
from campaign.execution.executor import Executor, RunHandle, RunStatus, Task
from campaign.execution.fleet.cluster import Tls
from campaign.execution.fleet.executor import FleetExecutor, FleetOptions
from campaign.execution.host_wait import SettleTimes
from campaign.execution.local import LocalExecutor
from campaign.studies.console import TerminalConsole
from campaign.studies.sweep.journal import Entry, Journal
from campaign.studies.sweep.overview import Overview
from campaign.studies.sweep.plan import Cell, CellKey, place_cells
from campaign.studies.sweep.sweep_file import Sweep
from campaign.support.errors import CampaignError
from campaign.views.terminal.output import Screen


@dataclass(frozen=True)
class RunOptions:
    """Where and how a sweep's cells run: in the foreground, unless `daemon` or `cluster` is given."""

    key: Path | None
    settle: SettleTimes
    daemon: bool
    wait: bool  # for the daemon's jobs
    cluster: str | None  # a scheduler's address
    tls: Tls
    signers: Path | None
    variables: Mapping[str, str]
    worker_wait_s: float


class SweepRun:
    """One command's work on a sweep. It is the `Study` that an executor runs."""

    def __init__(self, sweep: Sweep, cells: Sequence[Cell], journal: Journal, screen: Screen) -> None:
        self._sweep, self._planned, self._journal, self._screen = sweep, cells, journal, screen
        self._host_kinds = journal.kinds()
        self._console = TerminalConsole(screen)
        self._cells_by_task: dict[Task, Cell] = {}
        self._entries: dict[RunHandle, Entry] = {}
        self._finished: set[CellKey] = set()  # so that the disk is asked only once

    @property
    def is_interrupted(self) -> bool:
        return self._console.interrupts > 0

    def _cells(self) -> list[Cell]:
        """The planned cells, spread over the kinds of host that are known by now."""
        return place_cells(self._sweep, self._planned, self._host_kinds)

    def overview(self) -> Overview:
        return Overview(self._sweep, self._cells(), self._journal)

    def run(self, options: RunOptions) -> None:
        """Run every cell that has no verdict, as far as it can be run now."""
        self._close_earlier_attempts()
        if (queued := _queued_entries(self._journal)) and not options.daemon:
            raise CampaignError(
                f"the daemon's queue holds {len(queued)} of this sweep's cells; pass --daemon or --cancel"
            )
        self.overview().show_resumption(self._screen)
        entries_before = len(self._journal.entries)
        try:
            with self._console.in_charge():
                self._executor_for(options).run(self, self._console)
        except CampaignError as error:
            if not options.cluster or len(self._journal.entries) == entries_before:
                raise
            self._screen.line(f"campaign: {error}")  # the scheduler was lost, and the sweep can be resumed
            self._console.interrupts += 1

    def _close_earlier_attempts(self) -> None:
        """Record how the attempts ended that an earlier command left open, or could not seal."""
        journal = self._journal
        _close_ended_jobs(journal)
        for entry in journal.entries:
            if entry.worker and entry.state == "open":
                journal.record(entry, RunStatus(state="lost", note="the sweep lost touch with it"))
            if entry.worker or not entry.child:
                continue
            child = ChildRun(entry.child)
            if entry.state == "open" or (entry.state == "lost" and child.folder.exists()):
                entry.note = entry.note or "the sweep was cut off"
                *_, status = child.follow(self._console)  # it began to stop when that sweep did
                self._record(entry, status)
                child.discard_unless_lost(status)

    def _executor_for(self, options: RunOptions) -> Executor:
        if options.cluster:
            return self._fleet_executor(options.cluster, options)
        self._require_launchable(options)
        if options.daemon:
            return self._queue_executor(options)
        return LocalExecutor(self._journal.runs_dir, options.key, options.settle)

    def _require_launchable(self, options: RunOptions) -> None:
        """Find now, and not in the night, what would have this host refuse a cell."""
        due = self.overview().unfinished
        if any(cell.configuration.label or self._sweep.fleet.every_kind for cell in due):
            raise self._sweep.layer.fault(("fleet",), "this sweep places its cells on hosts; pass --cluster ADDRESS")
        for configuration in dict.fromkeys(cell.configuration for cell in due):
            configuration.resolved.require_programs()
            if not options.daemon:
                configuration.resolved.secrets()
        if due and not options.daemon:
            signing_key(options.key)

    def _queue_executor(self, options: RunOptions) -> Executor:
        journal, keys = self._journal, {cell.key for cell in self._cells()}
        if stale := [entry for entry in _queued_entries(journal) if entry.key not in keys]:
            self._screen.line(f"cancelling {len(stale)} job(s) for cells that the sweep no longer has")
            _cancel(journal, stale)
        self._entries = {entry.handle(): entry for entry in _queued_entries(journal)}
        return QueueExecutor(journal.runs_dir, options.key, queued=self._entries, wait=options.wait)

    def _fleet_executor(self, address: str, options: RunOptions) -> Executor:
        journal = self._journal
        lost = [entry for entry in journal.entries if entry.worker and entry.child and entry.state == "lost"]
        self._entries = {entry.handle(): entry for entry in lost}
        fleet = FleetOptions(
            address=address,
            tls=options.tls,
            runs_dir=journal.runs_dir,
            signers=options.signers,
            presented_signers=journal.beside("signers"),
            variables=options.variables,
            settle=options.settle,
            worker_wait_s=options.worker_wait_s,
            lost=list(self._entries),
            attempts_without_runs=journal.attempts_without_runs,
            host_kinds=self._host_kinds,
        )
        return FleetExecutor(fleet)

    def due(self) -> Iterator[Task]:
        for cell in self._cells():
            if cell.key in self._finished or self._journal.is_open(cell):
                continue
            if self._journal.is_finished(cell):
                self._finished.add(cell.key)
                continue
            point = cell.configuration
            varied = tuple(item for item in point.resolved.variables.items() if item[0] in self._sweep.varied_variables)
            task = Task(str(cell), point.resolved, point.sha256, point.label, cell.kind, variables=varied)
            self._cells_by_task[task] = cell
            yield task

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        for handle, task in attempts.items():
            cell = self._cells_by_task[task]
            self._entries[handle] = self._journal.add(cell, handle)
            if not handle.job:  # a job is announced when its turn comes
                self._announce(cell)
        self._journal.save()

    def _announce(self, cell: Cell) -> None:
        cells = self._cells()
        *earlier, entry = self._journal.attempts_at(cell)
        line = f"cell {cells.index(cell) + 1} of {len(cells)}: {cell}"
        if entry.worker:
            line += f", on {entry.worker}"
        if earlier:
            line += f"; attempt {entry.attempt}, after {', '.join(other.result for other in earlier)}"
        self._screen.line(line, style="bold")

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        self._record(self._entries[handle], status)

    def _record(self, entry: Entry, status: RunStatus) -> None:
        self._journal.record(entry, status)
        if status.has_ended:
            self._screen.line(f"{entry}: {entry.result}" + (f"; {entry.note}" if entry.note else ""), style="bold")


def cancel_sweep(journal: Journal) -> list[str]:
    """Take a sweep's cells out of the daemon's queue, and return the ids of their jobs."""
    _close_ended_jobs(journal)
    queued = _queued_entries(journal)
    _cancel(journal, queued)
    return [entry.job for entry in queued if entry.job]


def _queued_entries(journal: Journal) -> list[Entry]:
    return [entry for entry in journal.entries if entry.job and entry.state == "open"]


def _cancel(journal: Journal, entries: list[Entry]) -> None:
    cancel_jobs(entry.handle() for entry in entries)
    _close_ended_jobs(journal)


def _close_ended_jobs(journal: Journal) -> None:
    for entry in _queued_entries(journal):
        journal.record(entry, job_status(entry.handle(), journal.runs_dir))
