"""Reading an arm file, and those that it extends. A fault is reported once, with its file, line and key."""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from campaign.arms.catalog import find_base, shipped_corpora
from campaign.arms.layers import Layer, Place, leaves, merged, split_key, writer_of
from campaign.arms.model import Arm, table_at, tables_in
from campaign.arms.placeholders import placeholders
from campaign.support.errors import CampaignError
from campaign.support.files import read_text
from campaign.support.validation import did_you_mean, dotted, first_fault, nested_too_deeply, typing_slip
from monitors.sizes import MIB

LONGEST_CHAIN = 16
_NOT_INHERITED = ("description", "parent_run")  # they are true only of the file that says them
_ENDLESS_KEY = re.compile(r"""(?:\. *+[\w"'-]++ *+){200}""")  # tomllib's time and memory grow with its square
_HINTS_FOR_BAD_TOML = {
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"=\s*(null|None|nil)\b": "TOML has no null, so leave the key out",
    r"=\s*\{[^}]*$|,\s*\}": "a table in braces stays on one line, with no comma at its end; or give it a [heading]",
    r"""(^|[{,])\s*["']?[\w-]+["']?\s*:""": "write key = value, with no colon",
    r"=\s*[0-9]+,[0-9]+\s*(#|$)": "write a number with a decimal point and no comma, like 1.5",
    r"""=\s*([^\s"'\[{]*|[0-9.]+\s+)[A-Za-z%/]""": 'text, and a size with its unit, go in quotes, like "512MiB"',
    r'"[^"]*\\[^"]*"': "put a text that holds a backslash in single quotes",
}


def read_arm(path: Path) -> Arm:
    return arm_from(read_layers(path))


def read_layers(path: Path) -> list[Layer]:
    """Reads an arm file and those that it extends: the furthest base first, and this file last."""
    layers: list[Layer] = []
    while True:
        layer = _read_layer(path)
        layers.insert(0, layer)
        if (reference := layer.fields.pop("extend", None)) is None:
            return layers
        if not isinstance(reference, str) or not reference.strip() or "\0" in reference:
            raise layer.fault(("extend",), 'should name one arm, like "piper-john" or "base.toml"')
        try:
            path = find_base(reference.strip(), path)
        except CampaignError as error:
            raise layer.fault(("extend",), str(error)) from None
        if any(os.path.samefile(path, earlier.source) for earlier in layers):
            circle = " extends ".join([*(Path(one.source).name for one in reversed(layers)), path.name])
            raise layer.fault(("extend",), f"this goes round in a circle ({circle}); remove one extend")
        if len(layers) == LONGEST_CHAIN:
            raise layer.fault(("extend",), f"an arm is made of at most {LONGEST_CHAIN} files; extend a nearer one")


def read_toml(path: Path) -> Layer:
    """Reads any TOML file that a user wrote. The result's `fault` names a line of it."""
    text = read_text(path, limit_bytes=MIB)
    return Layer(str(path), _parse(path, text), path=path, text=text)


def _read_layer(path: Path) -> Layer:
    layer = read_toml(path)
    fields = layer.fields
    if isinstance(version := fields.get("format_version"), int) and version > 1:
        raise layer.fault(("format_version",), f"{version} is newer than this release knows; upgrade campaign")
    for key, value in fields.items():
        if words := nested_too_deeply(value, spare=8):  # the model names the exact place, up to here
            raise layer.fault((key,), words)
    unset = fields.pop("unset", [])
    if unset and "extend" not in fields:
        raise layer.fault(("unset",), "goes with extend")
    try:
        layer.unset.extend(split_key(str(key)) for key in (unset if isinstance(unset, list) else [unset]))
    except ValueError as error:
        raise layer.fault(("unset",), str(error)) from None
    return layer


