"""Reading files as people save them, and writing files that survive a power cut."""

import codecs
import fcntl
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from campaign.support.errors import CampaignError
from monitors.sizes import MIB, round_size

PARTIAL_SUFFIX = ".partial"
_LONGEST_LINE = MIB  # in a file of no set size
_UNDECODED = re.compile("[\udc80-\udcff]")


def numbered_lines(path: Path, *, limit_bytes: int | None = None) -> Iterator[tuple[int, str]]:
    """Lines of UTF-8 or UTF-16, with any byte-order mark and any line ends."""
    total, longest = 0, limit_bytes or _LONGEST_LINE
    try:
        with path.open("rb") as raw:
            text = io.TextIOWrapper(raw, encoding=_encoding(raw.peek(2)[:2]), errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                total += len(line)
                if limit_bytes is not None and total > limit_bytes:
                    raise CampaignError(f"{path}: the file is over the limit of {round_size(limit_bytes)}")
                if len(line) > longest:
                    raise CampaignError(f"{path}, line {number}: the line is over the limit of 1 MiB")
                if _UNDECODED.search(line):
                    raise CampaignError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8")
                yield number, line.removeprefix("\ufeff")  # joined files carry a mark each
    except UnicodeError:
        raise CampaignError(f"{path}: this is not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None


def _encoding(start: bytes) -> str:
    if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(start) == 2 and start.count(0) == 1:
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8"


def read_text(path: Path, *, limit_bytes: int) -> str:
    return "".join(line for _, line in numbered_lines(path, limit_bytes=limit_bytes))


def sha256_of(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := stream.read(MIB):
        digest.update(block)
    return digest.hexdigest()


def sha256_of_content(content: Any) -> str:
    """The hash of parsed JSON, whatever its spacing and key order."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def pretty_json(content: Any) -> str:
    """ASCII only, so that a server's escape codes stay text wherever it is printed."""
    return json.dumps(content, indent=2, sort_keys=True) + "\n"


@contextmanager
def whole_file(path: Path, *, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that appears under its name complete and on disk, or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    with whole_file(path, mode=mode) as file:
        file.write(content)


def sync_path(path: Path) -> None:
    """Put a file, or the names in a folder, on disk."""
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)
