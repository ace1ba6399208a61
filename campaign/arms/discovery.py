"""Finds out how to ask a running server for speech, by trying the usual ways. It contacts that one address only.

A way counts once it has given speech for a short text, and longer speech for a longer one: a server may answer a
field that it does not know with a text of its own.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import ValidationError

from campaign.arms import usual_routes
from campaign.arms.fields import HTTP_SCHEMES, plain_url
from campaign.arms.model import Request
from campaign.arms.secrets import header_secrets, headers_of
from campaign.arms.usual_routes import OPENAI_PATH, RequestTable
from campaign.speech.audio import Measured, measure
from campaign.speech.engine import Engine, EngineSettings
from campaign.speech.exchange import Exchange
from campaign.speech.failure import WrongServer
from campaign.speech.http import HttpClient
from campaign.speech.json_fields import find_audio_field
from campaign.speech.judge import ExpectedAudio, Judgement, Quote, judge
from campaign.speech.protocols.wyoming import ServerInfo, ask_to_describe
from campaign.support.errors import BadSetting, CampaignError
from campaign.support.privacy import KnownSecrets
from monitors.sizes import MIB

_ANY_RATE = 24_000  # enough to compare the lengths of raw samples
_SHORT, _LONG = "Hello.", "The morning train has left the station, and the next one is due in about an hour."
_LOOK_S = 5.0
_SPEAK_S = 180.0  # the first request may load a model


class Found(NamedTuple):
    """A way to ask that works."""

    url: str
    request: RequestTable
    voices: list[str]
    lacks_a_rate: bool  # it sends raw samples, and does not say how many make a second

    @property
    def settings(self) -> list[str]:
        """The lines of an arm's `[request]`."""
        return [f"{key} = {_toml(value)}" for key, value in ({"protocol": "openai"} | self.request).items()]


def _toml(value: str | dict[str, str]) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"


async def wyoming_service(host: str, port: int) -> ServerInfo | None:
    """What the server says of itself, if it speaks Wyoming."""
    with suppress(OSError, WrongServer):
        async with asyncio.timeout(_LOOK_S):
            return await ask_to_describe(host, port)
    return None


def discover(url: str, api_key_env: str | None, tell: Callable[[str], None]) -> Found:
    """Finds the way to ask the server at `url`, as a user typed it. Raises CampaignError."""
    try:
        url = (url if "://" in url else f"http://{url}").strip()
        plain_url(url, (*HTTP_SCHEMES, "tcp"), example="http://127.0.0.1:8880", key_field="--api-key-env")
    except ValueError as error:
        raise CampaignError(f"--from: {error}") from None
    try:
        keyed = Request(api_key_env=api_key_env)
        headers = headers_of(keyed)
    except (ValidationError, BadSetting):
        raise CampaignError("--api-key-env: should name an environment variable that holds the key") from None
    secrets = KnownSecrets(header_secrets(keyed))

    def quote(words: bytes | str) -> str:
        text = secrets.masked(words if isinstance(words, str) else words.decode(errors="replace"))
        return " ".join(re.sub(r"<[^<>]*>", " ", text[:4000]).split())[:200]  # an error page, without its tags

    found = asyncio.run(Discovery(url, headers, quote, tell).find())
    is_keyed = api_key_env and not found.url.startswith("tcp:")
    return found._replace(request=found.request | {"api_key_env": api_key_env}) if is_keyed else found


