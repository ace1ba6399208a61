"""Starts `python -m MODULE` by forking a Python that has `campaign` loaded, which saves a second of each command.

The command is still a real process, with its own pid, session, streams, folder, environment and exit status, and what
it starts is started afresh. `pytest --no-fork` starts every command afresh, as happens anyway off Linux.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import threading
import time

_LONGEST_MESSAGE_BYTES = 2**18
_READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "LD_")  # variables that a running interpreter has already acted on
_OPTIONS = {"cwd", "env", "stdin", "stdout", "stderr", "text", "start_new_session"}
_LIBRARIES = (
    "anyio._backends._asyncio",
    "monitors.probes.procfs",
    "simulator.host",
    "sniffio",
)  # that a run loads late
# Left to the few commands that need them: they are large, or read the environment as they load.
_NOT_PRELOADED = {"__main__", "quality", "fleet"}


class ForkServer:
    """The test's end. The server starts with the first command, and ends with `close`."""

    def __init__(self, env):
        self._env, self._process, self._lock = env, None, threading.Lock()

    def can_start(self, options):
        """Whether a fork would behave as `Popen(**options)` does."""
        return set(options) <= _OPTIONS and _startup_variables(options["env"]) == _startup_variables(self._env)

    def start(self, command, **options):
        return _ForkedProcess(self, command, **options)

    def ask(self, request, descriptors=()):
        with self._lock:
            if not self._process:
                self._launch()
            socket.send_fds(self._socket, [json.dumps(request).encode()], descriptors)
            answer = self._socket.recv(_LONGEST_MESSAGE_BYTES)
        assert answer, "the fork server has died"
        return json.loads(answer)

    def _launch(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )

    def close(self):
        if self._process:
            self._socket.close()
            self._process.wait()


def _startup_variables(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class _ForkedProcess(subprocess.Popen):
    """Popen makes the pipes and reads them. The fork server is the parent, so it starts the process and reaps it."""

    def __init__(self, server, command, **options):
        self._server, self._options, self._reaping = server, options, threading.Lock()
        super().__init__(command, **options)

    def _execute_child(self, command, *arguments):
        pipes = arguments[9:15]  # both ends of each standard stream, or -1
        theirs = (pipes[0], pipes[3], pipes[5])
        request = {
            "words": command[2:],
            "cwd": str(self._options["cwd"]),
            "env": {name: os.fspath(value) for name, value in self._options["env"].items()},
            "new_session": self._options["start_new_session"],
        }
        self.pid = self._server.ask(request, [number if end == -1 else end for number, end in enumerate(theirs)])
        self._close_pipe_fds(*pipes)

    def poll(self):
        with self._reaping:
            if self.returncode is None:
                self.returncode = self._server.ask({"reap": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began, pause_s = time.monotonic(), 0.001
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(pause_s := min(2 * pause_s, 0.05))
        return self.returncode


def _preload():
    import pydantic

    import campaign

    for module in pkgutil.walk_packages(campaign.__path__, "campaign."):
        if _NOT_PRELOADED.isdisjoint(module.name.split(".")):
            importlib.import_module(module.name)
    for library in _LIBRARIES:
        importlib.import_module(library)
    models = pydantic.BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("campaign."):
            model.model_rebuild(raise_errors=False)
    assert "huggingface_hub" not in sys.modules, "it reads HF_HOME as it loads; add its importer to _NOT_PRELOADED"
    gc.freeze()


def _serve(link):
    """Returns only in a child, with its request."""
    while True:
        message, streams, _, _ = socket.recv_fds(link, _LONGEST_MESSAGE_BYTES, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        if "reap" in request:
            pid, status = os.waitpid(request["reap"], os.WNOHANG)
            link.send(json.dumps(os.waitstatus_to_exitcode(status) if pid else None).encode())
            continue
        if os.fork() == 0:
            if request["new_session"]:
                os.setsid()
            link.send(json.dumps(os.getpid()).encode())  # only now may the test signal its group
            link.close()
            _take_streams(streams)
            return request
        for stream in streams:
            os.close(stream)


def _take_streams(streams):
    """Buffers each one as a new interpreter would."""
    for number, (name, descriptor) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(descriptor, number)
        os.close(descriptor)
        old = getattr(sys, name)
        new = os.fdopen(number, "w" if number else "r", encoding=old.encoding, errors=old.errors, closefd=False)
        new.reconfigure(line_buffering=name == "stderr" or new.isatty(), newline="\n")
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _become(request):
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path.insert(0, os.getcwd())
    sys.argv = request["words"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _exit_quickly(statuses):
    """The last exit handler. Freeing every object, as Python would next, copies each page that the fork shares."""
    if statuses:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (OSError, ValueError):
            return  # Python has a message and a status for this
        os._exit(statuses[0])


def main():
    statuses = []
    atexit.register(_exit_quickly, statuses)
    _preload()
    try:
        _become(_serve(socket.socket(fileno=int(sys.argv[1]))))
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise


if __name__ == "__main__":
    main()
