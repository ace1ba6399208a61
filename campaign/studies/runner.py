"""The one loop of every study: hand its tasks to an executor, show their progress, and report how they end."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Protocol

from campaign.execution.executor import NEVER_LAUNCHED, Executor, RunHandle, RunStatus, Task
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay
from monitors.owner import keep_awake
from monitors.signals import on_ending_signal


class Study(Protocol):
    """Decides which runs are wanted, and keeps what becomes of them."""

    def due(self) -> Iterable[Task]:
        """The tasks that have no result and no open attempt, in order. Asked often, so it should be lazy."""

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        """Take note of attempts that are about to start."""

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        """Take note of how an attempt stands."""


class Runner:
    """Runs studies on one executor. Make it with `runner_on`."""

    def __init__(self, executor: Executor, screen: Screen) -> None:
        self._executor, self._screen = executor, screen
        self._signals = self._signals_passed_on = 0
        self._progress: ProgressDisplay | None = None

    @property
    def is_interrupted(self) -> bool:
        return self._signals > 0

    def note_signal(self, _name: str) -> None:
        self._signals += 1

    def run(self, study: Study) -> None:
        """Go on until the executor has nothing left to do. After an ending signal, nothing more is started."""
        executor = self._executor
        try:
            while True:
                if self._signals_passed_on < self._signals:
                    self._signals_passed_on += 1
                    executor.interrupt()
                for handle, status in executor.poll():
                    self._show(None if status.has_ended else status.folder)
                    study.update(handle, status)
                if not self.is_interrupted:
                    self._start_what_can_start(study)
                self._show_messages()
                if not executor.has_work():
                    return
        finally:
            self._show(None)

    def run_one(self, task: Task) -> RunStatus:
        """Run a single task to its end, for a study that chooses each run by the last."""
        study = _SingleTask(task)
        self.run(study)
        return study.status

    def _start_what_can_start(self, study: Study) -> None:
        attempts = self._executor.assign(study.due())
        self._show_messages()
        if attempts:
            study.begin(attempts)
        for handle, task in attempts.items():
            self._executor.start(handle, task)

    def _show(self, running: Path | None) -> None:
        """Show the progress of the run in this folder, or of none."""
        if self._progress and not running:
            self._progress.close()
            self._progress = None
        self._show_messages()
        if running and not self._progress:
            self._progress = ProgressDisplay(self._screen)
            self._progress.start(running)

    def _show_messages(self) -> None:
        """Print the executor's lines, unless they would break a progress panel: then they wait for its end."""
        while self._executor.messages and not self._progress:
            self._screen.line(self._executor.messages.pop(0))


@contextmanager
def runner_on(executor: Executor, screen: Screen) -> Iterator[Runner]:
    """Inside this, an ending signal raises nothing: it goes to the executor, and sets `is_interrupted`."""
    runner = Runner(executor, screen)
    with ExitStack() as cleanup:
        if caffeinate := keep_awake(os.getpid()):  # a Mac must not sleep between two runs, either
            cleanup.enter_context(caffeinate)
            cleanup.callback(caffeinate.kill)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
            cleanup.callback(signal.signal, number, signal.getsignal(number))
        on_ending_signal(runner.note_signal)
        with closing(executor):
            yield runner


class _SingleTask:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.status = NEVER_LAUNCHED
        self._has_begun = False

    def due(self) -> list[Task]:
        return [] if self._has_begun else [self._task]

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        self._has_begun = True

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        self.status = status
