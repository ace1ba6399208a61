"""Cheap reads of /proc and /sys: `open()` and its buffers cost more than the kernel's own work."""

import os


def read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        text = b""
        while block := os.read(descriptor, 16384):
            text += block
        return text
    finally:
        os.close(descriptor)


def number_after(text: bytes, key: bytes) -> int:
    """The integer that follows `key`. Raises ValueError if there is none."""
    start = text.find(key)
    words = text[start + len(key) : start + len(key) + 40].split(None, 1)
    if start < 0 or not words:
        raise ValueError(f"no figure for {key.decode().strip()}")
    return int(words[0])
