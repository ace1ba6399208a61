"""The files behind a pointer: a file with those that share its stem, or what a folder holds."""

import os
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from campaign.evidence import records
from campaign.supervisor.fingerprint import kinds
from campaign.support.file_hashes import Stamp, stamp_of

# What counts of a folder: all of it, its models with the files beside them, its code and models, or nothing.
Scope = Literal["all", "models", "code", "output"]

MOST_ENTRIES = 20_000
_DEVICES = ("/dev", "/proc", "/sys")
_OF_AN_ENVIRONMENT = {"pyvenv.cfg", ".gitignore", "bin", "etc", "include", "lib", "lib64", "man", "share"}
_RESULTS = (".json", ".txt", ".out", ".md", ".csv", ".html", ".toml", ".xml")
_RESULT_BYTES = 256 * 1024  # a report's styles come before its first run
_OUR_WORDS = re.compile(
    rb'\d{8}T\d{6}Z-[\w-]+-[0-9a-f]{4}\b|^extend *=|^command *=[^=]*\{port\}|name="campaign qualify"', re.MULTILINE
)
_SHARED = ("/tmp", "/var/tmp", "/var", "/usr", "/etc", "/run", "/opt")


class Pointer(NamedTuple):
    """A file or folder that the arm, or a process, names."""

    key: str  # where the arm names it
    path: str
    scope: Scope = "all"
    is_program: bool = False
    is_fixed: bool = False  # given as the model or the configuration


class ListedFile(NamedTuple):
    key: str
    path: str
    stamp: Stamp
    is_read_only: bool  # a model, its settings or a program: no sound server rewrites one while it serves


class NotCovered(Exception):
    """Says why, in words that follow the path."""


def files_behind(pointer: Pointer, left_out: Collection[str]) -> list[ListedFile]:
    """Lists the files that count for a pointer, but for the real paths in `left_out`. Raises NotCovered."""
    real = os.path.realpath(pointer.path)
    if pointer.scope == "output" or real == os.devnull or not os.path.exists(real):
        return []
    if is_special(real):
        raise NotCovered("is not a regular file or folder")
    if os.path.isdir(real):
        if is_too_wide(real):
            raise NotCovered("holds far more than a server's files")
        return _Walk(left_out).files(pointer)
    if not (stamp := stamp_of(real)):
        raise NotCovered("is not a regular file or folder")
    if kinds.is_litter(pointer.path) or (pointer.scope == "models" and not kinds.is_weights(pointer.path)):
        return []
    is_read_only = pointer.is_program or pointer.is_fixed or kinds.is_weights(pointer.path)
    named = ListedFile(pointer.key, pointer.path, stamp, is_read_only)
    return [named] if pointer.is_program else [named, *companions_of(named, left_out)]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def is_special(real_path: str) -> bool:
    return any(is_within(real_path, folder) for folder in _DEVICES) and not real_path.startswith("/dev/shm/")


def is_too_wide(real_path: str) -> bool:
    """Whether it is the home folder, one above it, or one that every program writes to."""
    shared = map(os.path.realpath, (*_SHARED, tempfile.gettempdir()))
    return is_within(os.path.realpath(os.path.expanduser("~")), real_path) or real_path in shared


def companions_of(file: ListedFile, left_out: Collection[str]) -> Iterator[ListedFile]:
    """The files that share its stem, beside it and, for a link, beside what it leads to."""
    places = {"": file.path}
    if os.path.islink(file.path):
        places[" (linked)"] = os.path.realpath(file.path)
    for label, model in places.items():
        folder, stem = os.path.dirname(model), kinds.stem_of(model)
        for name in names_in(folder):
            path = os.path.join(folder, name)
            if not name.startswith(f"{stem}.") or path == model or name.endswith((".html", ".zip")):  # our reports
                continue
            if (stamp := stamp_of(path)) and not kinds.is_litter(name) and os.path.realpath(path) not in left_out:
                is_read_only = kinds.is_weights(model) and kinds.is_settings_of(model, path)
                yield ListedFile(f"{file.key}{label} *{name.removeprefix(stem)}", path, stamp, is_read_only)


