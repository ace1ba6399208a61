"""The files that an arm points at: hashed before the launch, and sorted out once the server is down."""

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import ListedFile, NotCovered, Pointer, files_behind
from campaign.support.errors import CampaignError
from campaign.support.file_hashes import Stamp, sha256_of_file, stamp_of
from campaign.support.files import write_whole
from campaign.support.home import home_folder, make_home
from campaign.support.privacy import KnownSecrets
from monitors.sizes import GIB

MOST_BYTES = 64 * GIB  # that are read for one pointer
_GUESSABLE_BYTES = 1024  # nobody guesses all of a longer file, so its hash gives no secret away
_NOTES_FOLDER = "written-1"
_UNFINISHED = "unfinished"  # a home folder has one run at a time
_LATE_WRITES_NS = 10**9  # a server may write for this long after the last sample


class SortedFiles(NamedTuple):
    covered: list[tuple[ListedFile, str]]  # each with its content
    written: list[ListedFile]
    changed: dict[str, str | None]  # the content afterwards, by path
    not_covered: list[str]
    rewritten: set[str]  # the paths among `written` that look like inputs


class Contents:
    """Reads each version of a file once, and keeps what it could not or would not read."""

    def __init__(self, secrets: KnownSecrets) -> None:
        self._secrets = secrets
        self._known: dict[tuple[str, Stamp], str | None] = {}
        self.not_covered: list[str] = []

    def of_all(self, files: Iterable[ListedFile]) -> list[tuple[ListedFile, str]]:
        """Each file with its hash: the smallest first, and past MOST_BYTES by size alone. Leaves out credentials."""
        found, total = [], 0
        for file in sorted(files, key=lambda file: (file.stamp.size, file.key)):
            total += file.stamp.size
            if content := self.of(file.path, file.stamp, may_read=total <= MOST_BYTES):
                found.append((file, content))
        return found

    def of(self, path: str, stamp: Stamp, *, may_read: bool = True) -> str | None:
        if (path, stamp) not in self._known:
            self._known[path, stamp] = self._read(path, stamp, may_read and stamp.size <= MOST_BYTES)
        return self._known[path, stamp]

    def _read(self, path: str, stamp: Stamp, may_read: bool) -> str | None:
        why = f"more than {MOST_BYTES // GIB} GiB would have to be read"
        try:
            if kinds.holds_credentials(path):
                self.not_covered.append(f"{path}, as the hash of a file of secrets could give them away")
                return None
            if stamp.size <= _GUESSABLE_BYTES:
                return self._without_secrets(path)
            if may_read:
                return sha256_of_file(path)
        except OSError as error:
            why = f"it cannot be read: {error.strerror}"
        self.not_covered.append(f"the content of {path}, beyond its size, as {why}")
        return f"{stamp.size} bytes"

    def _without_secrets(self, path: str) -> str:
        with open(path, "rb") as file:
            text = file.read(_GUESSABLE_BYTES).decode(errors="surrogateescape")
        is_plain_code = path.endswith((".py", ".pyi")) and not any(self._secrets.spans(text))  # `key = f(x)` is none
        masked = text if is_plain_code else self._secrets.masked(text)
        if masked != text:
            self.not_covered.append(f"what looks like a secret in {path}")
        return hashlib.sha256(masked.encode(errors="surrogateescape")).hexdigest()


