"""Opening a run's files: in a folder, in a zip, or in a folder that is still being written.

Nothing is extracted and no link is followed, as the run may be a stranger's.
"""

import fcntl
import io
import os
import stat
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO

from campaign.evidence.records import ASSESSMENT, PAIR, SIGNATURE, arriving, previous, steps_among
from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of
from monitors.sizes import GIB, MIB, round_size

MOST_FILES = 250_000
LARGEST_DOCUMENT_BYTES = 64 * MIB
_LARGEST_ZIP_CONTENT_BYTES = 64 * GIB
_GREATEST_EXPANSION = 200  # times the zip's own size, once past 1 GiB
_READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


class UnreadableEvidence(CampaignError):
    """A file of a run is missing, damaged or too large."""


class RunFiles(ABC):
    """A run's files by name, wherever they are kept."""

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Opens one file. Any failure, then or while it is read, raises UnreadableEvidence."""

    def read(self, name: str) -> bytes:
        with self.open(name) as stream:
            content = stream.read(LARGEST_DOCUMENT_BYTES + 1)
        if len(content) > LARGEST_DOCUMENT_BYTES:
            raise UnreadableEvidence(f"{name} is over the limit of {round_size(LARGEST_DOCUMENT_BYTES)}")
        return content

    def sha256(self, name: str) -> str:
        with self.open(name) as stream:
            return sha256_of(stream)


class LiveFolder(RunFiles):
    """The plain files at the top of a folder, as they are at each look. It lists nothing and takes no lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with open(self._folder / name, "rb", opener=_open_without_link_or_wait) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise UnreadableEvidence(f"{name} is not a plain file")
                yield file
        except OSError as error:
            raise UnreadableEvidence(f"{name} cannot be read: {error.strerror}") from None


def _open_without_link_or_wait(path: str, flags: int) -> int:
    """A link could lead out of the run, and a named pipe would wait for a writer."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


class Bundle(RunFiles):
    """A run's files as they were listed once. A name is only ever looked up in that listing."""

    def __init__(self, openers: Mapping[str, Callable[[], IO[bytes]]], irregular: list[str]) -> None:
        self._openers = openers
        self.names = openers.keys()
        self.irregular = irregular  # links, devices, repeated names: present, and never read

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self._openers:
            raise UnreadableEvidence(f"{name} is missing")
        try:
            with self._openers[name]() as stream:
                yield stream
        except _READ_ERRORS as error:
            raise UnreadableEvidence(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None

    def evidence_names(self) -> list[str]:
        """Every file but the assessment and its signature."""
        return sorted(self.names - {ASSESSMENT, SIGNATURE})

    def with_files(self, contents: Mapping[str, bytes]) -> "Bundle":
        """The run as it would be with these added."""
        added = {name: partial(io.BytesIO, content) for name, content in contents.items()}
        return Bundle({**self._openers, **added}, self.irregular)

    def on_the_way(self) -> dict[str, str]:
        """The files of the top pair that the last step has yet to replace, each with the name of its successor.

        Only a file that the step itself kept a copy of is passed over, so a forged one at the top still shows.
        """
        successors = {}
        for step, name in product(steps_among(self.names)[-1:], PAIR):
            with suppress(UnreadableEvidence):
                if arriving(step, name) in self.names and self.read(name) == self.read(previous(step, name)):
                    successors[name] = arriving(step, name)
        return successors

    def with_step_completed(self) -> "Bundle":
        """The run as it will be once the last step's pair has moved to the top."""
        openers = dict(self._openers)
        for name, successor in self.on_the_way().items():
            openers[name] = openers.pop(successor)
        return Bundle(openers, self.irregular)

    def with_pair_in_memory(self) -> "Bundle":
        """The run with its assessment and signature read now.

        A step replaces nothing else, so the listing then stays true after the folder's lock is given up.
        """
        pair = {}
        for name in PAIR:
            with suppress(UnreadableEvidence):
                pair[name] = self.read(name)
        return self.with_files(pair)


@contextmanager
def folder_lock(folder: Path, operation: int) -> Iterator[None]:
    """Locks a run's folder, if the file system can. Readers share the lock, and a step has it alone."""
    with ExitStack() as held:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, operation)
        yield


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    """Lists a run's folder or zip. The bundle's files can still be read after the block."""
    if path.is_dir():
        with folder_lock(path, fcntl.LOCK_SH):
            yield list_folder(path).with_step_completed().with_pair_in_memory()
        return
    try:
        archive = zipfile.ZipFile(path)
    except (*_READ_ERRORS, ValueError) as error:
        raise UnreadableEvidence(f"{path} is neither a run folder nor a whole zip ({error})") from None
    with archive:
        yield _list_zip(archive, path).with_step_completed()


