"""The listening page's routes. None reads a request's body.

The page repeats a request that got no answer, so each does the same whether it arrives once or twice.
"""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

import uvicorn
from fastapi import APIRouter, Cookie, Depends, FastAPI, Query, Request
from fastapi.responses import JSONResponse, Response

from campaign.evidence.steps import Side, Verdict
from campaign.listening.page_state import Json, page_state
from campaign.listening.saved_answers import Choice
from campaign.listening.session import ListeningSession
from campaign.serving.access import Gatekeeper, address_with_token, bind
from campaign.serving.static_files import static_routes, static_text
from campaign.support.errors import CampaignError
from campaign.views.text import printable

_BROWSER = "campaign_browser"  # tells who shares a browser, and opens nothing; a cookie outlasts a change of port
_YEAR_S = 365 * 24 * 3600

Browser = Annotated[str | None, Cookie(alias=_BROWSER, max_length=64)]
Answer = Literal[Verdict, "none"]


class StalePage(CampaignError):
    """The page was drawn for another run or test, and must be loaded again."""


@dataclass
class _Caller:
    """What every request says about the page that sent it."""

    listener: str
    edition: str = ""
    browser: Browser = None


Caller = Annotated[_Caller, Depends()]


class _SelfClosingServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, may_close: Callable[[], bool]) -> None:
        super().__init__(config)
        self._may_close = may_close

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._may_close()


def serve(session: ListeningSession, address: tuple[str, int], announce: Callable[[str], None]) -> None:
    """Serves the page until nothing is left to listen to and nobody is listening, or a signal comes."""
    app, lock = listening_app(session)
    with closing(lock):
        serve_until(lock.may_close, app, address, announce)


def serve_until(
    may_close: Callable[[], bool], app: FastAPI, address: tuple[str, int], announce: Callable[[str], None]
) -> None:
    """Serves a page on a port of its own, with a new token."""
    host, token = address[0], secrets.token_urlsafe(32)
    app.add_middleware(Gatekeeper, token=token, host=host, shown_by="campaign listen")
    app.include_router(static_routes("campaign.listening"))
    # No access log: the token is in a URL.
    config = uvicorn.Config(
        app, log_level="error", access_log=False, proxy_headers=False, lifespan="off", timeout_graceful_shutdown=10
    )
    with bind(*address) as server_socket:
        announce(address_with_token(host, server_socket.getsockname()[1], token))
        _SelfClosingServer(config, may_close).run([server_socket])


def listening_app(session: ListeningSession) -> tuple[FastAPI, "SessionLock"]:
    """A session's routes, which check no token: whoever serves them puts a gatekeeper first."""
    lock = SessionLock(session)
    routers = (routes(session, lock) for routes in (_attendance_routes, _pair_routes, _clip_routes))
    return page_app(*routers), lock


