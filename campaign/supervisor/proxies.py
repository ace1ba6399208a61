"""Tells a server from what is not one.

A proxy is known by its program's name, or by its passing a connection on. Any other process is known by
its doing no work for a request.
"""

import asyncio
import os
import re
import socket
import sys
import time
from collections.abc import Awaitable, Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from campaign.supervisor.address import ServerAddress
from monitors.probes import process_table
from monitors.probes.cpu import cpu_counters

# Linux cuts a name at 15 characters, so the long ones are matched by their start.
_TUNNELS = re.compile(r"(auto)?ssh|sshd.*|kubectl|frps")  # to another host
_PROXIES = re.compile(
    r"nginx|openresty|caddy|haproxy|traefik|envoy|httpd|apache2|lighttpd|stunnel\d?|socat|ncat|nc|rinetd|x?inetd"
    rf"|{_TUNNELS.pattern}|tailscaled|cloudflared|ngrok|frpc|systemd|systemd-socket.*|launchd"
    r"|docker|docker-proxy|docker-compose|dockerd|podman|conmon|rootless(kit|port).*|slirp4netns|pas(ta|st)(\..*)?"
    r"|exe"  # a Go program that has run itself again, as the port forwarder of a rootless engine does
    r"|com\.docker\..*|vpnkit.*|gvproxy|limactl|orbstack.*|qemu-.*|vbox.*",
    re.IGNORECASE,
)
_STARTERS = re.compile(r"(ba|da)?sh|sudo|env|(cata)?tini(t)?|(docker|podman|dumb)-init|s6-.*")
_CLIENTS = ("say", "spd-say", "curl", "wget", "http", "nc", "ncat", "socat")
_MAY_RECEIVE = {"01": psutil.CONN_ESTABLISHED, "04": psutil.CONN_FIN_WAIT1, "05": psutil.CONN_FIN_WAIT2}
_STATES = _MAY_RECEIVE | {"0A": psutil.CONN_LISTEN}  # in /proc/net/tcp
_HOLD_S = 0.1
_IDLE_S = 0.3
_LEAST_WORK_S = 0.0002  # to read a request and answer it
_LEAST_CORES = 0.005  # timers and health checks take less, and may miss the short looks at rest
_TIMES_IDLE = 3
_SHARE_OF_THE_PORTS_WORK = 0.1
_counters = cache(cpu_counters)


def name_of(pid: int) -> str:
    with suppress(psutil.Error):
        return psutil.Process(pid).name()
    return ""


def is_proxy(pid: int) -> bool:
    """Whether its program is a proxy, a tunnel, a container engine's helper or a service manager."""
    return bool(_PROXIES.fullmatch(name_of(pid)))


def is_tunnel(pid: int) -> bool:
    return bool(_TUNNELS.fullmatch(name_of(pid)))


def is_client(program: str) -> bool:
    """Whether a command that speaks one text is known to ask a service for the speech."""
    return program in _CLIENTS


def holds_only_proxies(pids: Collection[int]) -> bool:
    """Whether these are proxies, and the shells that started them."""
    others = [pid for pid in pids if not is_proxy(pid)]
    return len(others) < len(pids) and all(_STARTERS.fullmatch(name_of(pid)) for pid in others)


def relays_a_connection(address: ServerAddress, pids: Collection[int]) -> bool:
    """Whether these processes connect elsewhere when we connect to them, as a TCP proxy does. Nothing is sent."""
    before = _connections_out(pids)
    with suppress(OSError), socket.create_connection((address.host, address.port), timeout=1):
        time.sleep(_HOLD_S)
        return bool(_connections_out(pids) - before)
    return False


def takes_no_connections(pids: Collection[int]) -> bool:
    """Whether these processes are seen to have no socket that a request could come in by."""
    with suppress(psutil.Error, OSError):
        if not any(map(_has_its_own_network, pids)):
            return not any(psutil.Process(pid).net_connections("all") for pid in pids)
    return False


