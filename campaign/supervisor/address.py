"""Where the server listens, and whether the listener is ours."""

import asyncio
import ipaddress
import os
import socket
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from campaign.support.errors import BadSetting
from campaign.support.privacy import host_names

LOOPBACK = "127.0.0.1"
_EVERYWHERE = ("0.0.0.0", "::")
_CONNECT_LIMIT_S = 5.0
_CLOSE_PATIENCE_S = 5.0
_DROP_PATIENCE_S = 0.2


class ServerAddress(NamedTuple):
    url: str
    host: str
    port: int

    @property
    def is_remote(self) -> bool:
        """Whether it is on another machine."""
        if self.host in ("localhost", *host_names()):
            return False
        numbers = _numbers_of(self.host)
        return not (numbers and all(map(_is_our_own, numbers)))

    def numbers(self) -> set[str]:
        """The addresses on which a listener would get our connections."""
        own = _numbers_of(self.host)
        own |= {LOOPBACK} if own & set(_EVERYWHERE) else set()
        return {*own, *(f"::ffff:{number}" for number in own), *_EVERYWHERE} if own else set()

    def listeners(self) -> list[int]:
        """The processes that listen here, of those that the system shows us. One bound to this very address wins."""
        numbers, bound = self.numbers(), {}
        for pid in psutil.pids():
            with suppress(psutil.Error):
                bound[pid] = _hosts_listened_on(pid, self.port) & numbers
        exact = [pid for pid, hosts in bound.items() if hosts.difference(_EVERYWHERE)]
        return exact or [pid for pid, hosts in bound.items() if hosts]

    def accepts_connections(self) -> bool:
        with suppress(OSError), socket.create_connection((self.host, self.port), _CONNECT_LIMIT_S):
            return True
        return False

    async def keeps_a_connection(self) -> bool:
        """Whether a connection stays open. A container's forwarder accepts one before its server does, and drops it."""
        with suppress(OSError):
            reader, writer = await asyncio.wait_for(asyncio.open_connection(self.host, self.port), _CONNECT_LIMIT_S)
            with closing(writer):
                try:
                    return bool(await asyncio.wait_for(reader.read(1), _DROP_PATIENCE_S))
                except TimeoutError:
                    return True
        return False

    async def is_open(self) -> bool | None:
        """Whether the port accepts a connection. None where the attempt got no answer either way."""
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(self.host, self.port), _CONNECT_LIMIT_S)
        except TimeoutError:
            return None
        except OSError:
            return False
        writer.close()
        return True

    async def stays_open(self) -> bool | None:
        """Waits a little for the port to close, as a stop command may return a moment before its server is gone."""
        deadline = time.monotonic() + _CLOSE_PATIENCE_S
        while (is_open := await self.is_open()) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return is_open


@cache
def _numbers_of(host: str) -> frozenset[str]:
    """The addresses that a name stands for. It is looked up once, before the run, as that may take seconds."""
    with suppress(OSError, UnicodeError):
        return frozenset(str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    return frozenset()


def _is_our_own(number: str) -> bool:
    parsed = ipaddress.ip_address(number)
    own = (entry.address.partition("%")[0] for entries in psutil.net_if_addrs().values() for entry in entries)
    return parsed.is_loopback or parsed.is_unspecified or number.partition("%")[0] in own


def address_of_url(url: str, request_path: str) -> ServerAddress:
    """The address of a server that is already running."""
    parts = urlsplit(url)
    # A base URL as OpenAI's clients take it already ends in the /v1 that the route begins with.
    base = url.removesuffix("/v1") if request_path.startswith("/v1/") else url
    return ServerAddress(base, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


def free_address(fixed_port: int | None) -> ServerAddress:
    """An address for a server that we will launch. Raises BadSetting if `fixed_port` is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(fixed_port))
        try:
            probe.bind((LOOPBACK, fixed_port or _own_port()))
        except OSError as error:
            raise BadSetting("server.port", f"port {fixed_port}: {error.strerror}; free it or change it") from None
        port = fixed_port or probe.getsockname()[1]
    address = ServerAddress(f"http://{LOOPBACK}:{port}", LOOPBACK, port)
    if fixed_port and address.accepts_connections():  # macOS lets us bind beside a listener on 0.0.0.0
        raise BadSetting("server.port", f"port {port}: something already listens there; free it or change it")
    return address


def _own_port() -> int:
    """One that nothing is handed while a model loads: below the system's own range, and this process's. 0 if taken."""
    port = 20_000 + os.getpid() % 10_000
    with socket.socket() as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return 0
    return port


class PortHolder(NamedTuple):
    ours: bool | None  # None where the system would not say
    everywhere: bool | None = None  # it listens on every interface


def who_holds(port: int, our_pids: Iterable[int]) -> PortHolder:
    """Whether one of our processes is what listens on this port of the loopback."""
    denied = False
    for pid in our_pids:
        try:
            hosts = _hosts_listened_on(pid, port)
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:
            denied = True
            continue
        if hosts & {LOOPBACK, f"::ffff:{LOOPBACK}", *_EVERYWHERE}:
            return PortHolder(True, everywhere=not hosts.isdisjoint(_EVERYWHERE))
    return PortHolder(None if denied else False)


def listens(pid: int, port: int | None) -> bool:
    """Whether the process is seen to listen on this port, or with None on any."""
    with suppress(psutil.Error):
        return bool(_hosts_listened_on(pid, port))
    return False


def _hosts_listened_on(pid: int, port: int | None) -> set[str]:
    listening = (each for each in psutil.Process(pid).net_connections("tcp") if each.status == psutil.CONN_LISTEN)
    return {each.laddr.ip for each in listening if each.laddr and port in (each.laddr.port, None)}
