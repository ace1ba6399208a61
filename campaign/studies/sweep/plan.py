"""From a sweep file to its cells, in the order in which they run."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from campaign.arms.assets import Fetched
from campaign.arms.layers import Keys, join_key
from campaign.arms.placeholders import placeholders
from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.arms.secrets import hashable_variables, masked_value
from campaign.corpora.corpus import Case
from campaign.studies.setting_text import word_for
from campaign.studies.sweep.sweep_file import BASE, Sweep
from campaign.supervisor.arm_origins import origin_of
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of_content
from campaign.support.validation import did_you_mean, dotted

CellKey = tuple[str, str, int, str | None]  # the arm's hash, its variables' hash, the repeat and the kind of host


@dataclass(frozen=True, eq=False)
class MatrixPoint:
    """One combination of the matrix's values, and the arm that it gives."""

    values: dict[Keys, Any]  # as they are shown, without secrets
    resolved: ResolvedArm
    sha256: str
    variables_sha256: str  # variables are outside the hash, and still change what runs
    label: str | None

    @property
    def name(self) -> str:
        return self.resolved.name


class Cell(NamedTuple):
    """One run that a sweep wants: a point of the matrix, and a repeat of it."""

    configuration: MatrixPoint
    repeat: int
    kind: str | None = None  # of host, where a fleet sends the cell to every kind

    @property
    def key(self) -> CellKey:
        return self.configuration.sha256, self.configuration.variables_sha256, self.repeat, self.kind

    def __str__(self) -> str:
        return f"{self.configuration.name}, repeat {self.repeat}" + (f", for {self.kind}" if self.kind else "")


def interleaved(configurations: Sequence[MatrixPoint], repeats: int) -> list[Cell]:
    """Order the cells as A B C, then C B A, so that a steady drift of the host favours none."""
    return [
        Cell(configuration, repeat)
        for repeat in range(1, repeats + 1)
        for configuration in (configurations if repeat % 2 else reversed(configurations))
    ]


def place_cells(sweep: Sweep, cells: Sequence[Cell], kinds: Mapping[str, Collection[str]]) -> list[Cell]:
    """Repeat each cell for every kind of host that suits it, if the sweep asks for that.

    `kinds` gives each kind's labels. A cell that no kind can take stays as it is, and is reported as not run.
    """
    if not sweep.fleet.every_kind:
        return list(cells)
    spread = []
    for cell in cells:
        label = cell.configuration.label
        suited = [cell._replace(kind=kind) for kind in sorted(kinds) if label is None or label in kinds[kind]]
        spread += suited or [cell]
    return spread


def plan(sweep: Sweep, variables: Mapping[str, str], overrides: dict[str, Any], *, fetch: bool) -> list[MatrixPoint]:
    """Resolve and hash the arm for each point of the matrix.

    Every arm is read before any asset is fetched. Without `fetch`, an asset that declares its hashes is left.
    """
    for key in overrides.keys() & set(map(join_key, sweep.axes)):
        raise CampaignError(f"--set {key}: {sweep.path} varies it; change the matrix")
    for name in variables.keys() & sweep.varied_variables:
        raise CampaignError(f"--var {name}: {sweep.path} varies it; change the matrix")
    points = [dict(zip(sweep.axes, values, strict=True)) for values in itertools.product(*sweep.axes.values())]
    arms = _resolve_arms(sweep, points, variables, overrides)
    assets = _AssetCache(fetch)
    names_by_what_runs: dict[tuple[str, ...], str] = {}
    configurations = []
    shown = [_without_secrets(values, arm) for values, arm in zip(points, arms, strict=True)]
    for values, public, name, arm in zip(points, shown, _names(sweep, shown), arms, strict=True):
        arm = replace(assets.filled_in(arm), label=name)
        sha256 = arm.frozen().resolved_tts_configuration_sha256
        what_runs = (sha256, *_variables_in_use(arm))
        if twin := names_by_what_runs.get(what_runs):
            words = f"{twin} and {name} are the same configuration; remove one, or use repeats"
            raise sweep.layer.fault(("matrix",) if len(sweep.axes) > 1 else BASE, words)
        names_by_what_runs[what_runs] = name
        variables_sha256 = sha256_of_content(hashable_variables(arm.arm, arm.variables, arm.known_secrets))
        configurations.append(MatrixPoint(public, arm, sha256, variables_sha256, sweep.label_for(values)))
    return configurations


def _variables_in_use(resolved: ResolvedArm) -> list[str]:
    used = {name for _, name in placeholders(resolved.arm)}
    return [value for name, value in sorted(resolved.variables.items()) if f"vars.{name}" in used]


