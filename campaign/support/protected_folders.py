"""The folders that macOS keeps from a program that launchd started, though a terminal may read them."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

_IN_THE_HOME = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


def protected_folders(paths: Iterable[str | Path]) -> list[Path]:
    """Those that hold any of these paths, or a link's target."""
    home, found = Path(os.path.realpath(os.path.expanduser("~"))), []
    for path in paths:
        for place in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
            volumes = [Path(*place.parts[:3])] if place.parts[1:2] == ("Volumes",) else []
            for folder in (*(home / name for name in _IN_THE_HOME), *volumes):
                if Path(str(place).casefold()).is_relative_to(str(folder).casefold()):  # as a Mac's disk compares names
                    found.append(folder)
    return list(dict.fromkeys(found))


def why_launchd_is_denied(paths: Iterable[str | Path]) -> str | None:
    """In words, why a launchd agent that needs these paths will fail, and what to do. None if it will not."""
    if not (folders := protected_folders(paths)):
        return None
    return (
        f"macOS denies a launchd agent access to {' and '.join(map(str, folders))}; move what it needs from there "
        "to a folder such as ~/campaign, or give its Python Full Disk Access in System Settings"
    )


def why_denied_now(paths: Iterable[str | Path]) -> str | None:
    """The same, for the folders that macOS does keep from this process."""
    return why_launchd_is_denied(folder for folder in protected_folders(paths) if _is_denied(folder))


def _is_denied(folder: Path) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return error.errno == errno.EPERM  # a folder's own permissions give EACCES
    return False
