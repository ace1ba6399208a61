"""The kinds of value that an arm file holds, and the table that they sit in."""

import json
import re
from collections.abc import Collection
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from campaign.support.validation import nested_too_deeply
from monitors.gates import FREE, SERVER

HTTP_SCHEMES = ("http", "https")


def matching(pattern: str, advice: str) -> AfterValidator:
    """A validator that gives `advice` for a text that does not match."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)  # not the text itself: it may be a secret typed in the wrong place
        return text

    return AfterValidator(check)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _sendable(value: Any, depth: int = 0) -> Any:
    """Checks that JSON can carry a value."""
    if not depth and (words := nested_too_deeply(value)):
        raise ValueError(words)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _sendable(item, depth + 1)
    else:
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(f"JSON cannot carry {value}; put it in quotes") from None
    return value


def _words(command: Any) -> Any:
    if isinstance(command, str):
        raise ValueError(f"no shell is used, so write a list of words: {json.dumps(command.split())}")
    return command


def schema_of(*kinds: str, or_false: bool = False) -> WithJsonSchema:
    """The JSON Schema of a value that may be typed in several ways."""
    return WithJsonSchema({"anyOf": [*({"type": kind} for kind in kinds), *([{"const": False}] if or_false else [])]})


Keyword = BeforeValidator(lambda word: word.strip().lower().replace("_", "-") if isinstance(word, str) else word)
Text = Annotated[str, matching(r"[^\0]*", "should not hold a NUL character")]
Word = Annotated[Text, BeforeValidator(_number_as_text), schema_of("string", "number")]
Command = Annotated[list[Word], Field(min_length=1), BeforeValidator(_words)]
Name = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_-]*", "a name holds only letters, digits, _ and -")]
Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "should be the name of an environment variable")]
ServiceName = Annotated[str, matching(r"\w[\w.@:\\-]*", 'should be a name, like "tts"')]
Route = Annotated[str, matching(r"/[!-~]*", 'should start with "/" and hold no spaces, like "/health"')]
HeaderName = Annotated[str, matching(r"[A-Za-z0-9._-]+", 'should be the name of a header, like "X-Voice"')]
HeaderValue = Annotated[Word, matching(r"([!-~]([ -~]*[!-~])?)?", "should be ASCII, with no space at either end")]
Sha256 = Annotated[str, matching(r"[0-9a-fA-F]{64}", "should be 64 hexadecimal digits"), AfterValidator(str.lower)]
Seconds = Annotated[float, Field(gt=0, le=86_400, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Json = Annotated[Any, AfterValidator(_sendable)]
SizeLimit = Annotated[int | None, BeforeValidator(SERVER.parse), schema_of("string", "integer", or_false=True)]
PercentLimit = Annotated[float | None, BeforeValidator(FREE.parse), schema_of("string", "number", or_false=True)]


def plain_url(url: str, schemes: Collection[str], *, example: str, key_field: str) -> str:
    """Checks that an address is safe to publish, and returns it without its last slash."""
    url = url.strip()
    parts = urlsplit(url)
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0:
        raise ValueError(f'should look like "{example}"')
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError(f"should hold no password or query; name a key with {key_field}")
    if not re.fullmatch(r"[!-~]+", url):
        raise ValueError("should hold no spaces, and only ASCII")
    return url.rstrip("/")


class Table(BaseModel):
    """A table of an arm file: frozen, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_stray_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        is_switch = cls.model_fields[str(info.field_name)].annotation is bool
        if value is True and not is_switch:  # pydantic would take it for the number 1
            raise ValueError("should not be true or false")
        return value

    def beyond_defaults(self) -> dict[str, Any]:
        """The keys that differ from their defaults.

        That is how a table added since the first release is hashed, so its defaults can never change.
        """
        return self.model_dump(mode="json", exclude_defaults=True)
