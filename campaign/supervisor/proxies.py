"""Tells a server from what is not one.

A proxy is known by its program's name, or by its passing a connection or a request on. Any other process is known by
its doing no work for a request.
"""

import asyncio
import os
import re
import socket
import sys
import time
from collections.abc import Awaitable, Collection
from contextlib import suppress
from typing import NamedTuple

import psutil

from campaign.supervisor.address import ServerAddress
from monitors.probes import process_table

# Linux cuts a name at 15 characters, so the long ones are matched by their start.
_PROXIES = re.compile(
    r"nginx|openresty|caddy|haproxy|traefik|envoy|httpd|apache2|lighttpd|stunnel\d?|socat|ncat|nc|rinetd|x?inetd"
    r"|(auto)?ssh|sshd.*|kubectl|tailscaled|cloudflared|ngrok|frp[cs]|systemd|systemd-socket.*|launchd"
    r"|docker|docker-proxy|docker-compose|dockerd|podman|conmon|rootless(kit|port).*|slirp4netns|pas(ta|st)(\..*)?"
    r"|com\.docker\..*|vpnkit.*|gvproxy|limactl|orbstack.*|qemu-.*|vbox.*",
    re.IGNORECASE,
)
_STARTERS = re.compile(r"(ba|da)?sh|sudo|env|(cata)?tini(t)?|(docker|podman|dumb)-init|s6-.*")
_HOLD_S = 0.1
_FIRST_LOOK_S, _SLOWEST_LOOK_S = 0.005, 0.5
_WORKING_CORES = 0.5
_IDLE_S = 0.3
_LEAST_WORK_S = 0.0002  # to read a request and answer it
_TIMES_IDLE = 3
_SHARE_OF_THE_PORTS_WORK = 0.1


def name_of(pid: int) -> str:
    with suppress(psutil.Error):
        return psutil.Process(pid).name()
    return ""


def is_proxy(pid: int) -> bool:
    """Whether its program is a proxy, a tunnel, a container engine's helper or a service manager."""
    return bool(_PROXIES.fullmatch(name_of(pid)))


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


async def relays_a_request(request: Awaitable[None], pids: Collection[int]) -> bool:
    """Awaits a request. Returns whether these processes sat idle on a connection elsewhere, as an HTTP proxy does."""
    is_connected = False

    async def look() -> None:
        nonlocal is_connected
        pause_s = _FIRST_LOOK_S
        while not (is_connected := bool(await asyncio.to_thread(_connections_out, pids))):
            await asyncio.sleep(pause_s := min(1.25 * pause_s, _SLOWEST_LOOK_S))

    began, used_s = time.monotonic(), _cpu_s(pids)
    looking = asyncio.create_task(look())
    try:
        await request
    finally:
        looking.cancel()
    return is_connected and _cpu_s(pids) - used_s < _WORKING_CORES * (time.monotonic() - began)


def takes_no_connections(pids: Collection[int]) -> bool:
    """Whether these processes are seen to have no socket that a request could come in by."""
    with suppress(psutil.Error, OSError):
        if sys.platform != "linux" or all(os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net") for pid in pids):
            return not any(psutil.Process(pid).net_connections("all") for pid in pids)
    return False


async def works_on_a_request(request: Awaitable[None], pids: Collection[int], behind: Collection[int]) -> bool:
    """Awaits a request. Returns whether these processes did its work. `behind` are those that hold the port."""

    async def use_during(work: Awaitable[None]) -> CpuSpent:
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
    anyway_s = during.wall_s * min(each.own_s / each.wall_s for each in idle)
    return during.own_s > max(_TIMES_IDLE * anyway_s + _LEAST_WORK_S, _SHARE_OF_THE_PORTS_WORK * during.holders_s)


def _connections_out(pids: Collection[int]) -> set[object]:
    """The TCP connections that these processes have opened to anything but one another."""
    sockets = []
    for pid in pids:
        with suppress(psutil.Error):
            sockets += psutil.Process(pid).net_connections("tcp")
    own = {each.laddr.port for each in sockets if each.laddr and each.status == psutil.CONN_LISTEN}
    ends = {each.laddr for each in sockets}
    established = (each for each in sockets if each.status == psutil.CONN_ESTABLISHED)
    return {each.laddr for each in established if each.laddr and each.laddr.port not in own and each.raddr not in ends}


def _cpu_s(pids: Collection[int]) -> float:
    """The CPU time of these processes and all below them, with the children that they have reaped."""
    total = 0.0
    for pid in {*pids, *process_table().descendants(pids, {os.getpid()})}:
        with suppress(psutil.Error, OSError):
            user_s, system_s, *reaped_s = psutil.Process(pid).cpu_times()[:4]
            # Linux gives those in ticks of 10 ms. This is the id of the process's own clock, which is exact.
            own_s = time.clock_gettime(~pid << 3 | 2) if sys.platform == "linux" else user_s + system_s
            total += own_s + sum(reaped_s)
    return total
