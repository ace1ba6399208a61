"""What Linux says only over netlink: where a Unix socket leads, and when a TCP connection was last used."""

import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1  # see sock_diag(7)
_NAME, _PEER, _SHOW_NAME_AND_PEER = 0, 2, 0b101
_TCP_INFO, _SHOW_TCP_INFO, _LAST_DATA_SENT = 2, 0b10, slice(44, 48)
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, -1
_HEAD, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_UNIX_ATTRIBUTES_AT, _TCP_ATTRIBUTES_AT = 32, 88


def paths_connected_to(pids: Collection[int]) -> set[str]:
    """The names of the stream sockets that these processes have connected to, apart from one another's."""
    near, far, unnamed = set[str](), set[str](), list[tuple[int, int, object]]()
    for pid in pids:
        with suppress(psutil.Error, OSError):
            for each in psutil.Process(pid).net_connections("unix"):
                if each.laddr:
                    near.add(str(each.laddr))
                elif each.type != socket.SOCK_DGRAM:
                    unnamed.append((pid, each.fd, each.raddr))
    for pid, descriptor, peer in unnamed:  # last, or a helper of theirs that ends meanwhile would seem a stranger
        with suppress(OSError):
            far.add(_peer_name(pid, descriptor) if sys.platform == "linux" else str(peer))
    return far - near - {""}


def quiet_s(near: tuple[str, int], far: tuple[str, int]) -> float:
    """How long ago a TCP connection was opened, or last sent anything. 0 where the system does not say."""
    family = socket.AF_INET6 if ":" in far[0] else socket.AF_INET
    with suppress(OSError):
        hosts = (socket.inet_pton(family, host) for host, _ in (near, far))
        ends = struct.pack("!HH16s16s", near[1], far[1], *hosts)
        request = struct.pack("=BBBxI36s4xq", family, socket.IPPROTO_TCP, _SHOW_TCP_INFO, _ALL_STATES, ends, _NO_COOKIE)
        info = dict(_attributes(request, _TCP_ATTRIBUTES_AT)).get(_TCP_INFO, b"")
        return int.from_bytes(info[_LAST_DATA_SENT], sys.byteorder) / 1000
    return 0


def _peer_name(pid: int, descriptor: int) -> str:
    """Empty for one of a pair, and an abstract name starts with @."""
    peer = _of_unix_socket(os.stat(f"/proc/{pid}/fd/{descriptor}").st_ino).get(_PEER, b"")
    name = _of_unix_socket(int.from_bytes(peer, sys.byteorder)).get(_NAME, b"")
    return os.fsdecode(name if name.startswith(b"\0") else name.rstrip(b"\0")).replace("\0", "@")


def _of_unix_socket(inode: int) -> dict[int, bytes]:
    request = struct.pack("=BxxxIIIq", socket.AF_UNIX, _ALL_STATES, inode, _SHOW_NAME_AND_PEER, _NO_COOKIE)
    return dict(_attributes(request, _UNIX_ATTRIBUTES_AT)) if inode else {}


def _attributes(request: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    if sys.platform != "linux":
        return
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEAD.pack(_HEAD.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        answer = kernel.recv(4096)
    while answer[4:6] == _SOCK_DIAG_BY_FAMILY.to_bytes(2, sys.byteorder) and at < len(answer):
        size, kind = _ATTRIBUTE.unpack_from(answer, at)
        yield kind, answer[at + _ATTRIBUTE.size : at + size]
        at += (size + 3) & ~3
