"""From an arm's name to something that can be launched on this machine."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from campaign.arms.arm_file import arm_from, read_layers
from campaign.arms.assets import Fetched, fetch_again, fetch_asset
from campaign.arms.bodies import RequestBodies
from campaign.arms.catalog import find_arm, find_corpus, is_shipped, shipped_corpora
from campaign.arms.engine_traps import named_after_its_repository, reads_folder_names, why_espeak_cannot_start
from campaign.arms.frozen import FrozenArm, freeze
from campaign.arms.layers import Keys, Layer, leaves, merged, writer_of
from campaign.arms.model import Arm
from campaign.arms.overrides import override_layers
from campaign.arms.placeholders import expand, placeholders
from campaign.arms.requirements import advice_on_path, find_program, lacking, this_machine, why_it_cannot_start
from campaign.arms.secrets import header_secrets, headers_of, secrets_of
from campaign.arms.voice import reference_files
from campaign.corpora.case_files import require_unchanged
from campaign.corpora.corpus import Case, load_corpus
from campaign.support.errors import BadSetting, CampaignError
from campaign.support.privacy import KnownSecrets, spellings_of
from campaign.support.validation import did_you_mean
from monitors.link import Launch

# Servers that run in campaign's own environment: the extra that each needs, and the modules that it brings.
_EXTRAS = {
    "piper": ("piper", ["piper"]),
    "piper.http_server": ("piper", ["piper", "flask"]),
    "kokoro_onnx_server.py": ("kokoro", ["kokoro_onnx"]),
}

OF_A_LOGIN = ("USER", "LOGNAME", "TMPDIR", "XDG_RUNTIME_DIR")  # a service manager sets its own
DECISIVE_VARIABLES = (  # they choose a server's models, libraries and devices
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)
INHERITED_VARIABLES = (
    *("PATH", "HOME", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *OF_A_LOGIN,
    *DECISIVE_VARIABLES,
)


@dataclass(frozen=True)
class ResolvedArm:
    """An arm with its corpus, and with the variables, paths and assets that it has on this machine."""

    path: Path
    arm: Arm
    cases: list[Case]
    variables: dict[str, str]
    assets: dict[str, Fetched]
    python: str = sys.executable
    inherited: dict[Keys, Path] = field(default_factory=dict)  # the values that a base wrote, and its file
    overrides: dict[str, Any] = field(default_factory=dict)
    label: str | None = None  # a name other than its file's
    case_files: dict[str, Path] = field(default_factory=dict)  # by hash
    reference_files: dict[str, Path] = field(default_factory=dict)  # of voice.reference, by hash
    corpus_read_as: tuple[str, str] | None = None  # its format and its encoding
    timings_only: bool = False  # no trials and no measures of the sound, so such a run is never promotable
    environment: Mapping[str, str] | None = None  # that the server inherits from, in place of ours

    @property
    def name(self) -> str:
        return self.label or os.fsencode(self.path.stem).decode(errors="replace")

    @property
    def runs_in_scratch(self) -> bool:
        """Whether the server starts in a scratch folder, so that it cannot write among the shipped arms."""
        return is_shipped(self.file_of("server", "cwd")) and self.arm.server.cwd == "{arm_dir}"

    def file_of(self, *keys: str) -> Path:
        """The file that wrote this value. A path in it, and its {arm_dir}, start from that file's folder."""
        holders = (keys[:length] for length in range(len(keys), 0, -1))
        return next((self.inherited[holder] for holder in holders if holder in self.inherited), self.path)

    def folder_of(self, *keys: str) -> Path:
        return self.file_of(*keys).parent.absolute()

    def fault(self, place: str, words: str) -> CampaignError:
        """An error that names the dotted key `place`, and the file that wrote it."""
        return CampaignError(f"{self.file_of(*place.split('.'))}: {place}: {self.known_secrets.masked(words)}")

    def prepared(self, *, trust_declared_hashes: bool = False) -> "ResolvedArm":
        """Fetches the assets. A missing program is refused before any download, and one inside an asset after it."""
        self.require_programs()
        resolved = self.with_assets(trust_declared_hashes=trust_declared_hashes)
        resolved.require_programs()
        return resolved

    def with_assets(self, *, trust_declared_hashes: bool = False, offline: bool = False) -> "ResolvedArm":
        """Fetches the assets. Any that were fetched before, and the cases' files, must still be what they were.

        With `offline`, they must be on this machine already.
        """
        require_unchanged(self.case_files | self.reference_files)
        assets = {}
        for name, asset in self.arm.assets.items():
            source = self.file_of("assets", name, "path" if asset.path else "repo")
            try:
                if name in self.assets:
                    assets[name] = fetch_again(asset, source.parent.absolute(), self.assets[name], offline=offline)
                elif not (trust_declared_hashes and asset.sha256):
                    assets[name] = fetch_asset(asset, source.parent.absolute(), offline=offline)
            except CampaignError as error:
                raise CampaignError(f"{source}: assets.{name}: {error}") from None
        return replace(self, assets=assets)

    def frozen(self) -> FrozenArm:
        hashes = {name: asset.sha256 or self.assets[name].sha256 for name, asset in self.arm.assets.items()}
        return freeze(self.name, self.arm, self.cases, hashes, self.overrides, self.reference_files)

    def filled(self, value: Any, port: int | None, *keys: str) -> Any:
        """Fills the placeholders in `value`. `keys` say where in the arm it stands."""
        if isinstance(value, dict) and self.inherited:
            return {key: self.filled(item, port, *keys, key) for key, item in value.items()}
        values = {"python": self.python, "arm_dir": str(self.folder_of(*keys))}
        values |= {f"assets.{name}": str(path) for name, path in self._asset_paths.items()}
        values |= {f"vars.{name}": filling for name, filling in self.variables.items() if filling}
        if port is not None:
            values["port"] = str(port)
        return expand(value, values)

    @cached_property
    def _asset_paths(self) -> dict[str, Path]:
        """Each asset's path, as the server is given it."""
        as_given = named_after_its_repository if reads_folder_names(self.arm) else Path
        return {name: as_given(asset.path) for name, asset in self.assets.items()}

    def bodies(self, port: int | None) -> RequestBodies:
        request = self.arm.request
        shared = self.filled(request.body, port, "request", "body")
        return RequestBodies(shared, request.case_fields, self.case_files, request.send_files_as)

    def launch(self, port: int | None) -> Launch:
        """The server's command, folder and environment. With no port, {port} stays as it is."""
        server, given = self.arm.server, os.environ if self.environment is None else self.environment
        env = {"PYTHONUNBUFFERED": "1"}  # or a killed server takes the end of its log with it
        env |= {name: given[name] for name in (*INHERITED_VARIABLES, *server.pass_env) if name in given}
        cwd = os.path.expanduser(self.filled(server.cwd, port, "server", "cwd"))
        return Launch(
            command=self._command("command", port),
            cwd=str(self.folder_of("server", "cwd") / cwd),
            env=env | self.filled(server.env, port, "server", "env"),
            stop_command=self._command("stop_command", port),
        )

    def _command(self, key: str, port: int | None) -> list[str] | None:
        filled = self.filled(getattr(self.arm.server, key), port, "server", key)
        return [os.path.expanduser(filled[0]), *filled[1:]] if filled else None

    def headers(self) -> dict[str, str]:
        """The arm's headers, with the secret ones from the environment. Raises if a variable is not set."""
        try:
            return headers_of(self.arm.request)
        except BadSetting as error:
            raise self.fault(error.key, str(error)) from None

    def secrets(self) -> tuple[str, ...]:
        """What to mask in the server's output, in every spelling. A declared key is masked however short it is."""
        declared = (spelling for key in header_secrets(self.arm.request) for spelling in spellings_of(key))
        return tuple(sorted({*self.known_secrets.spellings, *declared}))

    @cached_property
    def known_secrets(self) -> KnownSecrets:
        return secrets_of(self.arm, self.variables, self.overrides, self.cases)

    def require_programs(self) -> None:
        """Raises unless the commands can start. What lies inside an asset is checked once that is fetched."""
        if missing := lacking(self.arm.requires, this_machine()):
            advice = "run it on such a host, or try it here with --unset requires"
            raise self.fault("requires", f"this arm needs {missing}; {advice}")
        self._require_variables()
        launch = self.launch(None)
        if "{assets." in launch.cwd:
            return
        if not os.path.isdir(launch.cwd):
            typed = self.filled(self.arm.server.cwd, None, "server", "cwd")
            advice = advice_on_path(typed, self.folder_of("server", "cwd"))
            raise self.fault("server.cwd", f"there is no folder {launch.cwd}; {advice}")
        for place, command in (("server.command", launch.command), ("server.stop_command", launch.stop_command)):
            if command and (why := why_it_cannot_start(command[0], launch)):
                raise self.fault(place, why)
        self._require_its_extra()
        program = launch.command and find_program(launch.command[0], launch)
        if program and (why := why_espeak_cannot_start(self.arm, program)):
            raise self.fault("server.command", why)

    def _require_variables(self) -> None:
        used = {name.removeprefix("vars.") for _, name in placeholders(self.arm) if name.startswith("vars.")}
        for name in sorted(used):
            if not self.variables[name]:
                raise self.fault(f"vars.{name}", f"has no value; pass --var {name}=VALUE or set {_variable_for(name)}")

    def _require_its_extra(self) -> None:
        command = self.arm.server.command or []
        if command[:1] != ["{python}"] or self.python != sys.executable:
            return
        files = {f"{{assets.{name}}}": Path(asset.path).name for name, asset in self.arm.assets.items() if asset.path}
        programs = command[2:3] if command[1:2] == ["-m"] else [files.get(word) for word in command[1:2]]
        for program, (extra, modules) in _EXTRAS.items():
            if program in programs and not all(map(importlib.util.find_spec, modules)):
                raise CampaignError(
                    f"arm {self.name!r} needs the '{extra}' extra; install campaign-runner[{extra}] the way that you "
                    f'installed campaign, as in: pipx install --force ".[{extra}]", uv tool install ".[{extra}]" or '
                    f'pip install ".[{extra}]"'
                )


