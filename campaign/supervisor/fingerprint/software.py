"""A server's Python and its packages."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.arms.requirements import find_program
from campaign.evidence.fingerprint import ServingPython, Software
from campaign.supervisor.fingerprint import kinds
from campaign.supervisor.fingerprint.editable import EditableSources
from campaign.supervisor.fingerprint.listing import is_within
from campaign.support.privacy import anonymous_text, with_names
from monitors.link import Launch

_PYTHONS_OWN = ("PYTHON", "LD_", "DYLD_", "HOME")
_INSTALLED = re.compile(r"(.+?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")
_PATIENCE_S = 20
_DESCRIBE_ITSELF = "import sys; del sys.path[0]; import json; print(json.dumps([sys.version.split()[0], sys.path]))"


class Interpreter(NamedTuple):
    program: str
    version: str
    folders: list[str]  # that it imports from

    def described(self, packages: Mapping[str, str]) -> dict[str, Any]:
        """The Python and its packages, as runtime.json holds them."""
        return {"interpreter": anonymous_text(self.program), "python": self.version, "packages": dict(packages)}


class Environment(NamedTuple):
    """What decides which packages a Python process finds."""

    python: str
    cwd: str
    variables: tuple[tuple[str, str], ...]


def environment_of(python: str, cwd: str, env: Mapping[str, str]) -> Environment:
    variables = tuple(sorted((name, value) for name, value in env.items() if name.startswith(_PYTHONS_OWN)))
    return Environment(os.path.normpath(python), os.path.realpath(cwd) if "PYTHONPATH" in env else "/", variables)


class SoftwareSurvey:
    """Finds the Python and the packages of the command, and later those of the processes that served.

    It starts interpreters and reads files, so it is never called while the server is up.
    """

    def __init__(self, launch: Launch, sources: EditableSources) -> None:
        self._sources = sources
        self._asked: dict[Environment, Interpreter | None] = {}
        self.interpreter: Interpreter | None = None  # the command's, and after `serving` the server's
        self.launched = Software()
        self.served_from: dict[str, list[str]] = {}  # after `serving`: each Python, with its folders of packages
        if python := _python_of(launch):
            self.interpreter = _ask_interpreter(python, launch.cwd, launch.env)
            self._asked[environment_of(python, launch.cwd, launch.env)] = self.interpreter
        if self.interpreter:
            packages = sources.added_to(packages_in(self.package_folders), self.package_folders)
            self.launched = Software(python=self.interpreter.version, packages=packages)

    @property
    def package_folders(self) -> list[str]:
        return self.interpreter.folders if self.interpreter else []

    def serving(
        self,
        environments: Mapping[Environment, list[str]],
        installed: Mapping[str, Mapping[str, str]],
        not_covered: list[str],
    ) -> Software:
        """The software of these environments, each with the folders that it used. `installed` goes by folder."""
        interpreters: list[Interpreter] = []
        versions: dict[str, set[str]] = defaultdict(set)
        for environment, folders in environments.items():
            packages = {name: version for folder in folders for name, version in installed[folder].items()}
            if interpreter := self._interpreter_of(environment):
                interpreters.append(interpreter)
                packages |= packages_in(interpreter.folders)
                folders = [*interpreter.folders, *folders]
            else:
                not_covered.append(f"the version and some packages of {environment.python}, which gave no answer")
            self.served_from[environment.python] = list(dict.fromkeys(folders))
            for name, version in self._sources.added_to(packages, folders).items():
                versions[name].add(version)
        self.interpreter = interpreters[0] if interpreters else None
        return Software(
            python=_joined(interpreter.version for interpreter in interpreters) or None,
            packages={name: _joined(versions[name]) for name in sorted(versions)},
        )

    def found_again(self, pythons: Iterable[ServingPython], place_of: Callable[[str], str]) -> Software:
        """What these Pythons, which served an earlier run, have now. `place_of` says where a path of theirs leads."""
        environments = {}
        for python in (python for python in pythons if kinds.is_python(python.program)):
            program, before = place_of(python.program), with_names(python.program)
            folders = [place_of(folder) for folder in reversed(python.folders)]
            if program != before:  # another Python does not take the packages of the first
                folders = [each for each in folders if not is_within(each, os.path.dirname(os.path.dirname(before)))]
            environments[environment_of(program, "/", {})] = folders
        installed = {folder: packages_in([folder]) for folders in environments.values() for folder in folders}
        return self.serving(environments, installed, [])

    def _interpreter_of(self, environment: Environment) -> Interpreter | None:
        if environment not in self._asked:
            python, cwd, variables = environment
            self._asked[environment] = _ask_interpreter(python, cwd, dict(variables))
        return self._asked[environment]


def _joined(versions: Iterable[str]) -> str:
    return ", ".join(sorted(set(versions)))


def _ask_interpreter(python: str, cwd: str, env: Mapping[str, str]) -> Interpreter | None:
    """Starts it, to learn its version and the folders that it imports from. None if it gives no answer."""
    with suppress(OSError, ValueError, IndexError, TypeError, subprocess.SubprocessError):
        answer = subprocess.run(
            [python, "-c", _DESCRIBE_ITSELF],
            cwd=cwd,
            env={name: value for name, value in env.items() if name != "PYTHONSAFEPATH"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
            check=True,
        )
        version, folders = json.loads(answer.stdout.splitlines()[-1])
        return Interpreter(python, version, [os.path.join(cwd, folder) for folder in folders])
    return None


def _python_of(launch: Launch) -> str | None:
    """The interpreter of the command's own program, if it shows one."""
    program = launch.command and find_program(launch.command[0], launch)
    if not program or kinds.is_python(program):
        return program or None
    first_line = ""
    with suppress(OSError), open(program, "rb") as file:  # a console script, such as uvicorn
        first_line = file.readline(500).decode(errors="replace")
    words = first_line[2:].split() if first_line.startswith("#!") else []
    return next((find_program(word, launch) for word in words if kinds.is_python(word)), None)


def packages_in(folders: Iterable[str]) -> dict[str, str]:
    """Versions by name. As for an import, the first folder that has a package wins."""
    packages: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for found in filter(None, map(_INSTALLED.fullmatch, sorted(os.listdir(folder)))):
                packages.setdefault(found[1], found[2] + _commit_of(Path(folder, found[0])))
    return packages


def _commit_of(metadata: Path) -> str:
    """The commit of an install from a repository, which keeps one version over many commits."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return f"@{json.loads((metadata / 'direct_url.json').read_bytes())['vcs_info']['commit_id'][:12]}"
    return ""
