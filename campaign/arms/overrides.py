"""`--set KEY=VALUE`: changes to an arm that are written in no arm file."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from campaign.arms.catalog import shipped_corpora
from campaign.arms.layers import Keys, Layer, split_key
from campaign.arms.model import table_at
from campaign.support.errors import CampaignError
from campaign.support.validation import nested_too_deeply


def typed_overrides(settings: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    """Parses the command line's keys and values. The last one for a key counts, and None removes it."""
    overrides: dict[str, Any] = {}
    for key, typed in settings:
        overrides.pop(key.strip(), None)
        overrides[key.strip()] = None if typed is None else _value(_keys(key, "--set"), typed)
    return overrides


def _value(keys: Keys, typed: str) -> Any:
    """Parses a TOML value, or else gives the text. Where only text will do, 1.10 and true stay as typed."""
    try:
        (value,) = tomllib.loads(f"value = {typed}").values()
        json.dumps(value, allow_nan=False)  # a date, or "nan", is a word here
    except (ValueError, TypeError, RecursionError):
        return typed
    if isinstance(value, int | float) and ("#" in typed or _holds_text(keys)):
        return typed
    return value


def _holds_text(keys: Keys) -> bool:
    """Whether the key takes only text."""
    if keys[:-1] in (("server", "env"), ("vars",)):
        return True
    is_free = keys[:2] in (("request", "body"), ("compatibility", "probe_body"))
    known = None if is_free else table_at(keys[:-1]).model_fields.get(keys[-1])
    kinds = (known.annotation, *get_args(known.annotation)) if known else ()
    return any(kind is str or get_args(kind)[:1] == (str,) for kind in kinds)


def override_layers(overrides: Mapping[str, Any], source: str, folder: Path) -> list[Layer]:
    """A layer for each override, in order. None removes its key."""
    layers = []
    for key, value in overrides.items():
        keys = _keys(key, source)
        if keys[0] in ("extend", "unset"):
            raise CampaignError(f"{source}: {keys[0]}: can be written only in an arm file")
        if words := nested_too_deeply(value):
            raise CampaignError(f"{source}: {key}: {words}")
        if value is None:
            layers.append(Layer(source, {}, [keys]))
            continue
        for step in reversed(keys):
            value = {step: value}
        layers.append(Layer(source, _with_paths_from(folder, value), whole=keys))
    return layers


def _keys(key: str, source: str) -> Keys:
    try:
        return split_key(key)
    except ValueError as error:
        raise CampaignError(f"{source}: {error}") from None


def _with_paths_from(folder: Path, value: Any, keys: Keys = ()) -> Any:
    """Makes the path of a corpus, asset or reference absolute if it is found from `folder`. Others start at the arm."""
    if isinstance(value, dict):
        return {key: _with_paths_from(folder, item, (*keys, key)) for key, item in value.items()}
    if not value or not isinstance(value, str):
        return value
    is_corpus = keys == ("corpus",) and value not in shipped_corpora()
    is_asset = len(keys) == 3 and keys[::2] == ("assets", "path")
    if not (is_corpus or is_asset or keys == ("voice", "reference")):
        return value
    path = folder / os.path.expanduser(value)
    return str(path.absolute()) if os.path.exists(path) else value
