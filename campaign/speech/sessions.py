"""The two WebSocket dialects of vLLM-Omni, as pure state machines. A fault raises InvalidAudio."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from campaign.speech.containers import container_of, require_plausible_rate
from campaign.speech.exchange import Codes, Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.messages import Message, audio_in, parse_message
from campaign.support.validation import describe

_CONSTANT_RATE = 24_000  # vLLM-Omni puts this in audio.start whatever the model's rate is
_HEADER = struct.Struct("<IHB")
_EOS, _RESET = 1, 4


class Work(NamedTuple):
    """Frames for a decoder. With `start`, they need a fresh one."""

    arrival_ms: float
    frames: int
    codes: bytes
    start: Message | None


class AudioSession:
    """`openai-ws`: for each sentence audio.start, audio, audio.done; then session.done."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._sentence_at: int | None = None
        self.is_done = False

    def feed(self, received: str | bytes, at_ms: float) -> Sequence[Work]:
        exchange = self._exchange
        message = parse_message(received) if isinstance(received, str) else {"type": "binary"}
        if message["type"] in ("audio.start", "session.done") and self._sentence_at is not None:
            raise InvalidAudio(f"{message['type']} came with no audio.done before it")
        if message["type"] in ("binary", "audio.chunk", "audio.done") and self._sentence_at is None:
            raise InvalidAudio("audio came outside audio.start and audio.done")
        match message["type"]:
            case "audio.start":
                self._sentence_at = len(exchange.body)
                if message.get("channels") in range(1, 100):
                    exchange.channels = int(message["channels"])
                if message.get("sample_rate") == _CONSTANT_RATE:
                    exchange.likely_rate = _CONSTANT_RATE
                elif message.get("sample_rate") is not None:
                    exchange.declare_rate(require_plausible_rate(message["sample_rate"]))
            case "binary" | "audio.chunk":
                if message.get("sample_rate") is not None:  # this one is the model's
                    exchange.declare_rate(require_plausible_rate(message["sample_rate"]))
                exchange.body += received if isinstance(received, bytes) else audio_in(message, "audio_b64")
                exchange.reads.append((at_ms, len(exchange.body)))
            case "audio.done":
                size = len(exchange.body) - (self._sentence_at or 0)
                _require_count(message, "total_bytes", size)
                if size % 2 and container_of(bytes(exchange.body[-size:]), raw_expected=True) == "pcm":
                    raise InvalidAudio("a sentence's audio ends inside a sample")
                self._sentence_at = None
            case "session.done":
                self.is_done = True
            case "codec.start":
                raise InvalidAudio('the server sends codec tokens; set protocol = "codec-ws"')
        return ()


class _Start(BaseModel, frozen=True, allow_inf_nan=False):
    version: int = Field(1, ge=1, le=1)
    codebooks: int = Field(ge=1, le=1024)
    codebook_size: int = Field(2**15, ge=1)
    frame_rate_hz: float = Field(ge=0.1, le=100_000)
    sample_rate: int
    header_format: str = Field(_HEADER.format, pattern=f"^{_HEADER.format}$")


class CodecSession:
    """`codec-ws`: for each sentence codec.start, packets up to one with EOS, codec.done; then session.done."""

    def __init__(self, exchange: Exchange, codes: Codes, schedule: Sequence[int]) -> None:
        self._exchange, self._codes, self._schedule = exchange, codes, schedule
        self._sentence: _Sentence | None = None
        self.is_done = False

    def feed(self, received: str | bytes, at_ms: float) -> Sequence[Work]:
        if isinstance(received, bytes):
            self._codes.packets += received
            if self._sentence is None:
                raise InvalidAudio("a packet came outside codec.start and codec.done")
            before = self._sentence.frames
            work = list(self._sentence.feed(received, at_ms))
            self._codes.frames += self._sentence.frames - before
            return work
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
            start = _Start.model_validate(message)
        except ValidationError as error:
            raise InvalidAudio(f"codec.start cannot be read: {describe(error)}") from None
        self._exchange.declare_rate(require_plausible_rate(start.sample_rate))
        if self._codes.frame_rate_hz not in (None, start.frame_rate_hz):
            raise InvalidAudio("the sentences differ in frame rate")
        self._codes.frame_rate_hz = start.frame_rate_hz
        self._sentence = _Sentence(start, message, self._schedule)


class _Sentence:
    def __init__(self, start: _Start, message: Message, schedule: Sequence[int]) -> None:
        self._start, self._message, self._steps = start, message, list(schedule)
        self._frame_bytes, self._pending = 2 * start.codebooks, bytearray()
        self._needs_fresh_decoder, self._has_ended = True, False
        self._packets = self.frames = 0

    def feed(self, packet: bytes, at_ms: float) -> Iterator[Work]:
        flags, codes = self._checked(packet)
        self._packets += 1
        self.frames += len(codes) // self._frame_bytes
        if flags & _RESET:  # the ramp goes on
            self._pending.clear()
            self._needs_fresh_decoder = True
        self._pending += codes
        if flags & _EOS:
            self._has_ended, self._steps = True, self._steps[-1:]
        while self._pending and (self._has_ended or len(self._pending) >= self._steps[0] * self._frame_bytes):
            due = bytes(self._pending[: self._steps[0] * self._frame_bytes])
            del self._pending[: len(due)]
            yield Work(at_ms, len(due) // self._frame_bytes, due, self._message if self._needs_fresh_decoder else None)
            self._needs_fresh_decoder, self._steps = False, self._steps[1:] or self._steps

    def _checked(self, packet: bytes) -> tuple[int, bytes]:
        if len(packet) < _HEADER.size:
            raise InvalidAudio(f"a packet of {len(packet)} bytes is shorter than its header")
        (seq, frames, flags), codes = _HEADER.unpack_from(packet), packet[_HEADER.size :]
        if self._has_ended:
            raise InvalidAudio(f"packet {seq} follows the one with EOS")
        if seq != self._packets:
            raise InvalidAudio(f"there is a gap in seq: packet {seq} came where {self._packets} was due")
        if len(codes) != frames * self._frame_bytes:
            raise InvalidAudio(f"packet {seq} holds {len(codes)} bytes for {frames} frames of {self._frame_bytes}")
        if codes and (highest := int(np.frombuffer(codes, "<u2").max())) >= self._start.codebook_size:
            raise InvalidAudio(f"packet {seq} holds the code {highest}, beyond the codebook")
        return flags, codes

    def finish(self, done: Message) -> None:
        if done.get("cancelled"):
            raise InvalidAudio("the server cancelled the sentence")
        if not self._has_ended:
            raise InvalidAudio("codec.done came with no EOS packet before it")
        _require_count(done, "total_frames", self.frames)
        _require_count(done, "seq_last", self._packets - 1)


def _require_count(message: Message, key: str, counted: int) -> None:
    if isinstance(stated := message.get(key), int) and stated != counted:
        raise InvalidAudio(f"{message['type']} gives {key} as {stated}, and we counted {counted}")
