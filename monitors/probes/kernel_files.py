"""Cheap reads of /proc and /sys: `open()` and its buffers cost more than the kernel's own work."""

import os
from collections.abc import Callable


def read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        text = b""
        while block := os.read(descriptor, 16384):
            text += block
        return text
    finally:
        os.close(descriptor)


class KernelFile:
    """A file that is read again and again. Kept open, it costs one system call a reading instead of four."""

    _descriptor = -1

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)

    def read(self) -> bytes:
        """The first page, which holds every figure that we take this way."""
        return os.pread(self._descriptor, 4096, 0)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # bound early: `os` goes first at exit
        if self._descriptor >= 0:
            close(self._descriptor)


def number_after(text: bytes, key: bytes) -> int:
    """The integer that follows `key`. Raises ValueError if there is none."""
    start = text.find(key)
    words = text[start + len(key) : start + len(key) + 40].split(None, 1)
    if start < 0 or not words:
        raise ValueError(f"no figure for {key.decode().strip()}")
    return int(words[0])
