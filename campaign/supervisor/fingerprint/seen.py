"""A look at the running server: which processes serve, and which models, programs and packages they use.

It reads what the system knows of them, and opens none of their models.
"""

import glob
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from campaign.arms.requirements import find_program
from campaign.supervisor.address import listens
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import (
    ListedFile,
    NotCovered,
    Pointer,
    companions_of,
    files_behind,
    is_special,
    is_too_wide,
    names_in,
)
from campaign.supervisor.fingerprint.pointers import Mention, arguments_in, modules_named, paths_in, with_references
from campaign.supervisor.fingerprint.software import Environment, environment_of, packages_in
from campaign.support.file_hashes import stamp_of
from monitors.link import Launch
from monitors.sizes import MIB

_MODEL_BYTES = 16 * MIB  # a file this large that is only read counts as a model, whatever its name
_PACKAGE_FOLDER = re.compile(r".*?/(site|dist)-packages(?=/)")
_HUB_BLOB = re.compile(r"(.*/models--[^/]+)/blobs/[0-9a-f]+")
_LSOF_PATIENCE_S = 10


class Process(NamedTuple):
    program: str
    python: str | None  # as it was started, which unlike `program` shows its environment
    arguments: list[str]
    cwd: str
    env: dict[str, str]
    listens: bool
    reads: set[str]  # open or mapped
    writes: set[str]


class Look(NamedTuple):
    at_ns: int
    used: dict[str, ListedFile]  # by path
    beside: dict[str, ListedFile]  # those that share a model's stem
    made: set[str]  # beside a model, in this run
    writes: set[str]
    environments: dict[Environment, list[str]]  # each with the folders of packages that it was seen to use
    installed: dict[str, dict[str, str]]  # by folder

    @property
    def files(self) -> dict[str, ListedFile]:
        return self.beside | self.used


def serving_processes(pids: Collection[int], port: int | None) -> list[Process]:
    """Describes all of `pids` but the wrappers above the listener. Empty if no listener can be looked at."""
    listeners = {pid for pid in pids if listens(pid, port)}
    wrappers = set()
    for pid in listeners:
        with suppress(psutil.Error):
            wrappers |= {parent.pid for parent in psutil.Process(pid).parents()}
    processes = []
    for pid in sorted(set(pids) - (wrappers - listeners)):
        with suppress(psutil.Error, OSError, SystemError, subprocess.SubprocessError):  # gone, or not ours to read
            if _sees_our_files(pid):
                processes.append(_describe(psutil.Process(pid), is_listener=pid in listeners))
    return processes if any(process.listens for process in processes) else []


def _sees_our_files(pid: int) -> bool:
    """Whether its paths mean what ours do, which in a container they do not."""
    return sys.platform != "linux" or os.path.samefile(f"/proc/{pid}/root", "/")


def _describe(process: psutil.Process, *, is_listener: bool) -> Process:
    program, arguments, cwd, env = process.exe(), process.cmdline(), process.cwd(), process.environ()
    held = list(held_by_lsof(process.pid) if sys.platform == "darwin" else _held_in_proc(process))
    writes = {path for path, is_written in held if is_written}
    python = None
    if kinds.is_python(program):
        python = _python_as_started(arguments, cwd, env) or program
    return Process(program, python, arguments, cwd, env, is_listener, {path for path, _ in held} - writes, writes)


def _python_as_started(arguments: list[str], cwd: str, env: dict[str, str]) -> str | None:
    """Python's path, by the name that started it, which a macOS framework notes in a variable."""
    name = env.get("__PYVENV_LAUNCHER__") or (arguments[0] if arguments else "")
    if not kinds.is_python(name):
        return None
    return find_program(name, Launch(arguments, cwd, env))


