"""The ways in which an unknown HTTP server may take a text, each as an arm's `[request]`. Pure.

The documents that it reads are the server's, so they may have any shape.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

RequestTable = dict[str, Any]

OPENAI_PATH = "/v1/audio/speech"
WELL_KNOWN: tuple[RequestTable, ...] = (
    {"protocol": "json", "path": "/synthesize"},  # Piper
    {"protocol": "text", "path": "/"},  # Piper to 1.2, which would read JSON aloud
    {"protocol": "json", "path": "/"},  # Piper 1.3
    {"protocol": "get", "path": "/api/tts"},  # Coqui, OpenTTS and Mimic 3
    {"protocol": "json", "path": "/v1/tts"},
    {"protocol": "json", "path": "/tts"},
    {"protocol": "get", "path": "/tts"},
    {"protocol": "form", "path": "/tts"},
    {"protocol": "openai-ws"},
)
_PLAIN_NAME = re.compile(r"[\w./:@+-]{1,200}")
_SPEAKS = re.compile(r"tts|speech|synth|speak|say|generat|infer|kokoro|piper", re.IGNORECASE)
_CHANGES_THE_SERVER = re.compile(r"add|clone|config|creat|delet|load|regist|remov|sav|set|train|updat", re.IGNORECASE)
_TEXT_FIELDS = ("text", "input", "tts_text", "text_input", "gen_text", "prompt")
_BY_CONTENT_TYPE = {
    "application/json": "json",
    "application/x-www-form-urlencoded": "form",
    "multipart/form-data": "form",
}
_MOST_MODELS, _MOST_DECLARED = 3, 6
_MISSHAPEN = (AttributeError, LookupError, TypeError)


def ways_at(path: str) -> Iterator[RequestTable]:
    """Plain text comes first: a server that wants it would speak the other bodies, braces and all."""
    yield from ({"protocol": protocol, "path": path} for protocol in ("text", "get", "json", "form"))
    yield {"protocol": "json", "path": path, "text_field": "input"}


def openai_ways(models: Any, voices: list[str]) -> Iterator[RequestTable]:
    """For the likeliest of the `models` that it lists: with its default voice, and then with one that it lists."""
    entries = sorted(_items(models, "data"), key=lambda entry: not _SPEAKS.search(str(entry)))
    for entry in entries[:_MOST_MODELS] or ["tts-1"]:
        for model in names_in([entry]):
            body = {"model": model, "response_format": "wav"}
            yield {"body": body}
            yield {"body": body | {"voice": [*names_in(entry), *voices, "alloy"][0]}}


def declared_ways(openapi: Any) -> list[RequestTable]:
    """The routes of an OpenAPI document that take a text, and whose names say that they speak it."""
    ways: list[RequestTable] = []
    with suppress(*_MISSHAPEN):
        for path, methods in openapi["paths"].items():
            is_safe = re.fullmatch(r"/[\w./-]{0,200}", path, re.ASCII) and not _CHANGES_THE_SERVER.search(path)
            if is_safe and _SPEAKS.search(path) and path != OPENAI_PATH:
                for protocol, fields in _inputs_of(methods, openapi):
                    for field in [name for name in _TEXT_FIELDS if name in fields][:1]:
                        named = {} if field == "text" else {"text_field": field}
                        ways.append({"protocol": protocol, "path": path} | named)
    return ways[:_MOST_DECLARED]


def _inputs_of(methods: Any, openapi: Any) -> Iterator[tuple[str, list[str]]]:
    """Each protocol that a route takes, with the names of its fields."""
    for content_type, protocol in _BY_CONTENT_TYPE.items():
        with suppress(*_MISSHAPEN):
            schema = methods["post"]["requestBody"]["content"][content_type]["schema"]
            if "$ref" in schema:
                schema = openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            yield protocol, list(schema["properties"])
    with suppress(*_MISSHAPEN):
        yield "get", [parameter["name"] for parameter in methods["get"]["parameters"]]


def names_in(listing: Any) -> list[str]:
    """The names in a list, or under `voices`, that can stand in an arm as they are."""
    items = _items(listing, "voices")
    names = (item.get("id") or item.get("name") if isinstance(item, dict) else item for item in items)
    return [name for name in names if isinstance(name, str) and _PLAIN_NAME.fullmatch(name)]


def _items(document: Any, key: str) -> list[Any]:
    items = document.get(key) if isinstance(document, dict) else document
    return items if isinstance(items, list) else []
