"""Was that answer speech? Judged on the decoded audio, whatever the content type says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Generic, Literal, TypeVar

from campaign.arms.model import Request
from campaign.speech import sse
from campaign.speech.audio import AudioTooLong, Measured
from campaign.speech.clock import Chunk
from campaign.speech.containers import (
    Layout,
    container_of,
    raw_layout,
    require_plausible_rate,
    wav_header,
    wav_layout,
)
from campaign.speech.exchange import Codes, Exchange
from campaign.speech.failure import Failure, InvalidAudio

CODES_SUFFIX = "codes"
HEADER_BYTES = 512  # a server may send a file's header long before any of its audio

_FILE_FORMATS = ("wav", "mp3", "flac", "opus", "ogg", "aac")
_MAY_HOLD_THE_SERVERS_WORDS = ("transport_error", "invalid_audio")

Audio = TypeVar("Audio", bound=Measured)
Quote = Callable[[bytes | str], str]


@dataclass(frozen=True)
class Judgement(Generic[Audio]):
    source: bytes  # the audio as received, out of its events or messages; with none, whatever came
    container: str | None
    failure: Failure | None
    framing: str | None
    audio: Audio | None = None
    chunks: list[Chunk] | None = None  # None where we cannot know when samples became playable
    rate_source: Literal["declared", "assumed"] | None = None
    is_unreadable: bool = False  # it ended in good order, with what may be audio that this arm does not describe


def judge(
    exchange: Exchange, request: Request, quote: Quote, listen: Callable[[bytes, Layout | None], Audio]
) -> Judgement[Audio]:
    """`quote` makes a server's words fit for a message. `listen` is `measure` or `decode`."""
    wire, failure = bytes(exchange.body), exchange.failure
    if exchange.was_refused and not (failure and failure.kind == "aborted"):
        message = f"HTTP {exchange.status}: {quote(wire)}".removesuffix(": ")
        return Judgement(wire, None, Failure(kind="http_error", message=message), exchange.framing)
    exchange, framing, failure = _unwrapped(exchange)
    if failure and failure.kind in _MAY_HOLD_THE_SERVERS_WORDS:
        failure = Failure(kind=failure.kind, message=quote(failure.message))
    if exchange.codes and not exchange.body:
        packets = bytes(exchange.codes.packets)
        return Judgement(packets, CODES_SUFFIX, failure or _fault_in_codes(exchange, exchange.codes, request), framing)
    body, raw_rate = bytes(exchange.body), exchange.declared_rate or request.sample_rate or exchange.likely_rate
    # A server may put raw samples in its events whatever format was asked for.
    may_be_raw = framing == "sse" or request.body.get("response_format") not in _FILE_FORMATS
    container = container_of(body, raw_expected=raw_rate is not None and may_be_raw)
    judged: Judgement[Audio] = Judgement(body or wire, container, failure, framing)
    if failure:
        return judged
    try:
        if exchange.encoding != "identity":
            raise InvalidAudio(f"the body is encoded as {quote(exchange.encoding)}, which we did not accept")
        if container is None:
            raise InvalidAudio(_not_audio(body, quote))
        is_assumed = container == "pcm" and not exchange.declared_rate
        if container == "pcm" and exchange.channels > 1:  # kept as a WAV, since a .pcm file is read as mono
            exchange = _behind(
                wav_header(require_plausible_rate(raw_rate), exchange.channels, is_float=False), exchange
            )
            body, container = bytes(exchange.body), "wav"
            judged = replace(judged, source=body, container=container)
        layout = _layout(body, container, raw_rate)
        audio = listen(body, layout)
        for rate in filter(None, (audio.sample_rate, exchange.declared_rate)):
            _require_rate(rate, request)
    except InvalidAudio as fault:
        failure = Failure(kind="invalid_audio", message=str(fault))
        return replace(judged, failure=failure, is_unreadable=len(body) > HEADER_BYTES and _is_binary(body))
    except AudioTooLong as fault:
        return replace(judged, failure=Failure(kind="response_too_large", message=str(fault)))
    silence = Failure(kind="silent_audio", message="the audio never reaches -45 dBFS")
    return replace(
        judged,
        failure=silence if audio.onset_sample is None else None,
        audio=audio,
        chunks=_chunks(exchange, layout, audio),
        rate_source="assumed" if is_assumed else "declared",
    )


def _unwrapped(exchange: Exchange) -> tuple[Exchange, str | None, Failure | None]:
    """An exchange whose body is audio alone, how its end was marked, and any fault so far."""
    if exchange.codes and exchange.body and exchange.declared_rate:
        header = wav_header(exchange.declared_rate, 1, is_float=True)
        return _behind(header, exchange), exchange.framing, exchange.failure
    if exchange.framing == "websocket" or not sse.is_event_stream(exchange.body):
        return exchange, exchange.framing, exchange.failure
    inner, fault = sse.unwrap(exchange)
    return inner, "sse", exchange.failure or (Failure(kind="invalid_audio", message=str(fault)) if fault else None)


def _behind(header: bytes, exchange: Exchange) -> Exchange:
    reads = [(t_ms, len(header) + offset) for t_ms, offset in exchange.reads]
    return replace(exchange, body=bytearray(header) + exchange.body, reads=reads)


def _fault_in_codes(exchange: Exchange, codes: Codes, request: Request) -> Failure | None:
    try:
        if not codes.frames or codes.is_decoded:
            raise InvalidAudio("the decoder gave no samples" if codes.frames else "the stream holds no frames")
        _require_rate(exchange.declared_rate, request)
    except InvalidAudio as fault:
        return Failure(kind="invalid_audio", message=str(fault))
    return None


def _require_rate(rate: int | None, request: Request) -> None:
    if request.sample_rate not in (None, rate):
        raise InvalidAudio(f"the audio is at {rate} Hz, and the arm says {request.sample_rate} Hz")


def _is_binary(body: bytes) -> bool:
    return b"\0\0" in body[:4096] or body[:4096].decode(errors="replace").count("\ufffd") > 100


def _not_audio(body: bytes, quote: Quote) -> str:
    if not body:
        return "the body is empty"
    if _is_binary(body):
        return "the body is not WAV, FLAC, Ogg or MP3; for raw PCM, set request.sample_rate"
    return f"the body is not audio: {quote(body)}"


def _layout(body: bytes, container: str, raw_rate: int | None) -> Layout | None:
    if container == "pcm":
        return raw_layout(body, require_plausible_rate(raw_rate))
    return wav_layout(body) if container == "wav" else None


def _chunks(exchange: Exchange, layout: Layout | None, audio: Measured) -> list[Chunk] | None:
    if layout is None:  # a compressed file in one message, or of a known length, was whole before it was sent
        is_whole = exchange.framing == "content-length" or (
            exchange.framing == "websocket" and len(exchange.reads) == 1
        )
        return [Chunk(exchange.reads[-1][0], audio.samples)] if is_whole else None
    totals = [0, *layout.playable(offset for _, offset in exchange.reads)]
    steps = zip(exchange.reads, pairwise(totals), strict=True)
    return [Chunk(t_ms, after - before) for (t_ms, _), (before, after) in steps if after > before]
