"""Sockets that know when their bytes came, so that a busy or descheduled client is not timed as a slow server."""

import asyncio
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpcore

_SO_TIMESTAMPNS = 35  # Linux's; Python does not name it
_TIMESPEC = struct.Struct("@ll")


class StampedSocket(socket.socket):
    """Linux stamps a packet as it comes. Elsewhere the stamp is the read itself, still ahead of any parsing."""

    arrived_ns: int | None = None  # of the last bytes read, on perf_counter's clock

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data, notes, _, _ = self.recvmsg(size, socket.CMSG_SPACE(_TIMESPEC.size), flags)
        wall_ns, self.arrived_ns = time.time_ns(), time.perf_counter_ns()  # in this order, a pause makes it late only
        for level, kind, stamp in notes:
            if (level, kind, len(stamp)) == (socket.SOL_SOCKET, _SO_TIMESTAMPNS, _TIMESPEC.size):
                seconds, nanoseconds = _TIMESPEC.unpack(stamp)
                self.arrived_ns -= max(0, wall_ns - seconds * 10**9 - nanoseconds)
        return data


def _ask_for_stamps(sock: socket.socket) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


@contextmanager
def stamps_kept_on() -> Iterator[None]:
    """The kernel stamps only while some socket asks, and takes a moment to begin."""
    with socket.socket() as idle:
        _ask_for_stamps(idle)
        yield


async def connect_stamped(host: str, port: int) -> StampedSocket:
    transport, _ = await asyncio.get_running_loop().create_connection(
        asyncio.Protocol, host, port, happy_eyeballs_delay=0.25
    )
    with closing(transport):
        sock = StampedSocket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
    sock.setblocking(False)
    _ask_for_stamps(sock)
    return sock


class StampedBackend(httpcore.AsyncNetworkBackend):
    """For plain HTTP. A response's `network_stream` gives its socket as "socket"."""

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        with _raised_as(httpcore.ConnectError):
            return _Stream(await connect_stamped(host, port))


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, sock: StampedSocket) -> None:
        self._socket, self._loop = sock, asyncio.get_running_loop()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        await asyncio.sleep(0)  # or a server that is never out of bytes would hold up the heartbeat
        with _raised_as(httpcore.ReadError):
            async with asyncio.timeout(timeout):
                return await self._loop.sock_recv(self._socket, max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        with _raised_as(httpcore.WriteError):
            async with asyncio.timeout(timeout):
                await self._loop.sock_sendall(self._socket, buffer)

    async def aclose(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        return self._socket if info == "socket" else None


@contextmanager
def _raised_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # asyncio words a refusal as "Connect call failed", with the address and not the cause.
        number = None if isinstance(error, socket.gaierror) else error.errno
        raise kind(os.strerror(number) if number else error) from error
