"""The listening page, served below a run's own page, so that it needs no other port or tunnel."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from campaign.daemon.models import DaemonControls
from campaign.daemon.web.catalog import Stamp, seal_stamp
from campaign.listening.session import SessionOptions, open_session
from campaign.listening.web import listening_app
from campaign.support.errors import CampaignError

_IDLE_S = 15  # an open page is heard from every two seconds


@dataclass
class _Review:
    app: ASGIApp
    held: ExitStack
    seal: Stamp | None  # as its last request left the run
    asked_at: float = 0


class Reviews:
    """Opens a run for listening at its first request, and closes it when nobody is there, for `listen` to have.

    Every answer is saved as it is given, so a page never notices that its run was closed and opened again.
    """

    def __init__(self, daemon: DaemonControls, folder_of: Callable[[str], Path]) -> None:
        self._daemon, self._folder_of = daemon, folder_of
        self._open: dict[Path, _Review] = {}
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        folder = await asyncio.to_thread(self._folder_of, scope["path_params"]["run_id"])
        async with self._turn:
            if folder in self._open and self._open[folder].seal != seal_stamp(folder):  # another command added a step
                await self._close(folder)
            if folder not in self._open:
                self._open[folder] = await asyncio.to_thread(self._opened, folder)
            review = self._open[folder]
            try:
                await review.app(scope, receive, send)
            finally:
                review.seal, review.asked_at = seal_stamp(folder), time.monotonic()

    def _opened(self, folder: Path) -> _Review:
        options = SessionOptions(folder.parent, key=self._daemon.key_for([folder]), flags_only=True, all_clips=True)
        with ExitStack() as held:
            app, _ = listening_app(held.enter_context(open_session(folder, options)))
            return _Review(app, held.pop_all(), seal_stamp(folder))

    async def close_idle(self, closing: asyncio.Event) -> None:
        """Closes each run that nobody asks about, until `closing` is set, and then the rest."""
        while self._open or not closing.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(closing.wait(), _IDLE_S / 3)
            async with self._turn:
                for folder, review in list(self._open.items()):
                    if closing.is_set() or time.monotonic() > review.asked_at + _IDLE_S:
                        await self._close(folder)

    async def _close(self, folder: Path) -> None:
        with suppress(CampaignError):  # notes that cannot be signed now stay saved, for the next time
            await asyncio.to_thread(self._open.pop(folder).held.close)
