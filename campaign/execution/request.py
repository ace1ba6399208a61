"""An arm frozen for later, with all that its caller's shell would have supplied. Declared secrets go by name."""

import hmac
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from campaign.arms.assets import Fetched
from campaign.arms.model import Arm
from campaign.arms.resolve import INHERITED_VARIABLES, ResolvedArm, resolve_arm
from campaign.corpora.corpus import Case
from campaign.evidence.keys import PASSPHRASE_VARIABLE, has_passphrase, key_path
from campaign.support.errors import CampaignError
from campaign.support.privacy import SHORTEST_SECRET

UNREADABLE = "this release cannot read the frozen arm; after an upgrade, restart the daemon and submit it again"


class RunRequest(BaseModel, frozen=True, extra="forbid"):
    """Only `campaign submit` makes these, and their fields may change between releases."""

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

    def resolved(self) -> ResolvedArm:
        arm = Arm.model_validate(self.arm)
        resolved = ResolvedArm(self.path, arm, self.cases, self.variables, self.assets, self.python)
        return replace(
            resolved,
            inherited=dict(self.inherited),
            overrides=self.overrides,
            label=self.name,
            case_files=self.case_files,
        )

    def missing_secrets(self, daemons: Mapping[str, str]) -> list[str]:
        return [name for name in self.secrets if not daemons.get(name)]

    def check(self) -> Arm:
        """Raises unless this release reads the order as the arm that was frozen."""
        with suppress(ValueError, KeyError):
            if self.resolved().frozen().resolved_tts_configuration_sha256 == self.resolved_tts_configuration_sha256:
                return self.resolved().arm
        raise CampaignError(UNREADABLE)

    def run_environment(self, daemons: Mapping[str, str]) -> dict[str, str]:
        """The daemon's, for the secrets that the caller named. All else that a server is handed is the caller's."""
        callers = {*INHERITED_VARIABLES, *self.resolved().arm.server.pass_env} - set(self.secrets)
        return {name: value for name, value in daemons.items() if name not in callers} | self.environment


def secret_proofs(names: Iterable[str], nonce: str) -> dict[str, str]:
    """Lets two processes see whether they hold the same values, without either sending one."""
    values = {name: os.fsencode(os.environ[name]) for name in names if os.environ.get(name)}
    return {name: hmac.new(nonce.encode(), value, "sha256").hexdigest() for name, value in values.items()}


def place_order(reference: str, *, variables: Mapping[str, str], runs_dir: Path, key: Path | None) -> RunRequest:
    return request_for(resolve_arm(reference, variables).prepared(), runs_dir=runs_dir, key=key)


def request_for(resolved: ResolvedArm, *, runs_dir: Path, key: Path | None) -> RunRequest:
    """For an arm that is prepared."""
    arm = resolved.arm
    secrets = [name for name in arm.server.pass_env if os.environ.get(name) and name not in INHERITED_VARIABLES]
    secrets += filter(None, (arm.request.api_key_env, PASSPHRASE_VARIABLE if has_passphrase(key) else None))
    if arm.transcription.automatic and arm.transcription.api_key_env:
        secrets.append(arm.transcription.api_key_env)
    for name, value in resolved.variables.items():
        if any(len(secret := os.environ.get(n, "")) >= SHORTEST_SECRET and secret in value for n in secrets):
            raise resolved.fault(f"vars.{name}", "holds a secret, which the queue would store; use pass_env alone")
    _require_writable(runs_dir.absolute())
    order = RunRequest(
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
        inherited=list(resolved.inherited.items()),
        overrides=resolved.overrides,
        case_files=resolved.case_files,
    )
    try:
        order.model_dump_json()
    except ValueError:
        raise CampaignError("a path or variable of this job is not valid UTF-8, so it cannot be queued") from None
    return order


def _require_writable(runs_dir: Path) -> None:
    """Now, and not when the job's turn comes in the night."""
    nearest = next(folder for folder in (runs_dir, *runs_dir.parents) if os.path.lexists(folder))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise CampaignError(f"cannot make a run in {runs_dir}: {nearest} is not a writable folder; try --runs-dir")
