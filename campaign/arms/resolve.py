"""From an arm's name to something that can be launched on this machine."""

import html
import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from campaign.arms.arm_file import did_you_mean, read_arm
from campaign.arms.assets import Fetched, fetch_again, fetch_asset
from campaign.arms.catalog import find_arm, find_corpus, is_shipped
from campaign.arms.corpus import Case, read_corpus
from campaign.arms.frozen import FrozenArm, freeze
from campaign.arms.model import Arm
from campaign.arms.placeholders import expand, placeholders
from campaign.support.errors import CampaignError
from monitors.link import Launch

INHERITED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "HF_HOME", "HF_HUB_CACHE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"),
)
SHORTEST_SECRET = 6  # masking a passed "1" or "cuda" would garble the log and hide nothing


@dataclass(frozen=True)
class ResolvedArm:
    path: Path
    arm: Arm
    cases: list[Case]
    variables: dict[str, str]
    assets: dict[str, Fetched]
    python: str = sys.executable

    @property
    def name(self) -> str:
        return os.fsencode(self.path.stem).decode(errors="replace")

    @property
    def runs_in_scratch(self) -> bool:
        return is_shipped(self.path) and self.arm.server.cwd == "{arm_dir}"

    def fault(self, place: str, words: str) -> CampaignError:
        return CampaignError(f"{self.path}: {place}: {words}")

    def with_assets(self, *, trust_declared_hashes: bool = False) -> "ResolvedArm":
        """Assets that were fetched before must still be what they were."""
        assets = {}
        for name, asset in self.arm.assets.items():
            try:
                if name in self.assets:
                    assets[name] = fetch_again(asset, self.path.parent.absolute(), self.assets[name])
                elif not (trust_declared_hashes and asset.sha256):
                    assets[name] = fetch_asset(asset, self.path.parent.absolute())
            except CampaignError as error:
                raise self.fault(f"assets.{name}", str(error)) from None
        return replace(self, assets=assets)

    def frozen(self) -> FrozenArm:
        hashes = {name: asset.sha256 or self.assets[name].sha256 for name, asset in self.arm.assets.items()}
        return freeze(self.name, self.arm, self.cases, hashes)

    def filled(self, value: Any, port: int | None) -> Any:
        values = {"python": self.python, "arm_dir": str(self.path.parent.absolute())}
        values |= {f"assets.{name}": str(asset.path) for name, asset in self.assets.items()}
        values |= {f"vars.{name}": filling for name, filling in self.variables.items() if filling}
        return expand(value, values | ({} if port is None else {"port": str(port)}))

    def body_for(self, case: Case, port: int | None) -> dict[str, Any]:
        """Every field of this case's request, apart from its text."""
        body: dict[str, Any] = self.filled(self.arm.request.body, port)
        return body

    def launch(self, port: int | None) -> Launch:
        server = self.arm.server
        env = {"PYTHONUNBUFFERED": "1"}  # or a killed server takes the end of its log with it
        env |= {name: os.environ[name] for name in (*INHERITED_VARIABLES, *server.pass_env) if name in os.environ}
        return Launch(
            command=self._command(server.command, port),
            cwd=str(self.path.parent.absolute() / os.path.expanduser(self.filled(server.cwd, port))),
            env=env | self.filled(server.env, port),
            stop_command=self._command(server.stop_command, port),
        )

    def _command(self, words: list[str] | None, port: int | None) -> list[str] | None:
        filled = self.filled(words, port)
        return [os.path.expanduser(filled[0]), *filled[1:]] if filled else None

    def api_key(self) -> str | None:
        name = self.arm.request.api_key_env
        if name is None:
            return None
        if not (key := os.environ.get(name, "").strip()):
            shown = name if name.isupper() else "that it names"  # it may be the key itself, typed in the wrong place
            raise self.fault("request.api_key_env", f"the variable {shown} is not set; export it")
        if not re.fullmatch(r"[ -~]+", key):
            raise self.fault("request.api_key_env", f"the value of {name} holds a character that no header can carry")
        return key

    def secrets(self) -> tuple[str, ...]:
        """In every spelling that a server is likely to give them back in."""
        passed = [os.environ.get(name, "").strip() for name in self.arm.server.pass_env]
        passed += [line.strip() for value in passed for line in value.splitlines()]
        values = filter(None, (self.api_key(), *(value for value in passed if len(value) >= SHORTEST_SECRET)))
        return tuple(sorted({spelling for value in values for spelling in _spellings(value)}))

    def require_programs(self) -> None:
        """Raises unless the commands can start. What lies inside an asset is checked once that is fetched."""
        for name in {name.removeprefix("vars.") for _, name in placeholders(self.arm) if name.startswith("vars.")}:
            if not self.variables[name]:
                raise self.fault(f"vars.{name}", f"has no value; pass --var {name}=VALUE or set {_variable_for(name)}")
        launch = self.launch(None)
        if "{assets." in launch.cwd:
            return
        if not os.path.isdir(launch.cwd):
            raise self.fault("server.cwd", f"there is no folder {launch.cwd}")
        for place, command in (("server.command", launch.command), ("server.stop_command", launch.stop_command)):
            if (
                command
                and "{assets." not in command[0] + launch.env.get("PATH", "")
                and not find_program(command[0], launch)
            ):
                fix = (
                    "write each word as an item of the list" if " " in command[0] else "install it or correct the path"
                )
                raise self.fault(place, f"the program {command[0]!r} was not found, or is not executable; {fix}")
        runs_our_piper = (self.arm.server.command or [])[:3] == ["{python}", "-m", "piper.http_server"]
        if (
            runs_our_piper
            and self.python == sys.executable
            and not all(importlib.util.find_spec(module) for module in ("piper", "flask"))
        ):
            raise CampaignError(
                f"arm {self.name!r} needs the 'piper' extra; install campaign-runner[piper] the way that you installed "
                'campaign, as in: pipx install --force ".[piper]", uv tool install ".[piper]" or pip install ".[piper]"'
            )


def _spellings(secret: str) -> set[str]:
    raw, escaped = os.fsencode(secret), {json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)}
    others = {
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        html.escape(secret),
    }
    return {secret, *escaped, *(text.replace("/", "\\/") for text in escaped), *others}


def find_program(program: str, launch: Launch) -> str | None:
    """Where the launch will find it: relative to the server's folder, or on the server's PATH."""
    folders = (os.path.join(launch.cwd, folder) for folder in os.get_exec_path(launch.env))
    return shutil.which(os.path.join(launch.cwd, program) if "/" in program else program, path=os.pathsep.join(folders))


def resolve_arm(reference: str, variables: Mapping[str, str]) -> ResolvedArm:
    """Reads the arm and its corpus. Fetches nothing."""
    path = find_arm(reference)
    arm = read_arm(path)
    for name in variables.keys() - arm.vars.keys():
        advice = did_you_mean(name, arm.vars) or "declare it under [vars]"
        raise CampaignError(f"{path}: there is no variable {name!r}; {advice}")
    values = {name: os.environ.get(_variable_for(name)) or default for name, default in arm.vars.items()}
    return ResolvedArm(path, arm, read_corpus(find_corpus(arm.corpus, path)), values | dict(variables), {})


def _variable_for(name: str) -> str:
    return f"CAMPAIGN_VAR_{name.upper().replace('-', '_')}"
