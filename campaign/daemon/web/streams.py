"""Server-sent events with no queue: a watcher gets the latest state when it is ready for it, and misses the rest."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from campaign.daemon.web.feeds import Feed
from campaign.support.errors import NotFound

_STALLED_S = 120  # a watcher that takes nothing for this long is dropped; a browser reconnects by itself
_LAST_WRITE_S = 0.2
_LONGEST_SILENCE_S = 3  # a page takes ten seconds of it for a lost connection
_KEEP_ALIVE = b":\n\n"


async def changes(feed: Feed, *, page: int = 1) -> AsyncGenerator[bytes, None]:
    """A feed as events, until what it shows is deleted. Each holds the parts that changed, and the new case rows."""
    sent: dict[str, str] = {}
    rows_sent = 0
    while True:
        try:
            async with asyncio.timeout(_LONGEST_SILENCE_S):
                await feed.refresh()
        except TimeoutError:  # the reading goes on
            yield _KEEP_ALIVE
            continue
        except NotFound:
            return
        is_sealed, parts = feed.is_sealed, feed.parts  # in this order, as the feed sets them in the other
        rows = list(feed.case_rows(page, skip=rows_sent))
        changed = {name: html for name, html in parts.items() if sent.get(name) != html}
        sent = parts
        rows_sent += len(rows)
        event = {"parts": changed, "rows": rows, "sealed": is_sealed}
        yield f"data: {json.dumps(event)}\n\n".encode() if changed or rows else _KEEP_ALIVE
        await asyncio.sleep(feed.seconds_to_next())


class EventStream(Response):
    """A response of events. It ends when the daemon closes, even within a write to someone who never reads."""

    def __init__(self, chunks: AsyncGenerator[bytes, None], closing: asyncio.Event) -> None:
        self._chunks, self._closing = chunks, closing
        self.status_code, self.background = 200, None
        self.init_headers({"content-type": "text/event-stream"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        tasks = [asyncio.create_task(job) for job in (self._pump(send), _until_hang_up(receive), self._closing.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(TimeoutError):
            for task in done:
                task.result()
            async with asyncio.timeout(_LAST_WRITE_S):
                await send({"type": "http.response.body", "body": b""})

    async def _pump(self, send: Send) -> None:
        async with aclosing(self._chunks):
            async for chunk in self._chunks:
                async with asyncio.timeout(_STALLED_S):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})


async def _until_hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
