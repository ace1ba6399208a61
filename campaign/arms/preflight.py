"""What would make `run` refuse an arm on this host, as far as is known without fetching or starting anything."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import is_shipped, known_arms
from campaign.arms.requirements import lacking, this_machine
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.support.errors import CampaignError


class ListedArm(NamedTuple):
    """An entry of `campaign arms`."""

    name: str
    path: str
    shipped: bool
    description: str | None
    error: str | None  # why its file cannot be read
    can_run: bool
    obstacles: list[str]


def list_arms() -> list[ListedArm]:
    """Every arm that has a name here, in order, with whether it can run."""
    return [_listed(name, path) for name, path in sorted(known_arms().items())]


def _listed(name: str, path: Path) -> ListedArm:
    try:
        description, error = read_arm(path).description, None
    except CampaignError as fault:
        description, error = None, str(fault)
    obstacles = [error] if error else why_it_cannot_run(path)
    return ListedArm(name, str(path), is_shipped(path), description, error, not obstacles, obstacles)


def why_it_cannot_run(path: Path) -> list[str]:
    """The reasons, each in the words of its refusal. On the wrong kind of host, that reason alone."""
    try:
        resolved = resolve_arm(str(path), {})
    except CampaignError as error:
        return [str(error).removeprefix(f"{path}: ")]
    if missing := lacking(resolved.arm.requires, this_machine()):
        return [f"needs {missing}"]
    return list(_refusals(resolved))


def _refusals(resolved: ResolvedArm) -> Iterator[str]:
    for check in (ResolvedArm.require_programs, ResolvedArm.headers, _require_local_assets, _require_recogniser):
        try:
            check(resolved)
        except CampaignError as error:
            words = str(error)
            for file in (resolved.path, *resolved.inherited.values()):
                words = words.removeprefix(f"{file}: ")
            yield words.removeprefix(f"arm {resolved.name!r} ")


def _require_local_assets(resolved: ResolvedArm) -> None:
    for name, asset in resolved.arm.assets.items():
        if asset.path:
            place = os.path.normpath(resolved.folder_of("assets", name, "path") / os.path.expanduser(asset.path))
            if not os.path.exists(place):
                raise resolved.fault(f"assets.{name}", f"there is no file or folder {place}")


def _require_recogniser(resolved: ResolvedArm) -> None:
    wanted = resolved.arm.transcription
    modules = ["jiwer"] if wanted.endpoint else ["jiwer", "faster_whisper"]
    if wanted.automatic and not all(map(importlib.util.find_spec, modules)):
        raise resolved.fault("transcription.automatic", "needs the 'quality' extra; install campaign-runner[quality]")
