"""What a page shows now. All who watch a page share one feed, which works only while someone asks."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from campaign.daemon.models import DaemonControls
from campaign.daemon.web.catalog import Catalog, RunLine, Stamp, current_assessment, seal_stamp
from campaign.evidence import records
from campaign.evidence.bundle import UnreadableEvidence
from campaign.evidence.runs import state_of
from campaign.evidence.secrets import RunSecrets
from campaign.views.html.report_html import environment
from campaign.views.model.report_facts import RunFacts, open_plain
from campaign.views.terminal.verdict import outcome_of

CASES_PER_PAGE = 200
RUNS_PER_PAGE = 1000
_LOG_BYTES, _LOG_LINES = 8192, 30
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")

templates = environment("campaign.daemon.web")


def render_part(name: str, *arguments: Any) -> str:
    macro: Callable[..., str] = getattr(templates.get_template("live.html").module, name)
    return str(macro(*arguments))


class Feed:
    period_s = 0.5

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # HTML, by the id of the element that holds it; replaced whole
        self.is_over = False
        self._reading: asyncio.Future[None] | None = None
        self._due = 0.0

    async def refresh(self, *, at_once: bool = False) -> None:
        """Joins a reading in progress, so twenty watchers cost what one does."""
        if at_once and self._reading:
            await asyncio.wait([self._reading])  # it may have begun before the change that the caller expects
        if self._reading is None or (self._reading.done() and (at_once or time.monotonic() >= self._due)):
            self._due = time.monotonic() + self.period_s
            self._reading = asyncio.ensure_future(asyncio.to_thread(self._read))
        await asyncio.shield(self._reading)

    def seconds_to_next(self) -> float:
        return max(self.period_s / 10, self._due - time.monotonic())

    def case_rows(self, page: int, *, skip: int = 0) -> Iterator[str]:
        return iter(())

    def _read(self) -> None:
        raise NotImplementedError


class OverviewFeed(Feed):
    period_s = 1.0

    def __init__(self, desk: DaemonControls) -> None:
        super().__init__()
        self._desk, self._catalog = desk, Catalog()
        self.runs: list[RunLine] = []

    def runs_part(self, page: int) -> str:
        return render_part("runs", self.runs, page, RUNS_PER_PAGE)

    def _read(self) -> None:
        runs = self._catalog.lines(self._desk.runs_dirs())
        is_new, self.runs = runs != self.runs or not self.parts, runs
        self.parts = {
            "queue": render_part("queue", self._desk.status()),
            "runs": self.runs_part(1) if is_new else self.parts["runs"],
        }


class RunFeed(Feed):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self.run = folder, RunFacts(folder.name)
        self._stamp: Stamp | None = None

    def case_rows(self, page: int, *, skip: int = 0) -> Iterator[str]:
        cases = self.run.cases[(page - 1) * CASES_PER_PAGE + skip : page * CASES_PER_PAGE]
        return (render_part("case_row", self.run.name, case) for case in cases)

    def chunks_part(self, request_id: str) -> str:
        return render_part("chunks", self.run.timeline(partial(open_plain, self._folder), request_id))

    def _read(self) -> None:
        run, open_file = self.run, partial(open_plain, self._folder)
        state = state_of(self._folder)  # before the rows, so that a sealed run is never shown without its last ones
        stamp = seal_stamp(self._folder) if state == "sealed" else None
        run.catch_up(open_file)
        if stamp != self._stamp:
            run.take_assessment(current_assessment(self._folder).value)
            self._stamp = stamp
        run.state = state
        log = _log_end(self._folder, run.secrets) if outcome_of(run.assessment) == "incomplete-server" else None
        self.parts = {
            "verdict": render_part("verdict", run),
            "memory": render_part("memory", run),
            "results": render_part("results", run, log),
            "case-pages": render_part("case_pages", run, CASES_PER_PAGE),
            "files": render_part("files", run),
        }
        self.is_over = state == "sealed"


def _log_end(folder: Path, secrets: RunSecrets) -> list[str]:
    with suppress(UnreadableEvidence), open_plain(folder, records.SERVER_LOG) as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        is_cut = log.tell() > 0
        text = _COLOUR_CODE.sub("", log.read(_LOG_BYTES).decode(errors="replace"))
        text = re.sub(r"^\S*", "...", text) if is_cut else text  # half a secret would not be recognised
        return str(secrets.masked(text)).expandtabs().splitlines()[-_LOG_LINES:]
    return []
