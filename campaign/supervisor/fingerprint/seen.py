"""What a look at the server's processes shows: its models and programs, and its packages."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.interpreter import packages_in
from campaign.supervisor.fingerprint.listing import (
    Listed,
    NotCovered,
    companions_of,
    files_behind,
    is_special,
    is_too_wide,
    names_in,
)
from campaign.supervisor.fingerprint.pointers import Mention, Pointer, arguments_in, modules_named, paths_in
from campaign.supervisor.fingerprint.processes import Process
from campaign.supervisor.fingerprint.references import with_references
from campaign.support.file_hashes import stamp_of
from monitors.sizes import MIB

_MODEL_BYTES = 16 * MIB  # a file this large that is only read counts as a model, whatever its name
_PACKAGE_FOLDER = re.compile(r".*?/(site|dist)-packages(?=/)")
_HUB_BLOB = re.compile(r"(.*/models--[^/]+)/blobs/[0-9a-f]+")
_PYTHONS_OWN = ("PYTHON", "LD_", "DYLD_", "HOME")


class Environment(NamedTuple):
    """What decides which packages a Python process finds."""

    python: str
    cwd: str
    variables: tuple[tuple[str, str], ...]


class Look(NamedTuple):
    used: dict[str, Listed]  # by path
    beside: dict[str, Listed]  # those that share a model's stem
    made: set[str]  # beside a model, in this run
    writes: set[str]
    environments: dict[Environment, list[str]]  # each with the folders of packages that it was seen to use
    installed: dict[str, dict[str, str]]  # by folder

    @property
    def files(self) -> dict[str, Listed]:
        return self.beside | self.used


def environment_of(python: str, cwd: str, env: Mapping[str, str]) -> Environment:
    variables = tuple(sorted((name, value) for name, value in env.items() if name.startswith(_PYTHONS_OWN)))
    return Environment(os.path.normpath(python), os.path.realpath(cwd) if "PYTHONPATH" in env else "/", variables)


def look_at(
    processes: Sequence[Process], launch_env: Mapping[str, str], left_out: Collection[str], since_ns: int
) -> Look:
    """`since_ns` is when the run began. Younger settings and scripts were made for it, and may hold its port."""
    used: dict[str, Listed] = {}
    environments: dict[Environment, list[str]] = {}
    for process in sorted(processes, key=lambda process: not process.listens):
        files = (*_held(process), *_started_with(process, launch_env, since_ns))
        used |= {file.path: file for file in files if not _is_left_out(file.path, left_out)}
        if process.python:
            folders = environments.setdefault(environment_of(process.python, process.cwd, process.env), [])
            folders += sorted(_package_folders(process).difference(folders))
    installed = {folder: packages_in([folder]) for folders in environments.values() for folder in folders}
    writes = {path for process in processes for path in process.writes}
    beside, made = {}, set()
    for model in (file for file in used.values() if kinds.is_model(file.path)):
        for file in companions_of(model, left_out):
            if model.stamp.ctime_ns < since_ns <= file.stamp.ctime_ns and not file.is_read_only:
                made.add(file.path)
            else:
                beside[file.path] = file
    return Look(used, beside, made, writes, environments, installed)


def _is_left_out(path: str, left_out: Collection[str]) -> bool:
    real = os.path.realpath(path)
    return kinds.is_litter(path) or is_special(real) or real in left_out


def _listed(path: str, *, is_read_only: bool = False) -> Iterator[Listed]:
    if stamp := stamp_of(path):
        yield Listed(path, path, stamp, is_read_only or kinds.is_weights(path))


def _held(process: Process) -> Iterator[Listed]:
    if process.listens and not process.python:
        yield from _listed(process.program, is_read_only=True)
    for path in sorted(process.reads - {process.program}):
        if kinds.is_library(path):
            continue
        for name in _names_of(path):
            yield from (file for file in _listed(name) if kinds.is_model(name) or file.stamp.size >= _MODEL_BYTES)


def _names_of(path: str) -> list[str]:
    """The system knows a file of the Hugging Face cache by its blob. Its name and its companions are in a snapshot."""
    if not (blob := _HUB_BLOB.fullmatch(path)):
        return [path]
    links = glob.glob(f"{glob.escape(blob[1])}/snapshots/**", recursive=True)
    return sorted(link for link in links if os.path.realpath(link) == path) or [path]


def _started_with(process: Process, launch_env: Mapping[str, str], since_ns: int) -> Iterator[Listed]:
    """Many engines close a model once it is loaded, and then only what a wrapper passed to them shows it."""
    mentions = list(arguments_in("", process.arguments))[1:]
    for name, value in process.env.items():
        if launch_env.get(name) != value and name not in ("PWD", "OLDPWD", "_", "PATH"):
            mentions.append(Mention("", name, value))
    pointers = list(modules_named(mentions, process.cwd)) if process.python else []
    for _, option, path in (found for mention in mentions for found in paths_in(mention, process.cwd)):
        if kinds.names_output(option) or kinds.names_cache(option) or kinds.names_secret(option):
            continue
        is_input = kinds.is_script(path) or kinds.is_settings(path) or kinds.is_clip(path) or kinds.is_model(path)
        if is_input or os.path.isdir(path):
            pointers.append(Pointer("", path, is_program=kinds.is_script(path), is_fixed=kinds.is_fixed(option, path)))
    for pointer in with_references(pointers, process.cwd, process.env):
        for file in _inputs_behind(pointer):
            is_of_a_model = kinds.is_model(file.path) or (pointer.scope != "code" and file.path != pointer.path)
            if is_of_a_model or file.stamp.ctime_ns < since_ns:
                yield file


def _inputs_behind(pointer: Pointer) -> Iterator[Listed]:
    """Of a folder, only its code or its model: nothing tells what else in it an earlier run wrote."""
    if not os.path.isdir(pointer.path):
        yield from _listed(pointer.path, is_read_only=pointer.is_program or pointer.is_fixed)
    elif pointer.scope == "code":
        with suppress(NotCovered):
            yield from (file._replace(key=file.path) for file in files_behind(pointer, ()))
    elif not is_too_wide(os.path.realpath(pointer.path)):
        yield from _model_in(pointer.path)


def _model_in(folder: str) -> Iterator[Listed]:
    names = names_in(folder)
    if any(map(kinds.is_weights, names)):
        for name in names:
            if kinds.is_weights(name) or name.endswith("config.json"):
                yield from _listed(os.path.join(folder, name))


def _package_folders(process: Process) -> set[str]:
    """Those of its own environment, and those that it has loaded a library from."""
    prefix = os.path.dirname(os.path.dirname(process.python or ""))
    folders = glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages") if _is_environment(prefix) else []
    folders += (found[0] for found in map(_PACKAGE_FOLDER.match, process.reads) if found)
    return set(map(os.path.realpath, folders))


def _is_environment(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")
