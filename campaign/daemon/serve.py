"""The daemon's process: the dispatcher on the main thread, and the HTTP servers on another."""

import asyncio
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

import structlog
import uvicorn
from fastapi import FastAPI

from campaign.daemon.dispatcher import Dispatcher
from campaign.daemon.models import DaemonOptions, Status
from campaign.daemon.paths import LOCK, open_private, socket_path
from campaign.daemon.service import DaemonService
from campaign.daemon.socket_api import build_socket_app
from campaign.daemon.store import prepare_queue
from campaign.execution.host_wait import SettleTimes
from campaign.supervisor.registry import try_lock
from campaign.support.errors import CampaignError

_TICK_S = 0.25
_RETRY_S = 5.0


def serve(options: DaemonOptions, announce: Callable[[Status], None]) -> None:
    """Run the daemon until it is stopped. `announce` is called once its socket listens."""
    log = structlog.wrap_logger(
        _Stderr(),
        [
            structlog.processors.TimeStamper(fmt="iso", key="at"),
            structlog.processors.KeyValueRenderer(key_order=["at", "event"]),  # repr keeps users' text on one line
        ],
    )
    ending = threading.Event()
    with ExitStack() as held:
        if not try_lock(held.enter_context(open_private(LOCK)).fileno(), patience_s=0.2):
            raise CampaignError("a daemon is already running; see `campaign status`, or `campaign daemon --stop`")
        prepare_queue()
        runs_dir = options.runs_dir.absolute()
        dispatcher = Dispatcher(log, runs_dir, SettleTimes(options.settle_s, options.settle_limit_s))
        service = DaemonService(dispatcher, runs_dir, options.key)
        closing = asyncio.Event()  # ends the page's event streams
        apps = [_web_page(service, options.http, closing, held)] if options.http else []
        apps.append((build_socket_app(service, ending.set), _private_socket(held)))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: threading.Thread(target=ending.set).start())  # set() takes a lock
        servers = threading.Thread(target=lambda: asyncio.run(_serve_all(apps, ending, closing)), daemon=True)
        servers.start()
        announce(service.status())
        while not ending.is_set() and servers.is_alive():
            try:
                dispatcher.tick()
            except Exception as error:  # a full disk may not stay full, and without a daemon nothing can be cancelled
                dispatcher.waiting_for = f"the daemon met an error, and will try again: {error}"
                log.error("tick_failed", error=repr(error))
                ending.wait(_RETRY_S)
            time.sleep(_TICK_S)
        servers.join()
        log.info("daemon_stopped")


class _Stderr:
    """What structlog writes to. A terminal that has closed must not end the daemon's work."""

    def info(self, line: str) -> None:
        try:
            print(line, file=sys.stderr, flush=True)
        except OSError:
            return

    warning = error = info


def _private_socket(held: ExitStack) -> socket.socket:
    path = socket_path()
    listener = held.enter_context(socket.socket(socket.AF_UNIX))
    try:
        path.unlink(missing_ok=True)  # we hold the lock, so it is a dead daemon's
        listener.bind(str(path))
        path.chmod(0o600)  # before listen(), so nobody gets in first
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}; set CAMPAIGN_HOME to a local folder") from None
    held.callback(path.unlink, missing_ok=True)
    listener.listen()
    return listener


def _web_page(
    service: DaemonService, address: tuple[str, int], closing: asyncio.Event, held: ExitStack
) -> tuple[FastAPI, socket.socket]:
    from campaign.daemon.web import build_web_app
    from campaign.serving.access import address_with_token, bind

    host, listener = address[0], held.enter_context(bind(*address))
    port, token = listener.getsockname()[1], _token()
    service.web_url = address_with_token(host, port, token)
    return build_web_app(service, token=token, host=host, closing=closing), listener


def _token() -> str:
    """The page's token. It is kept, so that a bookmark or a Prometheus job survives a restart."""
    with open_private("web_token") as file:
        file.seek(0)
        if not (token := file.read().strip()):
            token = secrets.token_urlsafe(32).encode()
            file.write(token)
    return token.decode(errors="replace")


async def _serve_all(
    apps: list[tuple[FastAPI, socket.socket]], ending: threading.Event, closing: asyncio.Event
) -> None:
    # No access log: the token is in a URL.
    settings = {"log_level": "error", "access_log": False, "proxy_headers": False, "timeout_graceful_shutdown": 2}
    servers = [uvicorn.Server(uvicorn.Config(app, **settings)) for app, _ in apps]  # type: ignore[arg-type]
    tasks = [asyncio.create_task(server.serve([listener])) for server, (_, listener) in zip(servers, apps, strict=True)]
    while not ending.is_set() and not any(task.done() for task in tasks):
        await asyncio.sleep(0.1)
    closing.set()
    for server in servers:
        server.should_exit = True
    await asyncio.gather(*tasks)
