"""`openai-ws`: vLLM-Omni's WebSocket. We send session.config, input.text and input.done, and audio comes back."""

import json
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import ClassVar

from campaign.speech.containers import container_of, require_plausible_rate
from campaign.speech.engine import Body, Engine, EngineSettings, RequestFormat
from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.messages import Message, Receive, audio_in, parse_message, require_count
from campaign.speech.text_feed import timed_pieces

_INPUT_DONE = {"type": "input.done"}
_CONSTANT_RATE = 24_000  # vLLM-Omni puts this in audio.start whatever the model's rate is


class OpenAiWebSocketEngine(Engine):
    default_path = "/v1/audio/speech/stream"
    reserved_fields = ("type",)
    takes_text_in_pieces = True
    session_defaults: ClassVar[Body] = {"stream_audio": True, "response_format": "pcm"}

    @classmethod
    def faults_in(cls, request: RequestFormat) -> Iterator[str]:
        if "type" in request.body:
            yield "body holds the fields of session.config, whose type is set for you; remove type"

    @classmethod
    def warnings_about(cls, request: RequestFormat) -> Iterator[str]:
        if "stream" in request.body:
            yield "request.body.stream is for HTTP; a WebSocket streams by stream_audio"

    @classmethod
    def describe(cls, request: RequestFormat) -> Iterator[str]:
        yield f"WebSocket {request.path}"
        for message in (cls._configuration(request.body), _input(request, "..."), _INPUT_DONE):
            yield json.dumps(message, ensure_ascii=False)

    @classmethod
    def _configuration(cls, body: Body) -> Message:
        kind = {"type": "session.config"}  # first to be read, and last so that no field replaces it
        return kind | cls.session_defaults | body | kind

    def __init__(self, settings: EngineSettings) -> None:
        from campaign.speech.websocket import WebSocketClient

        super().__init__(settings)
        url, limit_bytes = settings.url + settings.request.path, settings.request.max_response_bytes
        self._websocket = WebSocketClient(url, settings.headers, limit_bytes=limit_bytes)

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        await self._websocket.converse(
            exchange,
            opening=self._configuration(body),
            inputs=self._inputs(text, exchange),
            read_answer=partial(self._read_answer, exchange),
            closing={"type": "session.close"},
            timeout_s=timeout_s,
        )

    async def _inputs(self, text: str, exchange: Exchange) -> AsyncIterator[Message]:
        request = self.settings.request
        exchange.start_clock()
        async for piece in timed_pieces(text, request.words_per_s, exchange):
            yield _input(request, piece)
        yield _INPUT_DONE

    async def _read_answer(self, exchange: Exchange, receive: Receive) -> None:
        session = AudioSession(exchange)
        while not session.is_done and (received := await receive()):
            session.feed(*received)


def _input(request: RequestFormat, text: str) -> Message:
    return {"type": "input.text", request.text_field: text}


class AudioSession:
    """Follows one answer: for each sentence audio.start, audio and audio.done; then session.done."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._sentence_at: int | None = None  # where in the body the open sentence began
        self.is_done = False

    def feed(self, received: str | bytes, at_ms: float) -> None:
        """Takes the next message. Raises InvalidAudio for one that is out of order or reports an error."""
        message = parse_message(received) if isinstance(received, str) else {"type": "binary"}
        if message["type"] in ("audio.start", "session.done") and self._sentence_at is not None:
            raise InvalidAudio(f"{message['type']} came with no audio.done before it")
        if message["type"] in ("binary", "audio.chunk", "audio.done") and self._sentence_at is None:
            raise InvalidAudio("audio came outside audio.start and audio.done")
        match message["type"]:
            case "audio.start":
                self._begin_sentence(message)
            case "binary" | "audio.chunk":
                if message.get("sample_rate") is not None:  # this one is the model's
                    self._exchange.declare_rate(require_plausible_rate(message["sample_rate"]))
                audio = received if isinstance(received, bytes) else audio_in(message, "audio_b64")
                self._exchange.append(audio, at_ms)
            case "audio.done":
                self._end_sentence(message)
            case "session.done":
                self.is_done = True
            case "codec.start":
                raise InvalidAudio('the server sends codec tokens; set protocol = "codec-ws"')

    def _begin_sentence(self, start: Message) -> None:
        exchange = self._exchange
        self._sentence_at = len(exchange.body)
        if start.get("channels") in range(1, 100):
            exchange.channels = int(start["channels"])
        if start.get("sample_rate") == _CONSTANT_RATE:
            exchange.likely_rate = _CONSTANT_RATE
        elif start.get("sample_rate") is not None:
            exchange.declare_rate(require_plausible_rate(start["sample_rate"]))

    def _end_sentence(self, done: Message) -> None:
        body = self._exchange.body
        size = len(body) - (self._sentence_at or 0)
        require_count(done, "total_bytes", size)
        if size % 2 and container_of(bytes(body[-size:]), raw_expected=True) == "pcm":
            raise InvalidAudio("a sentence's audio ends inside a sample")
        self._sentence_at = None
