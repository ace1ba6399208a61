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
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_UTF_8_BY_CHANCE = re.compile(rb"[\xc7-\xef][\x85\x91-\x94\x96\x97\xa0\xab\xbb]+")  # a letter, then a closing quote
_OTHER_CODE_PAGE = re.compile(  # whole words of high bytes; or Mac Roman and DOS, which put odd marks inside words
    rb"[\xc0-\xff]{4}|[\x80-\xff]{6}|[a-z]{2}[\x82\x88-\x8c\x8e\xc0-\xd6]"
)
_OFFICE_FILES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF-", b"\x1f\x8b")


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


def opening_of(path: Path) -> str:
    """Enough of a file to tell its format by. Whoever reads the rest reports any fault."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(4096)
        return start.decode(_encoding(start[:2]), errors="replace").removeprefix("\ufeff")
    return ""


def read_text(path: Path, *, limit_bytes: int) -> str:
    return "".join(line for _, line in numbered_lines(path, limit_bytes=limit_bytes))


def read_document(path: Path, *, limit_bytes: int, or_windows: bool) -> tuple[str, str]:
    """A whole file as `numbered_lines` reads it, and the name of its encoding, which may also be Windows-1252."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit_bytes + 1)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    if len(raw) > limit_bytes:
        raise CampaignError(f"{path}: the file is over the limit of {round_size(limit_bytes)}")
    if raw.startswith(_OFFICE_FILES):
        raise CampaignError(f"{path}: this is a workbook, document or archive; save it as CSV UTF-8, or as plain text")
    encoding = _encoding(raw[:2])
    if encoding == "utf-8" and or_windows and _is_western(raw):
        encoding = "windows-1252"
    try:
        text = io.TextIOWrapper(io.BytesIO(raw), encoding=encoding, errors="surrogateescape").read()
    except UnicodeError:
        raise CampaignError(f"{path}: this is not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    if found := _NOT_TEXT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        words = "this holds a NUL character" if found[0] == "\0" else "this is not UTF-8 text"
        raise CampaignError(f"{path}, line {line}: {words}; save the file as UTF-8")
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a"), encoding.upper()


def _is_western(raw: bytes) -> bool:
    """Not UTF-8 with a damaged byte, and not another script's code page: either would be spoken as gibberish."""
    if raw.isascii() or not _UNDECODED.search(raw.decode(errors="surrogateescape")):
        return False
    return _UTF_8_BY_CHANCE.sub(b" ", raw).decode(errors="ignore").isascii() and not _OTHER_CODE_PAGE.search(raw)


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


def write_new(path: Path, content: bytes) -> None:
    """Never over another file, and never left half written."""
    with path.open("xb", buffering=0) as file:
        try:
            while content:
                content = content[file.write(content) :]
        except BaseException:
            path.unlink()
            raise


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
