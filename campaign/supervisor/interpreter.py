"""The server's Python and its packages, where its command shows that it has one."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from campaign.arms.resolve import find_program
from campaign.support.privacy import anonymous_text
from monitors.link import Launch

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PATIENCE_S = 20
_INVENTORY = """
import glob, json, os, platform, sys
found = [path for folder in sys.path[:0:-1] for path in glob.glob(os.path.join(glob.escape(folder), "*-*.dist-info"))]
packages = dict(os.path.basename(path)[:-10].rsplit("-", 1) for path in found)
print(json.dumps({"python": platform.python_version(), "packages": packages, "path": sys.path}))
"""


def describe_interpreter(launch: Launch) -> tuple[dict[str, Any] | None, list[str]]:
    """What may be published, and the folders that it imports from."""
    with suppress(OSError, ValueError, IndexError, TypeError, KeyError, subprocess.SubprocessError):
        if python := _python_of(launch):
            answer = subprocess.run(
                [python, "-c", _INVENTORY],
                cwd=launch.cwd,
                env=launch.env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_S,
                check=True,
            )
            found = json.loads(answer.stdout.splitlines()[-1])
            facts = {"interpreter": anonymous_text(python), "python": found["python"], "packages": found["packages"]}
            return facts, [str(Path(launch.cwd) / folder) for folder in found["path"]]
    return None, []


def _python_of(launch: Launch) -> str | None:
    program = launch.command and find_program(launch.command[0], launch)
    if not program or _PYTHON.fullmatch(Path(program).name):
        return program or None
    with open(program, "rb") as file:  # a console script, such as uvicorn
        first_line = file.readline(500).decode(errors="replace")
    words = first_line[2:].split() if first_line.startswith("#!") else []
    return next((find_program(word, launch) for word in words if _PYTHON.fullmatch(Path(word).name)), None)
