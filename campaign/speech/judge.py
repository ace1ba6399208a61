"""Decides whether an answer is speech, by its decoded audio and whatever its content type says."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Generic, Literal, NamedTuple, TypeVar

from campaign.speech import json_fields, sse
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
ReadAudio = Callable[[bytes, Layout | None], Audio]
Quote = Callable[[bytes | str], str]  # makes a server's words fit for a message


class ExpectedAudio(NamedTuple):
    """What the request says about its answer."""

    sample_rate: int | None = None
    response_format: object = None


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


def judge(exchange: Exchange, expected: ExpectedAudio, quote: Quote, read_audio: ReadAudio[Audio]) -> Judgement[Audio]:
    """Finds the audio in an answer, or why there is none. `read_audio` is `measure` or `decode`."""
    received = bytes(exchange.body)
    was_aborted = exchange.failure and exchange.failure.kind == "aborted"
    if exchange.was_refused and not was_aborted:
        redirect = exchange.location and f"no redirect is followed, and this one is to {exchange.location}"
        message = f"HTTP {exchange.status}: {quote(redirect or received)}".removesuffix(": ")
        return Judgement(received, None, Failure(kind="http_error", message=message), exchange.framing)

    exchange, framing, failure = _unwrapped(exchange)
    if failure and failure.kind in _MAY_HOLD_THE_SERVERS_WORDS:
        failure = Failure(kind=failure.kind, message=quote(failure.message))
    if exchange.codes and not exchange.body:
        failure = failure or _fault_in_codes(exchange, exchange.codes, expected)
        return Judgement(bytes(exchange.codes.packets), CODES_SUFFIX, failure, framing)

    body = bytes(exchange.body)
    # A server may put raw samples in its events whatever format was asked for.
    may_be_raw = framing == "sse" or expected.response_format not in _FILE_FORMATS
    container = container_of(body, raw_expected=may_be_raw and _raw_rate(exchange, expected) is not None)
    judged: Judgement[Audio] = Judgement(body or received, container, failure, framing)
    return judged if failure else _with_audio(judged, body, exchange, expected, quote, read_audio)


def _with_audio(
    judged: Judgement[Audio],
    body: bytes,
    exchange: Exchange,
    expected: ExpectedAudio,
    quote: Quote,
    read_audio: ReadAudio[Audio],
) -> Judgement[Audio]:
    """Completes the judgement of an answer that came whole, by reading its samples."""
    container, raw_rate = judged.container, _raw_rate(exchange, expected)
    rate_is_assumed = container == "pcm" and not exchange.declared_rate
    try:
        if exchange.encoding != "identity":
            raise InvalidAudio(f"the body is encoded as {quote(exchange.encoding)}, which we did not accept")
        if container is None:
            raise InvalidAudio(_not_audio(body, quote))
        if container == "pcm" and exchange.channels > 1:  # kept as a WAV, since a .pcm file is read as mono
            header = wav_header(require_plausible_rate(raw_rate), exchange.channels, bits=16)
            exchange = _with_header(exchange, header)
            body, container = bytes(exchange.body), "wav"
            judged = replace(judged, source=body, container=container)
        layout = _layout(body, container, raw_rate)
        audio = read_audio(body, layout)
        for rate in filter(None, (audio.sample_rate, exchange.declared_rate)):
            _require_rate(rate, expected)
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
        rate_source="assumed" if rate_is_assumed else "declared",
    )


def _raw_rate(exchange: Exchange, expected: ExpectedAudio) -> int | None:
    """The rate at which raw samples would be read."""
    return exchange.declared_rate or expected.sample_rate or exchange.likely_rate


def _unwrapped(exchange: Exchange) -> tuple[Exchange, str | None, Failure | None]:
    """An exchange whose body is audio alone, how its end was marked, and any fault so far."""
    if exchange.codes and exchange.body and exchange.declared_rate:
        header = wav_header(exchange.declared_rate, 1, bits=32, is_float=True)
        return _with_header(exchange, header), exchange.framing, exchange.failure
    if exchange.audio_field and not exchange.failure:
        try:
            return json_fields.unwrap(exchange, exchange.audio_field), "json", None
        except InvalidAudio as error:
            return exchange, "json", Failure(kind="invalid_audio", message=str(error))
    if exchange.framing == "websocket" or not sse.is_event_stream(exchange.body):
        return exchange, exchange.framing, exchange.failure
    inner, fault = sse.unwrap(exchange)
    in_events = Failure(kind="invalid_audio", message=str(fault)) if fault else None
    return inner, "sse", exchange.failure or in_events


def _with_header(exchange: Exchange, header: bytes) -> Exchange:
    reads = [(t_ms, len(header) + offset) for t_ms, offset in exchange.reads]
    return replace(exchange, body=bytearray(header) + exchange.body, reads=reads)


def _fault_in_codes(exchange: Exchange, codes: Codes, expected: ExpectedAudio) -> Failure | None:
    try:
        if not codes.frames or codes.is_decoded:
            raise InvalidAudio("the decoder gave no samples" if codes.frames else "the stream holds no frames")
        _require_rate(exchange.declared_rate, expected)
    except InvalidAudio as fault:
        return Failure(kind="invalid_audio", message=str(fault))
    return None


def _require_rate(rate: int | None, expected: ExpectedAudio) -> None:
    if expected.sample_rate not in (None, rate):
        raise InvalidAudio(f"the audio is at {rate} Hz, and the arm says {expected.sample_rate} Hz")


def _is_binary(body: bytes) -> bool:
    return b"\0\0" in body[:4096] or body[:4096].decode(errors="replace").count("\ufffd") > 100


def _not_audio(body: bytes, quote: Quote) -> str:
    if not body:
        return "the body is empty"
    if _is_binary(body):
        return "the body is not WAV, FLAC, Ogg or MP3; for raw PCM, set request.sample_rate"
    if field := json_fields.find_audio_field(body):
        return f'the body is JSON with audio in it; set request.audio_field = "{quote(field)}"'
    return f"the body is not audio: {quote(body)}"


def _layout(body: bytes, container: str, raw_rate: int | None) -> Layout | None:
    if container == "pcm":
        return raw_layout(body, require_plausible_rate(raw_rate))
    return wav_layout(body) if container == "wav" else None


def _chunks(exchange: Exchange, layout: Layout | None, audio: Measured) -> list[Chunk] | None:
    """How many samples each read made playable."""
    if layout is None:  # a compressed file in one message, or of a known length, was whole before it was sent
        is_one_message = exchange.framing == "websocket" and len(exchange.reads) == 1
        is_whole = is_one_message or exchange.framing == "content-length"
        return [Chunk(exchange.reads[-1][0], audio.samples)] if is_whole else None
    totals = [0, *layout.playable(offset for _, offset in exchange.reads)]
    steps = zip(exchange.reads, pairwise(totals), strict=True)
    return [Chunk(t_ms, after - before) for (t_ms, _), (before, after) in steps if after > before]
