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

import webencodings

from campaign.support.errors import CampaignError
from monitors.sizes import MIB, round_size

PARTIAL_SUFFIX = ".partial"
_LONGEST_LINE = MIB  # in a file of no set size
_OFFICE_FILES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"%PDF-", b"\x1f\x8b")
_NOT_TEXT = re.compile("[\0\u0a00]")  # the second is no character, but a UTF-16 line end with its bytes swapped
_NO_FILE_ENCODINGS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "charmap")
_SAVE_AS_UTF_8 = "save the file as UTF-8"


def encoding_named(name: str) -> webencodings.Encoding:
    """The encoding that a browser or Python knows by this name. Raises ValueError."""
    with suppress(LookupError, ValueError):
        codec = codecs.lookup(name.strip())
        "".encode(codec.name)  # refuses a codec that is not for text, like base64
        if codec.name not in _NO_FILE_ENCODINGS:
            return _web_encoding(codec.name) or webencodings.Encoding(codec.name, codec)
    if found := _web_encoding(name):
        return found
    raise ValueError(f'{name!r} is not a known encoding; write a name like "cp1250", "mac_roman" or "shift_jis"')


def _web_encoding(name: str) -> webencodings.Encoding | None:
    """The encoding that browsers know by this name, if any.

    They read a name as people mean it: "latin-1" and "shift_jis" are Windows' larger sets.
    """
    found = webencodings.lookup(name)
    return found if found and name != "ascii" and found.name not in ("replacement", "x-user-defined") else None


def read_text(path: Path, *, limit_bytes: int) -> str:
    """A whole file that is UTF-8 or has a byte-order mark, with plain line ends."""
    return read_document(path, limit_bytes=limit_bytes)[0]


def read_document(
    path: Path, *, limit_bytes: int, encoding: str | None = None, advice: str = _SAVE_AS_UTF_8
) -> tuple[str, str]:
    """A whole file with plain line ends, and the name of its encoding.

    A byte-order mark decides the encoding, then `encoding`, then UTF-8. Nothing is guessed.
    `advice` ends the refusal of a file that is in none of those.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(limit_bytes + 1)
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    if len(raw) > limit_bytes:
        raise CampaignError(f"{path}: the file is over the limit of {round_size(limit_bytes)}")
    if raw.startswith(_OFFICE_FILES):
        raise CampaignError(f"{path}: this is a workbook, document or archive; save it as CSV UTF-8, or as plain text")
    unmarked = encoding_named(encoding) if encoding else webencodings.UTF8
    try:
        text, used = webencodings.decode(raw, unmarked, errors="strict")
    except UnicodeDecodeError as error:
        before, used = webencodings.decode(raw[: len(raw) - len(error.object) + error.start], unmarked)
        line = _with_plain_line_ends(before).count("\n") + 1
        raise CampaignError(f"{path}, line {line}: this is not {used.name.upper()} text; {advice}") from None
    if encoding and used.name != "utf-8" and not raw.isascii() and _is_utf_8(raw):  # most encodings accept any bytes
        raise CampaignError(
            f"{path}: this is UTF-8 text, which {encoding} would garble; remove corpus_encoding, or set it to utf-8"
        )
    text = _with_plain_line_ends(text)
    _require_text(text, path, first_line=1, advice=advice)
    # Files that were joined carry a mark each, and DOS ends a file with Ctrl-Z.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a"), used.name.upper()


def _is_utf_8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _require_text(text: str, path: Path, *, first_line: int, advice: str) -> None:
    """Raises for characters which show that the file was decoded wrongly."""
    if found := _NOT_TEXT.search(text):
        line = first_line + text.count("\n", 0, found.start())
        if found[0] == "\0":
            cause = "a NUL character, as UTF-16 with no byte-order mark does"
        else:
            cause = "UTF-16 in the other byte order"
        raise CampaignError(f"{path}, line {line}: this holds {cause}; {advice}")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a file of any size, which is decoded as `read_text` would."""
    decoder = webencodings.IncrementalDecoder(webencodings.UTF8, errors="strict")
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    number, rest, has_ended = 1, "", False
    try:
        with path.open("rb") as file:
            while not has_ended:
                block = file.readline(_LONGEST_LINE)
                has_ended = not block
                text = line_ends.decode(decoder.decode(block, has_ended), has_ended)
                *lines, rest = (rest + text).split("\n")
                if max(map(len, [*lines[:1], rest])) > _LONGEST_LINE:
                    raise CampaignError(f"{path}, line {number}: the line is over the limit of 1 MiB")
                for line in lines:
                    _require_text(line, path, first_line=number, advice=_SAVE_AS_UTF_8)
                    yield number, line.removeprefix("\ufeff") + "\n"
                    number += 1
    except UnicodeDecodeError as error:
        raise CampaignError(
            f"{path}, line {number}: this is not {error.encoding.upper()} text; {_SAVE_AS_UTF_8}"
        ) from None
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None
    if rest:  # which a power cut may have filled with NULs
        yield number, rest.removeprefix("\ufeff")


def opening_of(path: Path) -> str:
    """Enough of a file to tell its format by. Whoever reads the rest reports any fault."""
    with suppress(OSError), path.open("rb") as file:
        return webencodings.decode(file.read(4096), webencodings.UTF8)[0]
    return ""


def sha256_of(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := stream.read(MIB):
        digest.update(block)
    return digest.hexdigest()


def sha256_of_content(content: Any) -> str:
    """The hash of parsed JSON, whatever its spacing and key order."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def pretty_json(content: Any) -> str:
    """JSON as it is stored and printed. It is ASCII, so that a server's escape codes stay text."""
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
    """Writes a file so that it appears complete and on disk, or not at all."""
    with whole_file(path, mode=mode) as file:
        file.write(content)


def write_new(path: Path, content: bytes) -> None:
    """Writes a file that must not exist yet, and never leaves it half written."""
    with path.open("xb", buffering=0) as file:
        try:
            while content:
                content = content[file.write(content) :]
        except BaseException:
            path.unlink()
            raise


def sync_path(path: Path) -> None:
    """Puts a file, or the names in a folder, on disk."""
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)


def from_here(path: Path) -> Path:
    """The path from the current folder, if it lies inside that."""
    return Path(os.path.relpath(path)) if path.absolute().is_relative_to(Path.cwd()) else path
