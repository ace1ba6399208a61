"""Was that answer speech? Judged on the decoded audio, whatever the content type says."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from campaign.arms.model import Request
from campaign.speech.audio import AudioTooLong, Decoded, decode
from campaign.speech.clock import Chunk
from campaign.speech.containers import InvalidAudio, Layout, container_of, raw_layout, require_whole, wav_layout
from campaign.speech.exchange import Exchange
from campaign.speech.failure import Failure

_FILE_FORMATS = ("wav", "mp3", "flac", "opus", "ogg", "aac")


class Judgement(NamedTuple):
    container: str | None
    failure: Failure | None
    audio: Decoded | None = None
    chunks: list[Chunk] | None = None  # None where we cannot know when samples became playable


def judge(exchange: Exchange, request: Request, quote: Callable[[bytes | str], str]) -> Judgement:
    """`quote` makes a server's words fit for a message."""
    body = bytes(exchange.body)
    failure, refused = exchange.failure, exchange.status is not None and not 200 <= exchange.status < 300
    if refused and not (failure and failure.kind == "aborted"):
        message = f"HTTP {exchange.status}: {quote(body)}".removesuffix(": ")
        return Judgement(None, Failure(kind="http_error", message=message))
    raw_expected = request.sample_rate is not None and request.body.get("response_format") not in _FILE_FORMATS
    container = container_of(body, raw_expected=raw_expected)
    if failure:
        message = quote(failure.message) if failure.kind == "transport_error" else failure.message
        return Judgement(container, Failure(kind=failure.kind, message=message))
    try:
        if exchange.encoding != "identity":
            raise InvalidAudio(f"the body is encoded as {quote(exchange.encoding)}, which we did not accept")
        if container is None:
            raise InvalidAudio(_not_audio(body, quote))
        layout = _layout(body, container, request.sample_rate)
        audio = decode(body, layout)
        if request.sample_rate not in (None, audio.sample_rate):
            raise InvalidAudio(f"the audio is at {audio.sample_rate} Hz, and the arm says {request.sample_rate} Hz")
    except InvalidAudio as fault:
        return Judgement(container, Failure(kind="invalid_audio", message=str(fault)))
    except AudioTooLong as fault:
        return Judgement(container, Failure(kind="response_too_large", message=str(fault)))
    silence = Failure(kind="silent_audio", message="the audio never reaches -45 dBFS")
    return Judgement(
        container, silence if audio.onset_sample is None else None, audio, _chunks(exchange, layout, audio)
    )


def _not_audio(body: bytes, quote: Callable[[bytes | str], str]) -> str:
    if not body:
        return "the body is empty"
    if b"\0\0" in body[:4096] or body[:4096].decode(errors="replace").count("\ufffd") > 100:
        return "the body is not WAV, FLAC, Ogg or MP3; for raw PCM, set request.sample_rate"
    return f"the body is not audio: {quote(body)}"


def _layout(body: bytes, container: str, sample_rate: int | None) -> Layout | None:
    if container == "pcm" and sample_rate:
        return raw_layout(body, sample_rate)
    if container == "wav":
        return wav_layout(body)
    require_whole(body, container)
    return None


def _chunks(exchange: Exchange, layout: Layout | None, audio: Decoded) -> list[Chunk] | None:
    if layout is None:  # a compressed file of known length was made whole before it was sent
        return [Chunk(exchange.reads[-1][0], audio.samples)] if exchange.framing == "content-length" else None
    totals = [0, *layout.playable(offset for _, offset in exchange.reads)]
    steps = zip(exchange.reads, pairwise(totals), strict=True)
    return [Chunk(t_ms, after - before) for (t_ms, _), (before, after) in steps if after > before]
