"""An arm's server, over whichever protocol it speaks."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, nullcontext
from typing import TYPE_CHECKING, Any

from campaign.arms.resolve import ResolvedArm
from campaign.corpora.corpus import Case
from campaign.speech.exchange import Exchange, fetch, open_client
from campaign.speech.sockets import stamps_kept_on
from campaign.support.errors import CampaignError

if TYPE_CHECKING:
    from campaign.speech.decoder import Decoder


class SpeechClient:
    def __init__(self, resolved: ResolvedArm, base_url: str, port: int, held: ExitStack) -> None:
        """Slow, so it belongs before any timing. `held` owns the decoder's process."""
        self._resolved, self._port = resolved, port
        held.enter_context(stamps_kept_on())
        self.http = open_client(base_url, resolved.api_key())
        self.decoder = held.enter_context(closing(_start_decoder(resolved))) if resolved.arm.codec.decoder else None
        self._websocket = None
        if resolved.arm.request.is_websocket:
            from campaign.speech.websocket import WebSocketClient

            self._websocket = WebSocketClient(resolved.arm, base_url, resolved.api_key(), self.decoder)

    @asynccontextmanager
    async def connected(self, *, on_decoder_lost: Callable[[str], None]) -> AsyncIterator[None]:
        async with self.http, self.decoder.attached(on_decoder_lost) if self.decoder else nullcontext():
            yield

    def body_for(self, case: Case) -> dict[str, Any]:
        return self._resolved.body_for(case, self._port)

    async def speak(self, body: dict[str, Any], text: str, exchange: Exchange, *, timeout_s: float) -> None:
        """Raises nothing that a server can cause: how it went is in `exchange`."""
        if self._websocket:
            await self._websocket.speak(body, text, exchange, timeout_s=timeout_s)
            return
        request = self._resolved.arm.request
        body, limit_bytes = body | {request.text_key: text}, request.max_response_size
        await fetch(self.http, request.route, body, exchange, timeout_s=timeout_s, limit_bytes=limit_bytes)


def _start_decoder(resolved: ResolvedArm) -> "Decoder":
    from campaign.speech.decoder import Decoder

    codec, patience_s = resolved.arm.codec, resolved.arm.request.cold_timeout_s
    python = os.path.expanduser(resolved.filled(codec.python, None, "codec", "python"))
    try:
        return Decoder(python, str(codec.decoder), resolved.folder_of("codec", "decoder"), patience_s=patience_s)
    except CampaignError as error:
        raise resolved.fault("codec.decoder", str(error)) from None
