"""Hashing the files that an arm declares as its server's sources."""

import hashlib
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from campaign.arms.measurement import Source
from campaign.evidence.probes import HashedLines, SourceFile
from campaign.support.files import sha256_of
from campaign.support.privacy import anonymous_text


class DeclaredSource(NamedTuple):
    """One of `compatibility.sources`."""

    table: Source
    path: Path | None  # where its `path` leads
    public_note: str | None  # without secrets


def hash_sources(sources: Sequence[DeclaredSource], package_folders: Sequence[str]) -> list[SourceFile]:
    """Hashes each file and its lines. A missing one is recorded as such: another version may well have moved it."""
    return [_hashed(source, package_folders) for source in sources]


def _hashed(declared: DeclaredSource, package_folders: Sequence[str]) -> SourceFile:
    source = declared.table
    in_packages = [Path(folder, str(source.package_file)) for folder in package_folders]
    places = [declared.path] if declared.path else in_packages
    sha256, lines, why_unread = None, [], None
    try:
        with next(filter(os.path.isfile, places)).open("rb") as file:
            digest = sha256_of(file)
            file.seek(0)
            last_line = max((last for _, last in source.lines), default=0)
            sha256, lines = digest, list(islice(file, last_line))
    except StopIteration:
        why_unread = "it was not found"
    except OSError as error:
        why_unread = error.strerror
    return SourceFile(
        file=anonymous_text(str(source.package_file or source.path)),
        sha256=sha256,
        why_unread=why_unread,
        lines=[_hashed_lines(lines, first, last) for first, last in source.lines],
        declared_sha256=source.sha256,
        declared_note=declared.public_note and anonymous_text(declared.public_note),
    )


def _hashed_lines(lines: list[bytes], first: int, last: int) -> HashedLines:
    sha256 = hashlib.sha256(b"".join(lines[first - 1 : last])).hexdigest() if last <= len(lines) else None
    return HashedLines(first=first, last=last, sha256=sha256)
