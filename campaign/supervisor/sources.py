"""Which file each configuration came from. A run is publishable and holds no path, so the home folder keeps that."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from campaign.arms.frozen import FrozenArm
from campaign.arms.resolve import ResolvedArm
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole
from campaign.support.home import home_folder, make_home

_FOLDER = "sources"


class Source(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    path: Path
    arm: dict[str, Any]  # as it ran: the file may have been overridden, or edited since


def remember_source(resolved: ResolvedArm, frozen: FrozenArm) -> None:
    """Only a convenience for `remedy`, so a failure does not stop the run."""
    with suppress(OSError, ValueError, CampaignError):
        content = Source(path=resolved.path.absolute(), arm=resolved.arm.as_typed()).model_dump_json().encode()
        write_whole(make_home(_FOLDER) / f"{frozen.resolved_tts_configuration_sha256}.json", content, mode=0o600)


def recall_source(sha256: str) -> Source | None:
    with suppress(OSError, ValueError):
        if sha256.isalnum():
            return Source.model_validate_json((home_folder() / _FOLDER / f"{sha256}.json").read_bytes())
    return None
