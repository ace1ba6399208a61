"""Which file each configuration came from. A run is publishable and holds no path, so the home folder keeps that."""

from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from campaign.arms.frozen import FrozenArm
from campaign.arms.layers import split_key
from campaign.arms.resolve import ResolvedArm
from campaign.arms.voice import remember_files
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content, write_whole
from campaign.support.home import home_folder, make_home

_FOLDER = "sources"  # as earlier releases named it


class ArmOrigin(BaseModel, frozen=True):
    """The file and the overrides that give an arm."""

    format_version: Literal[1] = 1
    path: Path
    overrides: dict[str, Any] = {}


def origin_of(resolved: ResolvedArm) -> ArmOrigin:
    """Where an arm came from. A corpus or an asset in an override is kept as found, so it holds from any folder."""
    typed, overrides = resolved.arm.as_typed(), dict(resolved.overrides)
    for key, value in overrides.items():
        if value is not None and (keys := split_key(key))[0] in ("corpus", "assets", "voice"):
            with suppress(KeyError):  # a later override removed it
                overrides[key] = reduce(lambda table, step: table[step], keys, typed)
    return ArmOrigin(path=resolved.path.absolute(), overrides=overrides)


def remember_origin(resolved: ResolvedArm, frozen: FrozenArm) -> None:
    """Notes the origin and the recordings' places. Only later commands need them, so a failure stops no run."""
    remember_files(resolved.case_files | resolved.reference_files)
    with suppress(OSError, ValueError, CampaignError):
        write_whole(make_home(_FOLDER) / _name(frozen), origin_of(resolved).model_dump_json().encode(), mode=0o600)


def recall_origin(frozen: FrozenArm) -> ArmOrigin | None:
    with suppress(OSError, ValueError):
        return ArmOrigin.model_validate_json((home_folder() / _FOLDER / _name(frozen)).read_bytes())
    return None


def _name(frozen: FrozenArm) -> str:
    return f"{sha256_of_content([frozen.arm, frozen.resolved_tts_configuration_sha256])}.json"
