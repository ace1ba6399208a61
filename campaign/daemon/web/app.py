"""The routes. None reads a request's body, so none can be handed a command."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException

from campaign.arms.preflight import list_arms
from campaign.daemon.models import DaemonControls, Job, QueuedQualification, Schedule
from campaign.daemon.web import downloads, metrics
from campaign.daemon.web.decisions import Contenders, DecisionFeed
from campaign.daemon.web.feeds import Site, render_part, templates
from campaign.daemon.web.reviews import Reviews
from campaign.daemon.web.streams import EventStream, changes
from campaign.evidence import records
from campaign.serving.access import Gatekeeper, wants_a_page
from campaign.serving.static_files import static_routes
from campaign.support.errors import CampaignError, NotFound
from campaign.support.secret_patterns import masked_text
from campaign.views.text import printable

Page = Annotated[int, Query(ge=1, le=10**6)]
Id = Annotated[str, Query(alias="id")]
_NO_SUCH_PAGE = "there is no such page"


def build_web_app(daemon: DaemonControls, *, token: str, host: str, closing: asyncio.Event) -> FastAPI:
    """The page, bound to `host`. Its streams end once `closing` is set."""
    site = Site(daemon, token)
    reviews = Reviews(daemon, site.folder_of)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        closer = asyncio.create_task(reviews.close_idle(closing))
        yield
        await closer

    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan)
    app.add_middleware(Gatekeeper, token=token, host=host)
    for kind in (CampaignError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.include_router(static_routes("campaign.daemon.web", "campaign.listening"))
    app.include_router(_overview_routes(site, closing))
    app.include_router(_queue_routes(daemon))
    app.include_router(_decision_routes(site, closing))
    app.include_router(_run_routes(site, closing))
    app.mount("/runs/{run_id}/listen", reviews)
    return app


def _refusal(request: Request, error: Exception) -> Response:
    """The reason as JSON, or for a person as a page with a way back."""
    if isinstance(error, HTTPException):
        status, detail = error.status_code, _NO_SUCH_PAGE if error.detail == "Not Found" else error.detail
    elif isinstance(error, RequestValidationError):
        status, detail = 422, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    else:
        status, detail = 404 if isinstance(error, NotFound) else 409, masked_text(printable(error))
    if wants_a_page(request):
        return HTMLResponse(templates.get_template("error.html").render(detail=detail), status)
    return JSONResponse({"detail": detail}, status)


async def _page(template: str, **values: object) -> Response:
    return HTMLResponse(await asyncio.to_thread(templates.get_template(template).render, **values))


def _overview_routes(site: Site, closing: asyncio.Event) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    async def overview(page: Page = 1) -> Response:
        feed = site.overview(page)
        await feed.refresh(at_once=True)
        own_first = sorted(await asyncio.to_thread(list_arms), key=lambda arm: arm.shipped)
        return await _page("overview.html", parts=feed.parts, page=page, arms=own_first)

    @router.get("/events")
    async def events(page: Page = 1) -> Response:
        return EventStream(changes(site.overview(page)), closing)

    @router.get("/metrics")
    async def prometheus() -> Response:
        status = await asyncio.to_thread(site.daemon.status)
        path = status.running and status.running.path
        run = (await site.run_feed(Path(path))).run if path else None
        return Response(metrics.exposition(status, run), media_type=metrics.CONTENT_TYPE)

    return router


def _queue_routes(daemon: DaemonControls) -> APIRouter:
    router = APIRouter(prefix="/queue")

    @router.post("/submit")
    def submit(arm: str) -> Job:
        return daemon.submit_named(arm)

    @router.post("/qualify")
    def qualify(arms: Annotated[list[str], Query(alias="arm")]) -> QueuedQualification:
        return daemon.qualify_named(arms)

    @router.post("/cancel")
    def cancel(name: Id) -> Job | Schedule:
        return daemon.cancel(name)

    @router.post("/restore")
    def restore(name: Id) -> Job:
        return daemon.restore(name)

    @router.post("/pause", status_code=204)
    def pause() -> None:
        daemon.set_paused(True)

    @router.post("/resume", status_code=204)
    def resume() -> None:
        daemon.set_paused(False)

    return router


def _decision_routes(site: Site, closing: asyncio.Event) -> APIRouter:
    """A decision is between the runs that are named, or between the arms of a qualification."""
    router = APIRouter()

    def contenders_in(run: Annotated[list[str] | None, Query()] = None, qualification: int | None = None) -> Contenders:
        contenders = Contenders(site, tuple(dict.fromkeys(run or ())), qualification)
        contenders.now()  # refuses what is not there
        return contenders

    found = Depends(contenders_in)

    @router.get("/compare")
    async def compare(contenders: Contenders = found) -> Response:
        return await _page("comparing.html", name="comparison", events=f"/decision/events?{contenders.query}")

    @router.get("/qualifications/{number}")
    async def qualification(number: int) -> Response:
        await asyncio.to_thread(site.daemon.qualification, number)
        query = urlencode({"qualification": number})
        return await _page("comparing.html", name=f"qualification {number}", events=f"/decision/events?{query}")

    @router.get("/decision/events")
    async def events(contenders: Contenders = found) -> Response:
        return EventStream(changes(site.shared(contenders.query, lambda: DecisionFeed(contenders))), closing)

    @router.get("/report.html")
    def report(contenders: Contenders = found) -> Response:
        return downloads.attachment("report.html", contenders.report_html().encode())

    return router


def _run_routes(site: Site, closing: asyncio.Event) -> APIRouter:
    router = APIRouter(prefix="/runs/{run_id}")
    found = Depends(site.folder_of)

    @router.get("")
    async def run_page(folder: Path = found, page: Page = 1) -> Response:
        feed = await site.run_feed(folder, at_once=True)
        return await _page("run.html", run=feed.run, parts=feed.parts, page=page, rows=feed.case_rows(page))

    @router.get("/events")
    async def events(folder: Path = found, page: Page = 1) -> Response:
        return EventStream(changes(await site.run_feed(folder), page=page), closing)

    @router.get("/chunks")
    async def chunks(request_id: str, folder: Path = found) -> Response:
        feed = await site.run_feed(folder)
        return HTMLResponse(await asyncio.to_thread(feed.chunks_part, request_id))

    @router.get("/custody")
    def custody(folder: Path = found) -> Response:
        return HTMLResponse(render_part("custody", site.verifications.verify(folder, site.daemon.key_for([folder]))))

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
