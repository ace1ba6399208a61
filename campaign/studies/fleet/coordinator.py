"""Which cell goes to which host, and when. One run a machine at a time, however many workers it has."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from campaign.evidence.records import Attempt
from campaign.evidence.signatures import fingerprint, signers_line
from campaign.studies.fleet.agent import Greeting
from campaign.studies.fleet.cluster import Cluster, Tls, Worker, WorkerLost, connected
from campaign.studies.fleet.errand import Errand
from campaign.studies.fleet.parcel import Parcel, pack
from campaign.studies.fleet.receipt import Trust
from campaign.studies.foreground import Foreground
from campaign.studies.sweep.here import announce, tell_result
from campaign.studies.sweep.journal import Journal
from campaign.studies.sweep.plan import Cell, on_every_kind
from campaign.studies.ticket import Pause, new_ticket_name
from campaign.supervisor.arm_origins import remember_origin
from campaign.supervisor.attempts import earlier_attempts
from campaign.support.errors import CampaignError
from campaign.views.terminal.output import Screen

_TICK_S = 0.25
_MOST_TRIES = 2  # in one go; a cell that kills its worker must not go on to kill them all


@dataclass(frozen=True)
class FleetOptions:
    address: str
    tls: Tls
    signers: Path | None
    variables: Mapping[str, str]
    every_kind: bool
    pause: Pause
    patience_s: float


class Coordinator:
    def __init__(self, cells: Sequence[Cell], journal: Journal, options: FleetOptions, screen: Screen) -> None:
        self._planned, self._journal, self._options, self._screen = cells, journal, options, screen
        self._trust = Trust(options.signers, journal.beside("signers"))
        self._kinds = journal.kinds()
        self.cells = self._all_cells()
        self._busy: dict[str, tuple[Errand, asyncio.Task[None]]] = {}  # these two are by machine
        self._pauses: dict[str, Pause] = {}
        self._turns: Counter[Worker] = Counter()
        self._tries: Counter[object] = Counter()
        self._finished = {cell.key for cell in self.cells if journal.is_finished(cell)}
        self._refused: set[tuple[str, Worker]] = set()
        self._asked_about: set[tuple[str | None, Worker]] = set()

    def _all_cells(self) -> list[Cell]:
        return on_every_kind(self._planned, self._kinds) if self._options.every_kind else list(self._planned)

    def run(self) -> None:
        signals = Foreground(self._options.pause, self._screen)
        with signals.in_charge():
            asyncio.run(self._run(signals))
        if signals.is_stopping:
            raise KeyboardInterrupt

    async def _run(self, signals: Foreground) -> None:
        async with connected(self._options.address, self._options.tls) as cluster:
            if not cluster.address.startswith("tls://"):
                self._screen.line(
                    "campaign: this scheduler has no TLS, so whoever can reach it can run commands on every worker, "
                    "and read what is sent"
                )
            if not self._options.signers:
                self._screen.line(
                    "campaign: without --signers, the key of any worker that joins this scheduler is trusted; a "
                    "signature then shows only that its run is unchanged since it left that worker"
                )
            for entry in self._journal.entries:
                if entry.worker and entry.state == "open":
                    self._journal.end(entry, "lost", "the sweep lost touch with it")
            try:
                await self._dispatch(cluster, signals)
            finally:
                for _, task in self._busy.values():
                    task.cancel()

    async def _dispatch(self, cluster: Cluster, signals: Foreground) -> None:
        idle_since, has_said = time.monotonic(), False
        while signals.count < 2:
            self._reap()
            await asyncio.gather(*(self._greet(cluster, worker) for worker in await cluster.newcomers()))
            ready = [worker for worker in cluster.workers.values() if worker.greeting and not worker.gone.is_set()]
            if signals.is_stopping:
                for errand, _ in self._busy.values():
                    errand.must_stop = True
            else:
                for worker in ready:  # first, so that a cell is not run again while its last attempt is at hand
                    self._reclaim(cluster, worker)
                for worker in sorted(ready, key=self._turns.__getitem__):
                    self._give_a_cell(cluster, worker)
            if self._busy:
                idle_since, has_said = time.monotonic(), False
            elif signals.is_stopping or not (wanted := self._hosts_wanted(cluster)):
                return
            elif time.monotonic() - idle_since >= self._options.patience_s:
                self._screen.line(f"campaign: gave up waiting for {wanted}")
                return
            elif not has_said:
                has_said = True
                self._screen.line(f"waiting up to {self._options.patience_s:g} s for {wanted}")
            await asyncio.sleep(_TICK_S)

    async def _greet(self, cluster: Cluster, worker: Worker) -> None:
        try:
            worker.greeting = Greeting.model_validate(await cluster.ask(worker, "greet"))
            if not self._trust.admits(worker.key):
                raise CampaignError(
                    f"its key is not in {self._options.signers}; to trust it, add: {signers_line(worker.key)}"
                )
        except (CampaignError, WorkerLost, ValueError) as error:
            worker.greeting = None
            self._screen.line(f"campaign: the worker {worker.name} gets no cells: {error}")
            return
        twins = [w for w in cluster.workers.values() if w.greeting and w.facts.machine == worker.facts.machine]
        shares = next((f"; it takes turns with {w.name}, on one machine" for w in twins if w is not worker), "")
        self._screen.line(f"worker {worker.name}: {worker.kind}, key {fingerprint(worker.key)}{shares}")
        self._kinds[worker.kind] = sorted(worker.labels)
        self.cells = self._all_cells()

    def _due(self) -> list[Cell]:
        return [
            cell
            for cell in self.cells
            if cell.key not in self._finished and self._tries[cell.key] < _MOST_TRIES
            if not self._journal.is_open(cell)
        ]

    def _hosts_wanted(self, cluster: Cluster) -> str:
        """For the cells that no worker here suits. A cell that every suited worker refused is not waited for."""
        ready = [worker for worker in cluster.workers.values() if worker.greeting and not worker.gone.is_set()]
        unplaced = [cell for cell in self._due() if not any(_suits(worker, cell) for worker in ready)]
        wanted = {
            cell.kind or (f"the label {label!r}" if (label := cell.configuration.label) else "") for cell in unplaced
        }
        return " and ".join(f"a worker with {what}" if what else "a worker" for what in sorted(wanted))

    def _reclaim(self, cluster: Cluster, worker: Worker) -> None:
        """A lost attempt's run is still on its host, and is evidence like any other."""
        for entry in self._journal.entries:
            is_there = entry.state == "lost" and entry.ticket and entry.home == worker.facts.home
            if is_there and worker.facts.machine not in self._busy and (entry.ticket, worker) not in self._asked_about:
                self._screen.line(f"{worker.name}: looking for {entry}")
                entry.state = "open"
                self._send(Errand(cluster, worker, self._journal, entry, self._screen), None)

    def _give_a_cell(self, cluster: Cluster, worker: Worker) -> None:
        if worker.facts.machine in self._busy:
            return
        suited = (c for c in self._due() if _suits(worker, c) and (c.configuration.sha256, worker) not in self._refused)
        if not (cell := next(suited, None)):
            return
        configuration, journal = cell.configuration, self._journal
        pause = self._pauses.get(worker.facts.machine, self._options.pause)
        parcel = pack(configuration.resolved, configuration.sha256, self._options.variables, self._earlier(cell), pause)
        remember_origin(configuration.resolved, configuration.resolved.frozen())  # `remedy` is asked here, not there
        where = {"worker": worker.name, "labels": sorted(worker.labels), "home": worker.facts.home}
        entry = journal.add(cell, ticket=new_ticket_name(), **where)
        journal.save()
        announce(self._screen, self.cells, cell, journal, f", on {worker.name}")
        self._turns[worker] += 1
        self._tries[cell.key] += 1
        self._send(Errand(cluster, worker, journal, entry, self._screen), parcel)

    def _earlier(self, cell: Cell) -> list[Attempt]:
        """For the new run's evidence: those in the runs folder, and those that never reached it."""
        sha256 = cell.configuration.sha256
        return earlier_attempts(self._journal.runs_dir, cell.configuration.resolved.frozen()) + [
            Attempt(
                run_id=entry.run_id or f"{entry.state}-{entry.name}-{entry.repeat}-{entry.attempt}",
                started_at=entry.began_at,
                outcome=None,
                stop_reason=None,
                promotion=None,
            )
            for entry in self._journal.entries
            if entry.key[0] == sha256 and entry.worker and entry.state in ("lost", "unverified")
        ]

    def _send(self, errand: Errand, parcel: Parcel | None) -> None:
        self._asked_about.add((errand.entry.ticket, errand.worker))
        self._busy[errand.worker.facts.machine] = errand, asyncio.create_task(errand.perform(parcel))

    def _reap(self) -> None:
        for machine, (errand, task) in list(self._busy.items()):
            if not task.done():
                continue
            del self._busy[machine]
            task.result()
            entry, standing = errand.entry, errand.standing
            tell_result(self._screen, entry)
            if standing and (standing.news.folder or standing.is_going):
                changes = {"free_before": standing.news.free_before, "after": standing.process}
                self._pauses[machine] = self._options.pause.model_copy(update=changes)
            if entry.state == "refused":  # nothing ran, and another host may have what this one lacks
                self._refused.add((entry.key[0], errand.worker))
                self._tries[entry.key] -= 1
            elif entry.state == "sealed" and entry.outcome != "interrupted":
                self._finished.add(entry.key)


def _suits(worker: Worker, cell: Cell) -> bool:
    label = cell.configuration.label
    return (label is None or label in worker.labels) and cell.kind in (None, worker.kind)
