"""Which file each configuration came from. A run is publishable and holds no path, so the home folder keeps that."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from campaign.arms.catalog import find_arm, known_arms
from campaign.arms.frozen import FrozenArm
from campaign.arms.layers import join_key, split_key
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.arms.voice import remember_files
from campaign.comparison.changes import changed_values
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content, write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.privacy import with_names, without_names

_FOLDER = "sources"  # as earlier releases named it
_MOST_EARLIER = 8


class ArmOrigin(BaseModel, frozen=True):
    """The file and the overrides that give an arm."""

    format_version: Literal[1] = 1
    path: Path
    overrides: dict[str, Any] = {}
    earlier: list["ArmOrigin"] = []  # other files that gave the same name and hash, as two checkouts do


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
        origin = origin_of(resolved)
        earlier = [each for each in recall_origins(frozen) if each.path != origin.path][:_MOST_EARLIER]
        content = origin.model_copy(update={"earlier": earlier}).model_dump_json().encode()
        write_whole(make_home(_FOLDER) / _name(frozen), content, mode=0o600)


def recall_origins(frozen: FrozenArm) -> list[ArmOrigin]:
    """The newest first."""
    with suppress(OSError, ValueError):
        newest = ArmOrigin.model_validate_json((home_folder() / _FOLDER / _name(frozen)).read_bytes())
        return [newest.model_copy(update={"earlier": []}), *newest.earlier]
    return []


def _name(frozen: FrozenArm) -> str:
    return f"{sha256_of_content([frozen.arm, frozen.resolved_tts_configuration_sha256])}.json"


def find_source(
    frozen: FrozenArm,
    named: str | None,
    overrides: dict[str, Any],
    runs_dir: Path,
    variables: Mapping[str, str] | None = None,
) -> ResolvedArm:
    """Finds the arm that has the run's hash. [remedy] is outside the hash, so it may have been added since.

    It is given the run's `variables`, as runtime.json has them. A secret among them stays masked.
    """
    misses = []
    for source in _candidates(frozen, named, overrides, runs_dir):
        try:
            resolved = resolve_arm(str(source.path), {}, source.overrides).with_assets(trust_declared_hashes=True)
        except CampaignError as error:
            misses.append(str(error))
            continue
        now = resolved.frozen()
        if now.resolved_tts_configuration_sha256 == frozen.resolved_tts_configuration_sha256:
            return replace(resolved, variables=variables_as_they_were(resolved.variables, variables or {}))
        places = [join_key(keys) for keys, _, _ in changed_values(frozen.configuration, now.configuration)]
        differing = ", ".join(places[:3]).replace("corpus_sha256", "the corpus") or "a private path"
        misses.append(f"{source.path} differs from it in {differing}")
    found = f"{misses[0]}. Undo that, or name" if misses else "name"
    raise CampaignError(
        f"the arm that ran as {frozen.arm!r} was not found: {found} its file with --arm FILE, and any --set that it had"
    )


def variables_as_they_were(now: Mapping[str, str], published: Mapping[str, str]) -> dict[str, str]:
    changed = (name for name in now.keys() & published.keys() if without_names(now[name]) != published[name])
    return {**now, **{name: with_names(published[name]) for name in changed}}


def _candidates(frozen: FrozenArm, named: str | None, overrides: dict[str, Any], runs_dir: Path) -> Iterator[ArmOrigin]:
    """The files, each with overrides, that may be the arm of this run: the likeliest first."""
    remembered = next(iter(recall_origins(frozen)), None)
    if named:
        paths = [find_arm(named)]
    else:
        paths = [remembered.path] if remembered else []
        nearby = [folder / f"{Path(frozen.arm).name}.toml" for folder in (Path(), runs_dir.parent)]
        paths += filter(os.path.isfile, nearby)
        paths += filter(None, [known_arms().get(frozen.arm)])
    for path in dict.fromkeys(path.absolute() for path in paths):
        if remembered and remembered.overrides and not overrides:
            yield ArmOrigin(path=path, overrides=remembered.overrides)
        if frozen.overrides and not overrides:  # as the run published them, which is all that another machine has
            yield ArmOrigin(path=path, overrides=frozen.overrides)
        yield ArmOrigin(path=path, overrides=overrides)
