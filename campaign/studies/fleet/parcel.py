"""An arm on its way to another host.

The arm, its corpus and its cases' files travel; models, programs and secrets do not.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from campaign.arms.catalog import SHIPPED, is_shipped
from campaign.arms.model import Arm
from campaign.arms.placeholders import placeholders
from campaign.arms.resolve import INHERITED_VARIABLES, ResolvedArm, variables_for
from campaign.corpora.corpus import Case
from campaign.evidence.records import Attempt
from campaign.execution.request import RunRequest, request_for
from campaign.studies.runner import perform
from campaign.studies.ticket import Pause, Ticket
from campaign.supervisor.attempts import note_attempts_elsewhere
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of

_SCRIPTS = (".py", ".sh", ".json", ".yaml", ".yml")


class Parcel(BaseModel, frozen=True):
    """Both ends are of one release, so this needs no version."""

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
    earlier: list[Attempt]
    pause: Pause


def pack(
    resolved: ResolvedArm, sha256: str, variables: Mapping[str, str], earlier: list[Attempt], pause: Pause
) -> Parcel:
    files = {resolved.path.absolute(), *resolved.inherited.values()}
    return Parcel(
        name=resolved.name,
        sha256=sha256,
        path=resolved.path.absolute(),
        arm=resolved.arm.as_typed(),
        cases=resolved.cases,
        inherited=list(resolved.inherited.items()),
        overrides=resolved.overrides,
        variables={name: value for name, value in variables.items() if name in resolved.variables},
        secrets=[n for n in resolved.arm.server.pass_env if os.environ.get(n) and n not in INHERITED_VARIABLES],
        origin=Path.cwd(),
        shipped=[file for file in files if is_shipped(file)],
        beside={file: _used_beside(resolved, file.parent) for file in files},
        case_files=resolved.case_files,
        earlier=earlier,
        pause=pause,
    )


def _used_beside(resolved: ResolvedArm, folder: Path) -> dict[str, str | None]:
    """A launch script that is missing would be blamed on the server, so any word that may name one counts."""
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
    """Scripts are outside the arm's hash, so a stale copy would pass unseen. Programs differ between hosts by right."""
    if path.suffix in _SCRIPTS:
        with suppress(OSError), path.open("rb") as file:
            return sha256_of(file)
    return None


def unpack(parcel: Parcel, ticket: Ticket) -> RunRequest:
    def places(path: Path) -> tuple[Path, Path]:
        """The same path, or the same path from the worker's folder as from the sweep's."""
        return path, Path(os.path.abspath(os.path.relpath(path, parcel.origin)))

    def here(path: Path) -> Path | None:
        return next(filter(os.path.exists, places(path)), None)

    def arm_file(path: Path) -> Path:
        if path in parcel.shipped:
            return SHIPPED / "arms" / path.name
        if not (used := parcel.beside[path]):
            return here(path) or ticket.folder / path.name
        folder = max(places(path.parent), key=lambda place: sum(os.path.exists(place / name) for name in used))
        for name, sha256 in used.items():
            if not os.path.exists(folder / name):
                raise CampaignError(
                    f"the arm uses {path.parent / name}, which this host lacks; copy it to the same path, or to "
                    f"{os.path.relpath(path.parent / name, parcel.origin)} from where the worker was started"
                )
            if _script_hash(folder / name) != sha256:
                raise CampaignError(f"this host's copy of {folder / name} is not the sweep's; copy it again")
        return folder / path.name

    arm = Arm.model_validate(parcel.arm)
    assets = {
        name: asset.model_copy(update={"path": str(here(Path(asset.path)) or asset.path)})
        for name, asset in arm.assets.items()
        if asset.path and os.path.isabs(asset.path)
    }
    arm = arm.model_copy(update={"assets": arm.assets | assets})
    resolved = replace(
        ResolvedArm(arm_file(parcel.path), arm, parcel.cases, variables_for(arm) | parcel.variables, {}),
        inherited={keys: arm_file(path) for keys, path in parcel.inherited},
        overrides=parcel.overrides,
        label=parcel.name,
        case_files={digest: ticket.case_file(digest, path.suffix) for digest, path in parcel.case_files.items()},
    )
    if missing := [name for name in parcel.secrets if not os.environ.get(name)]:
        raise CampaignError(f"the worker's environment lacks {', '.join(missing)}; secrets are never sent, so set them")
    order = request_for(resolved.prepared(), runs_dir=ticket.folder / "runs", key=None)
    if order.resolved_tts_configuration_sha256 != parcel.sha256:
        raise CampaignError(
            f"this host's copy of the assets ({', '.join(arm.assets)}) is not the sweep's; copy them again, "
            "or pin each repo's revision to a commit"
        )
    note_attempts_elsewhere(order.runs_dir, parcel.sha256, parcel.earlier)
    return order


if __name__ == "__main__":
    _ticket = Ticket(sys.argv[1])
    _parcel = Parcel.model_validate_json(_ticket.request.read_bytes())
    perform(_ticket, _parcel.pause, lambda: unpack(_parcel, _ticket))
