"""The listening page's routes, behind the daemon's gatekeeper. As there, none reads a request's body.

The page repeats a request that got no answer, so each does the same whether it arrives once or twice.
"""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Literal

import uvicorn
from fastapi import APIRouter, Cookie, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse, Response

from campaign.daemon.web.access import Gatekeeper, address_with_token, bind
from campaign.evidence.steps import Side, Verdict
from campaign.listening.progress import Choice
from campaign.listening.screens import Json, screen_for
from campaign.listening.sitting import Sitting
from campaign.support.errors import CampaignError
from campaign.views.html.rendering import stylesheet
from campaign.views.text import printable

_SCRIPTS = ("listen.js", "notes.js", "player.js", "screens.js", "server.js")
_BROWSER = "campaign_browser"  # tells who shares a browser; a cookie, because it outlasts a change of port
_YEAR_S = 365 * 24 * 3600

Browser = Annotated[str | None, Cookie(alias=_BROWSER, max_length=64)]
Answer = Literal[Verdict, "none"]


class StalePage(CampaignError):
    """The page was drawn for another run or test, and must be loaded again."""


@dataclass
class _Caller:
    listener: str
    edition: str = ""
    browser: Browser = None


Caller = Annotated[_Caller, Depends()]


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, may_close: Callable[[], bool]) -> None:
        super().__init__(config)
        self._may_close = may_close

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._may_close()


def serve(sitting: Sitting, address: tuple[str, int], announce: Callable[[str], None]) -> None:
    """Until nothing is left to listen to and nobody is listening, or a signal comes."""
    host, token, turns = address[0], secrets.token_urlsafe(32), _Turns(sitting)
    with bind(*address) as listener:
        port = listener.getsockname()[1]
        app = FastAPI(openapi_url=None, redirect_slashes=False)
        app.add_middleware(Gatekeeper, token=token, host=host, port=port, shown_by="campaign listen")
        app.add_exception_handler(CampaignError, _refusal)
        for router in (_files(), _comings_and_goings(sitting, turns), _pairs(sitting, turns), _clips(sitting, turns)):
            app.include_router(router)
        # No access log: the token is in a URL.
        config = uvicorn.Config(
            app, log_level="error", access_log=False, proxy_headers=False, lifespan="off", timeout_graceful_shutdown=10
        )
        announce(address_with_token(host, port, token))
        try:
            _Server(config, turns.may_close).run([listener])
        finally:
            turns.close()


def _refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": printable(error), "is_stale": isinstance(error, StalePage)}, 409)


