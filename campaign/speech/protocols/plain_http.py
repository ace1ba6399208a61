"""`json`, `form`, `get` and `text`: one HTTP request, in the four ways in which servers take a text.

Each is answered with audio, with server-sent events that hold it, or with JSON that holds it in base64.
"""

import json
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import ClassVar
from urllib.parse import quote, urlencode

from campaign.speech.engine import Body, Engine, EngineSettings, RequestFormat, as_text
from campaign.speech.exchange import Exchange
from campaign.speech.json_fields import with_text


class HttpEngine(Engine):
    supports_streaming_probe = True
    reads_json_answers = True
    content_type: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def encode(cls, request: RequestFormat, body: Body, text: str) -> tuple[str, str | None]:
        """The path with its query, and what to POST there. With None, it is a GET."""

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        if not request.path:
            yield 'this protocol needs a path, like path = "/synthesize"'
        if request.body.get("response_format") == "pcm" and not (request.sample_rate or request.audio_field):
            yield "raw PCM does not state its rate; add it, like sample_rate = 24000"

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterator[str]:
        target, content = cls.encode(request, request.body, "...")
        yield f"GET {target}" if content is None else f"POST {target} {content}"
        if request.audio_field:
            yield f"the answer is JSON, with base64 audio under {request.audio_field}"

    def __init__(self, settings: EngineSettings) -> None:
        from campaign.speech.http import HttpClient

        super().__init__(settings)
        self._http = HttpClient(settings.url, settings.headers)
        typed = (value for name, value in settings.headers.items() if name.lower() == "content-type")
        self._content_type = next(typed, self.content_type)

    @asynccontextmanager
    async def connected(self, on_decoder_lost: Callable[[str], None]) -> AsyncIterator[None]:
        async with self._http:
            yield

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        request = self.settings.request
        exchange.audio_field = request.audio_field
        target, content = self.encode(request, body, text)
        await self._http.send(
            target, content, self._content_type, exchange, timeout_s=timeout_s, limit_bytes=request.max_response_bytes
        )


class JsonEngine(HttpEngine):
    content_type = "application/json"

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        yield from super().faults_in(request)
        yield from filter(None, [cls.why_unsendable({}, request)])

    @classmethod
    def why_unsendable(cls, fields: Body, request: RequestFormat) -> str | None:
        try:
            with_text(request.body | fields, request.text_field, "...")
        except ValueError as error:
            return str(error)
        return None

    @classmethod
    def encode(cls, request: RequestFormat, body: Body, text: str) -> tuple[str, str | None]:
        return request.path, json.dumps(with_text(body, request.text_field, text), ensure_ascii=False)


class FormEngine(HttpEngine):
    content_type = "application/x-www-form-urlencoded"

    @classmethod
    def encode(cls, request: RequestFormat, body: Body, text: str) -> tuple[str, str | None]:
        return request.path, _query(body | {request.text_field: text})


class GetEngine(HttpEngine):
    @classmethod
    def encode(cls, request: RequestFormat, body: Body, text: str) -> tuple[str, str | None]:
        return _with_query(request.path, body | {request.text_field: text}), None


class TextEngine(HttpEngine):
    content_type = "text/plain; charset=utf-8"

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        yield from super().faults_in(request)
        if request.text_field != cls.default_text_field:
            yield 'with protocol "text", the text is all that is posted; remove text_field'

    @classmethod
    def encode(cls, request: RequestFormat, body: Body, text: str) -> tuple[str, str | None]:
        return _with_query(request.path, body), text


def _query(fields: Body) -> str:
    """A list repeats its name, and a null is left out."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in fields.items()}
    pairs = [(name, as_text(item)) for name, items in lists.items() for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)


def _with_query(path: str, fields: Body) -> str:
    query = _query(fields)
    return f"{path}{'&' if '?' in path else '?'}{query}" if query else path
