"""Reading a sweep file. A fault is reported once, with its file, line and key."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from campaign.arms.arm_file import read_toml
from campaign.arms.catalog import SHIPPED, find_base
from campaign.arms.fields import Table, Text
from campaign.arms.layers import Keys, Layer, join_key, split_key
from campaign.studies.setting_text import shown
from campaign.support.errors import CampaignError
from campaign.support.validation import did_you_mean, first_fault, nested_too_deeply

MOST_CELLS = 2000
BASE = ("base",)
_ONE_CORPUS = "a sweep ends in one comparison, which needs one corpus; put it under [set], or write a sweep for each"

Label = Annotated[str, Field(min_length=1, max_length=200)]


class Placement(Table):
    when: dict[str, Any] = Field(min_length=1, description="Values of the matrix that a cell must have.")
    label: Label = Field(description="The label of the workers that get such cells.")


class Fleet(Table):
    label: Label | None = Field(
        None,
        description="For cells that no rule places. A label is the name of a Dask resource. Default: any free host.",
    )
    every_kind: bool = Field(False, description="Run each cell on every kind of host that has its label.")
    place: list[Placement] = Field([], description="Rules that place cells. The first that matches applies.")


class SweepFields(Table):
    format_version: Literal[1] = Field(1, description="The version of this format.")
    description: str | None = Field(None, description="What the sweep is for.")
    base: Annotated[list[Text], Field(min_length=1), BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = (
        Field(description="The arm to vary, or a list of arms. A path is relative to this file.")
    )
    repeats: int = Field(1, ge=1, description="Runs of each combination.")
    set: dict[str, Any] = Field({}, description="Keys of the arm, with their value in every cell.")
    matrix: dict[str, Any] = Field(
        {},
        description=(
            "Keys of the arm, each with a list of values. Every combination runs. A table in a list "
            "replaces the arm's table whole."
        ),
    )
    fleet: Fleet = Field(Fleet(), description="Which hosts get which cells, with `--cluster`.")


@dataclass(frozen=True)
class Sweep:
    """A sweep file, read and checked."""

    path: Path
    layer: Layer
    bases: dict[str, Path]
    repeats: int
    fixed: dict[Keys, Any]
    axes: dict[Keys, list[Any]]  # the base arms first
    fleet: Fleet
    placements: list[tuple[dict[Keys, Any], str]]

    @property
    def name(self) -> str:
        return os.fsencode(self.path.stem).decode(errors="replace")

    @property
    def varied_variables(self) -> set[str]:
        """The arm's variables that the matrix sets. The environment, of any host, has no say in them."""
        tables = (table for table in self.axes.get(("vars",), ()) if isinstance(table, dict))
        return {keys[1] for keys in self.axes if keys[0] == "vars" and keys[1:]}.union(*tables)

    def label_for(self, values: dict[Keys, Any]) -> str | None:
        """The label that a host needs for this point of the matrix."""
        matching = (label for when, label in self.placements if all(_same(values[k], v) for k, v in when.items()))
        return next(matching, self.fleet.label)


def find_sweep(reference: str) -> Path:
    if reference.lower().endswith(".toml") or "/" in reference:
        return Path(os.path.expanduser(reference))
    folders = (SHIPPED / "sweeps", Path("configs/sweeps"))
    known = {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}
    if reference not in known:
        advice = did_you_mean(reference, [*known, *(path.name for path in Path().glob("*.toml"))])
        raise CampaignError(
            f"no sweep is named {reference!r}; {advice or 'give a path to a .toml, or one of: ' + ', '.join(known)}"
        )
    return known[reference]


def read_sweep(path: Path) -> Sweep:
    layer = read_toml(path)
    fields = _validated(layer)
    axes: dict[Keys, list[Any]] = {BASE: fields.base}
    for keys, values in _flattened(layer, ("matrix",), fields.matrix).items():
        axes[keys] = _axis(layer, keys, values)
    fixed = _flattened(layer, ("set",), fields.set)
    _refuse_overlaps(layer, list(axes)[1:], fixed)
    _refuse_too_many_cells(layer, axes, fields)
    _refuse_repeated_values(layer, axes)
    try:
        bases = {reference: find_base(reference.strip(), path) for reference in fields.base}
    except CampaignError as error:
        raise layer.fault(BASE, str(error)) from None
    placements = [(_condition(layer, rule, axes), rule.label) for rule in fields.fleet.place]
    return Sweep(path, layer, bases, fields.repeats, fixed, axes, fields.fleet, placements)


