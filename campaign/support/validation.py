"""Parsing what people typed, with pydantic's and json's faults as a sentence that they can act on."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import ValidationError

from campaign.support.errors import LineFault

_DEEPEST_NESTING = 32
FENCE_ADVICE = "remove the Markdown fence (```)"
_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"\s*,")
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
    """Where the first fault is, and what is wrong there."""
    fault = error.errors(include_url=False)[0]
    words = fault["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("String ")
    if fault["type"] == "int_parsing" and fault["loc"][-1:] == ("int",):  # the first member of `int | float`
        return fault["loc"][:-1], "should be a number, with no unit and no comma"
    if fault["type"] in ("too_short", "too_long") and fault.get("ctx", {}).get("min_length") != 1:
        return fault["loc"], words
    if fault["type"] == "string_too_long":
        words = f"is over the limit of {fault['ctx']['max_length']:,} characters"
    return fault["loc"], _PLAIN_WORDS.get(fault["type"], words)


def describe(error: ValidationError) -> str:
    """The first fault as a sentence, after its dotted key."""
    place, words = first_fault(error)
    return f"{dotted(place)}: {words}" if place else words


def dotted(place: tuple[str | int, ...]) -> str:
    """A place in nested tables as a key, like `server.command[2]`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")


def did_you_mean(typed: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    """A question that offers the nearest choice, or None if none is near."""
    nearest = difflib.get_close_matches(typed.lower(), list(choices), n=1, cutoff=cutoff)
    return f"did you mean {nearest[0]!r}?" if nearest else None


def typing_slip(line: str) -> str | None:
    """The likely cause, for a line that would not parse because of how it was pasted or typed."""
    if line.lstrip().startswith("```"):
        return FENCE_ADVICE
    if re.search("[=:\\[{,]\\s*[\u201c\u2018]", line):
        return 'use straight quotes (") in place of curly ones'
    if "\xa0" in line:
        return "the line holds a no-break space, so type its spaces again"
    return None


def json_lines_slip(line: str) -> str | None:
    """The likely cause, for a line of JSON Lines that would not parse."""
    if line.lstrip().startswith(("#", "//")):
        return "JSON has no comments, so remove the line"
    if line.lstrip().startswith("["):
        return "a JSON array must be the whole file, so remove what stands around it"
    if re.search(r",\s*}?\s*$", line):
        return "remove the comma at the end"
    return typing_slip(line)


def json_slip_at(text: str, stop: int) -> str | None:
    """The likely cause of a fault at `stop` in indented JSON, where a line may well end in a comma."""
    if text[stop : stop + 1] in ("}", "]") and text[:stop].rstrip().endswith(","):
        return "remove the comma before this"
    return json_lines_slip(_line_at(text, stop).rstrip(", ").lstrip("[ "))


def _line_at(text: str, at: int) -> str:
    """The line around `at`, or enough of a very long one."""
    start = max(text.rfind("\n", 0, at) + 1, at - 1000)
    return text[start : at + 1000].partition("\n")[0]


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


def _finite(typed: str) -> float:
    if not math.isfinite(number := float(typed)):
        raise ValueError(f"{typed} is not a number that JSON can carry")
    return number


_STRICT_JSON: dict[str, Any] = {"object_pairs_hook": _no_repeats, "parse_constant": _finite, "parse_float": _finite}


def _json_words(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "the JSON is nested too deeply" if isinstance(error, RecursionError) else str(error)


def json_object(text: str | bytes) -> dict[str, Any]:
    """Parses one JSON object. Raises ValueError, in plain words, for anything else, or a repeated key or a NaN."""
    try:
        parsed = json.loads(text, **_STRICT_JSON)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(_json_words(error)) from None
    if not isinstance(parsed, dict):
        raise ValueError("not a JSON object")
    return parsed


def json_values(text: str, *, holder: str) -> Iterator[tuple[int, Any]]:
    """Parses values that follow one another, or stand in an array, which may be `{holder: [...]}`.

    Each comes with its first line.
    """
    decoder = json.JSONDecoder(**_STRICT_JSON)
    line, counted = 1, 0  # the line at the offset `counted`
    opening = re.match(rf'\s*(?:\[|(\{{)\s*"{holder}"\s*:\s*\[(?=\s*\{{))', text)
    at = opening.end() if opening else 0
    end = len(text.rstrip())
    closing = re.compile(r"\]\s*\}\s*\Z" if opening and opening[1] else r"\]\s*\Z")
    while (at := _after(_SPACE, text, at)) < end:
        line, counted = line + text.count("\n", counted, at), at
        if opening and closing.match(text, at):
            return
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            stop = error.pos if isinstance(error, json.JSONDecodeError) else at
            if not opening and not text.startswith("{\n", at):  # in JSON Lines, the next line is not to blame
                stop = at
            slip = json_lines_slip(_line_at(text, at)) if stop == at else json_slip_at(text, stop)
            advice = slip or "mend it, or if the file is not JSON, give it its own suffix"
            raise LineFault(line + text.count("\n", counted, stop), f"{_json_words(error)}; {advice}") from None
        yield line, value
        at = _after(_COMMA, text, at) if opening else at
    if opening:
        raise LineFault(text.count("\n", 0, end) + 1, "the JSON array has no closing ]; is the file cut short?")


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Where a match of the pattern at `at` ends, or else `at`."""
    return found.end() if (found := pattern.match(text, at)) else at


def nested_too_deeply(value: Any, *, spare: int = 0) -> str | None:
    """The complaint, if `value` is nested too deeply. It goes level by level, so no depth can exhaust the stack."""
    level = [value]
    for _ in range(_DEEPEST_NESTING + spare + 1):
        holders = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        level = [item for holder in holders for item in holder]
        if not level:
            return None
    return f"is nested over {_DEEPEST_NESTING} deep"


def first_few(names: Sequence[str], most: int) -> str:
    """Names the first `most`, and counts the rest: `a, b and 3 more`."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
