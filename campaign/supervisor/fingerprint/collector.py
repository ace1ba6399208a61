"""One run's fingerprint: taken before the launch, and completed once the server is down.

Files are read and interpreters are started only at those two times. In between, the server is only looked at,
while no request is in flight.
"""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from campaign.arms.resolve import INHERITED_VARIABLES, OF_A_LOGIN
from campaign.evidence.fingerprint import (
    ChangedFile,
    ContainerImage,
    Fingerprint,
    Moment,
    NamedFile,
    SeenFile,
    ServingPython,
    Software,
)
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.editable import EditableSources
from campaign.supervisor.fingerprint.listing import ListedFile, Pointer, results_in
from campaign.supervisor.fingerprint.named import Contents, NamedFiles, SortedFiles, WrittenFiles
from campaign.supervisor.fingerprint.pointers import ArmInputs, is_written_as_a_path, pointers_of
from campaign.supervisor.fingerprint.routes import Routes, links_to
from campaign.supervisor.fingerprint.seen import Look, look_at, serving_processes
from campaign.supervisor.fingerprint.software import SoftwareSurvey
from campaign.supervisor.source_files import hash_sources
from campaign.support.file_hashes import Stamp, stamp_of
from campaign.support.home import home_folder
from campaign.support.privacy import KnownSecrets, with_names, without_names
from campaign.support.secret_values import MASK

_MOST_NOTES = 20