async def works_on_a_request(request: Awaitable[object], pids: Collection[int], behind: Collection[int]) -> bool:
    """Awaits a request. Returns whether these processes did its work. `behind` are those that hold the port."""

    async def use_during(work: Awaitable[object]) -> CpuSpent:
        began, own_s, holders_s = time.monotonic(), _cpu_s(pids), _cpu_s(behind)
        await work
        return CpuSpent(time.monotonic() - began, _cpu_s(pids) - own_s, _cpu_s(behind) - holders_s)

    before, during, after = [
        await use_during(work) for work in (asyncio.sleep(_IDLE_S), request, asyncio.sleep(_IDLE_S))
    ]
    return did_the_work(during, idle=(before, after))


class CpuSpent(NamedTuple):
    wall_s: float
    own_s: float
    holders_s: float  # of the port


def did_the_work(during: CpuSpent, idle: Collection[CpuSpent]) -> bool:
    """Whether they used far more than when left alone, and no trifle beside what the holders of the port used."""
    least_cores = max(_LEAST_CORES, _TIMES_IDLE * min(each.own_s / each.wall_s for each in idle))
    return during.own_s > max(least_cores * during.wall_s + _LEAST_WORK_S, _SHARE_OF_THE_PORTS_WORK * during.holders_s)


class _Socket(NamedTuple):
    status: str | None
    near: tuple[str, int]
    far: tuple[str, int] | None


def _connections_out(pids: Collection[int]) -> set[_Socket]:
    """The TCP connections that these processes have opened to anything but one another."""
    return leading_out(tcp_sockets(pids))


def tcp_sockets(pids: Collection[int]) -> set[_Socket]:
    sockets: set[_Socket] = set()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            sockets.update(_sockets_of(pid))
    return sockets


def leading_out(sockets: Collection[_Socket]) -> set[_Socket]:
    own = {each.near[1] for each in sockets if each.status == psutil.CONN_LISTEN}
    ends = {each.near for each in sockets}
    established = (each for each in sockets if each.status in _MAY_RECEIVE.values())
    return {each for each in established if each.near[1] not in own and each.far not in ends}


def _sockets_of(pid: int) -> Iterator[_Socket]:
    """Its TCP sockets. psutil sees only our own network, so of a process with another they are all that are there."""
    if not _has_its_own_network(pid):
        for each in psutil.Process(pid).net_connections("tcp"):
            if each.laddr:
                yield _Socket(each.status, _end(*each.laddr), _end(*each.raddr) if each.raddr else None)
        return
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
            _, near, near_port, far, far_port, state, *_ = line.replace(":", " ").split()
            yield _Socket(_STATES.get(state), _end_in_hex(near, near_port), _end_in_hex(far, far_port))


def _end(host: str, port: int) -> tuple[str, int]:
    return host.removeprefix("::ffff:"), port


def _end_in_hex(host: str, port: str) -> tuple[str, int]:
    packed = b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", host))
    return _end(socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed), int(port, 16))


def _has_its_own_network(pid: int) -> bool:
    try:
        return sys.platform == "linux" and not os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")
    except PermissionError:  # another user's; each network's table has an inode of its own
        return not os.path.samefile(f"/proc/{pid}/net/tcp", "/proc/self/net/tcp")


def _cpu_s(pids: Collection[int]) -> float:
    """The CPU time of these processes and all below them."""
    return sum(map(cpu_s_of, {*pids, *process_table().descendants(pids, {os.getpid()}, is_ours=False)}))


def cpu_s_of(pid: int) -> float:
    """The CPU time of one process, with the children that it has reaped. 0 if it is gone or hidden."""
    with suppress(OSError):
        if times := _counters().process(pid):
            # Linux gives those in ticks of 10 ms. This is the id of the process's own clock, which is exact.
            return times.reaped_s + (time.clock_gettime(~pid << 3 | 2) if sys.platform == "linux" else times.own_s)
    return 0
