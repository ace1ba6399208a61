"""How a server came by the files that only it names, and where the same routes lead now.

The system names an open file by its real path, so the links that may have led there are searched for: beside each
folder above the file, and near the folder that the server started in. A ref of a Hugging Face cache counts as a link.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from campaign.evidence.fingerprint import Fingerprint
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.listing import is_special, is_too_wide, is_within, names_in
from campaign.support.privacy import with_names

_DEPTH, _MOST_FOLDERS, _MOST_NAMES = 3, 200, 5000
_HUB_REPOSITORY = re.compile(r".*/models--[^/]+(?=/(snapshots|refs)/)")


def links_to(paths: Collection[str], folder: str | None) -> dict[str, str]:
    """The links that lead to these paths, or to a folder above one. Those above `folder` move with it, and are left."""
    above = {str(parent) for path in paths for parent in Path(path).parents}
    near = islice(_folders_near(folder), _MOST_FOLDERS) if folder and paths else ()
    links = [path for each in {*above, *near} for path in _entries_of(each) if os.path.islink(path)]
    for repository in {found[0] for found in map(_HUB_REPOSITORY.match, paths) if found}:
        links += _entries_of(f"{repository}/refs")
    targets = ((link, _target_of(link)) for link in sorted(links))
    return {
        link: target
        for link, target in targets
        if (target in above or target in paths) and not (folder and is_within(folder, target))
    }


def _entries_of(folder: str) -> list[str]:
    return [] if is_special(folder) else [os.path.join(folder, name) for name in names_in(folder)[:_MOST_NAMES]]


def _folders_near(folder: str) -> Iterator[str]:
    """The folder and those in it, the nearest first."""
    level = [folder]
    for _ in range(_DEPTH):
        yield from level
        inner = (path for each in level for path in _entries_of(each) if os.path.isdir(path))
        level = [path for path in inner if not (os.path.islink(path) or kinds.is_tool_folder(os.path.basename(path)))]


def _target_of(link: str) -> str:
    if (repository := _HUB_REPOSITORY.match(link)) and repository[1] == "refs":
        with suppress(OSError, ValueError):
            return f"{repository[0]}/snapshots/{Path(link).read_text().strip()}"
    return os.path.realpath(link)


class Routes:
    """Takes a path that a run saw to the one that a launch from `folder`, with this PATH, would reach instead."""

    def __init__(self, past: Fingerprint, folder: str | None, search_path: str | None) -> None:
        self._folders = past.folder and with_names(past.folder), folder
        self._search_paths = with_names((past.inherited or {}).get("PATH", "")), search_path
        self.links = {link: _target_of(self._in_our_folder(with_names(link))) for link in past.links}
        targets = ((with_names(target), self.links[link]) for link, target in past.links.items())
        self._moved = [(old, new) for old, new in targets if new != self._in_our_folder(old)]

    def now(self, published: str) -> str:
        path = with_names(published)
        for old, new in self._moved:
            if is_within(path, old):
                return new + path.removeprefix(old)
        (before, now), name = self._search_paths, os.path.basename(path)
        if before and now and shutil.which(name, path=before) == path:
            return shutil.which(name, path=now) or path
        return self._in_our_folder(path)

    def _in_our_folder(self, path: str) -> str:
        old, new = self._folders
        is_its_own = old and is_within(path, old) and not is_too_wide(old)
        return new + path.removeprefix(old) if old and new and is_its_own else path
