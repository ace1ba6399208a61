"""Places in JSON, named like `input.text` or `audios.0`: where a request's text goes, and an answer's audio lies."""

import binascii
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from campaign.speech.containers import require_plausible_rate
from campaign.speech.exchange import Exchange
from campaign.speech.failure import InvalidAudio

_RATE_NAMES = ("sample_rate", "sampling_rate", "sampleRate")
_DATA_URI = re.compile(r"\Adata:[^,]*;base64,")
_LEAST_AUDIO_BYTES = 2000
_MOST_PLACES = 100_000


def keys_of(field: str) -> list[str]:
    r"""Splits a field's name at its dots. `\.` is a dot within a key."""
    return [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", field)]


def with_text(body: dict[str, Any], field: str, text: str) -> dict[str, Any]:
    """A copy of `body` with the text at that place. Raises ValueError if something else is in the way."""

    def placed(holder: Any, keys: Sequence[str]) -> Any:
        if not keys and holder is None:
            return text
        if keys and isinstance(holder, list | None) and keys[0].isdecimal():
            items, at = holder or [], int(keys[0])
            if at <= len(items):
                return [*items[:at], placed(items[at] if items[at:] else None, keys[1:]), *items[at + 1 :]]
        elif keys and isinstance(holder, dict | None):
            return (holder or {}) | {keys[0]: placed((holder or {}).get(keys[0]), keys[1:])}
        raise ValueError(f"the body has no free place at {field!r}, where each case's text goes")

    filled: dict[str, Any] = placed(body, keys_of(field))
    return filled


def unwrap(exchange: Exchange, field: str) -> Exchange:
    """The same answer with the audio at that place as its body, whole at the last read. Raises InvalidAudio."""
    answer = _parsed(exchange.body)
    holder, value = None, answer
    for key in keys_of(field):
        holder, value = value, dict(_children(value)).get(key)
    if (audio := _decoded(value)) is None:
        raise InvalidAudio(f"the answer has no base64 audio under {field}: {exchange.body.decode(errors='replace')}")
    inner = replace(exchange, framing="content-length", body=bytearray(), reads=[])
    inner.append(audio, exchange.reads[-1][0])
    for name, rate in (*_children(answer), *_children(holder)):
        if name in _RATE_NAMES and rate is not None:
            inner.declare_rate(require_plausible_rate(rate))
    return inner


def find_audio_field(body: bytes) -> str | None:
    """The place in a JSON answer that seems to hold audio, as it has the most base64. Only plain names count."""
    places = list(_children(_parsed(body)))
    for field, value in places:
        places += ((f"{field}.{key}", child) for key, child in _children(value) if len(places) < _MOST_PLACES)
    sizes = {field: len(_decoded(value) or b"") for field, value in places if re.fullmatch(r"[\w.-]{1,200}", field)}
    return max((field for field in sizes if sizes[field] >= _LEAST_AUDIO_BYTES), key=sizes.__getitem__, default=None)


def _parsed(body: bytes | bytearray) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return None


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from ((str(position), item) for position, item in enumerate(value))


def _decoded(value: Any) -> bytes | None:
    if isinstance(value, str):
        with suppress(ValueError):
            return binascii.a2b_base64("".join(_DATA_URI.sub("", value).split()), strict_mode=True)
    return None
