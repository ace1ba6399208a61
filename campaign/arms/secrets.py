"""The secrets of an arm, which nothing that is published may hold."""

import os
from collections.abc import Mapping
from typing import Any

from campaign.arms.model import Arm
from campaign.support.privacy import spellings_of

SHORTEST_SECRET = 6  # masking a passed "1" or "cuda" would garble the log and hide nothing


def secrets_of(
    arm: Arm, variables: Mapping[str, str], overrides: Mapping[str, Any], api_key: str | None
) -> tuple[str, ...]:
    """In every spelling that a server is likely to give them back in."""
    passed = [os.environ.get(name, "").strip() for name in arm.server.pass_env]
    passed += [line.strip() for value in passed for line in value.splitlines()]
    values = filter(None, (api_key, *(value for value in passed if len(value) >= SHORTEST_SECRET)))
    return tuple(sorted({spelling for value in values for spelling in spellings_of(value)}))
