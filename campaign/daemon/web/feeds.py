"""What a page shows now. All who watch a page share one feed, which works only while someone asks."""

import asyncio
import re
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote
from weakref import WeakValueDictionary

from campaign.custody.history import History
from campaign.daemon.models import DaemonControls, Job, JobProgress
from campaign.daemon.store import child_of, number_of
from campaign.daemon.web.catalog import Catalog, current_assessment, find_folder, seal_stamp
from campaign.daemon.web.verifications import Verifications
from campaign.evidence import records
from campaign.evidence.bundle import LiveFolder
from campaign.evidence.reader import Tail, json_row, peek_json
from campaign.evidence.runs import state_of
from campaign.serving.access import key_to_file
from campaign.support.errors import NotFound
from campaign.views.html.rendering import environment
from campaign.views.model.run import ArmView, RunView

CASES_PER_PAGE = 200
RUNS_PER_PAGE = 1000
_LATEST_QUALIFICATIONS = 10
_CLIPS_HEARD = re.compile(r"(\d+)/(\d+) ")  # how a transcription's line of progress begins


def _open_flags(run: RunView) -> int:
    flagged = run.assessment and run.assessment.independent_quality.flagged_cases
    return sum(case.status == "open" for case in flagged or ())


templates = environment("campaign.daemon.web")
templates.globals.update(open_flags=_open_flags)


def render_part(name: str, *arguments: Any) -> str:
    """The HTML that this macro of live.html makes."""
    macro: Callable[..., str] = getattr(templates.get_template("live.html").module, name)
    return str(macro(*arguments))


class Feed:
    """The changing parts of one page."""

    period_s = 1.0

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # HTML, by the id of the element that holds it; replaced whole
        self.is_sealed = False  # it shows a run that has its assessment, and so every case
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


AnyFeed = TypeVar("AnyFeed", bound=Feed)


class Site:
    """What all the pages share: the daemon, what Verify has found, and a feed for each page that is being watched."""

    def __init__(self, daemon: DaemonControls, token: str) -> None:
        self.daemon, self._token = daemon, token
        self.verifications = Verifications()
        self._watched: WeakValueDictionary[Hashable, Feed] = WeakValueDictionary()
        self._first_page = OverviewFeed(self, 1)  # kept, as it remembers what it read of each run
        self._going: RunFeed | None = None  # kept between requests, so that a long trace is not read anew for each

    def folder_of(self, run_id: str) -> Path:
        if folder := find_folder(self.daemon.runs_dirs(), run_id):
            return folder
        raise NotFound("there is no such run")

    def audio_address(self, run_name: str, file: str) -> str:
        """An address that opens this clip and nothing else."""
        path = f"/runs/{run_name}/{records.AUDIO}/{file.rpartition('/')[2]}"
        return f"{quote(path)}?key={key_to_file(self._token, path)}"

    def shared(self, name: Hashable, make: Callable[[], AnyFeed]) -> AnyFeed:
        """The feed of this name, which is made if nobody is watching it."""
        return cast(AnyFeed, self._watched.get(name) or self._watched.setdefault(name, make()))

    def overview(self, page: int) -> "OverviewFeed":
        return self._first_page if page == 1 else self.shared(page, lambda: OverviewFeed(self, page))

    async def run_feed(self, folder: Path, *, at_once: bool = False) -> "RunFeed":
        """The run's feed, brought up to date."""
        feed = await asyncio.to_thread(self.shared, folder, lambda: RunFeed(self, folder))
        await feed.refresh(at_once=at_once)
        if feed.run.state == "running":
            self._going = feed
        elif feed is self._going:
            self._going = None
        return feed


class ProgressReader:
    """Says how far the running job is. It reads only the cases that are new."""

    def __init__(self) -> None:
        self._folder: Path | None = None

    def of(self, job: Job | None) -> JobProgress:
        if not (job and job.path):
            return JobProgress("starting")
        if (folder := Path(job.path)) != self._folder:
            self._folder, self._done = folder, 0
            self._cases = Tail(LiveFolder(folder), records.CASES)
            self._total = int(ArmView.model_validate(peek_json(LiveFolder(folder), records.ARM)).cases or 0)
        if state_of(folder) == "sealed":  # the job goes on only to check the speech
            last_said = "".join(child_of(number_of(job.id)).report().said[-1:])
            counts = map(int, heard.groups()) if (heard := _CLIPS_HEARD.match(last_said)) else ()
            return JobProgress("checking its words, sound and voice", *counts)
        self._done += sum(row.get("phase") == "warm" for row in self._cases.new_rows(json_row))
        if self._done == self._total:
            return JobProgress("trying it as a service")
        return JobProgress(f"{self._done} of {self._total} cases", self._done, self._total)


class OverviewFeed(Feed):
    """One page of the list of runs. The first also has the queue and the qualifications."""

    def __init__(self, site: Site, page: int) -> None:
        super().__init__()
        self._site, self._page = site, page
        self._catalog, self._progress = Catalog(), ProgressReader()
        self._listed: object = None

    def _read(self) -> None:
        daemon, parts = self._site.daemon, dict(self.parts)
        listed = self._catalog.lines(daemon.runs_dirs()), daemon.run_notes(), self._site.verifications.failures()
        if listed != self._listed:
            self._listed, parts["runs"] = listed, render_part("runs", *listed, self._page, RUNS_PER_PAGE)
        if self._page == 1:
            status = daemon.status()
            parts["queue"] = render_part("queue", status, self._progress.of(status.running), daemon.preparing())
            parts["qualifications"] = render_part("qualifications", daemon.qualifications(_LATEST_QUALIFICATIONS))
        self.parts = parts


class RunFeed(Feed):
    """One run, live or sealed. A sealed one is still watched, as a step or a later verdict can change its status."""

    period_s = 0.5

    def __init__(self, site: Site, folder: Path) -> None:
        super().__init__()
        self._site, self.run = site, RunView.following(folder)
        self._drawn_from: object = None

    def case_rows(self, page: int, *, skip: int = 0) -> Iterator[str]:
        cases = self.run.cases.ended[(page - 1) * CASES_PER_PAGE + skip : page * CASES_PER_PAGE]
        return (render_part("case_row", self.run.name, case, self._site.audio_address) for case in cases)

    def chunks_part(self, request_id: str) -> str:
        return render_part("chunks", self.run.cases.timeline(request_id))

    def _read(self) -> None:
        run, site = self.run, self._site
        site.folder_of(run.name)  # raises if it was deleted
        state = state_of(run.path)  # before the rows, so that a sealed run is never shown without its last ones
        verified, note = site.verifications.of(run.path), site.daemon.run_notes().get(run.name)
        sources = seal_stamp(run.path), History().stamp_of_configuration(run.run_id or run.name), verified, note
        if state == "sealed" and sources == self._drawn_from:
            return
        run.catch_up()
        if state == "sealed" or run.assessment:
            run.take_assessment(current_assessment(run.path))
        run.state = state
        self.parts = {
            "verdict": render_part("headline", run, verified and verified.doubt, note),
            "memory": render_part("memory", run),
            "results": render_part("results", run, site.audio_address),
            "case-pages": render_part("case_pages", run, CASES_PER_PAGE),
            "files": render_part("files", run, verified),
        }
        self.is_sealed = state == "sealed"
        self._drawn_from = sources if self.is_sealed else None
