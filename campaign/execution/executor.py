"""The interface behind which runs are made: on this host, through the daemon's queue, or on a fleet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel

from campaign.arms.resolve import ResolvedArm
from campaign.evidence.sizing import Sizing

RunState = Literal[
    "open",  # waiting or running
    "sealed",
    "lost",  # it may have run, and no sealed run of it is here
    "refused",
    "cancelled",  # before any launch
    "unverified",  # another host sent a run that does not verify
]


@dataclass(frozen=True)
class Task:
    """A run that is wanted."""

    title: str
    resolved: ResolvedArm = field(compare=False)
    sha256: str
    label: str | None = None  # that a host of a fleet must have
    kind: str | None = None  # that the host must be of
    sizing: Sizing | None = field(default=None, compare=False)  # for a launch of `campaign size`, which is local
    transcribe: bool = False  # the run's own process checks its speech, whatever the arm says
    variables: tuple[tuple[str, str], ...] = ()  # that tell it from a task with the same hash, and hold on any host


@dataclass(frozen=True, eq=False)
class RunHandle:
    """One attempt at a task: all that it takes to find it again, even from another process."""

    title: str
    sha256: str
    child: str | None = None  # the name of its ChildRun
    job: str | None = None  # in the daemon's queue
    worker: str | None = None  # of a fleet
    labels: tuple[str, ...] = ()  # that worker's
    home: str | None = None  # stands for that worker's $CAMPAIGN_HOME


class RunStatus(BaseModel, frozen=True):
    """How far an attempt is, or how it ended."""

    state: RunState = "open"
    note: str | None = None  # why it made no run, or how the host was when it began
    run_id: str | None = None
    folder: Path | None = None  # on this host
    is_untraceable: bool = False  # it is lost, and there is no use in looking for it again

    @property
    def has_ended(self) -> bool:
        return self.state != "open"


NEVER_LAUNCHED = RunStatus(state="cancelled", note="it ended before any launch")


class Study(Protocol):
    """Decides which runs are wanted, and keeps what becomes of them."""

    def due(self) -> Iterable[Task]:
        """The tasks that have no result and no open attempt, in order."""

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        """Take note of attempts that are about to start."""

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        """Take note of how an attempt stands. What was kept for one that has ended is deleted only afterwards."""


class Console(Protocol):
    """Whoever is watching."""

    interrupts: int  # how many times they have asked to stop
    why_interrupted: str  # for the record of a run that this stops

    def tell(self, line: str) -> None: ...

    def follow(self, statuses: Iterable[RunStatus]) -> RunStatus:
        """Show the progress of one attempt on this host, and return its last status."""


class Executor(Protocol):
    def run(self, study: Study, console: Console) -> None:
        """Make the study's runs, until none is left that can be made. After an interrupt, start no more."""


@dataclass
class _SingleTask:
    task: Task
    status: RunStatus | None = None

    def due(self) -> list[Task]:
        return [] if self.status else [self.task]

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        self.status = RunStatus()

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        self.status = status


def run_one(executor: Executor, task: Task, console: Console) -> RunStatus:
    """Try a single task once, for a study that chooses each run by the last."""
    study = _SingleTask(task)
    executor.run(study, console)
    return study.status or NEVER_LAUNCHED


def telling_once(tell: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `tell` so that a reason to wait is told once, and not again for each new figure in it."""
    told: set[str] = set()

    def tell_once(line: str) -> None:
        if (letters := "".join(filter(str.isalpha, line))) not in told:
            told.add(letters)
            tell(line)

    return tell_once
