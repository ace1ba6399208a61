"""A look at the running server: which processes serve, what they were started with, and which files they hold.

It reads what the system knows of them, and opens none of their files.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil

from campaign.supervisor.fingerprint.interpreter import is_python

_LSOF_PATIENCE_S = 10


class Process(NamedTuple):
    program: str
    python: str | None  # as it was started, which unlike `program` shows its environment
    arguments: list[str]
    cwd: str
    env: dict[str, str]
    listens: bool
    reads: set[str]  # open or mapped
    writes: set[str]


def serving_processes(pids: Collection[int], port: int) -> list[Process]:
    """Of `pids`, all but the wrappers above the listener. Empty if no listener among them can be looked at."""
    listeners = {pid for pid in pids if _listens(pid, port)}
    wrappers = set()
    for pid in listeners:
        with suppress(psutil.Error):
            wrappers |= {parent.pid for parent in psutil.Process(pid).parents()}
    processes = []
    for pid in sorted(set(pids) - (wrappers - listeners)):
        with suppress(psutil.Error, OSError, SystemError, subprocess.SubprocessError):  # gone, or not ours to read
            if _sees_our_files(pid):
                processes.append(_describe(psutil.Process(pid), listens=pid in listeners))
    return processes if any(process.listens for process in processes) else []


def outside_server(port: int) -> list[int]:
    """The processes of a server that this user runs on this machine, and that we did not start."""
    pids = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().real == os.getuid() and _listens(pid, port):
                pids += [pid, *(child.pid for child in process.children(recursive=True))]
    return pids


def _listens(pid: int, port: int) -> bool:
    with suppress(psutil.Error):
        for connection in psutil.Process(pid).net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
                return True
    return False


def _sees_our_files(pid: int) -> bool:
    """In a container, a path means another file."""
    return sys.platform != "linux" or os.path.samefile(f"/proc/{pid}/root", "/")


def _describe(process: psutil.Process, *, listens: bool) -> Process:
    program, arguments, cwd, env = process.exe(), process.cmdline(), process.cwd(), process.environ()
    held = list(_held_by_lsof(process.pid) if sys.platform == "darwin" else _held_in_proc(process))
    writes = {path for path, is_written in held if is_written}
    python = _python_as_started(arguments, cwd, env) or program if is_python(program) else None
    return Process(program, python, arguments, cwd, env, listens, {path for path, _ in held} - writes, writes)


def _python_as_started(arguments: list[str], cwd: str, env: dict[str, str]) -> str | None:
    """None for a process that has renamed itself. On macOS, a framework's Python notes the name in a variable."""
    name = env.get("__PYVENV_LAUNCHER__") or (arguments[0] if arguments else "")
    if not is_python(name):
        return None
    folders = os.pathsep.join(os.path.join(cwd, folder) for folder in os.get_exec_path(env))
    return shutil.which(os.path.join(cwd, name) if "/" in name else name, path=folders)


def _held_in_proc(process: psutil.Process) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is held for writing. psutil's own list of maps would walk every page table."""
    for file in process.open_files():
        yield file.path, file.mode != "r"
    with open(f"/proc/{process.pid}/maps", "rb") as maps:
        for line in maps:
            _, access, *_, path = os.fsdecode(line).rstrip("\n").split(None, 5)
            if path.startswith("/"):
                yield path, "w" in access and "s" in access


def _held_by_lsof(pid: int) -> Iterator[tuple[str, bool]]:
    """psutil lists neither maps nor access modes on macOS."""
    command = [shutil.which("lsof") or "/usr/sbin/lsof", "-nPw", "-F0fatn", "-p", str(pid)]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LSOF_PATIENCE_S)
    for line in os.fsdecode(answer.stdout).split("\0\n"):
        fields = {field[:1]: field[1:] for field in line.split("\0")}
        if fields.get("t") == "REG" and "n" in fields:
            yield fields["n"], fields.get("a") in ("w", "u")
