"""The SHA-256 of a file. A large one is read once, past the page cache, and its hash is kept in the home folder."""

import errno
import fcntl
import hashlib
import json
import mmap
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from campaign.support.errors import CampaignError
from campaign.support.files import sha256_of, write_whole
from campaign.support.home import home_folder, make_home
from monitors.sizes import MIB

_FOLDER = "hashes-1"
_LARGE_BYTES = MIB
_BLOCK_BYTES = 8 * MIB
_SECOND_NS = 10**9


class Stamp(NamedTuple):
    """What tells two versions of a file apart without reading it. No program can set `ctime_ns` back."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp_of(path: str) -> Stamp | None:
    """The stamp of a regular file, or None if the path leads to none."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return Stamp.of(status)
    return None


def sha256_of_file(path: str | Path) -> str:
    """The file's hash, in hex. Raises OSError, also for a pipe or a device, which is never waited for."""
    with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file", str(path))
        if status.st_size < _LARGE_BYTES:
            return sha256_of(file)
        stamp = Stamp.of(status)
        entry = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
        if known := _recall(entry, stamp):
            return known
        is_settled = _is_settled(stamp)
        sha256 = _read_past_the_cache(file.fileno())
        if is_settled and Stamp.of(os.fstat(file.fileno())) == stamp:
            _remember(entry, stamp, sha256)
        return sha256


def _is_settled(stamp: Stamp) -> bool:
    """Whether the file is old enough for its stamp to be trusted.

    A second write within one tick of the file system's clock would leave the stamp as it is.
    """
    has_a_fine_clock = stamp.ctime_ns % (_SECOND_NS // 100) != 0
    tick_ns = _SECOND_NS // 50 if has_a_fine_clock else 2 * _SECOND_NS
    return time.time_ns() - stamp.ctime_ns > tick_ns


def _recall(entry: str, stamp: Stamp) -> str | None:
    """The hash that was kept for this version of a file, if any."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((home_folder() / _FOLDER / entry).read_bytes())
        if Stamp(*kept["stamp"]) == stamp and len(bytes.fromhex(kept["sha256"])) == hashlib.sha256().digest_size:
            return str(kept["sha256"])
    return None


def _remember(entry: str, stamp: Stamp, sha256: str) -> None:
    with suppress(OSError, CampaignError):  # it only saves time
        write_whole(make_home(_FOLDER) / entry, json.dumps({"stamp": stamp, "sha256": sha256}).encode(), mode=0o600)


def _read_past_the_cache(descriptor: int) -> str:
    """Hashes a file without caching it, so that the run which hashes a model starts as one that does not."""
    digest = hashlib.sha256()
    with suppress(OSError):  # some file systems cannot
        _bypass_cache(descriptor, True)
    with mmap.mmap(-1, _BLOCK_BYTES) as block, memoryview(block) as view:  # a direct read needs aligned memory
        while count := _read_block(descriptor, block):
            digest.update(view[:count])
    return digest.hexdigest()


def _read_block(descriptor: int, block: mmap.mmap) -> int:
    try:
        return os.readv(descriptor, [block])
    except OSError as error:
        if error.errno != errno.EINVAL:  # some refuse a direct read only now, or at the file's unaligned end
            raise
        _bypass_cache(descriptor, False)
        return os.readv(descriptor, [block])


def _bypass_cache(descriptor: int, on: bool) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_NOCACHE, int(on))
    else:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_DIRECT if on else 0)
