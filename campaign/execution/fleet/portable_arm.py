"""An arm on its way to another host.

The arm, its corpus, its cases' files and its voice's reference travel; models, programs and secrets do not.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from campaign.arms.catalog import SHIPPED, is_shipped
from campaign.arms.model import Arm
from campaign.arms.placeholders import placeholders
from campaign.arms.resolve import ResolvedArm, variables_for
from campaign.corpora.corpus import Case
from campaign.execution.request import RunRequest, passed_secrets, request_for
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of

_SCRIPTS = (".py", ".sh", ".json", ".yaml", ".yml")


class PortableArm(BaseModel, frozen=True):
    """An arm as it is sent. Both ends are of one release, so it needs no version."""

    name: str
    sha256: str
    path: Path
    arm: dict[str, Any]
    cases: list[Case]
    inherited: list[tuple[tuple[str, ...], Path]]
    overrides: dict[str, Any]
    variables: dict[str, str]  # only those given with --var: the rest are each host's own
    secrets: list[str]  # the names in pass_env that are set where the sweep was started
    origin: Path  # the folder in which the sweep was started
    shipped: list[Path]
    beside: dict[Path, dict[str, str | None]]  # for each arm file, what the run uses in its folder; a script's hash
    case_files: dict[str, Path]  # by hash, as the sweep has them
    reference_files: dict[str, Path]


def pack(resolved: ResolvedArm, sha256: str, variables: Mapping[str, str]) -> PortableArm:
    files = {resolved.path.absolute(), *resolved.inherited.values()}
    return PortableArm(
        name=resolved.name,
        sha256=sha256,
        path=resolved.path.absolute(),
        arm=resolved.arm.as_typed(),
        cases=resolved.cases,
        inherited=list(resolved.inherited.items()),
        overrides=resolved.overrides,
        variables={name: value for name, value in variables.items() if name in resolved.variables},
        secrets=passed_secrets(resolved.arm),
        origin=Path.cwd(),
        shipped=[file for file in files if is_shipped(file)],
        beside={file: _used_beside(resolved, file.parent) for file in files},
        case_files=resolved.case_files,
        reference_files=resolved.reference_files,
    )


def _used_beside(resolved: ResolvedArm, folder: Path) -> dict[str, str | None]:
    """The files in an arm's folder that its run may use, each with its hash if it is a script.

    A launch script that is missing would be blamed on the server, so any word that may name one counts.
    """
    arm = resolved.arm
    words = [*(arm.server.command or ()), *(arm.server.stop_command or ()), *arm.server.env.values(), arm.server.cwd]
    words += [arm.codec.decoder or "", arm.codec.python, *(source.path or "" for source in arm.compatibility.sources)]
    words += [asset.path or "" for asset in arm.assets.values()]
    names = {word.rpartition("=")[2].removeprefix("{arm_dir}/") for word in words}
    names |= {name.partition(":")[0].partition(".")[0] + suffix for name in names for suffix in ("", ".py")}
    if any(name == "arm_dir" for place, name in placeholders(arm) if place != ("server", "cwd")):
        names.add(".")
    found = (name for name in sorted(names) if name and not os.path.isabs(name) and os.path.exists(folder / name))
    return {name: _script_hash(folder / name) for name in found}


def _script_hash(path: Path) -> str | None:
    """Hash a script, as the arm's hash would let a stale copy pass. Programs differ between hosts by right."""
    if path.suffix in _SCRIPTS:
        with suppress(OSError), path.open("rb") as file:
            return sha256_of(file)
    return None


def case_file_in(folder: Path, sha256: str, suffix: str) -> Path:
    """Where a host keeps a file that a case names. A server may go by the suffix."""
    return folder / Path(sha256 + suffix).name


def _stored_in(folder: Path, files: Mapping[str, Path]) -> dict[str, Path]:
    return {digest: case_file_in(folder, digest, path.suffix) for digest, path in files.items()}


def unpack(sent: PortableArm, folder: Path) -> RunRequest:
    """Resolve an arm on the host that received it, to run in this private folder. Refuses one that would differ."""
    arm = _with_local_assets(Arm.model_validate(sent.arm), sent.origin)
    resolved = replace(
        ResolvedArm(_arm_file(sent, sent.path, folder), arm, sent.cases, variables_for(arm) | sent.variables, {}),
        inherited={keys: _arm_file(sent, path, folder) for keys, path in sent.inherited},
        overrides=sent.overrides,
        label=sent.name,
        case_files=_stored_in(folder, sent.case_files),
        reference_files=_stored_in(folder, sent.reference_files),
    )
    if missing := [name for name in sent.secrets if not os.environ.get(name)]:
        raise CampaignError(f"the worker's environment lacks {', '.join(missing)}; secrets are never sent, so set them")
    request = request_for(resolved.prepared(), runs_dir=folder / "runs", key=None)
    if request.resolved_tts_configuration_sha256 != sent.sha256:
        raise CampaignError(
            f"this host's copy of the assets ({', '.join(arm.assets)}) is not the sweep's; copy them again, "
            "or pin each repo's revision to a commit"
        )
    return request


def _counterparts(path: Path, origin: Path) -> tuple[Path, Path]:
    """Where this host may have a path: at the same place, or at the same place from its folder as from `origin`."""
    return path, Path(os.path.abspath(os.path.relpath(path, origin)))


def _local_copy(path: Path, origin: Path) -> Path | None:
    return next(filter(os.path.exists, _counterparts(path, origin)), None)


def _with_local_assets(arm: Arm, origin: Path) -> Arm:
    assets = dict(arm.assets)
    for name, asset in arm.assets.items():
        if asset.path and os.path.isabs(asset.path) and (copy := _local_copy(Path(asset.path), origin)):
            assets[name] = asset.model_copy(update={"path": str(copy)})
    return arm.model_copy(update={"assets": assets})


def _arm_file(sent: PortableArm, path: Path, private_folder: Path) -> Path:
    """The path that stands for an arm file on this host. Its folder must hold what the run uses beside it."""
    if path in sent.shipped:
        return SHIPPED / "arms" / path.name
    used = sent.beside[path]
    if not used:
        return _local_copy(path, sent.origin) or private_folder / path.name
    folders = _counterparts(path.parent, sent.origin)
    folder = max(folders, key=lambda place: sum(os.path.exists(place / name) for name in used))
    for name, sha256 in used.items():
        if not os.path.exists(folder / name):
            raise CampaignError(
                f"the arm uses {path.parent / name}, which this host lacks; copy it to the same path, or to "
                f"{os.path.relpath(path.parent / name, sent.origin)} from where the worker was started"
            )
        if _script_hash(folder / name) != sha256:
            raise CampaignError(f"this host's copy of {folder / name} is not the sweep's; copy it again")
    return folder / path.name
