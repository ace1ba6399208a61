"""Who watches a qualification: a board with a row for each arm, lines in a pipe, or nobody."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, Protocol, cast

from rich.console import Console as RichConsole
from rich.live import Live
from rich.text import Text

from campaign.execution.executor import Console, RunStatus
from campaign.studies.console import TerminalConsole
from campaign.views.model.run import RunView
from campaign.views.terminal.output import Screen, Span
from campaign.views.terminal.progress import ProgressDisplay, bar
from campaign.views.text import clock, printable

_BAR_CELLS = 24
_REFRESHES_A_SECOND = 2
_PIPE_STEPS = 4  # lines for a stage that counts its progress


class QualifyConsole(Console, Protocol):
    def stage(self, arm: str, words: str, done: int = 0, total: int = 0) -> None:
        """Show what is happening to an arm, and how far that is if it can be counted."""

    def in_charge(self) -> AbstractContextManager[None]:
        """While runs are made, count the signals that would end the process."""


class SilentConsole:
    """For the Python API. It leaves the caller's signals alone, so an interrupt is an exception."""

    interrupts, why_interrupted = 0, ""

    def tell(self, line: str) -> None:
        pass

    def stage(self, arm: str, words: str, done: int = 0, total: int = 0) -> None:
        pass

    def follow(self, statuses: Iterable[RunStatus]) -> RunStatus:
        return deque(statuses, maxlen=1).pop()

    def in_charge(self) -> AbstractContextManager[None]:
        return nullcontext()


class _Lines(TerminalConsole):
    def stage(self, arm: str, words: str, done: int = 0, total: int = 0) -> None:
        if not total:
            self.tell(f"{arm}: {words}")
        elif _PIPE_STEPS * done // total > _PIPE_STEPS * (done - 1) // total:
            self.tell(f"{arm}: {words}, {done} of {total}")


class _Board(TerminalConsole):
    """A row for each arm, above the panel of the run that is going. It leaves only what it was told."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(screen)
        self._rows: dict[str, list[Span]] = {}
        self._run: RunView | None = None
        self._began = time.monotonic()
        self.live = Live(
            console=RichConsole(file=cast(IO[str], screen)),
            get_renderable=self._frame,
            refresh_per_second=_REFRESHES_A_SECOND,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def tell(self, line: str) -> None:
        self.live.console.print(Text(printable(line)), soft_wrap=True)

    def stage(self, arm: str, words: str, done: int = 0, total: int = 0) -> None:
        row = [(printable(words), "")]
        if total:
            cells = bar(done / total, _BAR_CELLS, "cyan", unicode=self._screen.draws_unicode)
            row += [("  ", ""), *cells, (f"  {done} of {total}", "")]
        self._rows = self._rows | {printable(arm): row}  # a new table, as another thread draws the old one

    def follow(self, statuses: Iterable[RunStatus]) -> RunStatus:
        for status in statuses:
            if status.folder and not status.has_ended and not self._run:
                self._run = RunView.following(status.folder)
        self._run = None
        return status

    def _frame(self) -> Text:
        rows, run = self._rows, self._run
        spans = [("Qualifying", "bold"), (f"  {clock(time.monotonic() - self._began)}", "")]
        for arm, row in rows.items():
            spans += [(f"\n  {arm:<{max(map(len, rows))}}  ", ""), *row]
        if run:
            run.catch_up()
            spans += [("\n\n", ""), *ProgressDisplay(self._screen).panel(run)]
        return Text.assemble(*spans, no_wrap=True, overflow="crop")


@contextmanager
def console_on(screen: Screen) -> Iterator[QualifyConsole]:
    if not screen.is_terminal:
        yield _Lines(screen)
        return
    board = _Board(screen)
    with board.live:
        yield board
