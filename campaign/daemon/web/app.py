"""The routes. None reads a request's body, so none can be handed a command."""

import asyncio
from importlib.resources import files
from pathlib import Path
from typing import Annotated
from weakref import WeakValueDictionary

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response

from campaign.custody.verify import verify_run
from campaign.daemon.models import DaemonControls, Job, Schedule
from campaign.daemon.web import downloads, metrics
from campaign.daemon.web.access import Gatekeeper
from campaign.daemon.web.catalog import find_folder
from campaign.daemon.web.feeds import OverviewFeed, RunFeed, render_part, templates
from campaign.daemon.web.streams import EventStream, changes
from campaign.evidence import records
from campaign.support.errors import CampaignError, NotFound
from campaign.support.secret_patterns import masked_text
from campaign.views.html.rendering import stylesheet
from campaign.views.model.verdict import Custody
from campaign.views.text import printable

Page = Annotated[int, Query(ge=1, le=10**6)]
_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}


def build_web_app(daemon: DaemonControls, *, token: str, host: str, port: int, closing: asyncio.Event) -> FastAPI:
    """The page, bound to `host` and `port`. Its streams end once `closing` is set."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(Gatekeeper, token=token, host=host, port=port)
    app.add_exception_handler(CampaignError, _refusal)
    feeds = _RunFeeds()
    app.include_router(_overview_routes(daemon, feeds, closing))
    app.include_router(_queue_routes(daemon))
    app.include_router(_run_routes(daemon, feeds, closing))
    return app


class _RunFeeds:
    """A feed for each run that is being watched."""

    def __init__(self) -> None:
        self._watched: WeakValueDictionary[Path, RunFeed] = WeakValueDictionary()
        self._going: RunFeed | None = None  # kept between requests, so that a long trace is not read anew for each

    async def current(self, folder: Path) -> RunFeed:
        """The run's feed, brought up to date."""
        feed = self._watched.get(folder)
        if feed is None:
            feed = self._watched.setdefault(folder, await asyncio.to_thread(RunFeed, folder))
        await feed.refresh()
        if feed.run.state == "running":
            self._going = feed
        elif feed is self._going:
            self._going = None
        return feed


def _refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": masked_text(printable(error))}, 404 if isinstance(error, NotFound) else 409)


async def _page(template: str, **values: object) -> Response:
    return HTMLResponse(await asyncio.to_thread(templates.get_template(template).render, **values))


def _overview_routes(daemon: DaemonControls, feeds: _RunFeeds, closing: asyncio.Event) -> APIRouter:
    router, feed = APIRouter(), OverviewFeed(daemon)

    @router.get("/")
    async def overview(page: Page = 1) -> Response:
        await feed.refresh(at_once=True)
        older = await asyncio.to_thread(feed.runs_part, page) if page > 1 else None
        return await _page(
            "overview.html", parts=feed.parts, older=older, arms=await asyncio.to_thread(daemon.arm_names)
        )

    @router.get("/events")
    async def events() -> Response:
        return EventStream(changes(feed), closing)

    @router.get("/metrics")
    async def prometheus() -> Response:
        status = await asyncio.to_thread(daemon.status)
        path = status.running and status.running.path
        run = (await feeds.current(Path(path))).run if path else None
        return Response(metrics.exposition(status, run), media_type=metrics.CONTENT_TYPE)

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in _STATIC:
            raise HTTPException(404)
        content = (files("campaign.daemon.web") / "static" / name).read_text(encoding="utf-8")
        return Response(stylesheet() + content if name == "page.css" else content, media_type=_STATIC[name])

    return router


def _queue_routes(daemon: DaemonControls) -> APIRouter:
    router = APIRouter(prefix="/queue")

    @router.post("/submit")
    def submit(arm: str) -> Job:
        return daemon.submit_named(arm)

    @router.post("/cancel")
    def cancel(name: Annotated[str, Query(alias="id")]) -> Job | Schedule:
        return daemon.cancel(name)

    @router.post("/pause", status_code=204)
    def pause() -> None:
        daemon.set_paused(True)

    @router.post("/resume", status_code=204)
    def resume() -> None:
        daemon.set_paused(False)

    return router


def _run_routes(daemon: DaemonControls, feeds: _RunFeeds, closing: asyncio.Event) -> APIRouter:
    router = APIRouter(prefix="/runs/{run_id}")
    one_check_at_a_time = asyncio.Lock()

    def folder_of(run_id: str) -> Path:
        if folder := find_folder(daemon.runs_dirs(), run_id):
            return folder
        raise HTTPException(404, "there is no such run")

    found = Depends(folder_of)

    @router.get("")
    async def run_page(folder: Path = found, page: Page = 1) -> Response:
        feed = await feeds.current(folder)
        is_over = feed.is_over
        return await _page(
            "run.html", run=feed.run, is_over=is_over, parts=feed.parts, page=page, rows=feed.case_rows(page)
        )

    @router.get("/events")
    async def events(folder: Path = found, page: Page = 1) -> Response:
        return EventStream(changes(await feeds.current(folder), page=page), closing)

    @router.get("/chunks")
    async def chunks(request_id: str, folder: Path = found) -> Response:
        feed = await feeds.current(folder)
        return HTMLResponse(await asyncio.to_thread(feed.chunks_part, request_id))

    @router.get("/custody")
    async def custody(folder: Path = found) -> Response:
        """Verifies the run. Only when asked for, as it reads every file, which a run in progress would feel."""
        async with one_check_at_a_time:
            result = await asyncio.to_thread(verify_run, folder, signers=None, key=None, allow_withheld=True)
        return HTMLResponse(render_part("custody", Custody.of(result)))

    @router.get(f"/{records.ASSESSMENT}")
    def assessment(folder: Path = found) -> Response:
        return downloads.document(folder, records.ASSESSMENT)

    @router.get(f"/{records.SIGNATURE}")
    def signature(folder: Path = found) -> Response:
        return downloads.document(folder, records.SIGNATURE)

    @router.get("/bundle.zip")
    def bundle(folder: Path = found) -> Response:
        return downloads.bundle(folder)

    @router.get(f"/{records.AUDIO}/{{name}}")
    def audio(name: str, folder: Path = found) -> Response:
        return downloads.audio(folder, name)

    return router
