"""A fleet as an executor: which task goes to which host. One run a machine at a time, however many workers it has."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from campaign.evidence.records import Attempt
from campaign.evidence.signatures import fingerprint, signers_line
from campaign.execution.child_run import new_child_name
from campaign.execution.executor import Console, RunHandle, RunStatus, Study, Task
from campaign.execution.fleet.agent import Assignment, HostFacts, LastRun
from campaign.execution.fleet.cluster import Cluster, Tls, Worker, WorkerLost, connected
from campaign.execution.fleet.portable_arm import pack
from campaign.execution.fleet.receive import WorkerTrust
from campaign.execution.fleet.remote_run import RemoteRun
from campaign.execution.host_wait import SettleTimes
from campaign.supervisor.arm_origins import remember_origin
from campaign.supervisor.attempts import earlier_attempts
from campaign.support.errors import CampaignError

_POLL_S = 0.25
_MOST_TRIES = 2  # in one command; a task that kills its worker must not go on to kill them all
_NO_TLS = (
    "campaign: this scheduler has no TLS, so whoever can reach it can run commands on every worker, "
    "and read what is sent"
)
_NO_SIGNERS = (
    "campaign: without --signers, the key of any worker that joins this scheduler is trusted; a "
    "signature then shows only that its run is unchanged since it left that worker"
)


@dataclass(frozen=True)
class FleetOptions:
    address: str
    tls: Tls
    runs_dir: Path
    signers: Path | None
    presented_signers: Path  # without `signers`, where the workers' own keys are written
    variables: Mapping[str, str]
    settle: SettleTimes
    worker_wait_s: float
    lost: Sequence[RunHandle]  # attempts of earlier commands, to look for
    attempts_without_runs: Callable[[str], list[Attempt]]  # by hash, those that a new run's evidence must list
    host_kinds: dict[str, list[str]]  # each kind of host that joins is added to this, with its labels


class FleetExecutor:
    """Gives each task to a free machine that suits it. A first interrupt stops the runs; a second leaves at once."""

    def __init__(self, options: FleetOptions) -> None:
        self._options = options

    def run(self, study: Study, console: Console) -> None:
        asyncio.run(self._run(study, console))

    async def _run(self, study: Study, console: Console) -> None:
        async with connected(self._options.address, self._options.tls) as cluster:
            if not cluster.address.startswith("tls://"):
                console.tell(_NO_TLS)
            if not self._options.signers:
                console.tell(_NO_SIGNERS)
            await _Scheduler(cluster, self._options, study, console).run()


class _Scheduler:
    def __init__(self, cluster: Cluster, options: FleetOptions, study: Study, console: Console) -> None:
        self._cluster, self._options, self._study, self._console = cluster, options, study, console
        self._trust = WorkerTrust(options.signers, options.presented_signers)
        self._running: dict[str, asyncio.Task[None]] = {}  # by machine
        self._last_runs: dict[str, LastRun] = {}  # by machine
        self._lost = list(options.lost)
        self._asked: set[tuple[RunHandle, Worker]] = set()
        self._turns: Counter[Worker] = Counter()
        self._tries: Counter[Task] = Counter()
        self._refusals: set[tuple[object, ...]] = set()  # each a task's hash and variables, and a worker
        self._idle_since: float | None = None

    async def run(self) -> None:
        try:
            while self._console.interrupts < 2:
                await asyncio.gather(*map(self._admit, await self._cluster.newcomers()))
                for machine in [machine for machine, attempt in self._running.items() if attempt.done()]:
                    self._running.pop(machine).result()
                if not self._console.interrupts:
                    self._look_for_lost()  # first, so that no task is run again while its last attempt is at hand
                    for worker in sorted(self._cluster.usable(), key=self._turns.__getitem__):
                        self._give_a_task(worker)
                if self._running:
                    self._idle_since = None
                elif self._console.interrupts or not self._is_worth_waiting():
                    return
                await asyncio.sleep(_POLL_S)
        finally:
            for attempt in self._running.values():
                attempt.cancel()

    async def _admit(self, worker: Worker) -> None:
        try:
            facts = HostFacts.model_validate(await self._cluster.ask(worker, "describe_host"))
            if not self._trust.admits(facts.key_bytes):
                raise CampaignError(
                    f"its key is not in {self._options.signers}; to trust it, add: {signers_line(facts.key_bytes)}"
                )
        except (CampaignError, WorkerLost, ValueError) as error:
            self._console.tell(f"campaign: the worker {worker.name} gets no cells: {error}")
            return
        twins = [other.name for other in self._cluster.usable() if other.facts.machine == facts.machine]
        sharing = f"; it takes turns with {twins[0]}, on one machine" if twins else ""
        worker.admit(facts)
        self._console.tell(f"worker {worker.name}: {worker.kind}, key {fingerprint(facts.key_bytes)}{sharing}")
        self._options.host_kinds[worker.kind] = sorted(worker.labels)

    def _due(self) -> Iterator[Task]:
        return (task for task in self._study.due() if self._tries[task] < _MOST_TRIES)

    def _is_worth_waiting(self) -> bool:
        """Whether to wait on for a worker for the tasks that none here suits. Refused tasks are not waited for."""
        workers, patience_s = self._cluster.usable(), self._options.worker_wait_s
        unplaced = [task for task in self._due() if not any(_suits(worker, task) for worker in workers)]
        if not unplaced:
            return False
        wanted = " and ".join(sorted(set(map(_worker_wanted, unplaced))))
        if self._idle_since is None:
            self._idle_since = time.monotonic()
            self._console.tell(f"waiting up to {patience_s:g} s for {wanted}")
        if time.monotonic() - self._idle_since < patience_s:
            return True
        self._console.tell(f"campaign: gave up waiting for {wanted}")
        return False

    def _look_for_lost(self) -> None:
        """Take up each lost attempt whose host is back. Its run is still there, and is evidence like any other."""
        for handle in list(self._lost):
            unasked = (w for w in self._cluster.usable() if (handle, w) not in self._asked)
            with_its_home = [w for w in unasked if w.facts.home == handle.home]
            # Its own worker first, as only that one knows of an attempt that still waits for the host.
            worker = max(with_its_home, key=lambda w: w.name == handle.worker, default=None)
            if worker and worker.facts.machine not in self._running:
                self._console.tell(f"{worker.name}: looking for {handle.title}")
                self._lost.remove(handle)
                self._study.update(handle, RunStatus())
                self._running[worker.facts.machine] = asyncio.create_task(self._perform(worker, handle, None))

    def _give_a_task(self, worker: Worker) -> None:
        if worker.facts.machine in self._running:
            return
        untried = (task for task in self._due() if (task.sha256, task.variables, worker) not in self._refusals)
        suited = (task for task in untried if _suits(worker, task))
        if task := next(suited, None):
            handle = _handle_on(worker, task)
            self._study.begin({handle: task})
            self._tries[task] += 1
            self._turns[worker] += 1
            self._running[worker.facts.machine] = asyncio.create_task(self._perform(worker, handle, task))

    async def _perform(self, worker: Worker, handle: RunHandle, task: Task | None) -> None:
        """See one attempt through, and keep what later ones need to know. With no task, it was started before."""
        run = RemoteRun(self._cluster, worker, handle, self._options.runs_dir, self._study, self._console)
        await run.perform(self._assignment(task, worker) if task else None)
        if run.report and run.report.last_run.process:
            self._last_runs[worker.facts.machine] = run.report.last_run
        if run.status.state == "lost" and not run.status.is_untraceable:
            self._lost.append(handle)
            self._asked.add((handle, worker))
        if task and run.status.state == "refused":  # nothing ran, and another host may have what this one lacks
            self._refusals.add((task.sha256, task.variables, worker))
            self._tries[task] -= 1

    def _assignment(self, task: Task, worker: Worker) -> Assignment:
        options, frozen = self._options, task.resolved.frozen()
        remember_origin(task.resolved, frozen)  # `remedy` is asked here, not there
        return Assignment(
            arm=pack(task.resolved, task.sha256, {**options.variables, **dict(task.variables)}),
            earlier_attempts=earlier_attempts(options.runs_dir, frozen) + options.attempts_without_runs(task.sha256),
            settle=options.settle,
            last_run=self._last_runs.get(worker.facts.machine, LastRun()),
        )


def _suits(worker: Worker, task: Task) -> bool:
    return (task.label is None or task.label in worker.labels) and task.kind in (None, worker.kind)


def _worker_wanted(task: Task) -> str:
    if task.kind:
        return f"a worker with {task.kind}"
    return f"a worker with the label {task.label!r}" if task.label else "a worker"


def _handle_on(worker: Worker, task: Task) -> RunHandle:
    labels = tuple(sorted(worker.labels))
    return RunHandle(
        task.title, task.sha256, new_child_name(), worker=worker.name, labels=labels, home=worker.facts.home
    )
