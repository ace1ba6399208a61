"""`codec-ws`: as `openai-ws`, but the server sends codec tokens, and a decoder of the user's makes the audio."""

import asyncio
import struct
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext

from pydantic import BaseModel, Field, ValidationError

from campaign.speech.containers import require_plausible_rate
from campaign.speech.decoder import DecodeJob, Decoder
from campaign.speech.engine import Body, EngineSettings
from campaign.speech.exchange import Codes, DecodeStep, Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.messages import Message, Receive, parse_message, require_count
from campaign.speech.protocols.openai_ws import OpenAiWebSocketEngine
from campaign.support.validation import describe

_HEADER = struct.Struct("<IHB")  # of a packet: its sequence number, frames and flags
_EOS, _RESET = 1, 4

_Jobs = asyncio.Queue[DecodeJob | None]  # None ends it


class CodecWebSocketEngine(OpenAiWebSocketEngine):
    sends_codec_tokens = True
    session_defaults = OpenAiWebSocketEngine.session_defaults | {"output_mode": "codec_tokens"}

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__(settings)
        self._decoder = Decoder(settings.decoder) if settings.decoder else None

    @asynccontextmanager
    async def connected(self, on_decoder_lost: Callable[[str], None]) -> AsyncIterator[None]:
        self._on_decoder_lost = on_decoder_lost
        async with self._decoder.attached(on_decoder_lost) if self._decoder else nullcontext():
            yield

    async def speak(self, body: Body, text: str, exchange: Exchange, *, timeout_s: float) -> None:
        await super().speak(body, text, exchange, timeout_s=timeout_s)
        timed_out = exchange.failure and exchange.failure.kind == "timeout"
        if timed_out and self._decoder and exchange.codes and exchange.codes.have_all_come:  # no fault of the server's
            self._on_decoder_lost(f"the codec decoder had not finished an answer after {timeout_s:g} s")

    @property
    def decoder_busy_ms(self) -> float | None:
        return self._decoder.busy_ms if self._decoder else None

    def close(self) -> None:
        if self._decoder:
            self._decoder.close()

    async def _read_answer(self, exchange: Exchange, receive: Receive) -> None:
        """Reads and decodes side by side, so that reading never waits for the decoder."""
        codes = exchange.codes = Codes(is_decoded=self._decoder is not None)
        session, jobs = CodecSession(exchange, codes, self.settings.decode_schedule), _Jobs()
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(_read_packets(receive, session, jobs))
                both.create_task(self._decode(exchange, codes, jobs))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _decode(self, exchange: Exchange, codes: Codes, jobs: _Jobs) -> None:
        if self._decoder is None:
            while job := await jobs.get():
                codes.decodes.append(DecodeStep(job.arrival_ms, job.frames))
            return
        with self._decoder.stream() as decode:
            while (job := await jobs.get()) and not exchange.failure:
                samples, decode_ms = await decode(job)
                t_ms = exchange.now_ms()
                exchange.append(samples, t_ms)
                codes.decodes.append(DecodeStep(job.arrival_ms, job.frames, t_ms, len(samples) // 4, decode_ms))
                # By its size as 16-bit samples, which is what the limit means for other protocols.
                exchange.fail_if_too_large(len(exchange.body) // 2, 0, self.settings.request.max_response_bytes)


async def _read_packets(receive: Receive, session: "CodecSession", jobs: _Jobs) -> None:
    while not session.is_done and (received := await receive()):
        for job in session.feed(*received):
            jobs.put_nowait(job)
    jobs.put_nowait(None)


class _CodecStart(BaseModel, frozen=True, allow_inf_nan=False):
    version: int = Field(1, ge=1, le=1)
    codebooks: int = Field(ge=1, le=1024)
    codebook_size: int = Field(2**15, ge=1)
    frame_rate_hz: float = Field(ge=0.1, le=100_000)
    sample_rate: int
    header_format: str = Field(_HEADER.format, pattern=f"^{_HEADER.format}$")


class CodecSession:
    """Follows one answer: for each sentence codec.start, packets up to one with EOS, codec.done; then session.done."""

    def __init__(self, exchange: Exchange, codes: Codes, schedule: Sequence[int]) -> None:
        self._exchange, self._codes, self._schedule = exchange, codes, schedule
        self._sentence: _Sentence | None = None
        self.is_done = False

    def feed(self, received: str | bytes, at_ms: float) -> Sequence[DecodeJob]:
        """Takes the next message, and returns the decodes that are now due. Raises InvalidAudio for a fault."""
        if isinstance(received, bytes):
            self._codes.packets += received
            if self._sentence is None:
                raise InvalidAudio("a packet came outside codec.start and codec.done")
            before = self._sentence.frames
            jobs = list(self._sentence.feed(received, at_ms))
            self._codes.frames += self._sentence.frames - before
            return jobs
        message = parse_message(received)
        if message["type"] in ("codec.start", "session.done") and self._sentence:
            raise InvalidAudio(f"{message['type']} came with no codec.done before it")
        match message["type"]:
            case "codec.start":
                self._begin(message)
            case "codec.done":
                if self._sentence is None:
                    raise InvalidAudio("codec.done came with no codec.start before it")
                self._sentence.finish(message)
                self._sentence = None
            case "session.done":
                self.is_done = self._codes.have_all_come = True
            case "audio.start":
                raise InvalidAudio('the server sends audio and no codec tokens; set protocol = "openai-ws"')
        return ()

    def _begin(self, message: Message) -> None:
        try:
            start = _CodecStart.model_validate(message)
        except ValidationError as error:
            raise InvalidAudio(f"codec.start cannot be read: {describe(error)}") from None
        self._exchange.declare_rate(require_plausible_rate(start.sample_rate))
        if self._codes.frame_rate_hz not in (None, start.frame_rate_hz):
            raise InvalidAudio("the sentences differ in frame rate")
        self._codes.frame_rate_hz = start.frame_rate_hz
        self._sentence = _Sentence(start, message, self._schedule)


class _Sentence:
    """Checks the packets of one sentence, and regroups their frames by the schedule of decodes."""

    def __init__(self, start: _CodecStart, message: Message, schedule: Sequence[int]) -> None:
        self._start, self._message, self._steps = start, message, list(schedule)
        self._frame_bytes, self._pending = 2 * start.codebooks, bytearray()
        self._needs_fresh_decoder, self._has_ended = True, False
        self._packets = self.frames = 0

    def feed(self, packet: bytes, at_ms: float) -> Iterator[DecodeJob]:
        flags, codes = self._checked(packet)
        self._packets += 1
        self.frames += len(codes) // self._frame_bytes
        if flags & _RESET:  # the ramp goes on
            self._pending.clear()
            self._needs_fresh_decoder = True
        self._pending += codes
        if flags & _EOS:
            self._has_ended = True
            self._steps = self._steps[-1:]
        while self._pending and (self._has_ended or len(self._pending) >= self._steps[0] * self._frame_bytes):
            due = bytes(self._pending[: self._steps[0] * self._frame_bytes])
            del self._pending[: len(due)]
            start = self._message if self._needs_fresh_decoder else None
            yield DecodeJob(at_ms, len(due) // self._frame_bytes, due, start)
            self._needs_fresh_decoder = False
            self._steps = self._steps[1:] or self._steps  # the last one repeats

    def _checked(self, packet: bytes) -> tuple[int, bytes]:
        if len(packet) < _HEADER.size:
            raise InvalidAudio(f"a packet of {len(packet)} bytes is shorter than its header")
        seq, frames, flags = _HEADER.unpack_from(packet)
        codes = packet[_HEADER.size :]
        if self._has_ended:
            raise InvalidAudio(f"packet {seq} follows the one with EOS")
        if seq != self._packets:
            raise InvalidAudio(f"there is a gap in seq: packet {seq} came where {self._packets} was due")
        if len(codes) != frames * self._frame_bytes:
            raise InvalidAudio(f"packet {seq} holds {len(codes)} bytes for {frames} frames of {self._frame_bytes}")
        highest = max(struct.unpack(f"<{len(codes) // 2}H", codes), default=0)
        if highest >= self._start.codebook_size:
            raise InvalidAudio(f"packet {seq} holds the code {highest}, beyond the codebook")
        return flags, codes

    def finish(self, done: Message) -> None:
        if done.get("cancelled"):
            raise InvalidAudio("the server cancelled the sentence")
        if not self._has_ended:
            raise InvalidAudio("codec.done came with no EOS packet before it")
        require_count(done, "total_frames", self.frames)
        require_count(done, "seq_last", self._packets - 1)
