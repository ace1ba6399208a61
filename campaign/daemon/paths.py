"""The daemon's files, all private to its user."""

import hashlib
import os
import stat
from pathlib import Path
from typing import IO

from campaign.support.errors import CampaignError
from campaign.support.home import home_folder, make_home

LOCK = "daemon.lock"
LOG = "daemon.log"
_LONGEST_SOCKET_PATH = 103  # on macOS; Linux allows a few more


def open_private(name: str) -> IO[bytes]:
    """Open a file in the home folder for reading and appending, making it if need be."""
    path = make_home() / name
    try:
        return open(path, "a+b", buffering=0, opener=lambda file, flags: os.open(file, flags, 0o600))
    except OSError as error:
        raise CampaignError(f"{path}: {error.strerror}") from None


def has_had_a_daemon() -> bool:
    return (home_folder() / LOCK).exists()


def socket_path() -> Path:
    """The socket: in the home folder if the path fits, or else in /tmp, as $TMPDIR differs between shells."""
    path = home_folder().resolve() / "daemon.sock"
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return path
    folder = Path(f"/tmp/campaign-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise CampaignError(f"{folder} is not a private folder of yours; remove it, or set a shorter CAMPAIGN_HOME")
    return folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}.sock"