class WrittenFiles:
    """Remembers which files servers wrote, so that one run's output is not taken for the next one's input.

    The home folder keeps a note for each folder, under its inode, so that it may move. A file that anyone has touched
    since counts again.
    """

    def __init__(self, *, may_write: bool = True) -> None:
        self._may_write = may_write
        self._notes: dict[str, dict[str, Stamp]] = {}

    def has(self, path: str, stamp: Stamp) -> bool:
        folder, name = os.path.split(path)
        return self._note(folder).get(name) == stamp

    def add(self, paths: Iterable[str]) -> None:
        """Notes that a server wrote these files, as they are now."""
        names: dict[str, set[str]] = defaultdict(set)
        for folder, name in map(os.path.split, paths):
            names[folder].add(name)
        for folder, added in names.items():
            before = self._note(folder)
            stamps = ((name, stamp_of(os.path.join(folder, name))) for name in {*before, *added})
            note = {name: stamp for name, stamp in stamps if stamp and (name in added or stamp == before[name])}
            if note != before:
                self._notes[folder] = note
                with suppress(OSError):
                    self._write(_name_for(folder), note)

    def begin(self, pointers: Iterable[Pointer], inputs: Iterable[str], trace: str) -> None:
        """Leaves what `catch_up` needs, should this run be cut off. `trace` grows while the server lives."""
        note = {"began_ns": time.time_ns(), "trace": trace, "pointers": list(pointers), "inputs": list(inputs)}
        self._write(_UNFINISHED, note)

    def end(self) -> None:
        if self._may_write:
            with suppress(OSError):
                (home_folder() / _NOTES_FOLDER / _UNFINISHED).unlink()

    def _write(self, name: str, note: object) -> None:
        if self._may_write:
            with suppress(OSError, CampaignError):  # at worst, the next run names the files as added
                write_whole(make_home(_NOTES_FOLDER) / name, json.dumps(note).encode(), mode=0o600)

    def catch_up(self, left_out: Collection[str]) -> None:
        """Remembers what was written during a run that was cut off."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads((home_folder() / _NOTES_FOLDER / _UNFINISHED).read_bytes())
            span = range(note["began_ns"], os.stat(note["trace"]).st_mtime_ns + _LATE_WRITES_NS)
            inputs = set(note["inputs"])
            for fields in note["pointers"]:
                with suppress(NotCovered):
                    files = (file for file in files_behind(Pointer(*fields), left_out) if not file.is_read_only)
                    self.add(file.path for file in files if file.stamp.ctime_ns in span and file.path not in inputs)
        self.end()

    def _note(self, folder: str) -> dict[str, Stamp]:
        if folder not in self._notes:
            self._notes[folder] = {}
            with suppress(OSError, ValueError, TypeError, AttributeError):
                kept = json.loads((home_folder() / _NOTES_FOLDER / _name_for(folder)).read_bytes())
                self._notes[folder] = {name: Stamp(*stamp) for name, stamp in kept.items()}
        return self._notes[folder]


def _name_for(folder: str) -> str:
    return str(os.stat(folder).st_ino)


class NamedFiles:
    """Sorts the files that an arm points at into inputs and output. Nothing says who wrote one, so the time decides.

    A server makes its logs, caches and optimised models by the end of its first request, or as it exits. A model, its
    configuration or a program that changes in between was replaced under it. So was a program, or the model that it was
    given by name, that changes earlier. Any other file that changes is taken for its output.
    """

    def __init__(
        self, pointers: Sequence[Pointer], left_out: Collection[str], contents: Contents, written_files: WrittenFiles
    ) -> None:
        self._left_out, self._contents, self._written = left_out, contents, written_files
        self._named_paths = {pointer.path for pointer in pointers}
        self._fixed = {p.path for p in pointers if p.is_program or (p.is_fixed and kinds.is_weights(p.path))}
        self._not_listed: set[Pointer] = set()
        self.at_launch = SortedFiles([], [], {}, [], set())
        for pointer in pointers:
            try:
                self._add(files_behind(pointer, left_out))
            except NotCovered as why:
                self._not_listed.add(pointer)
                self.at_launch.not_covered.append(f"{pointer.path} ({pointer.key}), which {why}")
        self._watched: list[ListedFile] = []
        self._replaced: set[str] = set()
        self._first_answer_ns: int | None = None

    def _add(self, files: Sequence[ListedFile]) -> None:
        inputs: list[ListedFile] = []
        for file in files:
            if self._written.has(file.path, file.stamp):
                self.at_launch.written.append(file)
            else:
                inputs.append(file)
        self.at_launch.covered.extend(self._contents.of_all(inputs))

    @property
    def inputs(self) -> list[str]:
        """The paths that are never taken for output for good."""
        return [file.path for file, _ in self.at_launch.covered if self._is_meant_as_input(file)]

    def note_first_answer(self) -> None:
        self._first_answer_ns = time.time_ns()
        read_only = (file for file, _ in self.at_launch.covered if file.is_read_only)
        self._watched = [file for file in read_only if file.path in self._fixed or stamp_of(file.path) == file.stamp]

    def note_last_answer(self) -> None:
        self._replaced = {file.path for file in self._watched if stamp_of(file.path) != file.stamp}

    def afterwards(self, pointers: Iterable[Pointer]) -> SortedFiles:
        """Sorts them again once the server is down. `pointers` are as of now, as it may have made what they name."""
        result = SortedFiles([], [], {}, list(self.at_launch.not_covered), set())
        for file, content in self.at_launch.covered:
            stamp = stamp_of(file.path)
            now = content if stamp == file.stamp else self._content_now(file, stamp)
            if now != content and file.path in self._replaced:
                result.changed[file.path] = now
            if now == content or file.path in self._replaced:
                result.covered.append((file, content))
            else:
                result.written.append(file)
        # The user may as well have edited these, so the next run counts them again.
        inputs = {file.path for file in result.written if self._is_meant_as_input(file)}
        result.rewritten.update(inputs)
        new = self._new_files(pointers)
        fetched = self._fetched_among(new)
        result.covered.extend(self._contents.of_all(fetched))
        result.written.extend(file for file in new if file not in fetched)
        self._written.add(file.path for file in result.written if file.path not in inputs)
        return result

    def _is_meant_as_input(self, file: ListedFile) -> bool:
        is_named = file.path in self._named_paths
        return is_named or file.is_read_only or kinds.is_script(file.path) or kinds.is_settings(file.path)

    def _content_now(self, file: ListedFile, stamp: Stamp | None) -> str | None:
        """Its new hash. A file of another size has surely changed, and is read only if the record needs that."""
        if stamp and (stamp.size == file.stamp.size or file.path in self._replaced):
            return self._contents.of(file.path, stamp)
        return None

    def _new_files(self, pointers: Iterable[Pointer]) -> list[ListedFile]:
        known = {file.key for file, _ in self.at_launch.covered}
        files = []
        for pointer in pointers:
            if pointer not in self._not_listed:
                with suppress(NotCovered):
                    files += files_behind(pointer, self._left_out)
        return [file for file in files if file.key not in known and not kinds.holds_credentials(file.path)]

    def _fetched_among(self, new: Iterable[ListedFile]) -> set[ListedFile]:
        """Models that came as the server started. One named after a model that was there is a converted copy."""
        there = {_first_name(file.path) for file, _ in self.at_launch.covered if kinds.is_weights(file.path)}
        written = {file.key for file in self.at_launch.written}
        return {
            file
            for file in new
            if file.is_read_only and file.key not in written and _first_name(file.path) not in there
            if self._first_answer_ns is None or file.stamp.ctime_ns <= self._first_answer_ns
        }


def _first_name(path: str) -> str:
    return re.split(r"\.|[_-]opt", os.path.basename(path))[0]
