"""The paths that an arm points at, found in its command, environment, variables, bodies and assets.

A script leads on to the modules that it imports, and a script or a settings file to the models that it names.
"""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from campaign.arms.assets import Fetched
from campaign.arms.requirements import find_program
from campaign.speech.engine import DecoderSettings
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import (
    NotCovered,
    Pointer,
    Scope,
    files_behind,
    holds_a_model,
    is_within,
    names_in,
)
from campaign.supervisor.source_files import DeclaredSource
from campaign.support.file_hashes import stamp_of
from monitors.link import Launch
from monitors.sizes import MIB

_LONGEST_TEXT = 16_384  # a longer one is data, such as a clip in base64
_MODULE = re.compile(r"([A-Za-z_]\w*)(\.\w+)*(:[\w.]+(\(\))?)?")
_SWITCH = re.compile(r"--?(no|enable|disable|use|with|without)[_-]")  # takes no value
_REPOSITORY = re.compile(r"(?:[\w-]+=)?([\w.-]+)/([\w.-]+)")
_MOST_BYTES = MIB // 16  # a longer file is data, such as a vocabulary
_IMPORT = re.compile(r"(?:^|[:;])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_LITERAL = re.compile(r"""#.*|["']([\w~./@+-]+)["']""")
# A comment, or a quoted or bare word that may be a field's name. JSON, YAML, TOML and INI are alike in these.
_TOKEN = re.compile(r"""#.*|(?:"([^"\n]*)"|'([^'\n]*)'|([\w~./][\w~./+@-]*))([ \t]*[:=])?""")


@dataclass(frozen=True)
class ArmInputs:
    """All of an arm that may lead to a file, with its placeholders filled."""

    launch: Launch
    cwd: str | None  # that the server's relative paths start from; None for a scratch folder
    arm_file: Path
    base_files: Sequence[Path]  # that it extends
    set_env: Sequence[str]  # names in `launch.env`
    passed_env: Sequence[str]
    variables: Mapping[str, str]
    public_variables: Mapping[str, str]  # without secrets
    bodies: Mapping[str, Any]  # by dotted key
    local_assets: Mapping[str, Fetched]
    hub_assets: Mapping[str, Fetched]
    decoder: DecoderSettings | None
    clips: Mapping[str, Path]  # by hash: the cases' files that the server reads for itself
    sources: Sequence[DeclaredSource]
    secrets: tuple[str, ...]


class Mention(NamedTuple):
    """A text that may be a path."""

    key: str
    option: str  # the option, variable or field that it is the value of
    text: str


def pointers_of(arm: ArmInputs, *, to_missing: bool = False) -> list[Pointer]:
    """Pointers to what exists now, and to the places named for output. `to_missing` adds what the server may make."""
    pointers = [*_programs(arm), *_assets(arm)]
    for mention in _mentions(arm):
        for key, option, path in paths_in(mention, arm.cwd, to_missing=to_missing):
            scope = _scope_of(option, path, arm.passed_env)
            pointers.append(Pointer(key, path, scope, kinds.is_script(path), kinds.is_fixed(option, path)))
        pointers += _hub_snapshot(mention, arm.launch.env)
    outputs = {pointer.path for pointer in pointers if pointer.scope == "output"}

    def counts(pointer: Pointer) -> bool:
        if pointer.key.startswith("vars.") and pointer.scope != "output" and pointer.path in outputs:
            return False
        if os.path.isdir(pointer.path):  # a snapshot also holds what other arms fetched, so its files come one by one
            return not any(is_within(pointer.path, str(asset.path)) for asset in arm.hub_assets.values())
        return not (kinds.is_python(pointer.path) and os.path.isfile(pointer.path))  # its version stands for it

    return list(with_references(filter(counts, pointers), arm.cwd, arm.launch.env))


def is_written_as_a_path(text: str) -> bool:
    return text.startswith(("/", "~/", "./", "../", "file://")) and not re.search(r"\s-", text)


def arguments_in(key: str, words: Sequence[str]) -> Iterator[Mention]:
    """Each word of a command, with the option before it."""
    for position, word in enumerate(words):
        before = words[position - 1] if position else ""
        option = before if before.startswith("-") and "=" not in before and not _SWITCH.match(before) else ""
        yield Mention(f"{key}[{position}]", option, word)


def paths_in(mention: Mention, cwd: str | None, *, to_missing: bool = False) -> Iterator[Mention]:
    """The text as an absolute path. If there is no such file, also its parts, as of a list or a shell's line."""
    key, option, text = mention
    if not text or len(text) > _LONGEST_TEXT or "\0" in text:
        return
    if path := _absolute(text, cwd):
        if os.path.lexists(path):
            yield Mention(key, option, path)
            return
        if to_missing or kinds.names_output(option):
            yield Mention(key, option, path)
        for suffix in kinds.MODEL_SUFFIXES:  # a voice is often named without one
            if os.path.isfile(path + suffix):
                yield Mention(key + suffix, option, path + suffix)
    for part in _parts(mention):
        yield from paths_in(part, cwd, to_missing=to_missing)


def _absolute(text: str, cwd: str | None) -> str | None:
    with suppress(ValueError):
        path = unquote(urlsplit(text).path) if text.startswith("file://") else os.path.expanduser(text)
        if path and (os.path.isabs(path) or cwd):
            path = os.path.join(cwd or "/", path)
            return os.path.realpath(path) if path.endswith("/..") else _tidy(path)
    return None


def _tidy(path: str) -> str:
    """Normalises a path. A link keeps its own folder, where its companions lie, but `..` after one follows it."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name) if "/../" in path else path)


def _parts(mention: Mention) -> Iterator[Mention]:
    """Splits it as the first that fits: NAME=VALUE, JSON, a list with commas, a shell's line, a list like PATH."""
    key, option, text = mention
    if (found := re.fullmatch(r"([\w.-]+)=(.*)", text, re.DOTALL)) and not re.search(r"[\s,][\w.-]+=", text):
        yield Mention(key, found[1], found[2])
    elif text.lstrip().startswith(("{", "[")):
        for position, (field, value) in enumerate(re.findall(r'(?:"([^"]*)"\s*:\s*)?"([^"]*)"(?!\s*:)', text)):
            yield Mention(f"{key}[{position}]", field or option, value)
    elif len(items := text.split(",")) > 1 and not re.search(r"\s-", text):
        yield from (Mention(f"{key}[{position}]", option, item.strip()) for position, item in enumerate(items))
    elif len(words := _shell_words(text)) > 1 and not _is_prose(words):
        yield from arguments_in(key, words)
    elif "://" not in text and len(items := text.split(os.pathsep)) > 1:
        yield from (Mention(f"{key}[{position}]", option, item) for position, item in enumerate(items))


def _shell_words(text: str) -> list[str]:
    """Its words, less the files that output is sent to."""
    try:
        words = [word.rstrip(";") for word in shlex.split(text)]
    except ValueError:
        words = text.split()
    return [word for before, word in zip(["", *words], words, strict=False) if not before.endswith((">", "tee"))]


def _is_prose(words: Sequence[str]) -> bool:
    return not any(re.search(r"\w/|/\w|\w\.\w|^--?\w", word) for word in words)


def _mentions(arm: ArmInputs) -> Iterator[Mention]:
    yield from list(arguments_in("server.command", arm.launch.command or []))[1:]
    for name in sorted({*arm.set_env, *arm.passed_env} - {"PATH"}):  # of PATH, only the program found counts
        yield Mention(f"server.env.{name}", name, arm.launch.env.get(name, ""))
    for name, value in arm.variables.items():
        yield Mention(f"vars.{name}", name, value)
    for key, body in arm.bodies.items():
        yield from _texts(key, "", body)


def _texts(key: str, field: str, value: Any) -> Iterator[Mention]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(f"{key}.{name}", name, item)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _texts(f"{key}[{position}]", field, item)
    elif isinstance(value, str):
        yield Mention(key, field, value)


def _scope_of(option: str, path: str, passed_env: Sequence[str]) -> Scope:
    if kinds.names_output(option) and not kinds.is_weights(path):
        return "output"
    if kinds.names_cache(option) or kinds.names_secret(option) or option in passed_env:
        return "models"
    return "code" if option == "PYTHONPATH" else "all"


def _programs(arm: ArmInputs) -> Iterator[Pointer]:
    """The command's program with its data, and the modules of the user's own that the arm names."""
    launch = arm.launch
    if launch.command and (program := find_program(launch.command[0], launch)):
        yield Pointer("server.command[0]", os.path.normpath(program), is_program=True)
        yield from _data_installed_with(program)
    if arm.cwd:
        yield from modules_named(arguments_in("server.command", launch.command or []), arm.cwd)
    if arm.decoder and (module := _MODULE.fullmatch(arm.decoder.function)):
        yield from _module_in("codec.decoder", str(arm.decoder.folder), module[1])


def _data_installed_with(program: str) -> Iterator[Pointer]:
    """The folder that an engine such as eSpeak NG reads without being told: NAME-data, under its own prefix."""
    path = Path(os.path.realpath(program))
    name = glob.escape(f"{path.name}-data")
    found = (folder for place in ("share", "lib", "lib/*-*") for folder in path.parent.parent.glob(f"{place}/{name}"))
    if folder := next(found, None):
        yield Pointer("server.command[0].data", str(folder))


def modules_named(arguments: Iterable[Mention], cwd: str) -> Iterator[Pointer]:
    """The modules in `cwd` that a command names, as in `-m server` and `app.main:app`."""
    for key, option, word in arguments:
        if (module := _MODULE.fullmatch(word)) and (option == "-m" or module[3]):
            yield from _module_in(f"{key}.module", cwd, module[1])


def _module_in(key: str, folder: str, name: str) -> Iterator[Pointer]:
    path = os.path.normpath(os.path.join(folder, name))
    if os.path.isfile(f"{path}.py"):
        yield Pointer(key, f"{path}.py", is_program=True)
    elif os.path.isdir(path):
        yield Pointer(key, path, "code")


def _hub_snapshot(mention: Mention, env: Mapping[str, str]) -> Iterator[Pointer]:
    """What a name such as hexgrad/Kokoro-82M loads from the server's Hugging Face cache."""
    if name := _REPOSITORY.fullmatch(mention.text):
        caches = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME", "~"), ".cache")
        hub = env.get("HF_HUB_CACHE") or os.path.join(env.get("HF_HOME") or f"{caches}/huggingface", "hub")
        repository = Path(os.path.expanduser(hub), f"models--{name[1]}--{name[2]}")
        with suppress(OSError, ValueError):
            commit = (repository / "refs/main").read_text().strip()
            yield Pointer(f"{mention.key}.hub", str(repository / "snapshots" / commit))


def _assets(arm: ArmInputs) -> Iterator[Pointer]:
    """The assets, for the files beside them and in case they change. The frozen hash has their content."""
    for name, asset in arm.hub_assets.items():
        yield from (Pointer(f"assets.{name}/{file}", str(asset.path / file)) for file in asset.sha256)
    for name, asset in arm.local_assets.items():
        path = str(asset.path)
        yield Pointer(f"assets.{name}", path, is_program=kinds.is_script(path), is_fixed=kinds.is_fixed(name, path))


def with_references(pointers: Iterable[Pointer], cwd: str | None, env: Mapping[str, str]) -> Iterator[Pointer]:
    """Each pointer, and then what it leads to. `cwd` and `env` are the server's."""
    for pointer in pointers:
        yield pointer
        if pointer.scope == "all" and kinds.is_settings(pointer.path):
            yield from _named_in(pointer, _settings_in(pointer.path), cwd, env)
        elif (pointer.is_program and pointer.path.endswith(".py")) or pointer.key.endswith(".module"):
            modules = list(_imported_by(pointer))
            yield from modules
            for module in (pointer, *modules):
                named = _named_in(module, _literals_in(module.path), cwd, env)
                yield from (found for found in named if not kinds.is_clip(found.path))  # in code, most are output


def _imported_by(program: Pointer) -> Iterator[Pointer]:
    """The modules and packages beside it that it imports, directly or not. Other scripts there do not count."""
    folder = os.path.dirname(os.path.realpath(program.path))
    beside = {name.removesuffix(".py") for name in names_in(folder)} - {kinds.stem_of(program.path)}
    waiting = [program]
    while waiting:
        for name in sorted(beside.intersection(_imports(waiting.pop()))):
            beside.remove(name)
            modules = list(_module_in(f"{program.key} > {name}", folder, name))
            waiting += modules
            yield from modules


def _imports(module: Pointer) -> Iterator[str]:
    with suppress(NotCovered):
        for file in files_behind(module, ()):
            if not file.path.endswith(".py"):
                continue
            for package, modules in _IMPORT.findall(_text_of(file.path, MIB)):
                yield from [package] if package else re.findall(r"(?:^|,)\s*(\w+)", modules)


def _settings_in(path: str) -> Iterator[Mention]:
    field = ""
    for *spellings, ends_a_name in _TOKEN.findall(_text_of(path, _MOST_BYTES)):
        if ends_a_name:
            field = "".join(spellings)
        elif not kinds.names_output(field) and not kinds.names_cache(field):
            yield Mention("", field, "".join(spellings))


def _literals_in(path: str) -> Iterator[Mention]:
    return (Mention("", "literal", text) for text in dict.fromkeys(_LITERAL.findall(_text_of(path, _MOST_BYTES))))


def _named_in(file: Pointer, texts: Iterable[Mention], cwd: str | None, env: Mapping[str, str]) -> Iterator[Pointer]:
    """Models, their folders and reference clips, by a path from `cwd` or else from the file's own folder."""
    uses = Counter[str]()
    for mention in (mention for mention in texts if re.search(r"[^\W\d]", mention.text)):
        paths = list(paths_in(mention, cwd)) or list(paths_in(mention, os.path.dirname(file.path)))
        for pointer in (*_inputs_among(paths), *_hub_snapshot(mention, env)):
            name = f"{mention.option} {os.path.basename(mention.text)}"  # so that no other's coming or going moves it
            uses[name] += 1
            yield pointer._replace(key=f"{file.key} > {name} {uses[name]}")


def _inputs_among(paths: Iterable[Mention]) -> Iterator[Pointer]:
    for key, field, path in paths:
        if holds_a_model(names_in(path)):
            yield Pointer(key, path, "models")
        elif os.path.isfile(path) and (kinds.is_model(path) or kinds.is_clip(path)):
            yield Pointer(key, path, is_fixed=kinds.is_fixed(field, path))


def _text_of(path: str, most_bytes: int) -> str:
    if (stamp := stamp_of(path)) and stamp.size <= most_bytes and not kinds.holds_credentials(path):
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    return ""
