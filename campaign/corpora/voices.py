"""Which of a request's fields say who should speak. Servers share no name for them."""

import re
from collections.abc import Mapping
from typing import Any

from campaign.corpora.case_files import with_files
from campaign.corpora.corpus import Case

_VOICE_FIELD = re.compile(
    r"voice|speaker|spk|^sid$|gender|instruct|description|ref(erence)?s?(_|$)|(audio|wav)_prompt|prompt_(audio|wav|sp)",
    re.IGNORECASE,
)
_OF_A_MANNER = re.compile("emo|style", re.IGNORECASE)  # such a recording may be of anyone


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


def recordings_named_by(case: Case) -> list[str]:
    """The hashes of the files whose speaker a case asks for."""
    hashes: list[str] = []

    def noted(sha256: str) -> str:
        hashes.append(str(sha256))
        return sha256

    with_files({name: value for name, value in (case.request or {}).items() if not _OF_A_MANNER.search(name)}, noted)
    return hashes
