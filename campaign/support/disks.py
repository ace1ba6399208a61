"""How much a folder holds, and whether its disk has room."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from monitors.sizes import MIB

_LARGEST_TRIAL_BYTES = 64 * MIB
_DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ENODEV, errno.ESTALE}


def size_of(folder: Path) -> int:
    """The bytes in a folder's files and below, leaving out any that cannot be read."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def capacity_of(folder: Path) -> int | None:
    """The size in bytes of the disk that holds this folder, or would. None if that is not known."""
    with suppress(OSError):
        return shutil.disk_usage(_nearest(folder)).total or None
    return None


def why_no_room(folder: Path, needed_bytes: int) -> str | None:
    """Why so many bytes cannot be written in a folder, or None if they can.

    It tries a real write too, as free space says nothing of a quota, a read-only disk or a lack of inodes.
    """
    nearest, needed = _nearest(folder), _in_mib(needed_bytes)
    try:
        usage = shutil.disk_usage(nearest)
        if usage.total and usage.free < needed_bytes:  # some network disks report no sizes
            return f"the disk of {folder} is full: {_in_mib(usage.free)} is free, and {needed} is needed"
        with tempfile.TemporaryFile(dir=nearest, prefix=".room-", buffering=0) as trial:
            _occupy(trial, min(needed_bytes, _LARGEST_TRIAL_BYTES))
    except OSError as error:
        if is_disk_fault(error):  # waiting mends no other, such as a wrong permission
            return f"{needed} cannot be written in {folder}: {error.strerror}"
    return None


def is_disk_fault(error: BaseException | None) -> bool:
    """Whether this error, or one that it was raised for, came from a disk that is full, read-only or gone."""
    while error:
        if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
            return True
        error = error.__context__
    return False


def _in_mib(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.1f} MiB"


def _nearest(folder: Path) -> Path:
    """The folder, or else the nearest above it that exists."""
    return next((place for place in (folder, *folder.parents) if os.path.lexists(place)), folder)


def _occupy(file: IO[bytes], size_bytes: int) -> None:
    """Makes the file take this much of its disk. Raises OSError."""
    if hasattr(os, "posix_fallocate"):
        try:
            return os.posix_fallocate(file.fileno(), 0, size_bytes)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    block = os.urandom(min(MIB, size_bytes))  # zeros would compress away
    while size_bytes > 0:
        size_bytes -= file.write(block[:size_bytes])
    return None