class _Turns:
    """Lets one request at a time at the sitting, and only from a page that is up to date."""

    def __init__(self, sitting: Sitting) -> None:
        self._sitting, self._lock, self._is_closed = sitting, threading.Lock(), False

    @contextmanager
    def of_anyone(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise CampaignError("campaign listen has stopped")
            yield

    @contextmanager
    def of(self, caller: _Caller, *, is_joining: bool = False) -> Iterator[str]:
        """Yields the listener's name."""
        with self.of_anyone():
            if caller.edition != self._sitting.edition:
                raise StalePage("this page was from an earlier test or another run, so its answer was not saved")
            name = self._sitting.store.progress.spelling_of(caller.listener)
            if not is_joining and self._sitting.maybe_meant(name) is not None:
                raise CampaignError(f"{name} is not among the listeners")
            yield name

    def may_close(self) -> bool:
        """Never waits: it is called from the server's own loop."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._sitting.may_close
        finally:
            self._lock.release()

    def close(self) -> None:
        """Waits for an answer that is being saved."""
        with self._lock:
            self._is_closed = True


def _shipped(package: str, name: str) -> str:
    return (files(package) / "static" / name).read_text(encoding="utf-8")


def _files() -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def page(browser: Browser = None) -> Response:
        response = Response(_shipped("campaign.listening", "listen.html"), media_type="text/html")
        response.set_cookie(_BROWSER, browser or secrets.token_hex(8), max_age=_YEAR_S, httponly=True, samesite="lax")
        return response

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


def _comings_and_goings(sitting: Sitting, turns: _Turns) -> APIRouter:
    router = APIRouter()

    @router.get("/screen")
    def screen(listener: str | None = None, browser: Browser = None, at_a_clip: bool = False) -> Json:
        with turns.of_anyone():
            name = None if listener is None else sitting.store.progress.spelling_of(listener)
            return screen_for(sitting, name, browser=browser, at_a_clip=at_a_clip)

    @router.post("/join")
    def join(caller: Caller) -> Json:
        with turns.of(caller, is_joining=True) as name:
            sitting.join(name)
            return screen_for(sitting, name, browser=caller.browser)

    @router.post("/here")
    def here(caller: Caller) -> Json:
        with turns.of(caller) as name:
            if not sitting.is_voting(name):
                sitting.is_hearing(name)
            return {"within_earshot": sitting.review.voters_within_earshot(name, caller.browser)}

    @router.post("/leave", status_code=204)
    def leave(caller: Caller) -> None:
        with turns.of(caller) as name:
            sitting.has_left(name)

    @router.post("/finish")
    def finish(caller: Caller) -> Json:
        with turns.of(caller) as name:
            sitting.finish(name)
            return screen_for(sitting, name, browser=caller.browser)

    return router


def _pairs(sitting: Sitting, turns: _Turns) -> APIRouter:
    router = APIRouter()

    @router.get("/pairs/{number}/{side}.wav")
    def audio(number: int, side: Side, caller: Caller) -> Response:
        with turns.of(caller) as name:
            return Response(sitting.blind_test().audio(name, number, side), media_type="audio/wav")

    @router.post("/pairs/{number}")
    def vote(number: int, answer: Choice, caller: Caller) -> Json:
        with turns.of(caller) as name:
            sitting.blind_test().vote(name, number, answer, browser=caller.browser)
            return screen_for(sitting, name, browser=caller.browser)

    @router.post("/pairs/{number}/{side}")
    def mark_defect(number: int, side: Side, defect: bool, caller: Caller) -> Json:
        with turns.of(caller) as name:
            sitting.blind_test().mark_defect(name, number, side, is_heard=defect)
            return screen_for(sitting, name, browser=caller.browser)

    @router.post("/hand-in")
    def hand_in(caller: Caller) -> Json:
        with turns.of(caller) as name:
            sitting.blind_test().hand_in(name)
            return screen_for(sitting, name, browser=caller.browser)

    return router


def _clips(sitting: Sitting, turns: _Turns) -> APIRouter:
    router = APIRouter()
    typed_at: dict[tuple[str, str, str | None], int] = {}  # by listener, case and browser

    @router.post("/unblind")
    def unblind(caller: Caller) -> Json:
        with turns.of(caller) as name:
            sitting.review_for(name).unblind(name, caller.browser)
            return screen_for(sitting, name, browser=caller.browser, at_a_clip=True)

    @router.get("/clip.wav")
    def audio(case_id: str, caller: Caller) -> Response:
        with turns.of(caller) as name:
            wav = sitting.review_for(name).audio(name, case_id, browser=caller.browser)
            sitting.is_hearing(name)
            return Response(wav, media_type="audio/wav")

    @router.post("/clip")
    def judge(case_id: str, answer: Answer, reasons: int, caller: Caller, shown: Answer = "none") -> Json:
        with turns.of(caller) as name:
            review = sitting.review_for(name)
            if review.verdict(name, case_id) == "confirmed" and "confirmed" not in (answer, shown):
                raise CampaignError("you reported a defect in this clip on another page; answer again to take it back")
            review.judge(name, case_id, None if answer == "none" else answer, reasons_shown=reasons)
            return screen_for(sitting, name, browser=caller.browser, at_a_clip=True)

    @router.post("/note", status_code=204)
    def note(case_id: str, text: Annotated[str, Query(max_length=500)], at: int, caller: Caller) -> None:
        """`at` is the browser's clock, so that a request which was overtaken changes nothing."""
        with turns.of(caller) as name:
            if at >= typed_at.get(key := (name, case_id, caller.browser), at):
                sitting.review.write_note(name, case_id, text)
                typed_at[key] = at

    @router.post("/sign")
    def sign(summary: str, caller: Caller) -> Json:
        with turns.of(caller) as name:
            review = sitting.review_for(name)
            if sitting.store.unsigned(name) and summary != review.summary_hash(name):
                raise CampaignError("your verdicts changed on another page; check the summary again")
            review.sign(name)
            sitting.finish(name)
            return screen_for(sitting, name, browser=caller.browser)

    return router