def arm_from(layers: Sequence[Layer]) -> Arm:
    """Merges the layers and validates the arm. A fault names the layer that wrote the key."""
    fields = merged(layers)
    files = [layer for layer in layers if layer.path]
    for key in _NOT_INHERITED:
        if writer_of((key,), layers) in files[:-1]:
            fields.pop(key, None)
    if _replaces_its_corpus(layers):
        fields.pop("corpus_encoding", None)
    try:
        arm = Arm.model_validate(fields)
    except ValidationError as error:
        unknown = [fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden"]
        place, words = (unknown[0], _unknown_key(unknown[0])) if unknown else first_fault(error)
        place = tuple(step for step in place if step != "[key]")
        raise writer_of(place, layers).fault(place, words) from None
    _require_declared_placeholders(arm, layers)
    return arm.model_copy(update={"description": _description(arm, layers)})


def _require_declared_placeholders(arm: Arm, layers: Sequence[Layer]) -> None:
    declared = [f"assets.{name}" for name in arm.assets] + [f"vars.{name}" for name in arm.vars]
    for place, name in placeholders(arm):
        if "." in name and name not in declared:
            section, key = name.split(".")
            fix = f"add [assets.{key}]" if section == "assets" else f"add {key} under [vars]"
            words = f"{{{name}}} is not declared; {did_you_mean(name, declared) or fix}"
            users = [layer for layer in layers if f"{{{name}}}" in repr(layer.fields)]
            raise writer_of(place, users).fault(place, words)


def _replaces_its_corpus(layers: Sequence[Layer]) -> bool:
    """Whether `corpus_encoding` was written for one corpus, and a later file or an override names another."""
    sources = list(dict.fromkeys(layer.source for layer in layers))
    stated_at = sources.index(writer_of(("corpus_encoding",), layers).source)
    naming = [layer for layer in layers if "corpus" in layer.fields]
    before = [layer for layer in naming if sources.index(layer.source) <= stated_at]
    if not before or str(before[-1].fields["corpus"]) in shipped_corpora():
        return False  # it waits for a corpus to be named
    return _corpus_file(before[-1], layers) != _corpus_file(naming[-1], layers)


def _corpus_file(layer: Layer, layers: Sequence[Layer]) -> str:
    """The real path of the corpus that a layer names. An override's path is relative to the arm."""
    writer = layer.path or [each.path for each in layers if each.path][-1]
    return os.path.realpath(writer.parent / os.path.expanduser(str(layer.fields["corpus"]).replace("\0", "")))


def _description(arm: Arm, layers: Sequence[Layer]) -> str | None:
    """What its author said, with whatever has been changed since."""
    own = max(number for number, layer in enumerate(layers) if layer.path)
    if any("description" in layer.fields for layer in layers[own + 1 :]):
        return arm.description
    words, since = arm.description, own + 1
    if words is None and own:
        words, since = Path(layers[own - 1].source).stem, own
    changed = [keys for layer in layers[since:] for keys in (*layer.unset, *leaves(layer.fields))]
    names = dict.fromkeys(dotted(keys[:3]) for keys in changed if keys[0] not in (*_NOT_INHERITED, "format_version"))
    return f"{words}, with {', '.join(names)} changed" if words and names else words


def _parse(path: Path, text: str) -> dict[str, Any]:
    if found := _ENDLESS_KEY.search(text):
        raise CampaignError(f"{path}, line {text.count(chr(10), 0, found.start()) + 1}: the key is nested too deeply")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise CampaignError(f"{path}: the file is nested too deeply") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        hints = (words for slip, words in _HINTS_FOR_BAD_TOML.items() if re.search(slip, line[:2000]))
        hint = typing_slip(line) or next(hints, None)
        raise CampaignError(f"{path}: not valid TOML: {error}" + (f"; {hint}" if hint else "")) from None


def _unknown_key(place: Place) -> str:
    """Says that a key is unknown, and where it belongs or what was probably meant."""
    key, table = str(place[-1]), table_at(place[:-1])
    if key in Arm.model_fields:
        return "unknown key here; it belongs at the top of the file, before the first [table]"
    if homes := [name for name, other in tables_in(Arm).items() if key in other.model_fields]:
        return f"unknown key here; it belongs under [{homes[0].replace('assets', 'assets.NAME')}]"
    advice = did_you_mean(key, table.model_fields, cutoff=0.65)
    if not advice and place[:-1] in ((), ("request",)):
        advice = f"a field for the server is request.body.{key}; else use {', '.join(table.model_fields)}"
    return f"unknown key; {advice or 'use ' + ', '.join(table.model_fields)}"
