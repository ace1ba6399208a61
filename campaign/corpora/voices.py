"""Which of a request's fields say who should speak. Servers share no name for them."""

import re
from collections.abc import Mapping
from typing import Any

_VOICE_FIELD = re.compile(
    r"voice|speaker|spk|^sid$|gender|instruct|description|ref(erence)?s?(_|$)|(audio|wav)_prompt|prompt_(audio|wav|sp)",
    re.IGNORECASE,
)


def is_voice_field(name: str) -> bool:
    """Whether a field names a voice, describes one, or gives one to copy."""
    return bool(_VOICE_FIELD.search(name))


def voice_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a request that say who should speak, at any depth, by dotted name."""
    found = {}
    for name, value in body.items():
        if is_voice_field(name):
            found[name] = value
        elif isinstance(value, dict):
            found |= {f"{name}.{inner}": item for inner, item in voice_fields(value).items()}
    return found
