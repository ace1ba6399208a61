"""Server-sent events. Pure, and applied to the whole body, so how it was split cannot matter."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from campaign.speech.containers import require_plausible_rate
from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.messages import audio_in, parse_message

_BOM = b"\xef\xbb\xbf"
_OPENING = re.compile(rb"(?:%b)?(?:[\r\n]|:[^\0\r\n]*+[\r\n])*+(?:data|event|id|retry):" % _BOM)
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|\Z)")


class Event(NamedTuple):
    name: str
    data: bytes
    whole_at: int  # the offset by which a reader knows that it has ended


def is_event_stream(body: bytes | bytearray) -> bool:
    return _OPENING.match(body, 0, 65536) is not None


def events_in(body: bytes) -> Iterator[Event]:
    name, data = b"", []
    for line in _LINE.finditer(body, len(_BOM) if body.startswith(_BOM) else 0):
        key, _, value = line[1].partition(b":")
        if key == b"data":
            data.append(value.removeprefix(b" "))
        elif key == b"event":
            name = value.strip()
        elif not line[1]:  # also the end of the body, as some servers leave out the last blank line
            if data:
                yield Event(name.decode(errors="replace"), b"\n".join(data), min(line.start() + 1, len(body)))
            name, data = b"", []


def unwrap(exchange: Exchange) -> tuple[Exchange, InvalidAudio | None]:
    """Takes the audio out of the events, up to any fault. Each part has the time of the read that ended its event."""
    inner = replace(exchange, body=bytearray(), reads=[])
    offsets = [offset for _, offset in exchange.reads]
    is_done = False
    try:
        for event in events_in(bytes(exchange.body)):
            if event.data.strip() in (b"", b"[DONE]") or event.name in ("ping", "keepalive"):
                continue
            message = parse_message(event.data, default_type=event.name)
            if message["type"] == "speech.audio.delta":
                if is_done:
                    raise InvalidAudio("audio follows the speech.audio.done event")
                at_ms, _ = exchange.reads[bisect_left(offsets, event.whole_at)]
                inner.append(audio_in(message, "audio"), at_ms)
                if message.get("sample_rate") is not None:
                    inner.declare_rate(require_plausible_rate(message["sample_rate"]))
            is_done = is_done or message["type"] == "speech.audio.done"
    except InvalidAudio as fault:
        return inner, fault
    return inner, None if is_done else InvalidAudio("the events end with no speech.audio.done")