def resolve_arm(
    reference: str,
    variables: Mapping[str, str],
    overrides: Mapping[str, Any] | None = None,
    *,
    written_in: Path | None = None,
) -> ResolvedArm:
    """Reads the arm and its corpus. Fetches nothing.

    `overrides` go by dotted key, and None removes one. They come from the command line, or the file `written_in`.
    """
    path, overrides = find_arm(reference), dict(overrides or {})
    files = read_layers(path)
    source, folder = (str(written_in), written_in.parent) if written_in else (f"{path} with --set", Path())
    layers = files + override_layers(overrides, source, folder)
    arm = arm_from(layers)
    inherited = _inherited_values(path, files, layers)
    for name in variables.keys() - arm.vars.keys():
        advice = did_you_mean(name, arm.vars) or "declare it under [vars]"
        raise CampaignError(f"{path}: there is no variable {name!r}; {advice}")
    try:
        corpus_path = find_corpus(arm.corpus, inherited.get(("corpus",), path).parent)
    except CampaignError as error:
        raise writer_of(("corpus",), layers).fault(("corpus",), str(error)) from None
    encoding = None if corpus_path in shipped_corpora().values() else arm.corpus_encoding
    corpus = load_corpus(corpus_path, arm.request.kept_of, encoding=encoding)
    return ResolvedArm(
        path=path,
        arm=arm,
        cases=corpus.cases,
        variables=variables_for(arm) | dict(variables),
        assets={},
        inherited=inherited,
        overrides=overrides,
        case_files=corpus.files,
        reference_files=_reference(arm, inherited.get(("voice", "reference"), path).parent, layers),
        corpus_read_as=(corpus.format, corpus.encoding),
    )


def _reference(arm: Arm, folder: Path, layers: list[Layer]) -> dict[str, Path]:
    try:
        return reference_files(folder / os.path.expanduser(arm.voice.reference)) if arm.voice.reference else {}
    except CampaignError as error:
        raise writer_of(("voice", "reference"), layers).fault(("voice", "reference"), str(error)) from None


def _inherited_values(path: Path, files: list[Layer], layers: list[Layer]) -> dict[Keys, Path]:
    """The keys that a base of the arm at `path` wrote, each with that file."""
    writers = {keys: writer_of(keys, layers) for keys in leaves(merged(layers))}
    # With no cwd, a server starts beside the file that wrote its command, whose relative paths then hold.
    writers.setdefault(("server", "cwd"), writer_of(("server", "command"), files))
    return {keys: layer.path.absolute() for keys, layer in writers.items() if layer.path and layer.path != path}


def variables_for(arm: Arm) -> dict[str, str]:
    """The arm's variables as this host has them: from the environment, or else their defaults."""
    return {name: os.environ.get(_variable_for(name)) or default for name, default in arm.vars.items()}


def _variable_for(name: str) -> str:
    return f"CAMPAIGN_VAR_{name.upper().replace('-', '_')}"
