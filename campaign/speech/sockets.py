"""Sockets that know when their bytes came, so that a busy or descheduled client is not timed as a slow server."""

import asyncio
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

_SO_TIMESTAMPNS = 35  # Linux's; Python does not name it
_TIMESPEC = struct.Struct("@ll")


class StampedSocket(socket.socket):
    """A socket that notes when the bytes that it last read had come.

    Linux stamps a packet as it comes. Elsewhere the stamp is the read itself, still ahead of any parsing.
    """

    arrived_ns: int | None = None  # of the last bytes read, on perf_counter's clock

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data, notes, _, _ = self.recvmsg(size, socket.CMSG_SPACE(_TIMESPEC.size), flags)
        wall_ns, self.arrived_ns = time.time_ns(), time.perf_counter_ns()  # in this order, a pause makes it late only
        for level, kind, stamp in notes:
            if (level, kind, len(stamp)) == (socket.SOL_SOCKET, _SO_TIMESTAMPNS, _TIMESPEC.size):
                seconds, nanoseconds = _TIMESPEC.unpack(stamp)
                self.arrived_ns -= max(0, wall_ns - seconds * 10**9 - nanoseconds)
        return data

    async def receive(self, max_bytes: int = 64 * 1024) -> bytes:
        """Waits for the next bytes. There are none once the server has closed its end."""
        await asyncio.sleep(0)  # or a server that is never out of bytes would hold up the heartbeat
        return await asyncio.get_running_loop().sock_recv(self, max_bytes)


def _ask_for_stamps(sock: socket.socket) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)


@contextmanager
def stamps_kept_on() -> Iterator[None]:
    """Keeps the kernel stamping. It does so only while some socket asks, and takes a moment to begin."""
    with socket.socket() as idle:
        _ask_for_stamps(idle)
        yield


async def connect_stamped(host: str, port: int) -> StampedSocket:
    """Opens a TCP connection, as a non-blocking socket."""
    transport, _ = await asyncio.get_running_loop().create_connection(
        asyncio.Protocol, host, port, happy_eyeballs_delay=0.25
    )
    with closing(transport):
        sock = StampedSocket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
    sock.setblocking(False)
    _ask_for_stamps(sock)
    return sock
