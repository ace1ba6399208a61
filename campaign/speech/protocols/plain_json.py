"""`json`: a POST of the body and the text as JSON, answered with audio or with server-sent events that hold it."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from campaign.speech.engine import Body, Engine, EngineSettings, RequestFormat
from campaign.speech.exchange import Exchange


class JsonEngine(Engine):
    supports_streaming_probe = True

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        if not request.path:
            yield 'protocol "json" needs a path, like path = "/synthesize"'
        if request.body.get("response_format") == "pcm" and request.sample_rate is None:
            yield "raw PCM does not state its rate; add it, like sample_rate = 24000"

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterator[str]:
        body = request.body | {request.text_field: "..."}
        yield f"POST {request.path} {json.dumps(body, ensure_ascii=False)}"

    def __init__(self, settings: EngineSettings) -> None:
        from campaign.speech.http import HttpClient

        super().__init__(settings)
        self._http = HttpClient(settings.url, settings.api_key)

    @asynccontextmanager
    async def connected(self, on_decoder_lost: Callable[[str], None]) -> AsyncIterator[None]:
        async with self._http:
            yield

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        request = self.settings.request
        with_text = body | {request.text_field: text}
        await self._http.fetch(
            request.path, with_text, exchange, timeout_s=timeout_s, limit_bytes=request.max_response_bytes
        )
