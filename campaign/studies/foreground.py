"""Runs on this host, one after another, with their progress shown."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from campaign.execution.request import RunRequest
from campaign.studies.runner import Request
from campaign.studies.ticket import News, Pause, Ticket
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay
from monitors.owner import keep_awake
from monitors.signals import on_ending_signal

_POLL_S = 0.1


@contextmanager
def signals_go_to(notify: Callable[[str], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    on_ending_signal(notify)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Foreground:
    """While it is in charge, an ending signal interrupts the run and sets `is_stopping`, and raises nothing."""

    def __init__(self, pause: Pause, screen: Screen) -> None:
        self._pause, self._screen = pause, screen
        self.count = 0  # of signals

    @property
    def is_stopping(self) -> bool:
        return self.count > 0

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        def count(_: str) -> None:
            self.count += 1

        caffeinate = keep_awake(os.getpid())  # a Mac must not sleep between two runs, either
        try:
            with signals_go_to(count):
                yield
        finally:
            if caffeinate:
                caffeinate.kill()
                caffeinate.wait()

    def run(self, ticket: Ticket, order: RunRequest) -> News:
        child = ticket.start("campaign.studies.runner", Request(order=order, pause=self._pause).model_dump_json())
        with child:  # on an error of ours, closes its input and waits for the seal
            heard = self._follow(ticket, child)
        news = ticket.last_news()
        for line in news.said[heard:]:
            self._screen.line(line)
        if news.folder:
            self._pause = self._pause.model_copy(update={"free_before": news.free_before})
        return news

    def _follow(self, ticket: Ticket, child: "subprocess.Popen[bytes]") -> int:
        """Returns how many of its lines were shown."""
        heard = passed_on = 0
        shown: Path | None = None
        with closing(ProgressDisplay(self._screen)) as progress:
            while True:
                is_over, news = child.poll() is not None, ticket.news()
                if not shown:  # later lines would break the panel, and so they wait
                    for line in news.said[heard:]:
                        self._screen.line(line)
                    heard = len(news.said)
                    if shown := news.folder:
                        progress.start(shown)
                if is_over:
                    return heard
                if passed_on < self.count:
                    passed_on += 1
                    ticket.interrupt()
                time.sleep(_POLL_S)
