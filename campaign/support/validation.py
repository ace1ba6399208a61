"""pydantic's and json's findings, as a sentence for the person who typed the file."""

import difflib
import json
import math
import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "should be a table of keys and values",
    "dict_type": "should be a table of keys and values",
    "list_type": 'should be a list, like ["a", "b"]',
    "string_type": "should be text, in quotes",
    "string_unicode": "holds half of a Unicode surrogate pair",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
}


def first_fault(error: ValidationError) -> tuple[tuple[str | int, ...], str]:
    """Where, and what is wrong there."""
    fault = error.errors(include_url=False)[0]
    words = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
    return fault["loc"], _PLAIN_WORDS.get(fault["type"], words)


def describe(error: ValidationError) -> str:
    place, words = first_fault(error)
    return f"{dotted(place)}: {words}" if place else words


def dotted(place: tuple[str | int, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")


def did_you_mean(typed: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    nearest = difflib.get_close_matches(typed.lower(), list(choices), n=1, cutoff=cutoff)
    return f"did you mean {nearest[0]!r}?" if nearest else None


def typing_slip(line: str) -> str | None:
    """The likely cause, for a line that would not parse because of how it was pasted or typed."""
    if line.lstrip().startswith("```"):
        return "remove the Markdown fence (```)"
    if re.search("[=:\\[{,]\\s*[\u201c\u2018]", line):
        return 'use straight quotes (") in place of curly ones'
    if "\xa0" in line:
        return "the line holds a no-break space, so type its spaces again"
    return None


def json_lines_slip(line: str) -> str | None:
    if line.lstrip().startswith(("#", "//")):
        return "JSON Lines has no comments, so remove the line"
    if line.lstrip().startswith("["):
        return "this is a JSON array, so remove its brackets and the commas between its objects"
    if re.search(r",\s*}?\s*$", line):
        return "remove the comma at the end"
    return typing_slip(line)


def json_object(text: str | bytes) -> dict[str, Any]:
    """Raises ValueError, in plain words, unless `text` is one JSON object that can be read only one way."""

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} appears twice")
            found[key] = value
        return found

    def finite(typed: str) -> float:
        if not math.isfinite(number := float(typed)):
            raise ValueError(f"{typed} is not a number that JSON can carry")
        return number

    try:
        parsed = json.loads(text, object_pairs_hook=no_repeats, parse_constant=finite, parse_float=finite)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("not a JSON object")
    return parsed
