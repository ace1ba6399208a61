"""A server's Python and its packages."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.arms.resolve import find_program
from campaign.support.privacy import anonymous_text
from monitors.link import Launch

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?", re.IGNORECASE)
_INSTALLED = re.compile(r"(.+?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info")
_PATIENCE_S = 20
_QUESTION = "import sys; del sys.path[0]; import json; print(json.dumps([sys.version.split()[0], sys.path]))"


class Interpreter(NamedTuple):
    program: str
    version: str
    folders: list[str]  # that it imports from

    def described(self, packages: Mapping[str, str]) -> dict[str, Any]:
        """As runtime.json holds it."""
        return {"interpreter": anonymous_text(self.program), "python": self.version, "packages": dict(packages)}


def is_python(program: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(program)))


def ask_interpreter(python: str, cwd: str, env: Mapping[str, str]) -> Interpreter | None:
    """Starts it, so this is never called while a server is measured. None if it gives no answer."""
    with suppress(OSError, ValueError, IndexError, TypeError, subprocess.SubprocessError):
        answer = subprocess.run(
            [python, "-c", _QUESTION],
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


def python_of(launch: Launch) -> str | None:
    """The interpreter of the command's own program, if it shows one."""
    program = launch.command and find_program(launch.command[0], launch)
    if not program or is_python(program):
        return program or None
    first_line = ""
    with suppress(OSError), open(program, "rb") as file:  # a console script, such as uvicorn
        first_line = file.readline(500).decode(errors="replace")
    words = first_line[2:].split() if first_line.startswith("#!") else []
    return next((find_program(word, launch) for word in words if is_python(word)), None)


def packages_in(folders: Iterable[str]) -> dict[str, str]:
    """Versions by name. As for an import, the first folder that has a package wins."""
    packages: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for found in filter(None, map(_INSTALLED.fullmatch, sorted(os.listdir(folder)))):
                packages.setdefault(found[1], found[2] + _commit_of(Path(folder, found[0])))
    return packages


def _commit_of(metadata: Path) -> str:
    """Installs from a repository keep one version over many commits."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return f"@{json.loads((metadata / 'direct_url.json').read_bytes())['vcs_info']['commit_id'][:12]}"
    return ""
