"""Hashing the files that an arm declares as its server's sources."""

import hashlib
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from campaign.arms.measurement import Source
from campaign.arms.resolve import ResolvedArm
from campaign.evidence.probes import HashedLines, SourceFile
from campaign.support.files import sha256_of
from campaign.support.privacy import anonymous_text

_KEYS = ("compatibility", "sources")


def hash_sources(resolved: ResolvedArm, package_folders: Sequence[str]) -> list[SourceFile]:
    """A file that is missing is recorded as such: another version of the server may well have moved it."""
    return [_hashed(source, resolved, package_folders) for source in resolved.arm.compatibility.sources]


def _hashed(source: Source, resolved: ResolvedArm, package_folders: Sequence[str]) -> SourceFile:
    if source.package_file:
        places = [Path(folder) / source.package_file for folder in package_folders]
    else:
        typed = os.path.expanduser(resolved.filled(source.path, None, *_KEYS))
        places = [resolved.folder_of(*_KEYS) / typed]
    sha256, lines, why_unread = None, [], None
    try:
        with next(filter(os.path.isfile, places)).open("rb") as file:
            digest = sha256_of(file)
            file.seek(0)
            sha256, lines = digest, list(islice(file, max((last for _, last in source.lines), default=0)))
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
        declared_note=source.note and anonymous_text(resolved.known_secrets.masked(source.note)),
    )


def _hashed_lines(lines: list[bytes], first: int, last: int) -> HashedLines:
    sha256 = hashlib.sha256(b"".join(lines[first - 1 : last])).hexdigest() if last <= len(lines) else None
    return HashedLines(first=first, last=last, sha256=sha256)
