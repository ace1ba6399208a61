"""An arm is written in layers: the files that it extends, its own file, then overrides. The later one wins."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign.support.errors import CampaignError
from campaign.support.validation import did_you_mean, dotted

Keys = tuple[str, ...]
Place = tuple[str | int, ...]

_KEY = r"""\s*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')\s*"""
_DEEPEST_KEY = 40

# A layer that sets one of these keys removes the inherited ones that could not stand beside it.
_DISPLACES = {
    ("server", "url"): ("command", "port", "stop_command"),
    ("server", "command"): ("url", "pid", "unit", "container"),
    ("server", "pid"): ("unit", "container"),
    ("server", "unit"): ("pid", "container"),
    ("server", "container"): ("pid", "unit"),
    ("assets", "path"): ("repo", "revision", "files", "sha256"),
    ("assets", "repo"): ("path",),
    ("assets", "files"): ("sha256",),
    ("assets", "sha256"): ("files", "sha256"),  # it is the list of files, and lists are replaced whole
}


@dataclass(frozen=True)
class Layer:
    """One arm file, or one override."""

    source: str  # as a message names it
    fields: dict[str, Any]
    unset: list[Keys] = field(default_factory=list)
    path: Path | None = None
    text: str = ""
    whole: Keys = ()  # a table that takes the place of the one before it, and is not merged

    def fault(self, place: Place, words: str) -> CampaignError:
        """An error that names this layer, the line of `place` if it is found, and the key."""
        found_at, text = None, self.text
        for step in place:  # tomllib keeps no positions, so follow the keys down the text
            key = re.compile(rf"""^(?:[^#\n]*?[\s\[{{,."'])?({re.escape(str(step))})["']?[ \t]*[=.\]]""", re.MULTILINE)
            line_start = text.rfind("\n", 0, found_at or 0) + 1
            if isinstance(step, str) and (found := key.search(text, line_start)):
                found_at = found.start(1)
        line = "" if found_at is None else f", line {text.count(chr(10), 0, found_at) + 1}"
        return CampaignError(": ".join(filter(None, (f"{self.source}{line}", dotted(place), words))))

    def depth_reached(self, place: Place) -> int:
        """How many steps of `place` this layer's tables have."""
        value: Any = self.fields
        for depth, step in enumerate(place):
            if not isinstance(value, dict):
                break
            if step not in value:
                return depth
            value = value[step]
        return len(place)


def split_key(typed: str) -> Keys:
    """Splits a dotted key as TOML does. Raises ValueError."""
    if not re.fullmatch(rf"{_KEY}(?:\.{_KEY}){{0,{_DEEPEST_KEY}}}", typed):
        raise ValueError(f"{typed[:80]!r} should be a dotted key, like request.body.voice")
    steps = [step.strip() for step in re.findall(_KEY, typed)]
    return tuple(tomllib.loads(f"key = {step}")["key"] if step[0] in "\"'" else step for step in steps)


def join_key(keys: Keys) -> str:
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False) for key in keys)


def leaves(fields: Mapping[str, Any], above: Keys = ()) -> Iterator[Keys]:
    """The keys of every value that is not a table with something in it."""
    for key, value in fields.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key)


def writer_of(place: Place, layers: Sequence[Layer]) -> Layer:
    """The last layer that wrote there, or nearest to there."""
    return max(reversed(layers), key=lambda layer: layer.depth_reached(place))


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    """The fields of all the layers, each laid over those before it."""
    fields: dict[str, Any] = {}
    for layer in layers:
        for keys in layer.unset:
            _remove(fields, keys, layer)
        _merge(fields, deepcopy(layer.fields), (), layer.whole)
    return fields


def overlaid(body: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy of a request's body, with `changes` merged into it."""
    result = deepcopy(body)
    _merge(result, changes, ("body",), ())
    return result


def _remove(fields: dict[str, Any], keys: Keys, layer: Layer) -> None:
    table: Any = fields
    for step in keys[:-1]:
        table = table.get(step) if isinstance(table, dict) else None
    if not isinstance(table, dict) or keys[-1] not in table:
        advice = did_you_mean(dotted(keys), map(dotted, leaves(fields))) or "leave it out"
        raise layer.fault(("unset",), f"{dotted(keys)} is not set in the arm that this changes; {advice}")
    del table[keys[-1]]


def _merge(into: dict[str, Any], changes: dict[str, Any], above: Keys, whole: Keys) -> None:
    if above == ("server",) or (len(above) == 2 and above[0] == "assets"):
        for displaced in {displaced for key in changes for displaced in _DISPLACES.get((above[0], key), ())}:
            into.pop(displaced, None)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict) and (*above, key) != whole:
            _merge(into[key], value, (*above, key), whole)
        else:
            into[key] = value