def names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def holds_a_model(names: Collection[str]) -> bool:
    return any(map(kinds.is_weights, names)) or ("config.json" in names and any(map(kinds.is_model, names)))


def results_in(folder: str) -> Iterator[str]:
    """What gathers beside an arm: other arms, and saved output and reports, which name a run or are still empty."""
    for name in names_in(folder):
        with suppress(OSError, zipfile.BadZipFile):
            if stamp_of(path := os.path.join(folder, name)) and _is_result(path):
                yield os.path.realpath(path)


def _is_result(path: str) -> bool:
    if path.endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            return records.ASSESSMENT in map(os.path.basename, archive.namelist())
    if not path.endswith(_RESULTS):
        return False
    with open(path, "rb") as file:
        return not (start := file.read(_RESULT_BYTES)) or bool(_OUR_WORDS.search(start))


class _Walk:
    def __init__(self, left_out: Collection[str]) -> None:
        self._left_out, self._entries = left_out, 0

    def files(self, pointer: Pointer) -> list[ListedFile]:
        found: list[ListedFile] = []
        visited: set[str] = set()
        waiting = [(pointer.key, pointer.path, pointer.scope)]
        while waiting:
            key, folder, scope = waiting.pop()
            if (real := os.path.realpath(folder)) in visited or is_special(real) or is_too_wide(real):
                continue
            visited.add(real)
            is_top = folder == pointer.path
            names = self._names_in(folder, real, is_top=is_top)
            is_conda, is_a_run = "conda-meta" in names, {records.ARM, records.RUNTIME} <= names
            if is_conda or is_a_run or records.is_exported(names) or (real in self._left_out and not is_top):
                continue
            if "pyvenv.cfg" in names:  # its packages stand for an environment, but models may be kept in one
                names -= _OF_AN_ENVIRONMENT
            scope = "models" if "CACHEDIR.TAG" in names else scope
            found += _files_among(key, folder, names, scope)
            for name in sorted(names):
                if os.path.isdir(path := os.path.join(folder, name)) and not kinds.is_tool_folder(name):
                    is_written = kinds.names_output(name) or kinds.names_cache(name)
                    waiting.append((f"{key}/{name}", path, "models" if is_written and scope == "all" else scope))
        return found

    def _names_in(self, folder: str, real: str, *, is_top: bool) -> set[str]:
        names = set()
        try:
            with os.scandir(folder) as scan:
                for entry in scan:
                    self._entries += 1
                    if self._entries > MOST_ENTRIES:
                        raise NotCovered(f"holds over {MOST_ENTRIES:,} files")
                    if os.path.join(real, entry.name) not in self._left_out:
                        names.add(entry.name)
        except OSError as error:
            if is_top:  # below it, what we cannot read the server cannot either
                raise NotCovered(f"cannot be read: {error.strerror}") from None
        return names


def _files_among(key: str, folder: str, names: Collection[str], scope: Scope) -> Iterator[ListedFile]:
    weights = [name for name in names if kinds.is_weights(name)]
    stems = {*weights, *map(kinds.stem_of, weights)}
    is_a_models_folder = holds_a_model(names)
    for name in sorted(names):
        is_read_only = kinds.is_weights(name) or (kinds.is_settings(name) and kinds.stem_of(name) in stems)
        counts = {
            "all": True,
            "models": is_a_models_folder,
            "code": is_read_only or kinds.is_script(name) or kinds.is_library(name),
        }
        path = os.path.join(folder, name)
        if not counts[scope] or kinds.is_litter(name) or (os.path.islink(path) and is_special(os.path.realpath(path))):
            continue
        if stamp := stamp_of(path):
            yield ListedFile(f"{key}/{name}", path, stamp, is_read_only)
