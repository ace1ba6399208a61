"""The paths that an arm points at, found in its command, environment, variables, bodies and assets."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from campaign.arms.resolve import ResolvedArm, find_program
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.interpreter import is_python
from monitors.link import Launch

# What counts of a folder: all of it, its models with the files beside them, its code and models, or nothing.
Scope = Literal["all", "models", "code", "output"]

_LONGEST_TEXT = 16_384  # a longer one is data, such as a clip in base64
_MODULE = re.compile(r"([A-Za-z_]\w*)(\.\w+)*(:[\w.]+(\(\))?)?")
_SWITCH = re.compile(r"--?(no|enable|disable|use|with|without)[_-]")  # takes no value
_REPOSITORY = re.compile(r"(?:[\w-]+=)?([\w.-]+)/([\w.-]+)")


class Pointer(NamedTuple):
    key: str  # where the arm names it
    path: str
    scope: Scope = "all"
    is_program: bool = False
    is_fixed: bool = False  # given as the model or the configuration


class Mention(NamedTuple):
    """A text that may be a path."""

    key: str
    option: str  # the option, variable or field that it is the value of
    text: str


def pointers_of(resolved: ResolvedArm, launch: Launch, port: int, *, to_missing: bool = False) -> list[Pointer]:
    """To what exists now, and to the places named for output. `to_missing` adds what the server may yet make."""
    cwd = None if resolved.runs_in_scratch else launch.cwd
    pointers = [*_programs(resolved, launch), *_assets(resolved)]
    for mention in _mentions(resolved, launch, port):
        for key, option, path in paths_in(mention, cwd, to_missing=to_missing):
            scope = _scope_of(option, path, resolved)
            pointers.append(Pointer(key, path, scope, kinds.is_script(path), kinds.is_fixed(option, path)))
        pointers += hub_snapshot(mention, launch.env)
    outputs = {pointer.path for pointer in pointers if pointer.scope == "output"}
    # A repository's snapshot also holds what other arms fetched, so its files are listed one by one.
    snapshots = [str(resolved.assets[name].path) for name, asset in resolved.arm.assets.items() if asset.repo]
    return [
        pointer
        for pointer in pointers
        if not (pointer.key.startswith("vars.") and pointer.scope != "output" and pointer.path in outputs)
        and not (os.path.isdir(pointer.path) and any(is_within(pointer.path, folder) for folder in snapshots))
        and not (is_python(pointer.path) and os.path.isfile(pointer.path))  # its version stands for it
    ]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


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
    """A link keeps its own name and folder, where its companions lie. `..` after a link leads where the link does."""
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name) if "/../" in path else path)


def _parts(mention: Mention) -> Iterator[Mention]:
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
    try:
        words = [word.rstrip(";") for word in shlex.split(text)]
    except ValueError:
        words = text.split()
    return [word for before, word in zip(["", *words], words, strict=False) if not before.endswith((">", "tee"))]


def _is_prose(words: Sequence[str]) -> bool:
    return not any(re.search(r"\w/|/\w|\w\.\w|^--?\w", word) for word in words)


def _mentions(resolved: ResolvedArm, launch: Launch, port: int) -> Iterator[Mention]:
    arm = resolved.arm
    yield from list(arguments_in("server.command", launch.command or []))[1:]
    for name in sorted({*arm.server.env, *arm.server.pass_env} - {"PATH"}):  # of PATH, only the program found counts
        yield Mention(f"server.env.{name}", name, launch.env.get(name, ""))
    for name, value in resolved.variables.items():
        yield Mention(f"vars.{name}", name, value)
    yield from _texts("request.body", "", resolved.filled(arm.request.body, port, "request", "body"))
    for position, step in enumerate(arm.server.setup):
        yield from _texts(f"server.setup[{position}]", "", resolved.filled(step.body, port, "server", "setup"))


def _texts(key: str, field: str, value: Any) -> Iterator[Mention]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(f"{key}.{name}", name, item)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _texts(f"{key}[{position}]", field, item)
    elif isinstance(value, str):
        yield Mention(key, field, value)


def _scope_of(option: str, path: str, resolved: ResolvedArm) -> Scope:
    if kinds.names_output(option) and not kinds.is_weights(path):
        return "output"
    if kinds.names_cache(option) or kinds.names_secret(option) or option in resolved.arm.server.pass_env:
        return "models"
    return "code" if option == "PYTHONPATH" else "all"


def _programs(resolved: ResolvedArm, launch: Launch) -> Iterator[Pointer]:
    """The command's program, and the modules of the user's own that the arm names."""
    if launch.command and (program := find_program(launch.command[0], launch)):
        yield Pointer("server.command[0]", os.path.normpath(program), is_program=True)
    if not resolved.runs_in_scratch:
        yield from modules_named(arguments_in("server.command", launch.command or []), launch.cwd)
    if module := _MODULE.fullmatch(resolved.arm.codec.decoder or ""):
        yield from module_in("codec.decoder", str(resolved.folder_of("codec", "decoder")), module[1])


def modules_named(arguments: Iterable[Mention], cwd: str) -> Iterator[Pointer]:
    """As in `-m server` and `app.main:app`."""
    for key, option, word in arguments:
        if (module := _MODULE.fullmatch(word)) and (option == "-m" or module[3]):
            yield from module_in(f"{key}.module", cwd, module[1])


def module_in(key: str, folder: str, name: str) -> Iterator[Pointer]:
    path = os.path.normpath(os.path.join(folder, name))
    if os.path.isfile(f"{path}.py"):
        yield Pointer(key, f"{path}.py", is_program=True)
    elif os.path.isdir(path):
        yield Pointer(key, path, "code")


def hub_snapshot(mention: Mention, env: Mapping[str, str]) -> Iterator[Pointer]:
    """What a name such as hexgrad/Kokoro-82M loads from the server's Hugging Face cache."""
    if name := _REPOSITORY.fullmatch(mention.text):
        caches = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME", "~"), ".cache")
        hub = env.get("HF_HUB_CACHE") or os.path.join(env.get("HF_HOME") or f"{caches}/huggingface", "hub")
        repository = Path(os.path.expanduser(hub), f"models--{name[1]}--{name[2]}")
        with suppress(OSError, ValueError):
            commit = (repository / "refs/main").read_text().strip()
            yield Pointer(f"{mention.key}.hub", str(repository / "snapshots" / commit))


def _assets(resolved: ResolvedArm) -> Iterator[Pointer]:
    """The frozen hash has their content. They are here for the files beside them, and in case they change."""
    for name, fetched in resolved.assets.items():
        if resolved.arm.assets[name].repo:
            yield from (Pointer(f"assets.{name}/{file}", str(fetched.path / file)) for file in fetched.sha256)
        else:
            path = str(fetched.path)
            yield Pointer(f"assets.{name}", path, is_program=kinds.is_script(path), is_fixed=kinds.is_fixed(name, path))
