"""Docker and Podman, through their command lines: what a container runs, and how to stop one that an arm launches."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from campaign.evidence.fingerprint import ContainerImage
from monitors.link import Launch

ENGINES = ("docker", "podman")
_WRAPPERS = ("sudo", "doas", "env", "nice", "taskset")
_ENGINE_VARIABLES = (  # which say where the engine is
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"),
    *("CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"),
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS"),
)
_SWITCH = re.compile(  # the long options of `run` that take no value
    r"--(detach|interactive|tty|rmi?|init|privileged|read-only(-tmpfs)?|publish-all|quiet|replace|rootfs|sig-proxy|help"
    r"|no-[\w-]+|oom-kill-disable|disable-content-trust|use-api-socket|env-host|http-proxy|passwd|tls-verify"
    r"|unsetenv-all)"
)
_PATIENCE_S = 30
# $0 is the filter. It looks twice, as the container may be in the making when the stop comes.
_UNLESS_THERE_IS_NONE = """
ids=$(ENGINE ps -aq --filter "$0") && [ -z "$ids" ] && sleep 1 &&
ids=$(ENGINE ps -aq --filter "$0") && [ -z "$ids" ] && exit 0
"""
_REMOVE_IT = """[ -n "$ids" ] || exit 1
"$@" kill $ids
"$@" rm -f $ids && exit
left=$("$@" ps -q --filter "$0") && [ -z "$left" ]
"""


class RunningContainer(NamedTuple):
    id: str
    pid: int  # on the engine's own kernel, which may be a virtual machine's
    image: ContainerImage


class ContainerEngine(NamedTuple):
    command: Sequence[str]  # up to the subcommand, like `sudo docker --context lab`
    env: Mapping[str, str] | None = None
    cwd: str | None = None

    def named(self, name: str) -> RunningContainer | None:
        """The running container of this name or id."""
        return next(map(self._described, self._running([name])), None)

    def labelled(self, label: str) -> RunningContainer | None:
        ids = self._ask("ps", "-q", "--filter", f"label={label}").split()
        return next(map(self._described, self._running(ids)), None)

    def publishing(self, port: int, hosts: set[str]) -> RunningContainer | None:
        """The container that publishes this TCP port on one of these addresses."""
        for found in self._running(self._ask("ps", "-q").split()):
            for inner, bindings in (found["NetworkSettings"].get("Ports") or {}).items():
                outer = {(each["HostIp"] or "0.0.0.0", each["HostPort"]) for each in bindings or ()}
                if inner.endswith("/tcp") and outer & {(host, str(port)) for host in hosts}:
                    return self._described(found)
        return None

    def image(self, name: str) -> ContainerImage | None:
        """The image that a container would be made from, if the engine has one of this name."""
        found = self._inspect("image", ["--", name])
        return _image(name, found[0]["Id"], found) if found else None

    def _running(self, names: Sequence[str]) -> list[dict[str, Any]]:
        return [found for found in self._inspect("container", names) if found["State"]["Running"]]

    def _described(self, found: dict[str, Any]) -> RunningContainer:
        image = _image(found["Config"]["Image"], found["Image"], self._inspect("image", [found["Image"]]))
        return RunningContainer(found["Id"], found["State"]["Pid"], image)

    def _inspect(self, kind: str, names: Sequence[str]) -> list[dict[str, Any]]:
        return list(json.loads(self._ask(kind, "inspect", *names) or "[]")) if names else []

    def _ask(self, *words: str) -> str:
        """What the engine prints. Nothing, if it does not run."""
        with suppress(OSError, subprocess.TimeoutExpired):
            return subprocess.run(
                [*self.command, *words],
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_PATIENCE_S,
            ).stdout.strip()
        return ""


def _image(name: str, id_: str, inspected: Sequence[dict[str, Any]]) -> ContainerImage:
    digests = {digest.rpartition("@")[2] for each in inspected for digest in each.get("RepoDigests") or ()}
    id_ = "sha256:" + id_.removeprefix("sha256:")  # Podman leaves the prefix out
    return ContainerImage(name=name, id=id_, repo_digests=sorted(digests))


def installed_engines() -> Iterator[ContainerEngine]:
    return (ContainerEngine([name]) for name in ENGINES if shutil.which(name))


class ContainerLaunch(NamedTuple):
    """An arm's `docker run` or `podman run`, with a label that only its container has."""

    launch: Launch
    engine: ContainerEngine
    label: str
    has_its_own_stop: bool  # the arm has a stop command


def container_launch(launch: Launch, label: str | None = None, *, attached: bool = False) -> ContainerLaunch | None:
    """Labels the container that a launch runs, and gives it a stop command. None for other launches.

    One that is `attached` stays in the foreground whatever was typed, so that its output and its exit are seen.
    """
    command = launch.command or []
    names = [os.path.basename(word) for word in command]
    start = next((place for place, name in enumerate(names) if name in ENGINES), None)
    if start is None or (start and names[0] not in _WRAPPERS) or "run" not in command[start:]:
        return None
    run = command.index("run", start)
    engine = command[: run - 1] if command[run - 1] == "container" else command[:run]
    if {"compose", "exec"} & set(engine[start:]):
        return None
    label = label or f"campaign.run={os.urandom(8).hex()}"
    env = {name: os.environ[name] for name in _ENGINE_VARIABLES if name in os.environ} | launch.env
    arguments = command[run + 1 :]
    labelled = launch._replace(
        command=[*command[: run + 1], "--label", label, *(in_the_foreground(arguments) if attached else arguments)],
        env=env,
        stop_command=_stop_command(engine, label, launch.stop_command),
    )
    return ContainerLaunch(labelled, ContainerEngine(engine, env, launch.cwd), label, bool(launch.stop_command))


def _stop_command(engine: Sequence[str], label: str, own: Sequence[str] | None) -> list[str]:
    """Removes the labelled container, or runs the arm's `own` command. With no such container it does neither.

    An arm's command goes by a name, which is a stranger's if the launch failed because that name was taken.
    """
    look = _UNLESS_THERE_IS_NONE.replace("ENGINE", " ".join(f'"${{{n + 1}}}"' for n in range(len(engine))))
    script = look + (f'shift {len(engine)}; exec "$@"' if own else _REMOVE_IT)
    return ["/bin/sh", "-c", script, f"label={label}", *engine, *(own or ())]


def in_the_foreground(arguments: Sequence[str]) -> Iterator[str]:
    """The arguments of `run` without `--detach`, or `--interactive`, which with `--tty` needs a terminal."""
    words = iter(arguments)
    for word in words:
        if short := re.fullmatch(r"-(?!-)([ditPq]*)([^=].*)?", word):  # switches, and then an option with a value
            switches, option = re.sub("[di]", "", short[1]), short[2] or ""
            yield from [f"-{switches}{option}"] if switches or option else []
            takes_a_value = len(option) == 1
        elif word.startswith("-") and word != "--":
            yield from [] if re.fullmatch(r"(--detach|--interactive|-d|-i)(=true)?", word) else [word]
            takes_a_value = "=" not in word and not _SWITCH.fullmatch(word)
        else:  # the image; the rest is the server's
            yield from (word, *words)
            return
        yield from islice(words, int(takes_a_value))
