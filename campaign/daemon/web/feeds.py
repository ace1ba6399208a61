"""What a page shows now. All who watch a page share one feed, which works only while someone asks."""

import asyncio
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from campaign.custody.history import History
from campaign.daemon.models import DaemonControls
from campaign.daemon.web.catalog import Catalog, RunLine, Stamp, current_assessment, seal_stamp
from campaign.evidence.reader import server_log_end
from campaign.evidence.runs import state_of
from campaign.views.html.rendering import environment
from campaign.views.model.run import RunView

CASES_PER_PAGE = 200
RUNS_PER_PAGE = 1000
_LOG_LINES = 30

templates = environment("campaign.daemon.web")


def render_part(name: str, *arguments: Any) -> str:
    """The HTML that this macro of live.html makes."""
    macro: Callable[..., str] = getattr(templates.get_template("live.html").module, name)
    return str(macro(*arguments))


class Feed:
    """The changing parts of one page."""

    period_s = 0.5

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # HTML, by the id of the element that holds it; replaced whole
        self.is_over = False
        self._reading: asyncio.Future[None] | None = None
        self._due = 0.0

    async def refresh(self, *, at_once: bool = False) -> None:
        """Reads afresh if that is due. It joins a reading in progress, so twenty watchers cost what one does."""
        if at_once and self._reading:
            await asyncio.wait([self._reading])  # it may have begun before the change that the caller expects
        is_idle = self._reading is None or self._reading.done()
        if self._reading is None or (is_idle and (at_once or time.monotonic() >= self._due)):
            self._due = time.monotonic() + self.period_s
            self._reading = asyncio.ensure_future(asyncio.to_thread(self._read))
        await asyncio.shield(self._reading)

    def seconds_to_next(self) -> float:
        return max(self.period_s / 10, self._due - time.monotonic())

    def case_rows(self, page: int, *, skip: int = 0) -> Iterator[str]:
        """The table rows of this page of cases, after the first `skip`."""
        return iter(())

    def _read(self) -> None:
        raise NotImplementedError


class OverviewFeed(Feed):
    """The queue and the list of runs."""

    period_s = 1.0

    def __init__(self, daemon: DaemonControls) -> None:
        super().__init__()
        self._daemon, self._catalog = daemon, Catalog()
        self.runs: list[RunLine] = []

    def runs_part(self, page: int) -> str:
        return render_part("runs", self.runs, page, RUNS_PER_PAGE)

    def _read(self) -> None:
        runs = self._catalog.lines(self._daemon.runs_dirs())
        is_new = runs != self.runs or not self.parts
        self.runs = runs
        self.parts = {
            "queue": render_part("queue", self._daemon.status()),
            "runs": self.runs_part(1) if is_new else self.parts["runs"],
        }


class RunFeed(Feed):
    """One run, live or sealed."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.run = RunView.following(folder)
        self._assessed_from: tuple[Stamp | None, frozenset[str]] | None = None

    def case_rows(self, page: int, *, skip: int = 0) -> Iterator[str]:
        cases = self.run.cases.ended[(page - 1) * CASES_PER_PAGE + skip : page * CASES_PER_PAGE]
        return (render_part("case_row", self.run.name, case) for case in cases)

    def chunks_part(self, request_id: str) -> str:
        return render_part("chunks", self.run.cases.timeline(request_id))

    def _read(self) -> None:
        run = self.run
        state = state_of(run.path)  # before the rows, so that a sealed run is never shown without its last ones
        run.catch_up()
        if state == "sealed":
            self._refresh_assessment()
        run.state = state
        self.parts = {
            "verdict": render_part("headline", run),
            "memory": render_part("memory", run),
            "results": render_part("results", run, _log_of_failed_server(run)),
            "case-pages": render_part("case_pages", run, CASES_PER_PAGE),
            "files": render_part("files", run),
        }
        self.is_over = state == "sealed"

    def _refresh_assessment(self) -> None:
        """Reads it again if it has changed, or this machine has learnt another verdict on the run."""
        run = self.run
        stamps = seal_stamp(run.path), History().stamp_of(run.run_id or run.name)
        if stamps != self._assessed_from:
            run.take_assessment(current_assessment(run.path))
            self._assessed_from = stamps


def _log_of_failed_server(run: RunView) -> list[str]:
    if not (run.assessment and run.assessment.outcome == "incomplete-server"):
        return []
    text: str = run.secrets.masked(server_log_end(run.files) or "")
    return text.splitlines()[-_LOG_LINES:]
