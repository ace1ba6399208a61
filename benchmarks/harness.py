"""Starting `campaign` and the other programs, and making sure that they end."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).absolute().parent
PATIENCE_S = 120
Process = subprocess.Popen[str]
Answer = TypeVar("Answer")


class WrongExit(RuntimeError):
    pass


def program(name: str, *arguments: object) -> list[str]:
    return ["env", f"PYTHONPATH={HERE}", sys.executable, "-S", "-m", f"programs.{name}", *map(str, arguments)]


@contextmanager
def running(command: Sequence[object]) -> Iterator[Process]:
    words = list(map(str, command))
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def campaign(folder: Path, command: str, *arguments: object, trials: bool = True) -> AbstractContextManager[Process]:
    """With its key, lock and runs in `folder`. Its output is short enough to wait in the pipe."""
    script = Path(sys.executable).with_name("campaign")
    start = [script] if trials else [sys.executable, "-P", HERE / "programs" / "cases_only.py"]
    place = () if command in ("--help", "key") else ("--runs-dir", folder / "runs")
    return running(["env", f"CAMPAIGN_HOME={folder / 'home'}", *start, command, *place, *arguments])


def finish(process: Process, *, status: int = 0) -> int:
    """Waits for the expected exit. Returns the peak resident bytes of the process, or of its largest descendant."""
    assert process.stdout
    output = process.stdout.read()
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        raise WrongExit(f"{process.args!r} exited with {process.returncode}, not {status}:\n{output}")
    return usage.ru_maxrss * 1024


def wait_for(condition: Callable[[], Answer | None]) -> Answer:
    deadline = time.monotonic() + PATIENCE_S
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {condition.__qualname__}")
        time.sleep(0.005)
    return answer


def wait_for_line(process: Process, words: str) -> None:
    assert process.stdout
    if not any(words in line for line in process.stdout):
        raise RuntimeError(f"{process.args!r} ended without saying {words!r}")


def write_arm(folder: Path, command: list[str], *, cases: int = 0, gates: Mapping[str, str] | None = None) -> Path:
    """With no `cases`, the arm takes the shipped corpus."""
    lines = [f"server.command = {json.dumps(command)}", *(f'gates.{k} = "{v}"' for k, v in (gates or {}).items())]
    if cases:
        rows = (json.dumps({"id": f"case-{number}", "text": f"Text {number}."}) + "\n" for number in range(cases))
        (folder / "corpus.jsonl").write_text("".join(rows))
        lines.append('corpus = "corpus.jsonl"')
    (folder / "arm.toml").write_text("\n".join(lines))
    return folder / "arm.toml"


def run_file(folder: Path, name: str) -> Path | None:
    """A file of the only run in `folder`, once it holds something."""
    return next((path for path in folder.glob(f"runs/[!.]*/{name}") if path.stat().st_size), None)


def resource_gate(folder: Path) -> Any:
    return json.loads(wait_for(lambda: run_file(folder, "assessment.json")).read_text())["resource_gate"]


def subfolder(folder: Path) -> Path:
    path = folder / str(len(os.listdir(folder)))
    path.mkdir()
    return path