def _validated(layer: Layer) -> SweepFields:
    if isinstance(version := layer.fields.get("format_version"), int) and version > 1:
        raise layer.fault(("format_version",), f"{version} is newer than this release knows; upgrade campaign")
    if "base" not in layer.fields and layer.fields.keys() & {"server", "extend"}:
        raise layer.fault((), 'this is an arm, not a sweep; name it in a sweep file, as base = "FILE.toml"')
    for key, value in layer.fields.items():
        if words := nested_too_deeply(value, spare=8):
            raise layer.fault((key,), words)
        if isinstance(value, dict) and (stray := sorted(value.keys() & {"base", "repeats"})):
            raise layer.fault((key, stray[0]), "it belongs at the top of the file, before the first [table]")
    try:
        return SweepFields.model_validate(layer.fields)
    except ValidationError as error:
        for place in (fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"):
            tables: dict[int, type[Table]] = {1: SweepFields, 2: Fleet}  # by depth
            known = tables.get(len(place), Placement).model_fields
            advice = did_you_mean(str(place[-1]), known) or f"use {', '.join(known)}"
            raise layer.fault(place, f"unknown key; {advice}") from None
        raise layer.fault(*first_fault(error)) from None


def _flattened(layer: Layer, place: Keys, table: dict[str, Any]) -> dict[Keys, Any]:
    """A table's values by their full keys.

    `a.b = 1`, `"a.b" = 1` and `b = 1` under [....a] are one key. A quoted key's table is a value, set whole.
    """

    def entries(above: Keys, inner: dict[str, Any]) -> Iterator[tuple[Keys, Any]]:
        for key, value in inner.items():
            try:
                keys = (*above, key) if above else split_key(key)
            except ValueError as error:
                raise layer.fault((*place, key), str(error)) from None
            if isinstance(value, dict) and value and (above or len(keys) == 1):
                yield from entries(keys, value)
            else:
                yield keys, value

    found: dict[Keys, Any] = {}
    for keys, value in entries((), table):
        if keys in found:
            raise layer.fault((*place, *keys), "is given twice; remove one")
        found[keys] = value
    return found


def _axis(layer: Layer, keys: Keys, values: Any) -> list[Any]:
    if keys[0] == "corpus":
        raise layer.fault(("matrix", *keys), _ONE_CORPUS)
    if not isinstance(values, list) or not values:
        raise layer.fault(("matrix", *keys), "should list the values to try, like [1024, 512]; one value goes in [set]")
    return values


def _refuse_too_many_cells(layer: Layer, axes: dict[Keys, list[Any]], fields: SweepFields) -> None:
    count = math.prod(map(len, axes.values())) * fields.repeats
    if count > MOST_CELLS:
        size = f"{count:,} cells" if count < 10**12 else "too many cells"
        culprit = "repeats" if fields.repeats > MOST_CELLS or not fields.matrix else "matrix"
        raise layer.fault((culprit,), f"this makes {size}, over the limit of {MOST_CELLS:,}; split the sweep")


def _refuse_repeated_values(layer: Layer, axes: dict[Keys, list[Any]]) -> None:
    for keys, values in axes.items():
        for number, value in enumerate(values):
            if any(_same(value, earlier) for earlier in values[:number]):
                words = f"{shown(value)} is listed twice; remove one, and use repeats to run it again"
                raise layer.fault(BASE if keys == BASE else ("matrix", *keys), words)


def _refuse_overlaps(layer: Layer, axes: list[Keys], fixed: dict[Keys, Any]) -> None:
    """Refuse a key that is an axis, or lies inside one, and is given again."""
    known = set(axes)
    for table, entries in (("matrix", axes), ("set", list(fixed))):
        for keys in entries:
            longest = len(keys) if table == "set" else len(keys) - 1  # an axis does not overlap itself
            for holder in (keys[:length] for length in range(1, longest + 1)):
                if holder in known:
                    raise layer.fault((table, *keys), f"[matrix] already varies {join_key(holder)}; remove one")


def _condition(layer: Layer, rule: Placement, axes: dict[Keys, list[Any]]) -> dict[Keys, Any]:
    """The values that a placement rule matches, each of which some cell must have."""
    place = ("fleet", "place", "when")
    when = _flattened(layer, place, rule.when)
    for keys, value in when.items():
        if keys not in axes:
            raise layer.fault((*place, *keys), f"is not varied here; use {', '.join(map(join_key, axes))}")
        if not any(_same(value, other) for other in axes[keys]):
            raise layer.fault((*place, *keys), f"no cell has {shown(value)}; use {', '.join(map(shown, axes[keys]))}")
    return when


def _same(one: Any, other: Any) -> bool:
    """Whether two values are equal, where `true` is not 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
