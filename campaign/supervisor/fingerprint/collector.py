"""One run's fingerprint: taken before the launch, and completed once the server is down.

Files are read and interpreters are started only at those two times. In between, the server is only looked at,
while no request is in flight.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from campaign.arms.resolve import ResolvedArm
from campaign.evidence.fingerprint import ChangedFile, Fingerprint, Moment, NamedFile, SeenFile, Software
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.interpreter import Interpreter, ask_interpreter, packages_in, python_of
from campaign.supervisor.fingerprint.listing import Listed, results_in
from campaign.supervisor.fingerprint.named import Contents, Findings, NamedFiles
from campaign.supervisor.fingerprint.pointers import Pointer, is_written_as_a_path, pointers_of
from campaign.supervisor.fingerprint.processes import outside_server, serving_processes
from campaign.supervisor.fingerprint.references import with_references
from campaign.supervisor.fingerprint.seen import Environment, Look, environment_of, look_at
from campaign.supervisor.fingerprint.written import WrittenFiles
from campaign.supervisor.source_files import hash_sources
from campaign.support.file_hashes import Stamp, stamp_of
from campaign.support.home import home_folder
from campaign.support.privacy import KnownSecrets, without_names
from monitors.link import Launch

_MOST_NOTES = 20


class Fingerprinter:
    def __init__(
        self, resolved: ResolvedArm, launch: Launch, port: int, variables: Mapping[str, str], ours: Iterable[Path]
    ) -> None:
        """`variables` are as they may be published. `ours` are files and folders that `campaign` itself writes."""
        self._launch, self._port, self._began_ns = launch, port, time.time_ns()
        self._resolved, self._secrets = resolved, KnownSecrets(resolved.secrets())
        self._contents, self._memory = Contents(self._secrets), WrittenFiles()
        own = {os.path.realpath(path) for path in (*ours, home_folder(), resolved.path, *resolved.inherited.values())}
        self._own = own - {os.path.realpath(resolved.path.parent)}  # runs may be kept beside the arm and its model
        pointers = self._pointers()
        self._left_out = self._own | {
            os.path.realpath(pointer.path) for pointer in pointers if pointer.scope == "output"
        }
        self._left_out.update(results_in(str(resolved.path.parent)))
        self._memory.catch_up(self._left_out)
        self._named = NamedFiles(pointers, self._left_out, self._contents, self._memory)
        self._variables = {
            name: variables[name] for name, value in resolved.variables.items() if not is_written_as_a_path(value)
        }
        is_sent_by_name = resolved.arm.request.send_files_as in ("path", "file-uri")
        clips = resolved.case_files.items() if is_sent_by_name else ()
        self._clips = [(str(path), stamp_of(str(path)), sha256) for sha256, path in clips]
        self._looks: dict[Moment, Look] = {}
        self._interpreters: dict[Environment, Interpreter | None] = {}
        self._last_stamps: dict[str, Stamp | None] = {}  # of the files seen before the last answer, as of then
        self._outside: list[int] | None = None
        self._interpreter: Interpreter | None = None  # the command's, and once finished the server's
        if python := python_of(launch):
            self._interpreter = ask_interpreter(python, launch.cwd, launch.env)
            self._interpreters[environment_of(python, launch.cwd, launch.env)] = self._interpreter
        self._launched = Software()
        if self._interpreter:
            self._launched = Software(python=self._interpreter.version, packages=packages_in(self._interpreter.folders))
        self.fingerprint = self._record(self._named.at_launch)
        self.sources = hash_sources(resolved, self.package_folders)

    @property
    def server(self) -> dict[str, Any] | None:
        """For runtime.json."""
        return self._interpreter.described(self.fingerprint.software.packages) if self._interpreter else None

    @property
    def package_folders(self) -> list[str]:
        return self._interpreter.folders if self._interpreter else []

    def begin(self, trace: Path) -> None:
        """Call it before the launch. Any word of the arm may be a path to come, but no secret is noted as one."""
        pointers = [
            pointer
            for pointer in self._pointers(to_missing=True)
            if os.path.exists(pointer.path) or (pointer.scope == "all" and not any(self._secrets.spans(pointer.path)))
        ]
        self._memory.begin(pointers, self._named.inputs, str(trace))

    def look(self, moment: Moment, pids: Collection[int] | None) -> None:
        """`pids` are the processes that we started, or None for a server on this machine that is outside them."""
        if moment == "cold":
            self._named.note_first_answer()
        elif moment == "end":
            self._named.note_last_answer()
            self._last_stamps = {path: stamp_of(path) for look in self._looks.values() for path in look.files}
        is_outside = pids is None
        if pids is None:
            pids = self._outside = outside_server(self._port) if self._outside is None else self._outside
        if processes := serving_processes(pids, self._port):
            look = look_at(processes, self._launch.env, self._left_out, self._began_ns)
            # A listener outside with no model and no Python is likely a tunnel, or a container's proxy.
            if not is_outside or look.environments or any(map(kinds.is_model, look.files)):
                self._looks[moment] = look

    def finish(self) -> None:
        named = self._named.afterwards(self._pointers())
        self._memory.end()
        named.changed.update(self._replaced_clips())
        if not self._looks:
            self.fingerprint = self._record(named)
            return
        # What is open as the server becomes ready may be so by chance, as loading can still go on.
        looks = [look for moment, look in self._looks.items() if moment != "ready"] or [self._looks["ready"]]
        seen = self._seen_files(looks, named)
        named.changed.update(self._replaced_packages())
        launched_folders = self.package_folders
        serving = self._serving(looks, named.not_covered)
        if self.package_folders not in ([], launched_folders):
            self.sources = hash_sources(self._resolved, self.package_folders)
        self.fingerprint = self._record(named, looks=list(self._looks), serving=serving, seen_files=seen)

    def _pointers(self, *, to_missing: bool = False) -> list[Pointer]:
        named = pointers_of(self._resolved, self._launch, self._port, to_missing=to_missing)
        cwd = None if self._resolved.runs_in_scratch else self._launch.cwd
        pointers = with_references(named, cwd, self._launch.env)
        return [pointer for pointer in pointers if os.path.realpath(pointer.path) not in self._own]

    def _seen_files(self, looks: Sequence[Look], named: Findings) -> list[SeenFile]:
        """Adds those that were replaced to `named`."""
        skipped = {os.path.realpath(file.path) for file, _ in named.covered}
        skipped.update(*(look.writes for look in self._looks.values()))
        first = {path: file for look in reversed(looks) for path, file in look.files.items()}
        self._memory.add(path for look in looks for path in look.made)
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

    def _is_output(self, file: Listed) -> bool:
        """Weights that the server made, and then serves from, are none."""
        serves = kinds.is_weights(file.path) and any(file.path in look.used for look in self._looks.values())
        return not serves and self._memory.has(file.path, file.stamp)

    def _first_seen(self, file: Listed) -> Moment:
        return next(moment for moment, look in self._looks.items() if file.path in look.files)

    def _was_replaced(self, file: Listed) -> bool:
        """Its earlier content is unknown, so a new owner, mode or link, which moves only the ctime, is no change."""
        was_in_use = "cold" in self._looks and file.path in self._looks["cold"].files
        if not (was_in_use and file.is_read_only and file.stamp.ctime_ns < self._began_ns):
            return False
        stamp = self._last_stamps.get(file.path, file.stamp)
        return not stamp or stamp._replace(ctime_ns=0) != file.stamp._replace(ctime_ns=0)

    def _replaced_clips(self) -> Iterator[tuple[str, str | None]]:
        """The corpus's hash has the content of the files that cases name, but the server reads them for itself."""
        for path, before, sha256 in self._clips:
            if (stamp := stamp_of(path)) != before and (now := stamp and self._contents.of(path, stamp)) != sha256:
                yield os.path.basename(path), now

    def _replaced_packages(self) -> Iterator[tuple[str, str | None]]:
        """Servers install packages as they start, and add some when a text needs them, so neither counts."""
        if "cold" in self._looks and "end" in self._looks:
            for folder, before in self._looks["cold"].installed.items():
                after = self._looks["end"].installed.get(folder, before)
                for name in sorted(name for name in before if after.get(name) != before[name]):
                    yield os.path.join(folder, name), after.get(name)

    def _serving(self, looks: Sequence[Look], not_covered: list[str]) -> Software:
        installed = {folder: packages for look in looks for folder, packages in look.installed.items()}
        environments = {environment: folders for look in looks for environment, folders in look.environments.items()}
        interpreters: list[Interpreter] = []
        versions: dict[str, set[str]] = defaultdict(set)
        for environment, folders in environments.items():
            packages = {name: version for folder in folders for name, version in installed[folder].items()}
            if interpreter := self._interpreter_of(environment):
                interpreters.append(interpreter)
                packages |= packages_in(interpreter.folders)
            else:
                not_covered.append(f"the version and some packages of {environment.python}, which gave no answer")
            for name, version in packages.items():
                versions[name].add(version)
        self._interpreter = interpreters[0] if interpreters else None
        return Software(
            python=_joined(interpreter.version for interpreter in interpreters) or None,
            packages={name: _joined(versions[name]) for name in sorted(versions)},
        )

    def _interpreter_of(self, environment: Environment) -> Interpreter | None:
        if environment not in self._interpreters:
            python, cwd, variables = environment
            self._interpreters[environment] = ask_interpreter(python, cwd, dict(variables))
        return self._interpreters[environment]

    def _record(self, named: Findings, **seen: Any) -> Fingerprint:
        keys = self._public_keys([*(file for file, _ in named.covered), *named.written])
        files = (NamedFile(key=keys[f.key], path=self._public(f.path), content=content) for f, content in named.covered)
        seen_paths = {file.path for file in seen.get("seen_files", ())}
        written_inputs = (
            f"{file.path}, which was written during a run"
            for file in named.written
            if (file.path in named.rewritten or kinds.is_weights(file.path))
            and self._public(file.path) not in seen_paths
        )
        notes = list(dict.fromkeys([*named.not_covered, *self._contents.not_covered, *written_inputs]))
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES} more files"]
        return Fingerprint(
            variables=self._variables,
            files=sorted(files, key=lambda file: file.key),
            launched=self._launched,
            written=sorted(keys[file.key] for file in named.written),
            changed_during_run=[
                ChangedFile(path=self._public(path), content=content) for path, content in named.changed.items()
            ],
            not_covered=list(map(self._public, notes)),
            **seen,
        )

    def _public_keys(self, files: Iterable[Listed]) -> dict[str, str]:
        """Keys that masking would merge are numbered."""
        keys, uses = {}, Counter[str]()
        for key in sorted({file.key for file in files}):
            uses[public := self._public(key)] += 1
            keys[key] = public if uses[public] == 1 else f"{public} #{uses[public]}"
        return keys

    def _public(self, text: str) -> str:
        return without_names(self._secrets.masked(os.fsencode(text).decode(errors="replace")))


def _joined(versions: Iterable[str]) -> str:
    return ", ".join(sorted(set(versions)))
