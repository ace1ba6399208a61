"""Scripts the host and the server, runs the real command line, and reads what it left."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from simulator.forking import HOOK_FOLDER
from simulator.host import FILE_VARIABLE, change_host

HERE = Path(__file__).parent
PATIENCE_S = 120


def step(name, /, **arguments):
    """One step of the server's script; see Actor in server.py."""
    return [name, arguments]


def wait_until(condition, what="the condition", pause_s=0.01):
    deadline = time.monotonic() + PATIENCE_S
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause_s)
    return answer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rows_of(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items() if v is not None) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


class Result:
    def __init__(self, code, stdout, stderr):
        self.code, self.stdout, self.stderr = code, stdout, stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout}\n{self.stderr}"


def plain_environment():
    """Ours, without the user's own settings for `campaign`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("CAMPAIGN_")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles the project, a third of its work
    env.pop("PYTHONUNBUFFERED", None)  # a buffer brings a lock to be stuck on, and a flush that can fail at exit
    env["OPENBLAS_NUM_THREADS"] = "1"  # numpy's idle threads spin
    return env | {"PYTHONPATH": f"{HERE.parent}{os.pathsep}{HERE / 'fake_nvml'}"}


class Sim:
    """A user's machine in a folder: a home, runs, a scripted host and a scripted server."""

    forkers = None  # an endless supply, which conftest.py sets

    def __init__(self, folder, *, has_models=False):
        self.folder = Path(folder)
        self.runs, self.home, self.stage = (self.folder / name for name in ("runs", "home", "scratch"))
        self.stage.mkdir(parents=True)
        # The server's command names this folder. Tagged as a cache, its script is no part of the fingerprint.
        (self.stage / "CACHEDIR.TAG").write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        self._script, self._started = {}, []
        # No test downloads a model or finds one that this machine has, unless it is marked `piper`.
        no_models = {} if has_models else {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.folder / "hub")}
        self.env = plain_environment() | no_models
        self.env |= {
            "CAMPAIGN_HOME": str(self.home),
            "CAMPAIGN_HOST_PROBE": "simulator.host:SimulatedHost",
            FILE_VARIABLE: str(self.stage / "host.json"),
        }
        self.host()
        self.script("startup")

    def host(self, **figures):
        change_host(self.stage / "host.json", **figures)

    def script(self, moment, *steps):
        """`moment` is "startup", "term", "cold", "every", or a warm case's number."""
        key = {"cold": 1}.get(moment, moment + 1 if isinstance(moment, int) else moment)
        self._script[str(key)] = steps
        (self.stage / "script.json").write_text(json.dumps(self._script))

    def hook(self, source):
        """Every Python process of the test runs this before its command, until the folder that is returned is gone."""
        (folder := self.folder / HOOK_FOLDER).mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(source)
        self.env["PYTHONPATH"] += f"{os.pathsep}{folder}"
        return folder

    def server_command(self, port="{port}"):
        return [sys.executable, "-S", str(HERE / "start" / "server.py"), str(port), str(self.stage)]

    def arm(self, name="arm", *, cases=3, server=None, **tables):
        """Writes an arm. `cases=None` takes the shipped corpus; a None in `server` drops that key."""
        if cases is not None and "corpus" not in tables:
            rows = ({"id": f"case-{n}", "text": f"Text number {n}.", "category": "plain"} for n in range(1, cases + 1))
            (self.folder / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            tables["corpus"] = "corpus.jsonl"
        tables["server"] = {"command": self.server_command()} | (server or {})
        path = self.folder / f"{name}.toml"
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in tables.items()))
        return path

    def spawn(self, command, *, may_fork=False, **options):
        """Any process that the test starts; `close` kills it."""
        defaults = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL, "start_new_session": True}
        options, start = defaults | options, subprocess.Popen
        if may_fork and self.forkers and (forker := next(self.forkers)).can_start(options):
            start = forker.start
        self._started.append(start([str(word) for word in command], **options))
        return self._started[-1]

    def start(self, *arguments, **options):
        """Starts `campaign`. With `may_fork=False` it is a new interpreter, for a test of how that starts or ends."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "may_fork": True}
        module = "campaign" if "CAMPAIGN_HOST_PROBE" in self.env else "simulator.quiet_cores"
        return self.spawn([sys.executable, "-m", module, *arguments], **(defaults | options))

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=PATIENCE_S)
        assert "Traceback" not in (stderr or "").replace("| Traceback", ""), stderr
        return Result(process.returncode, stdout, stderr)

    def cli(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def run(self, *flags, **arm):
        """A whole run, after which no server process may be left. `.json` is the assessment."""
        result = self.cli("run", self.arm(**arm), "--json", *flags)
        assert self.survivors() == []
        return result

    def start_outside_server(self):
        """A server that `campaign` did not launch. Returns its process and port."""
        port = free_port()
        process = self.spawn(self.server_command(port))

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens, "the outside server")
        return process, port

    def reached(self, mark):
        wait_until((self.stage / mark).exists, f"the server to reach {mark!r}")

    @property
    def latest(self):
        return max((path for path in self.runs.iterdir() if path.name[0] != "."), key=lambda path: path.stat().st_ctime)

    @property
    def assessment(self):
        return json.loads((self.latest / "assessment.json").read_text())

    @property
    def requests(self):
        return rows_of(self.stage / "requests.jsonl")

    def survivors(self):
        alive = []
        for line in (self.stage / "pids").read_text().splitlines() if (self.stage / "pids").exists() else []:
            pid, noted_at = line.split()
            with suppress(psutil.Error):
                process = psutil.Process(int(pid))
                if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < float(noted_at) + 2:
                    alive.append(process)
        return alive

    def close(self):
        doomed = self.survivors()
        for process in self._started:
            if process.poll() is None:
                with suppress(psutil.Error):
                    doomed += psutil.Process(process.pid).children(recursive=True)
                process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
