"""The request for one run: a frozen arm, with all that its caller's shell would have supplied."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from campaign.arms.assets import Fetched
from campaign.arms.model import Arm
from campaign.arms.resolve import INHERITED_VARIABLES, ResolvedArm
from campaign.corpora.corpus import Case
from campaign.evidence.keys import PASSPHRASE_VARIABLE, has_passphrase, key_path
from campaign.evidence.sizing import Sizing
from campaign.support.errors import CampaignError
from campaign.support.privacy import SHORTEST_SECRET
from campaign.support.protected_folders import why_denied_now

UNREADABLE = "this release cannot read the frozen arm; after an upgrade, restart the daemon and submit it again"


class RunRequest(BaseModel, frozen=True, extra="forbid"):
    """What a child process runs, and what the queue stores. Declared secrets go by name."""

    format_version: Literal[1] = 1
    name: str
    resolved_tts_configuration_sha256: str
    path: Path
    arm: dict[str, Any]
    cases: list[Case]
    variables: dict[str, str]
    assets: dict[str, Fetched]
    python: str
    environment: dict[str, str]
    secrets: list[str]
    runs_dir: Path
    key: Path
    inherited: list[tuple[tuple[str, ...], Path]] = []
    overrides: dict[str, Any] = {}
    case_files: dict[str, Path] = {}
    reference_files: dict[str, Path] = {}
    sizing: Sizing | None = Field(None, exclude_if=lambda sizing: sizing is None)
    transcribe: bool = Field(False, exclude_if=lambda transcribe: not transcribe)  # even if the arm does not ask for it
    timings_only: bool = Field(False, exclude_if=lambda is_set: not is_set)

    @classmethod
    def from_json(cls, stored: str) -> Self:
        try:
            return cls.model_validate_json(stored)
        except ValueError:
            raise CampaignError(UNREADABLE) from None

    def resolved(self) -> ResolvedArm:
        arm = Arm.model_validate(self.arm)
        resolved = ResolvedArm(self.path, arm, self.cases, self.variables, self.assets, self.python)
        return replace(
            resolved,
            inherited=dict(self.inherited),
            overrides=self.overrides,
            label=self.name,
            case_files=self.case_files,
            reference_files=self.reference_files,
            timings_only=self.timings_only,
        )

    def require_runnable(self, daemons: Mapping[str, str]) -> None:
        """Raise unless this release reads the arm as it was frozen, and the daemon has its secrets and folders."""
        try:
            sha256 = self.resolved().frozen().resolved_tts_configuration_sha256
        except (ValueError, KeyError):
            sha256 = None
        if sha256 != self.resolved_tts_configuration_sha256:
            raise CampaignError(UNREADABLE)
        if missing := [name for name in self.secrets if not daemons.get(name)]:
            raise CampaignError(
                f"arm {self.name!r}: the daemon's environment lacks {', '.join(missing)}; "
                "secrets are never queued, so start it with them set"
            )
        assets, programs = (asset.path for asset in self.assets.values()), (self.python, *self.variables.values())
        needed = map(str, (self.path, self.runs_dir, self.key, *assets, *self.case_files.values(), *programs))
        if denial := why_denied_now(filter(os.path.isabs, needed)):
            raise CampaignError(f"arm {self.name!r}: {denial}")

    def require_storable(self) -> None:
        """Raise if the queue could not store this request, or would store a secret with it."""
        values = [os.environ.get(name, "") for name in self.secrets]
        for name, filling in self.variables.items():
            if any(len(value) >= SHORTEST_SECRET and value in filling for value in values):
                words = "holds a secret, which the queue would store; use pass_env alone"
                raise self.resolved().fault(f"vars.{name}", words)
        try:
            self.model_dump_json()
        except ValueError:
            raise CampaignError("a path or variable of this job is not valid UTF-8, so it cannot be queued") from None

    def run_environment(self, daemons: Mapping[str, str]) -> dict[str, str]:
        """A job's environment: the daemon's secrets that the caller named, and otherwise the caller's variables."""
        callers = {*INHERITED_VARIABLES, *self.resolved().arm.server.pass_env} - set(self.secrets)
        return {name: value for name, value in daemons.items() if name not in callers} | self.environment


def request_for(
    resolved: ResolvedArm, *, runs_dir: Path, key: Path | None, sizing: Sizing | None = None, transcribe: bool = False
) -> RunRequest:
    """Freeze an arm whose assets have been fetched."""
    require_writable(runs_dir.absolute())
    secrets = _secret_names(resolved.arm, key, transcribe=transcribe)
    inherited = [name for name in INHERITED_VARIABLES if name in os.environ and name not in secrets]
    return RunRequest(
        name=resolved.name,
        resolved_tts_configuration_sha256=resolved.frozen().resolved_tts_configuration_sha256,
        path=resolved.path.absolute(),
        arm=resolved.arm.as_typed(),
        cases=resolved.cases,
        variables=resolved.variables,
        assets=resolved.assets,
        python=resolved.python,
        environment={name: os.environ[name] for name in inherited},
        secrets=secrets,
        runs_dir=runs_dir.absolute(),
        key=key_path(key),
        inherited=list(resolved.inherited.items()),
        overrides=resolved.overrides,
        case_files=resolved.case_files,
        reference_files=resolved.reference_files,
        timings_only=resolved.timings_only,
        sizing=sizing,
        transcribe=transcribe,
    )


def passed_secrets(arm: Arm) -> list[str]:
    """The names in `pass_env` that are set here, apart from those that every server inherits."""
    return [name for name in arm.server.pass_env if os.environ.get(name) and name not in INHERITED_VARIABLES]


def _secret_names(arm: Arm, key: Path | None, *, transcribe: bool) -> list[str]:
    names: list[str | None] = [*passed_secrets(arm), *arm.request.secret_variables]
    if has_passphrase(key):
        names.append(PASSPHRASE_VARIABLE)
    if transcribe or arm.transcription.automatic:
        names.append(arm.transcription.api_key_env)
    return list(dict.fromkeys(filter(None, names)))


def require_writable(runs_dir: Path) -> None:
    """Refuse a runs folder that cannot be written now, and not when the run's turn comes in the night."""
    nearest = next(folder for folder in (runs_dir, *runs_dir.parents) if os.path.lexists(folder))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise CampaignError(f"cannot make a run in {runs_dir}: {nearest} is not a writable folder; try --runs-dir")
