"""Audio for the simulated server, from the standard library alone."""

import math
import struct
from functools import cache

RATE = 24_000


@cache
def tone(seconds=0.25, rate=RATE, amplitude=0.3):
    period = [round(32767 * amplitude * math.sin(2 * math.pi * n / 50)) for n in range(50)]
    count = round(seconds * rate)
    return (struct.pack("<50h", *period) * (count // 50 + 1))[: 2 * count]


def note(period, seconds):
    """A tone with so many samples to a cycle."""
    cycle = struct.pack(f"<{period}h", *(round(9000 * math.sin(2 * math.pi * n / period)) for n in range(period)))
    return cycle * round(seconds * RATE / period)


def silence(seconds=0.25, rate=RATE):
    return bytes(2 * round(seconds * rate))


def wav(samples, rate=RATE, *, size=None, extra=b"", tag=1, bits=16, channels=1):
    """`size` overrides the data length, as streaming servers do; `extra` goes before the data chunk."""
    frame = channels * bits // 8
    chunks = b"fmt " + struct.pack("<IHHIIHH", 16, tag, channels, rate, rate * frame, frame, bits) + extra
    size = len(samples) if size is None else size
    riff_size = min(0xFFFFFFFF, 12 + len(chunks) + size)
    return b"RIFF" + struct.pack("<I", riff_size) + b"WAVE" + chunks + b"data" + struct.pack("<I", size) + samples
