"""Loads `campaign` once, and forks for each command that forking.py asks for."""

import atexit
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import subprocess
import sys
import warnings
from contextlib import suppress

from simulator.forking import HOOK_FOLDER, LONGEST_MESSAGE_BYTES, Forker

_MOST_DESCRIPTORS = 16
_PARENTS = {"daemon", "fit", "recover", "size", "sweep"}  # the commands that start more of `campaign`, again and again
_LIBRARIES = (
    "anyio._backends._asyncio",
    "monitors.probes.procfs",
    "simulator.host",
    "sniffio",
)  # that a run loads late
# Left to the few commands that need them: they are large, or read the environment as they load.
_NOT_PRELOADED = {"__main__", "quality", "fleet"}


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
    statuses = {}
    while True:
        try:
            message, descriptors, _, _ = socket.recv_fds(link, LONGEST_MESSAGE_BYTES, _MOST_DESCRIPTORS)
        except ConnectionError:
            message = None
        if not message:
            os._exit(0)
        request = json.loads(message)
        if pid := request.get("reap"):
            if pid not in statuses and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                statuses[pid] = os.waitstatus_to_exitcode(ended[1])
            _answer(link, request, statuses.get(pid))
        elif pid := os.fork():
            statuses.pop(pid, None)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            if request["new_session"]:
                os.setsid()
            _answer(link, request, os.getpid())  # only now may the caller signal its group
            link.close()
            _renumber(descriptors, request["descriptors"])
            return request


def _answer(link, request, answer):
    with suppress(ConnectionError):  # the caller was killed
        link.send(json.dumps([request["number"], answer]).encode())


def _renumber(descriptors, numbers):
    out_of_the_way = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _fork_a_server_for(request):
    """Makes this command's Popen fork too. Returns the request, or in a process that it later starts, that one's."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork() == 0:
        ours.close()
        os.setsid()  # out of reach of signals to the command's group
        _renumber([os.open(os.devnull, os.O_RDWR) for _ in range(3)], [0, 1, 2])
        return _serve(theirs)
    theirs.close()
    forker = Forker(dict(os.environ), ours)

    class Popen(subprocess.Popen):
        def __new__(cls, command, **options):
            if command[:3] == [sys.executable, "-P", "-m"] and forker.can_start(options):
                return forker.start(command, **options)
            return super().__new__(cls)

    subprocess.Popen = Popen
    return request


def _become(request):
    """Does what a new interpreter would."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        new = os.fdopen(number, "w" if number else "r", encoding=old.encoding, errors=old.errors, closefd=False)
        new.reconfigure(line_buffering=name == "stderr" or new.isatty(), newline="\n")
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    for folder in set(os.environ["PYTHONPATH"].split(os.pathsep)):
        if os.path.basename(folder) == HOOK_FOLDER and os.path.isdir(folder):
            runpy.run_path(os.path.join(folder, "sitecustomize.py"))
    words = request["words"]
    if words[0] != "-P":
        sys.path.insert(0, os.getcwd())
    sys.argv = words[words.index("-m") + 1 :]
    warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning, "runpy")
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
    request = _serve(socket.socket(fileno=int(sys.argv[1])))
    if _PARENTS.intersection(request["words"][2:3]):
        request = _fork_a_server_for(request)
    try:
        _become(request)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise
    statuses.append(0)


if __name__ == "__main__":
    main()
