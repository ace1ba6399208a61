"""A setting's value as text: for a message, for a TOML file, or for the name of an arm."""

import json
import re
from typing import Any

import tomlkit

from campaign.arms.layers import join_key

_LONGEST_WORD = 24


def shown(value: Any) -> str:
    """A value as a message shows it."""
    return "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def as_toml(value: Any) -> str:
    """A value as TOML on one line, which is valid wherever it stands."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{join_key((key,))} = {as_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return str(tomlkit.item(value).as_string())


def word_for(value: Any) -> str:
    """A short word for a value, safe in a file's name. Of a path it keeps the end, which tells models apart."""
    if isinstance(value, dict) and value:
        locations = [value[key] for key in ("path", "repo") if key in value]
        return word_for(locations[0] if locations else list(value.values()))
    if isinstance(value, list):
        return "-".join(map(word_for, value))[-_LONGEST_WORD:].strip("-.") or "none"
    text = value.rstrip("/").rpartition("/")[2] if isinstance(value, str) else json.dumps(value)
    return re.sub(r"[^\w.-]+", "-", text)[:_LONGEST_WORD].rstrip("-.") or "none"


def name_with(name: str, key: str, value: Any) -> str:
    """An arm's name with a setting in it: `fish`, and `fish-max_tokens-512` too, become `fish-max_tokens-256`."""
    mark = f"-{word_for(key)}-"
    return f"{name.rpartition(mark)[0] or name}{mark}{word_for(value)}"
