"""Which files servers wrote in earlier runs, so that one run's output is not taken for the next one's input.

The home folder keeps a note for each folder. A file that anyone has touched since counts again.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from campaign.support.errors import CampaignError
from campaign.support.file_hashes import Stamp, stamp_of
from campaign.support.files import write_whole
from campaign.support.home import home_folder, make_home

_FOLDER = "written-1"


class WrittenFiles:
    def __init__(self) -> None:
        self._notes: dict[str, dict[str, Stamp]] = {}

    def has(self, path: str, stamp: Stamp) -> bool:
        folder, name = os.path.split(path)
        return self._note(folder).get(name) == stamp

    def add(self, paths: Iterable[str]) -> None:
        """As they are now."""
        names: dict[str, set[str]] = defaultdict(set)
        for folder, name in map(os.path.split, paths):
            names[folder].add(name)
        for folder, added in names.items():
            before = self._note(folder)
            stamps = ((name, stamp_of(os.path.join(folder, name))) for name in {*before, *added})
            note = {name: stamp for name, stamp in stamps if stamp and (name in added or stamp == before[name])}
            if note != before:
                self._notes[folder] = note
                with suppress(OSError, CampaignError):  # at worst, the next run names them as added
                    write_whole(make_home(_FOLDER) / _name_for(folder), json.dumps(note).encode(), mode=0o600)

    def _note(self, folder: str) -> dict[str, Stamp]:
        if folder not in self._notes:
            self._notes[folder] = {}
            with suppress(OSError, ValueError, TypeError, AttributeError):
                kept = json.loads((home_folder() / _FOLDER / _name_for(folder)).read_bytes())
                self._notes[folder] = {name: Stamp(*stamp) for name, stamp in kept.items()}
        return self._notes[folder]


def _name_for(folder: str) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()