def _held_in_proc(process: psutil.Process) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is held for writing. psutil's own list of maps would walk every page table."""
    for file in process.open_files():
        yield file.path, file.mode != "r"
    with open(f"/proc/{process.pid}/maps", "rb") as maps:
        for line in maps:
            _, access, *_, path = os.fsdecode(line).rstrip("\n").split(None, 5)
            if path.startswith("/"):
                yield path, "w" in access and "s" in access


def held_by_lsof(pid: int) -> Iterator[tuple[str, bool]]:
    """The same on macOS, where psutil lists neither maps nor access modes."""
    command = [shutil.which("lsof") or "/usr/sbin/lsof", "-nPw", "-F0fatn", "-p", str(pid)]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LSOF_PATIENCE_S)
    for line in os.fsdecode(answer.stdout).split("\0\n"):
        fields = {field[:1]: field[1:] for field in line.split("\0")}
        if fields.get("t") == "REG" and "n" in fields:
            yield fields["n"], fields.get("a") in ("w", "u")


def look_at(
    processes: Sequence[Process], launch_env: Mapping[str, str], left_out: Collection[str], since_ns: int
) -> Look:
    """Lists what these processes use.

    `since_ns` is when the run began. Younger settings and scripts were made for it, and may hold its port.
    """
    used: dict[str, ListedFile] = {}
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
    return Look(time.time_ns(), used, beside, made, writes, environments, installed)


def _is_left_out(path: str, left_out: Collection[str]) -> bool:
    real = os.path.realpath(path)
    return kinds.is_litter(path) or is_special(real) or real in left_out


def _listed(path: str, *, is_read_only: bool = False) -> Iterator[ListedFile]:
    if stamp := stamp_of(path):
        yield ListedFile(path, path, stamp, is_read_only or kinds.is_weights(path))


def _held(process: Process) -> Iterator[ListedFile]:
    if process.listens and not process.python:
        yield from _listed(process.program, is_read_only=True)
    for path in sorted(process.reads - {process.program}):
        if kinds.is_library(path):
            continue
        for name in _names_of(path):
            yield from (file for file in _listed(name) if kinds.is_model(name) or file.stamp.size >= _MODEL_BYTES)


def _names_of(path: str) -> list[str]:
    """The names of a file. The system knows one in the Hugging Face cache by its blob, and a snapshot has its name."""
    if not (blob := _HUB_BLOB.fullmatch(path)):
        return [path]
    links = glob.glob(f"{glob.escape(blob[1])}/snapshots/**", recursive=True)
    return sorted(link for link in links if os.path.realpath(link) == path) or [path]


def _started_with(process: Process, launch_env: Mapping[str, str], since_ns: int) -> Iterator[ListedFile]:
    """The inputs that its arguments and variables name, since many engines close a model once it is loaded."""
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


def _inputs_behind(pointer: Pointer) -> Iterator[ListedFile]:
    """The file, or of a folder only its code or its model: nothing tells what else in it an earlier run wrote."""
    if not os.path.isdir(pointer.path):
        yield from _listed(pointer.path, is_read_only=pointer.is_program or pointer.is_fixed)
    elif pointer.scope == "code":
        with suppress(NotCovered):
            yield from (file._replace(key=file.path) for file in files_behind(pointer, ()))
    elif not is_too_wide(os.path.realpath(pointer.path)):
        yield from _model_in(pointer.path)


def _model_in(folder: str) -> Iterator[ListedFile]:
    names = names_in(folder)
    if any(map(kinds.is_weights, names)):
        for name in names:
            if kinds.is_weights(name) or name.endswith("config.json"):
                yield from _listed(os.path.join(folder, name))


def _package_folders(process: Process) -> set[str]:
    """The folders of packages of its own environment, and those that it has loaded a library from."""
    prefix = os.path.dirname(os.path.dirname(process.python or ""))
    folders = glob.glob(f"{glob.escape(prefix)}/lib/python*/site-packages") if _is_environment(prefix) else []
    folders += (found[0] for found in map(_PACKAGE_FOLDER.match, process.reads) if found)
    return set(map(os.path.realpath, folders))


def _is_environment(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")
