"""The listening page's routes, behind the daemon's gatekeeper. As there, none reads a request's body."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response

from campaign.daemon.web.access import Gatekeeper, address_with_token, bind
from campaign.evidence.listening import Side
from campaign.listening.progress import Choice
from campaign.listening.sitting import Sitting
from campaign.support.errors import CampaignError
from campaign.views.report_html import stylesheet
from campaign.views.terminal import printable

Note = Annotated[str, Query(max_length=500)]
_SCRIPTS = ("listen.js", "player.js", "screens.js")


def serve(sitting: Sitting, address: tuple[str, int], announce: Callable[[str], None]) -> None:
    """Until nothing is left to listen to, or a signal comes."""
    host, token = address[0], secrets.token_urlsafe(32)
    with bind(*address) as listener:
        port = listener.getsockname()[1]
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.add_middleware(Gatekeeper, token=token, host=host, port=port, shown_by="campaign listen")
        app.add_exception_handler(CampaignError, _refusal)
        # No access log: the token is in a URL.
        config = uvicorn.Config(
            app, log_level="error", access_log=False, proxy_headers=False, lifespan="off", timeout_graceful_shutdown=10
        )
        server = uvicorn.Server(config)
        app.include_router(_files())
        app.include_router(_listening(sitting, on_done=lambda: setattr(server, "should_exit", True)))
        announce(address_with_token(host, port, token))
        server.run([listener])


def _refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": printable(error)}, 409)


def _shipped(package: str, name: str) -> str:
    return (files(package) / "static" / name).read_text(encoding="utf-8")


def _files() -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def page() -> Response:
        return Response(_shipped("campaign.listening", "listen.html"), media_type="text/html")

    @router.get("/static/{name}")
    def static(name: str) -> Response:
        if name in _SCRIPTS:
            return Response(_shipped("campaign.listening", name), media_type="text/javascript")
        if name == "icon.svg":
            return Response(_shipped("campaign.daemon.web", name), media_type="image/svg+xml")
        if name == "listen.css":
            sheets = (stylesheet(), _shipped("campaign.daemon.web", "page.css"), _shipped("campaign.listening", name))
            return Response("".join(sheets), media_type="text/css")
        raise HTTPException(404)

    return router


def _listening(sitting: Sitting, on_done: Callable[[], None]) -> APIRouter:
    router, one_at_a_time = APIRouter(), threading.Lock()

    @contextmanager
    def turn_of(typed: str) -> Iterator[str]:
        with one_at_a_time:
            yield sitting.named(typed)
            if sitting.is_done:
                on_done()

    @router.get("/screen")
    def screen(listener: str | None = None) -> dict[str, Any]:
        with one_at_a_time:
            return sitting.screen(None if listener is None else sitting.named(listener))

    @router.get("/pairs/{number}/{side}.wav")
    def pair(number: int, side: Side, listener: str) -> Response:
        with turn_of(listener) as name:
            return Response(sitting.blind_test().audio(name, number, side), media_type="audio/wav")

    @router.post("/pairs/{number}")
    def vote(number: int, answer: Choice, listener: str) -> dict[str, Any]:
        with turn_of(listener) as name:
            sitting.blind_test().vote(name, number, answer)
            return sitting.screen(name)

    @router.get("/flag.wav")
    def flagged(case_id: str, listener: str) -> Response:
        with turn_of(listener) as name:
            return Response(sitting.review_for(name).audio(name, case_id), media_type="audio/wav")

    @router.post("/flag")
    def judge(
        case_id: str, answer: Literal["cleared", "confirmed"], reasons: int, listener: str, note: Note = ""
    ) -> dict[str, Any]:
        with turn_of(listener) as name:
            sitting.review_for(name).judge(name, case_id, answer, reasons_shown=reasons, note=note)
            return sitting.screen(name)

    @router.post("/sign")
    def sign(listener: str) -> dict[str, Any]:
        with turn_of(listener) as name:
            sitting.review_for(name).sign(name)
            return sitting.screen(name)

    return router
