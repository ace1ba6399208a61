"""Finds the processes of a server that is on this host and is not our child: by its name in the arm, or by its port."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import psutil

from campaign.evidence.fingerprint import ContainerImage
from campaign.supervisor.address import ServerAddress
from campaign.supervisor.containers import ContainerLaunch, RunningContainer, installed_engines
from campaign.supervisor.proxies import (
    holds_only_proxies,
    is_client,
    is_proxy,
    is_tunnel,
    name_of,
    relays_a_connection,
    takes_no_connections,
)
from campaign.support.errors import BadSetting
from monitors.link import OutsideProcesses
from monitors.probes import process_table
from monitors.probes.cgroup import locate_cgroup, processes_in

IN_A_VIRTUAL_MACHINE = "its container is in a virtual machine or on another host, where its processes cannot be seen"
_SYSTEMCTL_PATIENCE_S = 10
_POLL_S = 0.02


class FoundServer(NamedTuple):
    """What a search came to. With no `processes.pids`, their `words` say why."""

    processes: OutsideProcesses
    image: ContainerImage | None = None
    may_be_a_proxy: bool = False  # only its port says that it is the server
    behind: Sequence[int] | None = None  # where only the arm says so: the processes that hold the port, if any are seen
    is_too_large: bool = False  # in either doubt, and beyond the gate: the guard would stop it before any proof
    is_remote: bool = False
    may_be_a_bridge: bool = False  # that, or a container that we launched

    @property
    def at_first(self) -> OutsideProcesses:
        """What the guard follows until requests have shown what it is."""
        if self.is_too_large:
            return OutsideProcesses(f"no request had yet shown {self.processes.words} to be the server")
        return self.processes


def unseen(why: str, *, is_remote: bool = False) -> FoundServer:
    return FoundServer(OutsideProcesses(why), is_remote=is_remote)


def behind_a_client(command: Sequence[str]) -> FoundServer | None:
    """For a command that speaks one text: its engine, if that is not in the command."""
    program = os.path.basename(command[0])
    return unseen(f"{program} hands its work to a service") if is_client(program) else None


def behind_a_proxy(port: int, holders: Collection[int]) -> FoundServer:
    """The server behind a port that proxies hold."""
    if tunnel := next(filter(is_tunnel, holders), None):
        return unseen(f"port {port} is a tunnel of {name_of(tunnel)} to another host", is_remote=True)
    return unseen(
        f"port {port} is held by {name_of(next(filter(is_proxy, holders), 0))}, which only stands before a server"
    )


class ServerSearch(NamedTuple):
    """What the arm says of where its server is."""

    address: ServerAddress
    pid: int | None = None
    unit: str | None = None
    container: str | None = None
    launched: ContainerLaunch | None = None
    limit_bytes: float | None = None  # its gate on the server's memory
    is_behind_a_command: bool = False  # the address is then our runner's

    @property
    def is_named(self) -> bool:
        return bool(self.pid or self.unit or self.container or self.launched)

    def find(self) -> FoundServer | None:
        """None while nothing listens, or a launched container is not up. Raises BadSetting for a name that is wrong."""
        found = self._look()
        if found and self.limit_bytes and (found.may_be_a_proxy or found.behind is not None):
            return found._replace(is_too_large=_memory_bytes(found.processes.pids) > self.limit_bytes)
        return found

    def _look(self) -> FoundServer | None:
        if self.pid:
            return self._held_against_the_port(_by_pid(self.pid), "server.pid")
        if self.unit:
            return self._held_against_the_port(_by_unit(self.unit), "server.unit")
        if self.container:
            return self._held_against_the_port(_by_container(self.container), "server.container")
        if self.launched:
            return _by_label(self.launched)
        if self.address.is_remote:
            return unseen("it is on another host", is_remote=True)
        return _by_port(self.address) if self.address.accepts_connections() else None

    def _held_against_the_port(self, named: FoundServer, key: str) -> FoundServer:
        """A name is no proof. Unless what it names holds the port, the cold request must be seen to reach it."""
        words, pids, cgroup, *_ = named.processes
        if self.is_behind_a_command:
            return named._replace(behind=() if pids else None)
        port, listeners = self.address.port, [] if self.address.is_remote else self.address.listeners()
        if not pids:
            return named._replace(is_remote=self.address.is_remote)
        if set(listeners) & set(pids):  # the name may be that of one worker among several
            return _unless_it_relays(self.address, _of_roots({*pids, *listeners}, words, cgroup, named.image))
        if (other := next(filterfalse(is_proxy, listeners), None)) and takes_no_connections(pids):
            holder = f"port {port} is held by process {other}, {name_of(other)}"
            raise BadSetting(key, f"what it names listens nowhere, and {holder}; correct the name, or remove it")
        published = named.image and not self.address.is_remote and _publisher_of(self.address)
        if published and set(published.processes.pids) & set(pids):
            return _unless_it_relays(self.address, named)
        return named._replace(behind=(published or _of_roots(listeners, words)).processes.pids)


def _memory_bytes(pids: Collection[int]) -> int:
    """The figure that the guard would gate on."""
    table, began = process_table(), time.monotonic()
    with suppress(OSError, ValueError):
        while True:
            reading = table.measure(pids, None)
            if table.sharpen(began):
                return reading.ceiling_bytes or 0
            time.sleep(_POLL_S)
    return 0


def _by_pid(pid: int) -> FoundServer:
    if not psutil.pid_exists(pid):
        raise BadSetting("server.pid", f"there is no process {pid}; it changes whenever the server is started again")
    if is_proxy(pid):
        raise BadSetting("server.pid", f"process {pid} is {name_of(pid)}, which only stands before a server")
    return _of_roots([pid], "the process that server.pid names")


def _by_unit(unit: str) -> FoundServer:
    """Looks among the system's units, and then among this user's."""
    for manager in ("--system", "--user"):
        command = ["systemctl", manager, "show", "--property=MainPID,ControlGroup", "--", unit]
        with suppress(OSError, subprocess.TimeoutExpired):
            shown = subprocess.run(command, capture_output=True, text=True, timeout=_SYSTEMCTL_PATIENCE_S).stdout
            facts = dict(line.partition("=")[::2] for line in shown.splitlines())
            group, mount = facts.get("ControlGroup"), locate_cgroup("")[1][-1:]
            cgroup = mount[0] + group if group and mount else None
            pids = {int(facts.get("MainPID") or 0), *(processes_in(cgroup) if cgroup else ())} - {0}
            if os.getpid() in pids:
                raise BadSetting("server.unit", f"campaign itself runs in {unit}; name the server with server.pid")
            if pids:
                return _of_roots(pids, "the unit that server.unit names", cgroup)
    advice = "start it, or if it only starts a container, name that with server.container"
    raise BadSetting("server.unit", f"systemd runs no process in a unit {unit}, for the system or for you; {advice}")


def _by_container(name: str, words: str = "the container that server.container names") -> FoundServer:
    for engine in installed_engines():
        if container := engine.named(name):
            return _of_container(container, words)
    raise BadSetting("server.container", f"neither `docker ps` nor `podman ps` lists a running {name}; start it")


def _by_label(launched: ContainerLaunch) -> FoundServer | None:
    if not (container := launched.engine.labelled(launched.label)):
        return None
    found = _of_container(container, "the container that was launched")
    processes = found.processes._replace(is_launched=not launched.has_its_own_stop)
    return found._replace(processes=processes, may_be_a_bridge=bool(processes.pids))


def _by_port(address: ServerAddress) -> FoundServer:
    port, listeners = address.port, address.listeners()
    if servers := [pid for pid in listeners if not is_proxy(pid)]:
        found = _of_roots(servers, f"the process that listens on port {port}")
        if id_ := _container_id_of(servers[0]):  # one that shares the host's network
            with suppress(BadSetting):
                found = _by_container(id_, f"the container on port {port}")
        return _unless_it_relays(address, found)
    if published := _publisher_of(address):
        return _unless_it_relays(address, published)
    if listeners:
        return behind_a_proxy(port, listeners)
    return unseen(f"the system does not show you which process listens on port {port}")


def _unless_it_relays(address: ServerAddress, listener: FoundServer) -> FoundServer:
    if not listener.processes.pids:
        return listener
    if relays_a_connection(address, listener.processes.pids):
        return unseen(passes_requests_on(address.port))
    return listener._replace(may_be_a_proxy=True, may_be_a_bridge=True)


def _publisher_of(address: ServerAddress) -> FoundServer | None:
    for engine in installed_engines():
        if container := engine.publishing(address.port, address.numbers()):
            return _of_container(container, f"the container that publishes port {address.port}")
    return None


def passes_requests_on(port: int) -> str:
    return f"the process on port {port} passes requests on to another"


def _of_container(container: RunningContainer, words: str) -> FoundServer:
    if not _is_on_our_kernel(container):
        return FoundServer(OutsideProcesses(IN_A_VIRTUAL_MACHINE), container.image)
    own = [folder for folder in locate_cgroup("", pid=container.pid)[1] if container.id in folder]
    return _of_roots([container.pid], words, own[-1] if own else None, container.image)


def _is_on_our_kernel(container: RunningContainer) -> bool:
    """Whether its pid means the same here. Its id is in its cgroup's name, or in the command of its monitor."""
    with suppress(psutil.Error):
        monitor = psutil.Process(container.pid).parent() if sys.platform == "linux" else None
        return bool(monitor and (_container_id_of(container.pid) == container.id or container.id in monitor.cmdline()))
    return False


def _container_id_of(pid: int) -> str | None:
    """The container that a process is in, unless we are in it too."""
    with suppress(OSError):
        theirs, ours = (set(re.findall("[0-9a-f]{64}", Path(f"/proc/{n}/cgroup").read_text())) for n in (pid, "self"))
        return min(theirs - ours, default=None)
    return None


def _of_roots(
    roots: Collection[int], words: str, cgroup: str | None = None, image: ContainerImage | None = None
) -> FoundServer:
    """These processes and all below them, but for ourselves: we may be the server's child, and are no part of it."""
    table = process_table()
    tree = {*roots, *table.descendants(roots, {os.getpid()}, is_ours=False)} - {os.getpid()}
    if not (pids := sorted(pid for pid in tree if table.started(pid) is not None)):
        return unseen(f"the system hides the memory of {words}")
    if holds_only_proxies(pids):
        return unseen(f"{words} only stands before a server")
    return FoundServer(OutsideProcesses(words, pids, cgroup), image)
