"""`wyoming`: Home Assistant's protocol. We send `synthesize`, and `audio-chunk` events come back."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from campaign.speech.containers import require_plausible_rate, wav_header
from campaign.speech.engine import Body, Engine, RequestFormat
from campaign.speech.events import EventConnection
from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio, WrongProtocol, WrongServer
from campaign.speech.sockets import connect_stamped
from campaign.speech.text_feed import send_while_reading, timed_pieces
from campaign.support.validation import did_you_mean, first_few
from monitors.sizes import MIB

_OF_THE_VOICE = ("language", "speaker")
_FIELDS = ("voice", *_OF_THE_VOICE, "text_format", "context")
_SILENCE_S = 2.0


class WyomingEngine(Engine):
    url_schemes = ("tcp",)
    takes_text_in_pieces = True

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        if request.path or request.text_field != cls.default_text_field:
            yield 'protocol "wyoming" has no path and no text_field; remove them'
        yield from filter(None, [cls.why_unsendable(request.body, request)])

    @classmethod
    def why_unsendable(cls, fields: Body, request: RequestFormat) -> str | None:
        unknown = [name for name in fields if name not in _FIELDS]
        return f"Wyoming has no field {unknown[0]!r}, only {', '.join(_FIELDS)}" if unknown else None

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterator[str]:
        yield f"Wyoming synthesize {json.dumps(_settings_of(request.body) | {'text': '...'}, ensure_ascii=False)}"

    async def why_not_ready(self) -> str | None:
        request = self.settings.request
        if (service := await ask_to_describe(self.settings.host, self.settings.port)) is None:
            return "it does not answer describe with info"
        if not service.speaks:
            raise WrongServer("this Wyoming server describes no text-to-speech service")
        voice = _settings_of(request.body).get("voice", {}).get("name")
        if voice and service.voices and voice not in service.voices:  # it might answer in its default voice
            advice = did_you_mean(str(voice), service.voices) or f"it has {first_few(service.voices, 5)}"
            raise WrongServer(f"the server lists no voice {voice!r}; {advice}")
        if request.words_per_s and not service.takes_text_in_pieces:
            raise WrongServer("the server says that it cannot take text in pieces; remove request.words_per_s")
        return None

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        request = self.settings.request
        # A streamed text may be answered with an audio-stop for each sentence.
        last_event = "synthesize-stopped" if request.words_per_s else "audio-stop"
        async with exchange.noting_failure(timeout_s):
            with await connect_stamped(self.settings.host, self.settings.port) as sock:
                exchange.framing = "events"
                connection = EventConnection(sock, exchange, request.max_response_bytes)
                sending = self._send(connection, _settings_of(body), text, exchange)
                await send_while_reading(sending, _read_audio(connection, exchange, last_event), exchange)

    async def _send(self, connection: EventConnection, settings: Body, text: str, exchange: Exchange) -> None:
        if words_per_s := self.settings.request.words_per_s:
            await connection.send("synthesize-start", settings)
            exchange.start_clock()
            async for word in timed_pieces(text, words_per_s, exchange):
                await connection.send("synthesize-chunk", {"text": word})
            await connection.send("synthesize", settings | {"text": text})  # as Home Assistant does
            await connection.send("synthesize-stop", {})
        else:
            exchange.start_clock()
            await connection.send("synthesize", settings | {"text": text})


def _settings_of(body: Body) -> Body:
    """The fields as Wyoming has them, where the voice is a table of its name, language and speaker."""
    settings = dict(body)
    typed = settings.pop("voice", {})
    voice = typed if isinstance(typed, dict) else {"name": typed}
    voice = voice | {name: str(settings.pop(name)) for name in _OF_THE_VOICE if name in body}
    return settings | {"voice": voice} if voice else settings


async def _read_audio(connection: EventConnection, exchange: Exchange, last_event: str) -> None:
    """Keeps the chunks as one WAV, which can hold any of Wyoming's sample formats."""
    first_header = None
    while event := await connection.receive():
        if event.type == "error":
            raise InvalidAudio(f"the server reported an error: {event.data.get('text')}")
        if event.type == "audio-chunk":
            header = _header_for(event.data)
            if first_header not in (None, header):
                raise InvalidAudio("the chunks differ in rate, width or channels")
            exchange.append((b"" if first_header else header) + (event.payload or b""), connection.arrival_ms())
            first_header = header
        if event.type == last_event:
            exchange.finish(connection.arrival_ms())
            return


def _header_for(chunk: dict[str, Any]) -> bytes:
    width, channels = chunk.get("width", 0), chunk.get("channels", 0)
    if width not in range(1, 5) or channels not in range(1, 33):
        raise InvalidAudio("an audio-chunk states no width or channels that can be read")
    return wav_header(require_plausible_rate(chunk.get("rate")), int(channels), bits=8 * int(width))


class ServerInfo(NamedTuple):
    """What a Wyoming server says of itself."""

    speaks: bool
    voices: list[str]
    takes_text_in_pieces: bool


async def ask_to_describe(host: str, port: int) -> ServerInfo | None:
    """Sends `describe`. None for another answer than `info`. Raises WrongProtocol or OSError."""
    with await connect_stamped(host, port) as sock:
        connection = EventConnection(sock, Exchange(), 16 * MIB)
        await connection.send("describe", {})
        # An HTTP server may wait for a blank line before it objects.
        blank_line = asyncio.get_running_loop().call_later(_SILENCE_S, sock.send, b"\r\n")
        try:
            event = await connection.receive()
        except InvalidAudio:
            raise WrongProtocol("the server does not speak Wyoming") from None
        finally:
            blank_line.cancel()
    if event is None or event.type != "info":
        return None
    programs = _tables_in(event.data, "tts")
    voices = [str(voice.get("name")) for program in programs for voice in _tables_in(program, "voices")]
    return ServerInfo(bool(programs), voices, any(program.get("supports_synthesize_streaming") for program in programs))


def _tables_in(table: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = table.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
