"""`{port}`, `{python}`, `{arm_dir}`, `{assets.NAME}` and `{vars.NAME}`. Any other braces are plain text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from campaign.arms.model import Arm

_PLACEHOLDER = re.compile(r"\{(port|python|arm_dir|(?:assets|vars)\.[\w-]+)\}")


def expand(value: Any, values: Mapping[str, str]) -> Any:
    """Fills the placeholders in every text of `value`. One pass, so braces inside a filling stay as they are."""
    if isinstance(value, dict):
        return {key: expand(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, values) for item in value]
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), value)
    return value


def placeholders(arm: Arm) -> Iterator[tuple[tuple[str, str], str]]:
    """Each placeholder's place in the arm, and its name."""
    places: dict[tuple[str, str], object] = {
        ("server", key): getattr(arm.server, key) for key in ("command", "cwd", "env", "stop_command")
    }
    places |= {
        ("server", "setup"): [step.body for step in arm.server.setup],
        ("request", "body"): arm.request.body,
        ("codec", "python"): arm.codec.python,
        ("compatibility", "probe_body"): arm.compatibility.probe_body,
        ("compatibility", "sources"): [source.path for source in arm.compatibility.sources],
        ("attestation", "expect"): arm.attestation and arm.attestation.expect,
    }
    for place, value in places.items():
        for name in _PLACEHOLDER.findall(repr(value)):
            yield place, name


def knows_its_port(arm: Arm) -> bool:
    """Whether the server and we can agree on a port."""
    return bool(arm.server.url or arm.server.port) or any(name == "port" for _, name in placeholders(arm))
