"""A fleet as an executor: which task goes to which host. One run a machine at a time, however many workers it has."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from campaign.evidence.records import Attempt
from campaign.evidence.signatures import fingerprint, signers_line
from campaign.execution.child_run import new_child_name
from campaign.execution.executor import Executor, RunHandle, RunStatus, Task
from campaign.execution.fleet.agent import Assignment, HostFacts, LastRun
from campaign.execution.fleet.cluster import Tls, Worker, WorkerLost, connected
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


class FleetExecutor(Executor):
    """Its connection and its attempts live on an event loop of its own, which turns while it is polled."""

    def __init__(
        self, options: FleetOptions, *, lost: Iterable[RunHandle], attempts_without_runs: Callable[[str], list[Attempt]]
    ) -> None:
        """`lost` are attempts to look for. `attempts_without_runs` gives, by hash, those that a new run lists."""
        super().__init__()
        self._options, self._attempts_without_runs = options, attempts_without_runs
        self._trust = WorkerTrust(options.signers, options.presented_signers)
        self._loop, self._connection = asyncio.Runner(), AsyncExitStack()
        try:
            self._cluster = self._loop.run(
                self._connection.enter_async_context(connected(options.address, options.tls))
            )
        except BaseException:
            self._loop.close()
            raise
        self._running: dict[str, tuple[RemoteRun, asyncio.Task[None]]] = {}  # by machine
        self._last_runs: dict[str, LastRun] = {}  # by machine
        self._assigned: dict[RunHandle, Worker] = {}  # until they are started
        self._tasks: dict[RunHandle, Task] = {}
        self._lost: dict[RunHandle, set[Worker]] = {handle: set() for handle in lost}  # and who has been asked
        self._turns: Counter[Worker] = Counter()
        self._tries: Counter[Task] = Counter()
        self._refusals: set[tuple[str, Worker]] = set()  # by hash
        self._waiting_since: float | None = None  # for a worker to join
        self._is_stopping = False
        if not self._cluster.address.startswith("tls://"):
            self.messages.append(_NO_TLS)
        if not options.signers:
            self.messages.append(_NO_SIGNERS)

    def assign(self, tasks: Iterable[Task]) -> dict[RunHandle, Task]:
        free = [worker for worker in self._cluster.usable() if worker.facts.machine not in self._running]
        if self._running and not free:
            return {}
        due = [task for task in tasks if self._tries[task] < _MOST_TRIES]
        attempts: dict[RunHandle, Task] = {}
        taken: set[str] = set()
        for worker in sorted(free, key=self._turns.__getitem__):
            suited = (task for task in due if _suits(worker, task) and (task.sha256, worker) not in self._refusals)
            if worker.facts.machine not in taken and (task := next(suited, None)):
                taken.add(worker.facts.machine)
                due.remove(task)
                handle = _handle_on(worker, task)
                attempts[handle], self._assigned[handle] = task, worker
        self._wait_for_workers([] if attempts or self._running else due)
        return attempts

    def _wait_for_workers(self, due: list[Task]) -> None:
        """Wait a while for the tasks that no worker here suits. One that every suited worker refused is given up."""
        workers = self._cluster.usable()
        unplaced = [task for task in due if not any(_suits(worker, task) for worker in workers)]
        wanted = " and ".join(sorted(set(map(_worker_wanted, unplaced))))
        if not wanted:
            self._waiting_since = None
            return
        if self._waiting_since is None:
            self._waiting_since = time.monotonic()
            self.messages.append(f"waiting up to {self._options.worker_wait_s:g} s for {wanted}")
        if time.monotonic() - self._waiting_since >= self._options.worker_wait_s:
            self._waiting_since = None
            self.messages.append(f"campaign: gave up waiting for {wanted}")

    def start(self, handle: RunHandle, task: Task) -> None:
        worker, frozen = self._assigned.pop(handle), task.resolved.frozen()
        remember_origin(task.resolved, frozen)  # `remedy` is asked here, not there
        earlier = earlier_attempts(self._options.runs_dir, frozen) + self._attempts_without_runs(task.sha256)
        assignment = Assignment(
            arm=pack(task.resolved, task.sha256, self._options.variables),
            earlier_attempts=earlier,
            settle=self._options.settle,
            last_run=self._last_runs.get(worker.facts.machine, LastRun()),
        )
        self._tasks[handle] = task
        self._tries[task] += 1
        self._turns[worker] += 1
        self._follow(worker, handle, assignment)

    def _follow(self, worker: Worker, handle: RunHandle, assignment: Assignment | None) -> None:
        run = RemoteRun(self._cluster, worker, handle, self._options.runs_dir, self.messages.append)
        self._running[worker.facts.machine] = run, self._loop.get_loop().create_task(run.perform(assignment))

    def poll(self) -> Iterator[tuple[RunHandle, RunStatus]]:
        self._loop.run(self._meet_new_workers())
        for machine, (run, following) in list(self._running.items()):
            if not following.done():
                yield run.handle, RunStatus(run_id=run.status.run_id)
                continue
            following.result()
            yield run.handle, run.status
            del self._running[machine]
            self._learn_from(run)
            self._loop.run(run.discard())
        if not self._is_stopping:  # before `assign`, so that no task is run again while its last attempt is at hand
            yield from self._look_for_lost()

    async def _meet_new_workers(self) -> None:
        await asyncio.sleep(_POLL_S)
        await asyncio.gather(*map(self._admit, await self._cluster.newcomers()))

    async def _admit(self, worker: Worker) -> None:
        try:
            facts = HostFacts.model_validate(await self._cluster.ask(worker, "describe_host"))
            if not self._trust.admits(facts.key_bytes):
                raise CampaignError(
                    f"its key is not in {self._options.signers}; to trust it, add: {signers_line(facts.key_bytes)}"
                )
        except (CampaignError, WorkerLost, ValueError) as error:
            self.messages.append(f"campaign: the worker {worker.name} gets no cells: {error}")
            return
        twins = [other.name for other in self._cluster.usable() if other.facts.machine == facts.machine]
        sharing = f"; it takes turns with {twins[0]}, on one machine" if twins else ""
        worker.admit(facts)
        self.messages.append(f"worker {worker.name}: {worker.kind}, key {fingerprint(facts.key_bytes)}{sharing}")
        self.host_kinds[worker.kind] = sorted(worker.labels)

    def _learn_from(self, run: RemoteRun) -> None:
        if run.report and run.report.last_run:
            self._last_runs[run.worker.facts.machine] = run.report.last_run
        if run.status.state == "lost" and not run.status.is_untraceable:
            self._lost.setdefault(run.handle, set()).add(run.worker)
        else:
            self._lost.pop(run.handle, None)
        task = self._tasks.pop(run.handle, None)
        if run.status.state == "refused":  # nothing ran, and another host may have what this one lacks
            self._refusals.add((run.handle.sha256, run.worker))
            if task:
                self._tries[task] -= 1

    def _look_for_lost(self) -> Iterator[tuple[RunHandle, RunStatus]]:
        """Take up each lost attempt whose host is back. Its run is still there, and is evidence like any other."""
        for handle, asked in self._lost.items():
            with_its_home = [w for w in self._cluster.usable() if w.facts.home == handle.home and w not in asked]
            # Its own worker first, as only that one knows of an attempt that still waits for the host.
            worker = max(with_its_home, key=lambda w: w.name == handle.worker, default=None)
            if worker and worker.facts.machine not in self._running:
                self.messages.append(f"{worker.name}: looking for {handle.title}")
                self._follow(worker, handle, None)
                yield handle, RunStatus()

    def has_work(self) -> bool:
        return bool(self._running) or self._waiting_since is not None

    def interrupt(self) -> None:
        """Stop every run, and bring it back. A second time, leave at once."""
        for run, following in self._running.values():
            run.must_stop = True
            if self._is_stopping:
                following.cancel()
        if self._is_stopping:
            self._running.clear()
        self._is_stopping, self._waiting_since = True, None

    def close(self) -> None:
        for _, following in self._running.values():
            following.cancel()
        with self._loop:
            self._loop.run(self._connection.aclose())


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