class Discovery:
    def __init__(self, url: str, headers: Mapping[str, str], quote: Quote, tell: Callable[[str], None]) -> None:
        """`url` may end in a base path or a route. `tell` is given what each try came to."""
        self._parts, self._headers, self._quote, self._tell = urlsplit(url), headers, quote, tell
        self._host, is_tls = self._parts.hostname or "", self._parts.scheme == "https"
        self._port = self._parts.port or (443 if is_tls else 80)
        self._origin = f"{'https' if is_tls else 'http'}://{self._parts.netloc}"
        self._voices: list[str] = []
        self._statuses: set[int | None] = set()

    async def find(self, *, but_not: tuple[type[Engine], str] | None = None) -> Found:
        """The first way that works, other than this protocol and path. Raises CampaignError if none does."""
        async with aclosing(self._ways()) as ways:
            async for url, table in ways:
                request = Request(**table)
                if (request.engine_class, request.format.path) != but_not and (found := await self._try(url, table)):
                    return found
        if self._statuses & {401, 403} and self._headers:
            raise CampaignError("the server refuses that key, or wants it in a header other than Authorization")
        if self._statuses & {401, 403}:
            raise CampaignError("the server wants a key; name the variable that holds one with --api-key-env")
        if 503 in self._statuses:
            raise CampaignError("the server answers 503, as when its model loads; try again once it is ready")
        raise CampaignError(
            "none of these gave speech. If you know its route, add that to the URL; "
            "or write the arm from `--server running`, with docs/servers.md"
        )

    async def _ways(self) -> AsyncGenerator[tuple[str, RequestTable], None]:
        """Each base URL and request to try, the likeliest first."""
        greeting = None if self._parts.scheme == "tcp" else await self._get(self._origin, "/")
        if not (greeting and greeting.status) and (service := await wyoming_service(self._host, self._port)):
            if not service.speaks:
                raise CampaignError("this Wyoming server describes no text-to-speech service")
            self._voices = usual_routes.names_in(service.voices)
            for body in ({}, *({"body": {"voice": voice}} for voice in self._voices[:1])):
                yield f"tcp://{self._parts.netloc}", {"protocol": "wyoming"} | body
            return
        greeting = greeting or await self._get(self._origin, "/")
        if greeting.failure and not greeting.status:
            raise CampaignError(f"nothing answers there in HTTP or Wyoming ({self._quote(greeting.failure.message)})")
        typed = self._parts.path.rstrip("/")
        path = typed.removesuffix(OPENAI_PATH).removesuffix("/v1")
        for route in dict.fromkeys((typed, self._parts.path)) if path == typed != "" else ():  # a last slash may matter
            for table in usual_routes.ways_at(route):
                yield self._origin, table
        for url in dict.fromkeys((self._origin + path, self._origin)):
            self._voices = usual_routes.names_in(await self._document(url, "/v1/audio/voices"))
            openai = usual_routes.openai_ways(await self._document(url, "/v1/models"), self._voices)
            declared = usual_routes.declared_ways(await self._document(url, "/openapi.json"))
            for table in (*openai, *declared, *(way for way in usual_routes.WELL_KNOWN if way not in declared)):
                yield url, table

    async def _try(self, url: str, table: RequestTable) -> Found | None:
        exchange = await self._speak(url, table, _SHORT)
        if not exchange.was_refused and (field := find_audio_field(bytes(exchange.body))):
            table, exchange.audio_field = table | {"audio_field": field}, field
        lacks_a_rate = self._judge(exchange, None).is_unreadable
        rate = _ANY_RATE if lacks_a_rate else None
        short = self._judge(exchange, rate)
        long = short if short.failure else self._judge(await self._speak(url, table, _LONG), rate)
        works = False
        if exchange.status in (404, 405) and exchange.body.lstrip().startswith(b"<"):
            result = f"HTTP {exchange.status}"
        elif long.failure or not (short.audio and long.audio):
            result = long.failure.message if long.failure else "no audio"
        elif works := long.audio.seconds > 1.5 * short.audio.seconds:
            result = "speech"
        else:
            result = "audio that does not grow with the text"
        self._tell(f"{_label_of(url, table)}: {result}")
        if long.failure and long.failure.kind == "timeout":  # whatever we sent next would wait behind it
            raise CampaignError("the server took a request and did not finish it; see its log")
        return Found(url, table, self._voices, lacks_a_rate) if works else None

    async def _speak(self, url: str, table: RequestTable, text: str) -> Exchange:
        request, exchange = Request(**table), Exchange()
        engine = request.engine_class(EngineSettings(url, self._host, self._port, request.format, self._headers))
        async with engine.connected(self._tell):
            await engine.speak(request.body, text, exchange, timeout_s=_SPEAK_S)
        if (request.protocol, exchange.status) != ("openai-ws", 403):  # FastAPI's answer where it has no WebSocket
            self._statuses.add(exchange.status)
        return exchange

    def _judge(self, exchange: Exchange, sample_rate: int | None) -> Judgement[Measured]:
        return judge(exchange, ExpectedAudio(sample_rate), self._quote, measure)

    async def _get(self, url: str, path: str) -> Exchange:
        exchange = Exchange()
        async with HttpClient(url, self._headers) as client:
            await client.fetch(path, None, exchange, timeout_s=_LOOK_S, limit_bytes=16 * MIB)
        return exchange

    async def _document(self, url: str, path: str) -> Any:
        answer = await self._get(url, path)
        with suppress(ValueError, RecursionError):
            return None if answer.was_refused else json.loads(answer.body)
        return None


def _label_of(url: str, table: RequestTable) -> str:
    request = Request(**table)
    values = (value for name, value in request.body.items() if name != "response_format")
    route = urlsplit(url).path + request.format.path
    return " ".join(filter(None, (request.protocol, route, *values)))