class Fingerprinter:
    """Call `begin` before the launch, `look` between requests, and `finish` once the server is down.

    `fingerprint`, `server` and `sources` describe the command until then, and afterwards the processes that served.
    """

    def __init__(self, arm: ArmInputs, ours: Iterable[Path], *, is_of_a_run: bool = True) -> None:
        """`ours` are files and folders that `campaign` itself writes. Only a run keeps notes for the next."""
        self._arm, self._began_ns = arm, time.time_ns()
        self._folder = os.path.realpath(arm.cwd) if arm.cwd and arm.launch.command else None
        self._secrets = KnownSecrets(arm.secrets)
        self._contents, self._written = Contents(self._secrets), WrittenFiles(may_write=is_of_a_run)

        own = {os.path.realpath(path) for path in (*ours, home_folder(), arm.arm_file, *arm.base_files)}
        self._own = own - {os.path.realpath(arm.arm_file.parent)}  # runs may be kept beside the arm and its model
        pointers = self._pointers()
        outputs = {os.path.realpath(pointer.path) for pointer in pointers if pointer.scope == "output"}
        self._left_out = self._own | outputs | set(results_in(str(arm.arm_file.parent)))
        self._written.catch_up(self._left_out)

        self._named = NamedFiles(pointers, self._left_out, self._contents, self._written)
        self._clips = [(str(path), stamp_of(str(path)), sha256) for sha256, path in arm.clips.items()]
        self._editable = EditableSources(self._contents, self._left_out, self._began_ns)
        self._software = SoftwareSurvey(arm.launch, self._editable)
        self._looks: dict[Moment, Look] = {}
        self._last_stamps: dict[str, Stamp | None] = {}  # of the files seen before the last answer, as of then
        self._image: ContainerImage | None = None
        self.is_of_a_client = False
        self.fingerprint = self._record(self._named.at_launch)
        self.sources = hash_sources(arm.sources, self._software.package_folders)

    @property
    def server(self) -> dict[str, Any] | None:
        """Its Python and packages, as runtime.json holds them."""
        interpreter = self._software.interpreter
        return interpreter.described(self.fingerprint.software.packages) if interpreter else None

    def begin(self, trace: Path) -> None:
        """Notes where the server may write, in case the run is cut off. No secret is noted as a path to come."""
        pointers = [
            pointer
            for pointer in self._pointers(to_missing=True)
            if os.path.exists(pointer.path) or (pointer.scope == "all" and not any(self._secrets.spans(pointer.path)))
        ]
        self._written.begin(pointers, self._named.inputs, str(trace))

    def look(self, moment: Moment, pids: Collection[int], port: int | None) -> None:
        """Notes what the server uses. One of its `pids` listens on `port`, or with None on any."""
        if moment == "cold":
            self._named.note_first_answer()
        elif moment == "end":
            self._named.note_last_answer()
            self._last_stamps = {path: stamp_of(path) for look in self._looks.values() for path in look.files}
        if processes := serving_processes(pids, port):
            self._looks[moment] = look_at(processes, self._arm.launch.env, self._left_out, self._began_ns)

    def forget_the_server(self) -> None:
        """Drops what was seen of processes that proved not to be the server."""
        self._looks.clear()
        self.note_image(None)

    def note_image(self, image: ContainerImage | None) -> None:
        self._image = image and image.model_copy(update={"name": self._public(image.name)})
        self.fingerprint = self.fingerprint.model_copy(update={"image": self._image})

    def finish(self) -> None:
        named = self._named.afterwards(self._pointers())
        self._written.end()
        named.changed.update(self._replaced_clips())
        if not self._looks:
            self.fingerprint = self._record(named)
            return
        # What is open as the server becomes ready may be so by chance, as loading can still go on.
        looks = [look for moment, look in self._looks.items() if moment != "ready"] or [self._looks["ready"]]
        seen = self._seen_files(looks, named)
        named.changed.update(self._replaced_packages())
        environments = {environment: folders for look in looks for environment, folders in look.environments.items()}
        installed = {folder: packages for look in looks for folder, packages in look.installed.items()}
        launched_folders = self._software.package_folders
        serving = self._software.serving(environments, installed, named.not_covered)
        pythons = [] if serving == self._software.launched else self._serving_pythons()
        self._add_edited_source(named)
        used = {with_names(path) for path in (*(file.path for file in seen), *(each.program for each in pythons))}
        links = {self._public(link): self._public(target) for link, target in links_to(used, self._folder).items()}
        self.fingerprint = self._record(
            named, looks=list(self._looks), serving=serving, pythons=pythons, seen_files=seen, links=links
        )
        if self._software.package_folders not in ([], launched_folders):
            self.sources = hash_sources(self._arm.sources, self._software.package_folders)

    def beside(self, past: Fingerprint) -> Fingerprint:
        """The fingerprint, with what only a running server shows read again by the routes of an earlier run."""
        now, seen = self.fingerprint, {}
        routes = Routes(past, self._folder, self._arm.launch.env.get("PATH"))
        for file in past.seen_files:
            if (stamp := stamp_of(path := routes.now(file.path))) and (content := self._contents.of(path, stamp)):
                seen[file.path] = file.model_copy(update={"content": content})
        seen |= {file.path: file for file in now.seen_files}
        serving = now.serving
        if not serving and past.serving == past.launched:
            serving = now.launched
        elif not serving and (past.pythons or past.serving == Software()):
            serving = self._software.found_again(past.pythons, routes.now)
        links = {link: self._public(target) for link, target in routes.links.items()}
        return now.model_copy(update={"seen_files": list(seen.values()), "serving": serving, "links": links})

    def _serving_pythons(self) -> list[ServingPython]:
        return [
            ServingPython(program=self._public(python), folders=list(map(self._public, folders)))
            for python, folders in self._software.served_from.items()
        ]

    def _pointers(self, *, to_missing: bool = False) -> list[Pointer]:
        pointers = pointers_of(self._arm, to_missing=to_missing)
        return [pointer for pointer in pointers if os.path.realpath(pointer.path) not in self._own]

    def _seen_files(self, looks: Sequence[Look], named: SortedFiles) -> list[SeenFile]:
        """Hashes the files that the server was seen to use. Adds those that were replaced to `named`."""
        skipped = {os.path.realpath(file.path) for file, _ in named.covered}
        skipped.update(*(look.writes for look in self._looks.values()))
        first = {path: file for look in reversed(looks) for path, file in look.files.items()}
        self._written.add(path for look in looks for path in look.made)
        steady = []
        for path, file in sorted(first.items()):
            stamp = stamp_of(path)
            if os.path.realpath(path) in skipped or self._is_output(file):
                continue
            if self._was_replaced(file):
                named.changed[path] = stamp and self._contents.of(path, stamp)
            elif stamp and (stamp == file.stamp or file.is_read_only):
                steady.append(file._replace(stamp=stamp))
        return [
            SeenFile(path=self._public(file.path), content=content, first_seen=self._first_seen(file))
            for file, content in self._contents.of_all(steady)
        ]

    def _is_output(self, file: ListedFile) -> bool:
        """Whether a server wrote it. Weights that it made, and then serves from, do not count as output."""
        serves = kinds.is_weights(file.path) and any(file.path in look.used for look in self._looks.values())
        return not serves and self._written.has(file.path, file.stamp)

    def _first_seen(self, file: ListedFile) -> Moment:
        return next(moment for moment, look in self._looks.items() if file.path in look.files)

    def _was_replaced(self, file: ListedFile) -> bool:
        """Whether it changed under the server. A new owner, mode or link moves only the ctime, and is no change."""
        was_in_use = "cold" in self._looks and file.path in self._looks["cold"].files
        if not (was_in_use and file.is_read_only and file.stamp.ctime_ns < self._began_ns):
            return False
        stamp = self._last_stamps.get(file.path, file.stamp)
        return not stamp or stamp._replace(ctime_ns=0) != file.stamp._replace(ctime_ns=0)

    def _replaced_clips(self) -> Iterator[tuple[str, str | None]]:
        """The cases' files that no longer have the content that the corpus's hash gives them."""
        for path, before, sha256 in self._clips:
            stamp = stamp_of(path)
            if stamp == before:
                continue
            now = self._contents.of(path, stamp) if stamp else None
            if now != sha256:
                yield os.path.basename(path), now

    def _replaced_packages(self) -> Iterator[tuple[str, str | None]]:
        """The packages whose version changed during the cases. Servers add some when a text needs them."""
        if "cold" in self._looks and "end" in self._looks:
            for folder, before in self._looks["cold"].installed.items():
                after = self._looks["end"].installed.get(folder, before)
                for name in sorted(name for name in before if after.get(name) != before[name]):
                    yield os.path.join(folder, name), after.get(name)

    def _add_edited_source(self, named: SortedFiles) -> None:
        """Adds the editable packages' code that was written during the run. As for a package, only the cases count."""
        cold, end = self._looks.get("cold"), self._looks.get("end")
        for path, file in self._editable.edited.items():
            if cold and end and cold.at_ns < file.stamp.ctime_ns <= end.at_ns:
                named.changed[path] = self._contents.of(path, file.stamp)
            else:
                named.not_covered.append(f"which content of {path} served, as it was written during the run")

    def _record(self, named: SortedFiles, **seen: Any) -> Fingerprint:
        keys = self._public_keys([*(file for file, _ in named.covered), *named.written])
        files = (NamedFile(key=keys[f.key], path=self._public(f.path), content=content) for f, content in named.covered)
        seen_paths = {file.path for file in seen.get("seen_files", ())}
        written_inputs = (
            f"{file.path}, which was written during a run"
            for file in named.written
            if (file.path in named.rewritten or kinds.is_weights(file.path))
            and self._public(file.path) not in seen_paths
        )
        all_notes = (*named.not_covered, *self._editable.not_covered, *self._contents.not_covered, *written_inputs)
        notes = list(dict.fromkeys(all_notes))
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more files"]
        arm = self._arm
        plain_variables = (name for name, value in arm.variables.items() if not is_written_as_a_path(value))
        return Fingerprint(
            variables={name: arm.public_variables[name] for name in plain_variables},
            files=sorted(files, key=lambda file: file.key),
            launched=self._software.launched,
            image=self._image,
            is_of_a_client=self.is_of_a_client,
            written=sorted(keys[file.key] for file in named.written),
            changed_during_run=[
                ChangedFile(path=self._public(path), content=content) for path, content in named.changed.items()
            ],
            not_covered=list(map(self._public, notes)),
            folder=self._folder and self._public(self._folder),
            inherited=self._inherited() if arm.launch.command else None,
            **seen,
        )

    def _inherited(self) -> dict[str, str]:
        """What the server takes from our environment. Of `pass_env` that is only which names were set."""
        arm = self._arm
        plain = {name: self._public(value) for name, value in arm.launch.env.items() if name in INHERITED_VARIABLES}
        passed = {name: MASK for name in arm.passed_env if arm.launch.env.get(name)}
        return {name: value for name, value in (passed | plain).items() if name not in (*OF_A_LOGIN, *arm.set_env)}

    def _public_keys(self, files: Iterable[ListedFile]) -> dict[str, str]:
        """Each file's key without secrets. Keys that masking would merge are numbered."""
        keys, uses = {}, Counter[str]()
        for key in sorted({file.key for file in files}):
            public = self._public(key)
            uses[public] += 1
            keys[key] = public if uses[public] == 1 else f"{public} #{uses[public]}"
        return keys

    def _public(self, text: str) -> str:
        return without_names(self._secrets.masked(os.fsencode(text).decode(errors="replace")))