def page_app(*routers: APIRouter) -> FastAPI:
    """The page itself, and these routes for it to ask."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_exception_handler(CampaignError, _refusal)

    @app.get("/")
    def page(browser: Browser = None) -> Response:
        response = Response(static_text("campaign.listening", "listen.html"), media_type="text/html")
        response.set_cookie(_BROWSER, browser or secrets.token_hex(8), max_age=_YEAR_S, httponly=True, samesite="lax")
        return response

    for router in routers:
        app.include_router(router)
    return app


def _refusal(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": printable(error), "is_stale": isinstance(error, StalePage)}, 409)


class SessionLock:
    """Lets one request at a time at the session, and only from a page that is up to date."""

    def __init__(self, session: ListeningSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._is_closed = False

    @contextmanager
    def for_anyone(self) -> Iterator[None]:
        with self._lock:
            if self._is_closed:
                raise CampaignError("campaign listen has stopped")
            yield

    @contextmanager
    def for_listener(self, caller: _Caller, *, is_joining: bool = False) -> Iterator[str]:
        """Holds the lock for a listener's request, and yields their name."""
        with self.for_anyone():
            if caller.edition != self._session.edition:
                raise StalePage("this page was from an earlier test or another run, so its answer was not saved")
            name = self._session.store.answers.spelling_of(caller.listener)
            if not is_joining and self._session.likelier_names(name) is not None:
                raise CampaignError(f"{name} is not among the listeners")
            yield name

    def may_close(self) -> bool:
        """Whether the session is over. It never waits, as it is called from the server's own loop."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._session.may_close
        finally:
            self._lock.release()

    def close(self) -> None:
        """Refuses further requests, once an answer that is being saved is safe."""
        with self._lock:
            self._is_closed = True


def _attendance_routes(session: ListeningSession, lock: SessionLock) -> APIRouter:
    router = APIRouter()

    @router.get("/screen")
    def screen(listener: str | None = None, browser: Browser = None, at_a_clip: bool = False) -> Json:
        with lock.for_anyone():
            name = None if listener is None else session.store.answers.spelling_of(listener)
            return page_state(session, name, browser=browser, at_a_clip=at_a_clip)

    @router.post("/join")
    def join(caller: Caller) -> Json:
        with lock.for_listener(caller, is_joining=True) as name:
            session.join(name)
            return page_state(session, name, browser=caller.browser)

    @router.post("/heartbeat")
    def heartbeat(caller: Caller) -> Json:
        """Keeps the page served, and tells it who has begun to vote in this browser."""
        with lock.for_listener(caller) as name:
            if not session.is_voting(name):
                session.saw_at_a_clip(name)
            return {"would_unblind": session.review.voters_it_would_unblind(name, caller.browser)}

    @router.post("/leave", status_code=204)
    def leave(caller: Caller) -> None:
        with lock.for_listener(caller) as name:
            session.saw_leave(name)

    @router.post("/finish")
    def finish(caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            session.finish(name)
            return page_state(session, name, browser=caller.browser)

    return router


def _pair_routes(session: ListeningSession, lock: SessionLock) -> APIRouter:
    router = APIRouter()

    @router.get("/pairs/{number}/{side}.wav")
    def audio(number: int, side: Side, caller: Caller) -> Response:
        with lock.for_listener(caller) as name:
            return Response(session.require_voting().audio(name, number, side), media_type="audio/wav")

    @router.post("/pairs/{number}")
    def vote(number: int, answer: Choice, caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            session.require_voting().vote(name, number, answer, browser=caller.browser)
            return page_state(session, name, browser=caller.browser)

    @router.post("/pairs/{number}/{side}")
    def mark_defect(number: int, side: Side, defect: bool, caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            session.require_voting().mark_defect(name, number, side, is_heard=defect)
            return page_state(session, name, browser=caller.browser)

    @router.post("/hand-in")
    def hand_in(caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            session.require_voting().hand_in(name)
            return page_state(session, name, browser=caller.browser)

    return router


def _clip_routes(session: ListeningSession, lock: SessionLock) -> APIRouter:
    router = APIRouter()
    typed_at: dict[tuple[str, str, str | None], int] = {}  # by listener, case and browser

    @router.post("/unblind")
    def unblind(caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            session.review_for(name).unblind(name, caller.browser)
            return page_state(session, name, browser=caller.browser, at_a_clip=True)

    @router.get("/clip.wav")
    def audio(case_id: str, caller: Caller) -> Response:
        with lock.for_listener(caller) as name:
            wav = session.review_for(name).audio(name, case_id, browser=caller.browser)
            session.saw_at_a_clip(name)
            return Response(wav, media_type="audio/wav")

    @router.post("/clip")
    def judge(case_id: str, answer: Answer, reasons: int, caller: Caller, shown: Answer = "none") -> Json:
        with lock.for_listener(caller) as name:
            review = session.review_for(name)
            if review.verdict(name, case_id) == "confirmed" and "confirmed" not in (answer, shown):
                raise CampaignError("you reported a defect in this clip on another page; answer again to take it back")
            review.judge(name, case_id, None if answer == "none" else answer, reasons_shown=reasons)
            return page_state(session, name, browser=caller.browser, at_a_clip=True)

    @router.post("/note", status_code=204)
    def note(case_id: str, text: Annotated[str, Query(max_length=500)], at: int, caller: Caller) -> None:
        """Saves a note. `at` is the browser's clock, so that a request which was overtaken changes nothing."""
        with lock.for_listener(caller) as name:
            key = (name, case_id, caller.browser)
            if at >= typed_at.get(key, at):
                session.review.write_note(name, case_id, text)
                typed_at[key] = at

    @router.post("/sign")
    def sign(summary: str, caller: Caller) -> Json:
        with lock.for_listener(caller) as name:
            review = session.review_for(name)
            if session.store.unsigned(name) and summary != review.summary_hash(name):
                raise CampaignError("your verdicts changed on another page; check the summary again")
            review.sign(name)
            session.finish(name)
            return page_state(session, name, browser=caller.browser)

    return router
