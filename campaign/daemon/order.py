"""An arm frozen for later, with all that its caller's shell would have supplied. Secrets are kept by name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from campaign.arms.assets import Fetched
from campaign.arms.corpus import Case
from campaign.arms.model import Arm
from campaign.arms.resolve import INHERITED_VARIABLES, ResolvedArm, resolve_arm
from campaign.evidence.keys import PASSPHRASE_VARIABLE, has_passphrase, key_path


class Order(BaseModel, frozen=True):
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

    def resolved(self) -> ResolvedArm:
        arm = Arm.model_validate(self.arm)
        return ResolvedArm(self.path, arm, self.cases, self.variables, self.assets, self.python)

    def missing_secrets(self, daemons: Mapping[str, str]) -> list[str]:
        return [name for name in self.secrets if not daemons.get(name)]

    def run_environment(self, daemons: Mapping[str, str]) -> dict[str, str]:
        """The daemon's, for the secrets in it, with the caller's in place of all that a server inherits."""
        kept = {
            name: value for name, value in daemons.items() if name in self.secrets or name not in INHERITED_VARIABLES
        }
        return kept | self.environment


def place_order(reference: str, *, variables: Mapping[str, str], runs_dir: Path, key: Path | None) -> Order:
    resolved = resolve_arm(reference, variables)
    resolved.require_programs()
    resolved = resolved.with_assets()
    resolved.require_programs()
    arm = resolved.arm
    secrets = [name for name in arm.server.pass_env if os.environ.get(name)]
    secrets += filter(None, (arm.request.api_key_env, PASSPHRASE_VARIABLE if has_passphrase(key) else None))
    return Order(
        name=resolved.name,
        resolved_tts_configuration_sha256=resolved.frozen().resolved_tts_configuration_sha256,
        path=resolved.path.absolute(),
        arm=arm.as_typed(),
        cases=resolved.cases,
        variables=resolved.variables,
        assets=resolved.assets,
        python=resolved.python,
        environment={
            name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ and name not in secrets
        },
        secrets=list(dict.fromkeys(secrets)),
        runs_dir=runs_dir.absolute(),
        key=key_path(key),
    )
