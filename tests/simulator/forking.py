"""Starts `python -m MODULE` by forking a Python that has `campaign` loaded, which saves a second of each command.

The command is still a real process, with its own pid, session, streams, folder, environment and exit status.
This is the caller's end, and fork_server.py is the other. `pytest --no-fork` does without, as systems but Linux do.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time

LONGEST_MESSAGE_BYTES = 2**18
HOOK_FOLDER = "hook"  # on PYTHONPATH, with a sitecustomize.py that works as well after the imports; see Sim.hook
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "LD_")  # variables that a running interpreter has already acted on
_OPTIONS = {"bufsize", "cwd", "env", "pass_fds", "start_new_session", "stdin", "stdout", "stderr", "text"}


class Forker:
    """A link to one fork server, which starts with the first request unless `link` leads to it."""

    def __init__(self, env, link=None):
        self._env, self._link, self._process = env, link, None
        self._lock, self._numbers = threading.Lock(), itertools.count()

    def can_start(self, options):
        """Whether a fork would behave as `Popen(**options)` does."""
        env = options.get("env") or os.environ
        return set(options) <= _OPTIONS and _read_at_start(env) == _read_at_start(self._env)

    def start(self, command, **options):
        return _ForkedProcess(self, command, **options)

    def ask(self, request, descriptors=()):
        with self._lock:
            if not self._link:
                self._launch()
            number = next(self._numbers)
            socket.send_fds(self._link, [json.dumps(request | {"number": number}).encode()], descriptors)
            while message := self._link.recv(LONGEST_MESSAGE_BYTES):
                answered, answer = json.loads(message)
                if answered == number:  # and not one whose asker was interrupted
                    return answer
        raise AssertionError("the fork server has died")

    def _launch(self):
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-m", "simulator.fork_server", str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )

    def close(self):
        if self._link:
            self._link.close()
        if self._process:
            self._process.wait()


def _read_at_start(env):
    variables = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    folders = env.get("PYTHONPATH", "").split(os.pathsep)
    return variables | {"PYTHONPATH": [folder for folder in folders if os.path.basename(folder) != HOOK_FOLDER]}


class _ForkedProcess(subprocess.Popen):
    """Popen makes the pipes and reads them. The fork server is the parent, so it starts the process and reaps it."""

    def __init__(self, forker, command, **options):
        self._forker, self._options = forker, options
        super().__init__(command, **options)

    def _execute_child(self, command, *arguments):
        options, pipes = self._options, arguments[9:15]  # both ends of each standard stream, or -1
        streams = (pipes[0], pipes[3], pipes[5])
        descriptors = {number: number if end == -1 else end for number, end in enumerate(streams)}
        descriptors |= {number: number for number in options.get("pass_fds", ())}
        request = {
            "words": command[1:],
            "cwd": os.path.abspath(options.get("cwd") or os.curdir),
            "env": {name: os.fspath(value) for name, value in (options.get("env") or os.environ).items()},
            "new_session": options.get("start_new_session"),
            "descriptors": list(descriptors),
        }
        os.stat(request["cwd"])  # Popen raises for a folder that has gone
        self.pid = self._forker.ask(request, list(descriptors.values()))
        self._close_pipe_fds(*pipes)

    def poll(self):
        if self.returncode is None and (status := self._forker.ask({"reap": self.pid})) is not None:
            self.returncode = status
        return self.returncode

    def wait(self, timeout=None):
        began, pause_s = time.monotonic(), 0.001
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(pause_s := min(2 * pause_s, 0.05))
        return self.returncode
