"""The interface behind which runs are made: on this host, through the daemon's queue, or on a fleet."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from campaign.arms.resolve import ResolvedArm

RunState = Literal[
    "open",  # waiting or running
    "sealed",
    "lost",  # it may have run, and no sealed run of it is here
    "refused",
    "cancelled",  # before any launch
    "unverified",  # another host sent a run that does not verify
]


@dataclass(frozen=True, eq=False)
class Task:
    """A run that is wanted."""

    title: str
    resolved: ResolvedArm
    sha256: str
    label: str | None = None  # that a host of a fleet must have
    kind: str | None = None  # that the host must be of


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


class Executor(ABC):
    """Makes runs for one caller, who calls `poll`, `assign` and `start` in turn for as long as it `has_work`."""

    def __init__(self) -> None:
        self.messages: list[str] = []  # for the user; the caller takes them out
        self.host_kinds: dict[str, list[str]] = {}  # the kinds of host that have joined, each with its labels

    @abstractmethod
    def assign(self, tasks: Iterable[Task]) -> dict[RunHandle, Task]:
        """Find a place for as many of the tasks as can begin now, leaving out those that it has tried enough."""

    @abstractmethod
    def start(self, handle: RunHandle, task: Task) -> None:
        """Begin an assigned task. The caller has had the chance to store its handle."""

    @abstractmethod
    def poll(self) -> Iterator[tuple[RunHandle, RunStatus]]:
        """Wait a moment, and yield how the attempts stand. An end is cleaned up only after the caller has had it."""

    @abstractmethod
    def has_work(self) -> bool:
        """Whether an attempt is open, or a task waits for a host."""

    @abstractmethod
    def interrupt(self) -> None:
        """Pass on one Ctrl-C."""

    @abstractmethod
    def close(self) -> None:
        """Let go of every process and connection, however the work ended."""