def _without_secrets(values: dict[Keys, Any], arm: ResolvedArm) -> dict[Keys, Any]:
    return {
        keys: each if keys == BASE else masked_value(keys, each, arm.known_secrets) for keys, each in values.items()
    }


def _resolve_arms(
    sweep: Sweep, points: list[dict[Keys, Any]], variables: Mapping[str, str], overrides: dict[str, Any]
) -> list[ResolvedArm]:
    bases = {name: resolve_arm(str(path.absolute()), {}, overrides) for name, path in sweep.bases.items()}
    declared = {name for base in bases.values() for name in base.arm.vars}
    declared |= {keys[1] for keys in sweep.fixed if keys[0] == "vars" and len(keys) > 1}
    for name in variables.keys() - declared:
        advice = did_you_mean(name, declared) or "declare it under [vars] in the arm"
        raise CampaignError(f"{sweep.path}: no base arm has a variable {name!r}; {advice}")
    arms: list[ResolvedArm] = []
    cases: list[Case] = []
    for values in points:
        base = bases[values[BASE]]
        fixed = {join_key(keys): value for keys, value in sweep.fixed.items() if join_key(keys) not in overrides}
        varied = {join_key(keys): value for keys, value in values.items() if keys != BASE}
        try:
            arm = resolve_arm(str(base.path), {}, fixed | origin_of(base).overrides | varied, written_in=sweep.path)
        except CampaignError as error:
            raise _with_its_line(sweep, error) from None
        cases = cases or arm.cases  # one list for all, to save memory
        if cases != arm.cases:
            words = "these arms speak different corpora, and could not be compared; name one corpus under [set]"
            raise sweep.layer.fault(BASE, words)
        own = {name: value for name, value in variables.items() if name in arm.variables}
        own |= {name: value for name, value in arm.arm.vars.items() if name in sweep.varied_variables}
        as_typed = fixed | overrides | varied  # a run publishes these, so no path in them is made absolute
        arms.append(replace(arm, cases=cases, variables=arm.variables | own, overrides=as_typed))
    return arms


def _with_its_line(sweep: Sweep, error: CampaignError) -> CampaignError:
    """An arm's error, at the line of the sweep file that set the key, if one did."""
    place, _, words = str(error).removeprefix(f"{sweep.path}: ").partition(": ")
    for table, entries in (("matrix", sweep.axes), ("set", sweep.fixed)):
        for keys in entries:
            key = dotted(keys)
            if place == key:
                return sweep.layer.fault((table, *keys), words)
            if key.startswith(f"{place}.") or place.startswith((f"{key}.", f"{key}[")):  # one is inside the other
                return sweep.layer.fault((table, *keys), f"{place}: {words}")
    return error


class _AssetCache:
    """Hashes each model once, however many cells use it."""

    def __init__(self, fetch: bool) -> None:
        self._fetch = fetch
        self._known: dict[tuple[str, str], Fetched | None] = {}

    def filled_in(self, resolved: ResolvedArm) -> ResolvedArm:
        assets = {}
        for name, asset in resolved.arm.assets.items():
            folder = str(resolved.folder_of("assets", name, "path")) if asset.path else ""
            identity = asset.model_dump_json(), folder
            if identity not in self._known:
                alone = replace(resolved, arm=resolved.arm.model_copy(update={"assets": {name: asset}}))
                self._known[identity] = alone.with_assets(trust_declared_hashes=not self._fetch).assets.get(name)
            if fetched := self._known[identity]:
                assets[name] = fetched
        return replace(resolved, assets=assets)


def _names(sweep: Sweep, points: list[dict[Keys, Any]]) -> list[str]:
    """Name each point, like `fish-max_tokens-512`. With several axes their keys are left out, to keep it short."""
    varied = {keys: values for keys, values in sweep.axes.items() if keys != BASE and len(values) > 1}

    def name(values: dict[Keys, Any]) -> str:
        words = [word_for(_environment_of(values[keys])) for keys in varied]
        if len(varied) == 1:
            (keys,) = varied
            is_asset = keys[0] == "assets" and len(keys) > 1
            words.insert(0, word_for(keys[1] if is_asset else keys[-1]))
        return "-".join([sweep.bases[values[BASE]].stem, *words])

    names = list(map(name, points))
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}-{number}" for number, name in enumerate(names, 1)]


def _environment_of(value: Any) -> Any:
    """For a program like /srv/new/.venv/bin/python, the folder whose name tells it from another."""
    return re.sub(r"(?<=[^/])(/\.?venv)?/bin/python3?$", "", value) if isinstance(value, str) else value
