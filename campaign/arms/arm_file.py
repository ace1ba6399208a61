"""Reading an arm file. A fault is reported once, with its file, line and key."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from campaign.arms.fields import Table
from campaign.arms.model import Arm
from campaign.arms.placeholders import placeholders
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from campaign.support.validation import dotted, first_fault, typing_slip
from monitors.sizes import MIB

Place = tuple[str | int, ...]


def tables_in(table: type[Table]) -> dict[str, type[Table]]:
    """By key, whether the key holds one table, a list of them or a table of them."""
    return {
        key: kind
        for key, field in table.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if isinstance(kind, type) and issubclass(kind, Table)
    }


def read_arm(path: Path) -> Arm:
    text = read_text(path, limit_bytes=MIB)
    fields = _parse(path, text)
    if isinstance(version := fields.get("format_version"), int) and version > 1:
        raise _fault(path, text, ("format_version",), f"{version} is newer than this release knows; upgrade campaign")
    try:
        arm = Arm.model_validate(fields)
    except ValidationError as error:
        unknown = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        place, words = (unknown[0], _unknown_key(unknown[0])) if unknown else first_fault(error)
        raise _fault(path, text, tuple(step for step in place if step != "[key]"), words) from None
    declared = [f"assets.{name}" for name in arm.assets] + [f"vars.{name}" for name in arm.vars]
    for place, name in placeholders(arm):
        if "." in name and name not in declared:
            section, key = name.split(".")
            fix = f"add [assets.{key}]" if section == "assets" else f"add {key} under [vars]"
            raise _fault(path, text, place, f"{{{name}}} is not declared; {did_you_mean(name, declared) or fix}")
    return arm


def did_you_mean(typed: str, choices: Iterable[str], *, cutoff: float = 0.6) -> str | None:
    nearest = difflib.get_close_matches(typed.lower(), list(choices), n=1, cutoff=cutoff)
    return f"did you mean {nearest[0]!r}?" if nearest else None


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise CampaignError(f"{path}: the file is nested too deeply") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        is_unquoted = re.search(r"=\s*[^\s\"'\[{]*[A-Za-z%/]", line)
        hint = typing_slip(line) or (is_unquoted and 'text, and a size with its unit, go in quotes, like "512MiB"')
        raise CampaignError(f"{path}: not valid TOML: {error}" + (f"; {hint}" if hint else "")) from None


def _unknown_key(place: Place) -> str:
    key = str(place[-1])
    table: type[Table] = Arm
    for step in place[:-1]:
        table = tables_in(table).get(str(step), table)
    if key in Arm.model_fields:
        return "unknown key here; it belongs at the top of the file, before the first [table]"
    if homes := [name for name, other in tables_in(Arm).items() if key in other.model_fields]:
        return f"unknown key here; it belongs under [{homes[0].replace('assets', 'assets.NAME')}]"
    return (
        f"unknown key; {did_you_mean(key, table.model_fields, cutoff=0.65) or 'use ' + ', '.join(table.model_fields)}"
    )


def _fault(path: Path, text: str, place: Place, words: str) -> CampaignError:
    found_at = None
    for step in place:  # tomllib keeps no positions, so follow the keys down the text
        key = re.compile(rf"""^(?:[^#\n]*?[\s\[{{,."'])?({re.escape(str(step))})["']?[ \t]*[=.\]]""", re.MULTILINE)
        if isinstance(step, str) and (found := key.search(text, text.rfind("\n", 0, found_at or 0) + 1)):
            found_at = found.start(1)
    line = "" if found_at is None else f", line {text.count(chr(10), 0, found_at) + 1}"
    return CampaignError(f"{path}{line}: {dotted(place)}: {words}")
