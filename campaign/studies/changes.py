"""An arm with some values changed: their keys, and a name for it."""

import json
import re
from typing import Any

import tomlkit

from campaign.arms.layers import Keys, join_key
from campaign.arms.model import Arm

_LONGEST_WORD = 24


def remedy_keys(arm: Arm) -> Keys:
    """Where [remedy]'s field stands. As in the proposal, a key that holds dots comes before a table."""
    assert arm.remedy is not None
    keys, table, rest = ["request", "body"], arm.request.body, arm.remedy.field
    while rest not in table and "." in rest:
        step, _, rest = rest.partition(".")
        keys.append(step)
        table = inner if isinstance(inner := table.get(step), dict) else {}
    return (*keys, rest)


def shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def as_toml(value: Any) -> str:
    """On one line, which is valid wherever it stands."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{join_key((key,))} = {as_toml(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else tomlkit.item(value).as_string()


def word_for(value: Any) -> str:
    """Short, and safe in a file's name. Of a path it keeps the end, which is what tells two models apart."""
    if isinstance(value, dict) and value:
        return word_for(next((value[key] for key in ("path", "repo") if key in value), list(value.values())))
    if isinstance(value, list):
        return "-".join(map(word_for, value))[-_LONGEST_WORD:].strip("-.") or "none"
    text = value.rstrip("/").rpartition("/")[2] if isinstance(value, str) else json.dumps(value)
    return re.sub(r"[^\w.-]+", "-", text)[:_LONGEST_WORD].rstrip("-.") or "none"


def name_with(name: str, key: str, value: Any) -> str:
    """`fish`, and `fish-max_tokens-512` too, become `fish-max_tokens-256`."""
    mark = f"-{word_for(key)}-"
    return f"{name.rpartition(mark)[0] or name}{mark}{word_for(value)}"
