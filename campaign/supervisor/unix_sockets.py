"""Where a process's Unix sockets lead. psutil says so on a Mac, and Linux says so only over netlink."""

import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1  # see sock_diag(7)
_NAME, _PEER, _SHOW_NAME_AND_PEER = 0, 2, 0b101
_REQUEST = struct.Struct("=IHHII BBHIIIq")
_ATTRIBUTES_AT, _ATTRIBUTE = 32, struct.Struct("=HH")


def paths_connected_to(pids: Collection[int]) -> set[str]:
    """The names of the stream sockets that these processes have connected to, apart from one another's."""
    near, far = set(), set()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            for each in psutil.Process(pid).net_connections("unix"):
                if each.laddr:
                    near.add(str(each.laddr))
                elif each.type != socket.SOCK_DGRAM:
                    with suppress(OSError):
                        far.add(_peer_name(pid, each.fd) if sys.platform == "linux" else str(each.raddr))
    return far - near - {""}


def _peer_name(pid: int, descriptor: int) -> str:
    """Empty for one of a pair, and an abstract name starts with @."""
    peer = dict(_attributes(os.stat(f"/proc/{pid}/fd/{descriptor}").st_ino)).get(_PEER, b"")
    name = dict(_attributes(int.from_bytes(peer, sys.byteorder))).get(_NAME, b"")
    return os.fsdecode(name if name.startswith(b"\0") else name.rstrip(b"\0")).replace("\0", "@")


def _attributes(inode: int) -> Iterator[tuple[int, bytes]]:
    if sys.platform != "linux" or not inode:
        return
    head = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST.pack(*head, socket.AF_UNIX, 0, 0, 0xFFFFFFFF, inode, _SHOW_NAME_AND_PEER, -1))
        answer, at = kernel.recv(4096), _ATTRIBUTES_AT
    while answer[4:6] == _SOCK_DIAG_BY_FAMILY.to_bytes(2, sys.byteorder) and at < len(answer):
        size, kind = _ATTRIBUTE.unpack_from(answer, at)
        yield kind, answer[at + _ATTRIBUTE.size : at + size]
        at += (size + 3) & ~3
