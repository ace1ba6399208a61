"""One request over a WebSocket. Reading never waits for a decoder."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import perf_counter_ns
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.uri import parse_uri

from campaign.arms.model import Arm
from campaign.speech.decoder import Decoder
from campaign.speech.exchange import ERROR_BODY_BYTES, Codes, Decode, Exchange
from campaign.speech.failure import Failure, InvalidAudio
from campaign.speech.sessions import AudioSession, CodecSession, Work
from campaign.speech.sockets import StampedSocket, connect_stamped

_CLOSE_PATIENCE_S = 1.0

Receive = Callable[[], Awaitable[tuple[str | bytes, float]]]  # a message, and when it came


class _ConnectOnce(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """As over HTTP: following one would send the text, and perhaps the key, to a server that is not the arm's."""
        return exc


class WebSocketClient:
    def __init__(self, arm: Arm, base_url: str, api_key: str | None, decoder: Decoder | None) -> None:
        self._request, self._schedule, self._decoder = arm.request, arm.codec.schedule, decoder
        self._url = "ws" + base_url.removeprefix("http") + arm.request.route
        self._address = parse_uri(self._url)
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._tls = ssl.create_default_context() if base_url.startswith("https:") else None

    async def speak(self, body: dict[str, Any], text: str, exchange: Exchange, *, timeout_s: float) -> None:
        socket = None
        configuration, *inputs = map(json.dumps, self._request.messages(body, text))
        try:
            async with asyncio.timeout(timeout_s):
                wire = await connect_stamped(self._address.host, self._address.port)
                socket = await self._connect(wire)
                exchange.status, exchange.framing = 101, "websocket"
                await socket.send(configuration)
                exchange.zero_ns = perf_counter_ns()
                for message in inputs:
                    await socket.send(message)
                await self._receive(partial(_next_message, socket, wire, exchange), exchange)
        except InvalidStatus as refusal:
            exchange.status, exchange.body = refusal.response.status_code, bytearray(refusal.response.body or b"")
            del exchange.body[ERROR_BODY_BYTES:]
            exchange.failure = Failure(kind="http_error", message=f"HTTP {exchange.status}, and no WebSocket")
        except InvalidAudio as fault:
            exchange.failure = Failure(kind="invalid_audio", message=str(fault))
        except (WebSocketException, OSError) as error:
            exchange.note_error(error, timeout_s)
            if self._decoder and exchange.codes and exchange.codes.have_all_come:  # so the server is not at fault
                self._decoder.give_up(f"the codec decoder had not finished an answer after {timeout_s:g} s")
        except BaseException:
            if socket:
                socket.transport.abort()
            raise
        if socket:
            await _close(socket)

    def _connect(self, wire: StampedSocket) -> connect:
        return _ConnectOnce(
            self._url,
            sock=wire,
            additional_headers=self._headers,
            ssl=self._tls,
            proxy=None,  # or HTTP_PROXY captures loopback too
            compression=None,
            open_timeout=None,
            ping_interval=None,  # a server whose loop is busy with inference answers no ping
            max_size=2 * self._request.max_response_size,
            max_queue=None,
        )

    async def _receive(self, receive: Receive, exchange: Exchange) -> None:
        work: asyncio.Queue[Work | None] = asyncio.Queue()
        if self._request.protocol == "openai-ws":
            await self._read(receive, exchange, AudioSession(exchange), work)
        else:
            codes = exchange.codes = Codes(is_decoded=self._decoder is not None)
            try:
                async with asyncio.TaskGroup() as both:
                    both.create_task(self._read(receive, exchange, CodecSession(exchange, codes, self._schedule), work))
                    both.create_task(self._decode(exchange, codes, work))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        exchange.total_s = exchange.now_ms() / 1000

    async def _read(
        self,
        receive: Receive,
        exchange: Exchange,
        session: AudioSession | CodecSession,
        work: asyncio.Queue[Work | None],
    ) -> None:
        size = count = 0
        while not session.is_done:
            received, at_ms = await receive()
            size, count = size + len(received), count + 1
            if exchange.is_past_limits(size, count, self._request.max_response_size):
                break
            for due in session.feed(received, at_ms):
                work.put_nowait(due)
        work.put_nowait(None)

    async def _decode(self, exchange: Exchange, codes: Codes, work: asyncio.Queue[Work | None]) -> None:
        if self._decoder is None:
            while due := await work.get():
                codes.decodes.append(Decode(due.arrival_ms, due.frames))
            return
        with self._decoder.stream() as decode:
            while (due := await work.get()) and not exchange.failure:
                samples, decode_ms = await decode(due)
                t_ms = exchange.now_ms()
                exchange.body += samples
                exchange.reads.append((t_ms, len(exchange.body)))
                codes.decodes.append(Decode(due.arrival_ms, due.frames, t_ms, len(samples) // 4, decode_ms))
                # By its size as 16-bit samples, which is what the limit means for other protocols.
                exchange.is_past_limits(len(exchange.body) // 2, 0, self._request.max_response_size)


async def _next_message(socket: ClientConnection, wire: StampedSocket, exchange: Exchange) -> tuple[str | bytes, float]:
    return await socket.recv(), exchange.arrival_ms(wire)


async def _close(socket: ClientConnection) -> None:
    try:
        with suppress(WebSocketException, OSError):
            async with asyncio.timeout(_CLOSE_PATIENCE_S):
                await socket.send(json.dumps({"type": "session.close"}))
                await socket.close()
    finally:
        socket.transport.abort()
