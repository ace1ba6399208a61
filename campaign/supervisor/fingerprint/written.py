"""Which files servers wrote in earlier runs, so that one run's output is not taken for the next one's input.

The home folder keeps a note for each folder, under its inode, so that it may move.
A file that anyone has touched since counts again.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from campaign.supervisor.fingerprint.listing import NotCovered, files_behind
from campaign.supervisor.fingerprint.pointers import Pointer
from campaign.support.errors import CampaignError
from campaign.support.file_hashes import Stamp, stamp_of
from campaign.support.files import write_whole
from campaign.support.home import home_folder, make_home

_FOLDER = "written-1"
_UNFINISHED = "unfinished"  # a home folder has one run at a time
_LAST_WORDS_NS = 10**9  # a server may write for this long after the last sample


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

    def begin(self, pointers: Iterable[Pointer], inputs: Iterable[str], trace: str) -> None:
        """Leaves what `catch_up` needs, should this run be cut off. `trace` grows while the server lives."""
        note = {"began_ns": time.time_ns(), "trace": trace, "pointers": list(pointers), "inputs": list(inputs)}
        with suppress(OSError, CampaignError):
            write_whole(make_home(_FOLDER) / _UNFINISHED, json.dumps(note).encode(), mode=0o600)

    def end(self) -> None:
        with suppress(OSError):
            (home_folder() / _FOLDER / _UNFINISHED).unlink()

    def catch_up(self, left_out: Collection[str]) -> None:
        """Remembers what was written during a run that was cut off."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads((home_folder() / _FOLDER / _UNFINISHED).read_bytes())
            span = range(note["began_ns"], os.stat(note["trace"]).st_mtime_ns + _LAST_WORDS_NS)
            inputs = set(note["inputs"])
            for fields in note["pointers"]:
                with suppress(NotCovered):
                    files = (file for file in files_behind(Pointer(*fields), left_out) if not file.is_read_only)
                    self.add(file.path for file in files if file.stamp.ctime_ns in span and file.path not in inputs)
        self.end()

    def _note(self, folder: str) -> dict[str, Stamp]:
        if folder not in self._notes:
            self._notes[folder] = {}
            with suppress(OSError, ValueError, TypeError, AttributeError):
                kept = json.loads((home_folder() / _FOLDER / _name_for(folder)).read_bytes())
                self._notes[folder] = {name: Stamp(*stamp) for name, stamp in kept.items()}
        return self._notes[folder]


def _name_for(folder: str) -> str:
    return str(os.stat(folder).st_ino)
