"""Stands in for a server where the engine is a command: it runs that once for each connection.

The guard launches it, so every process of the engine is in the guard's tree. Its memory counts with theirs, so it
imports little. `campaign/speech/protocols/command.py` is its client, and they talk in Wyoming's framing:

    client: a line with the key          then: run {values}, text {text} any number of times, end
    runner: ready                        then: output with a payload, any number of times, exit {fault}

A client that hangs up before `exit` has cancelled its request.
"""

import ctypes  # noqa: F401  # once, and not in each request's `adopt_orphans`
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from monitors.link import json_line
from monitors.probes import process_table
from monitors.signals import describe_exit
from monitors.tree import Tree

KEY_VARIABLE = "CAMPAIGN_RUNNER_KEY"  # so that no other user of this host can have the command run
PLACEHOLDER = re.compile(r"\{(text|output|body\.[\w-]+)\}")
_BLOCK_BYTES = 64 * 1024


class RunnerPlan(NamedTuple):
    port: int
    command: list[str]
    cwd: str
    output: str | None  # the end of an {output} file's name, or None for audio on stdout
    scratch: str  # the folder for those files
    limit_bytes: int


class _Request:
    """One run of the command, in a process of its own, whose descendants are therefore all the command's."""

    def __init__(self, plan: RunnerPlan, connection: socket.socket) -> None:
        self._plan, self._connection, self._incoming = plan, connection, connection.makefile("rb")
        self._output = plan.output and os.path.join(plan.scratch, f"{os.getpid()}{plan.output}")
        self._texts: SimpleQueue[str | None] = SimpleQueue()
        self._complaint = b""  # the end of its stderr
        self._is_answered = False

    def serve(self, key: str) -> None:
        if self._incoming.readline(100) != f"{key}\n".encode():
            return
        process_table().adopt_orphans()
        self._send("ready")
        if not (run := next(self._events(), None)):
            return
        try:
            process = self._start(run[1]["values"])
        except (OSError, ValueError) as error:  # as for a text that is too long for an argument, or holds a NUL
            self._send("exit", fault=f"could not be started: {getattr(error, 'strerror', error)}")
            self._incoming.read()
            return
        listening = _in_background(self._listen, process)
        _in_background(self._feed, process.stdin)
        try:
            fault = self._answer(process)
            self._is_answered = True
            self._send("exit", fault=fault)
        finally:
            listening.join()

    def _start(self, values: dict[str, str]) -> subprocess.Popen[bytes]:
        values["output"] = self._output or ""
        return subprocess.Popen(
            [PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self._plan.command],
            cwd=self._plan.cwd,
            stdin=subprocess.PIPE,
            stdout=None if self._output else subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def _answer(self, process: subprocess.Popen[bytes]) -> str | None:
        """Sends the command's audio, and waits for its end. Returns what went wrong with it."""
        logging = _in_background(self._log, process.stderr)
        relaying = _in_background(self._relay, process.stdout) if process.stdout else None
        if self._output:
            _in_background(self._limit_output, process, self._output)
        if status := process.wait():
            _kill(process)
        if relaying:
            relaying.join()
        if self._output:
            with suppress(FileNotFoundError), open(self._output, "rb") as file:
                os.unlink(self._output)
                self._relay(file)
        if not status:
            return None
        logging.join(1)
        whole_lines = self._complaint.strip().splitlines()[len(self._complaint) == _BLOCK_BYTES :]  # no half a secret
        return ": ".join([describe_exit(status), *(line.decode(errors="replace") for line in whole_lines[-1:])])

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        """Takes the text until the client hangs up, however slowly the command reads it."""
        with suppress(OSError, ValueError):
            for kind, data in self._events():
                self._texts.put(data["text"] if kind == "text" else None)
        if not self._is_answered:
            _kill(process)

    def _feed(self, stdin: IO[bytes]) -> None:
        with stdin:
            while (text := self._texts.get()) is not None:
                stdin.write(text.encode())
                stdin.flush()

    def _relay(self, audio: IO[bytes]) -> None:
        while block := os.read(audio.fileno(), _BLOCK_BYTES):
            self._connection.sendall(json_line({"type": "output", "payload_length": len(block)}) + block)

    def _log(self, stderr: IO[bytes]) -> None:
        while block := os.read(stderr.fileno(), _BLOCK_BYTES):
            self._complaint = (self._complaint + block)[-_BLOCK_BYTES:]
            sys.stderr.buffer.write(block)
            sys.stderr.flush()

    def _limit_output(self, process: subprocess.Popen[bytes], path: str) -> None:
        """Stops a command whose file has outgrown the limit on an answer, before it fills the disk."""
        while not (os.path.exists(path) and os.path.getsize(path) > self._plan.limit_bytes):
            time.sleep(0.1)
        process.kill()

    def _events(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for head in map(json.loads, self._incoming):
            yield head["type"], json.loads(self._incoming.read(head.get("data_length", 0)) or "{}")

    def _send(self, kind: str, **data: str | None) -> None:
        self._connection.sendall(json_line({"type": kind, "data": data}))


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    """Starts a thread, which ends quietly at a closed pipe."""

    def run() -> None:
        with suppress(OSError):
            work(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills all that the command has started. Where orphans cannot be adopted, its group still holds most of them."""
    Tree(process_table(), parent=os.getpid()).destroy()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _reap(*_: object) -> None:
    """At once, so that a request's CPU time is counted with its own case."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    """Runs as `python -m monitors.command_runner PLAN`, where that is a RunnerPlan as JSON."""
    plan, key = RunnerPlan(*json.loads(sys.argv[1])), os.environ.pop(KEY_VARIABLE)
    process_table()  # loads its modules, once
    signal.signal(signal.SIGCHLD, _reap)
    listener = socket.create_server(("127.0.0.1", plan.port), backlog=socket.SOMAXCONN)
    while True:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with suppress(ConnectionError):
                    _Request(plan, connection).serve(key)
                os._exit(0)


if __name__ == "__main__":
    main()