def lone_assessment(path: Path) -> Bundle:
    """An assessment under any name, with no signature or evidence."""
    return Bundle({ASSESSMENT: partial(_open_file, str(path))}, [])


def signed_pair(folder: Path) -> Bundle:
    """Only the assessment and the signature in a folder."""
    names = [name for name in (ASSESSMENT, SIGNATURE) if (folder / name).is_file()]
    return Bundle({name: partial(_open_file, str(folder / name)) for name in names}, [])


def _is_litter(name: str) -> bool:
    """Whether macOS left this file behind."""
    *folders, base = name.split("/")
    return base == ".DS_Store" or base.startswith("._") or "__MACOSX" in folders


def _open_file(path: str) -> IO[bytes]:
    return open(path, "rb")


def list_folder(root: Path) -> Bundle:
    """Every file under `root` as it lies, even while a step is on its way in."""
    openers: dict[str, Callable[[], IO[bytes]]] = {}
    irregular, waiting = [], [""]
    while waiting:
        prefix = waiting.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except OSError as error:
            raise UnreadableEvidence(f"{error.filename}: {error.strerror}") from None
        for entry in entries:
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                waiting.append(name + "/")
            elif _is_litter(name):
                continue
            elif entry.is_file(follow_symlinks=False):
                openers[name] = partial(_open_file, entry.path)
            else:
                irregular.append(name)
        if len(openers) > MOST_FILES:
            raise UnreadableEvidence(f"{root} holds over {MOST_FILES:,} files, more than any run")
    return Bundle(openers, irregular)


def _open_member(archive: zipfile.ZipFile, path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    """Opens a file in a zip, and reopens the zip if it was closed. The stream keeps it open for itself."""
    with nullcontext(archive) if archive.fp else zipfile.ZipFile(path) as source:
        return io.BufferedReader(source.open(member))  # type: ignore[type-var]  # zipfile's own readline is slow


def _list_zip(archive: zipfile.ZipFile, path: Path) -> Bundle:
    members = [m for m in archive.infolist() if not m.filename.endswith("/") and not _is_litter(m.filename)]
    room = min(_LARGEST_ZIP_CONTENT_BYTES, max(GIB, _GREATEST_EXPANSION * path.stat().st_size))
    if len(members) > MOST_FILES or sum(member.file_size for member in members) > room:
        raise UnreadableEvidence(f"{path} unpacks to over {MOST_FILES:,} files or {round_size(room)}")
    tops = [m.filename.removesuffix(ASSESSMENT) for m in members if m.filename.rpartition("/")[2] == ASSESSMENT]
    top = min(tops, key=len, default="")  # zipped with its folder, or without
    openers: dict[str, Callable[[], IO[bytes]]] = {}
    irregular = []
    for member in members:
        name = member.filename.removeprefix(top)
        escapes = member.filename.startswith("/") or ".." in member.filename.split("/")
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        if name in openers or escapes or is_link or not member.filename.startswith(top):
            irregular.append(member.filename)
        else:
            openers[name] = partial(_open_member, archive, path.absolute(), member)
    return Bundle(openers, irregular)
