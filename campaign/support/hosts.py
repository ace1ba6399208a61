"""Which machines are alike."""

import json
from collections.abc import Mapping
from typing import Any

from monitors.sizes import GIB


def kind_of(host: Mapping[str, Any]) -> str:
    """A key that like machines share. Memory is rounded, as two of one model report a little more or less."""
    memory = round(size / GIB) if isinstance(size := host.get("memory_bytes"), int) else None
    return json.dumps([*(host.get(key) for key in ("system", "machine", "processor", "cores", "gpus")), memory])
