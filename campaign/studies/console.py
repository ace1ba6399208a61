"""The user's side of a study, the same on every executor: lines, a progress panel, and Ctrl-C."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from campaign.execution.executor import RunStatus
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay
from monitors.power import keep_awake
from monitors.signals import on_ending_signal


class TerminalConsole:
    """A `Console` on a terminal or a pipe."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._held_lines: list[str] | None = None  # while they would break a progress panel
        self.interrupts, self.why_interrupted = 0, ""

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Keep the host awake, and count ending signals in `interrupts`, where they would end the process."""
        with ExitStack() as cleanup:
            if caffeinate := keep_awake(os.getpid()):  # a Mac must not sleep between two runs, either
                cleanup.enter_context(caffeinate)
                cleanup.callback(caffeinate.kill)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
                cleanup.callback(signal.signal, number, signal.getsignal(number))
            on_ending_signal(self._count)
            yield

    def _count(self, signal_name: str) -> None:
        self.why_interrupted = "Ctrl-C was pressed" if signal_name == "SIGINT" else f"campaign received {signal_name}"
        self.interrupts += 1

    def tell(self, line: str) -> None:
        if self._held_lines is None:
            self._screen.line(line)
        else:
            self._held_lines.append(line)

    def follow(self, statuses: Iterable[RunStatus]) -> RunStatus:
        with closing(ProgressDisplay(self._screen)) as progress:
            for status in statuses:
                if status.folder and not status.has_ended and self._held_lines is None:
                    self._held_lines = []
                    progress.start(status.folder)
        held, self._held_lines = self._held_lines, None
        for line in held or ():
            self.tell(line)
        return status
