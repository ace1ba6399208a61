"""Streams audio on a known timeline, and notes when it really wrote: `timeline_server PORT MODE LOG`.

Each answer's first eight bytes are its number. A line of LOG holds that number, when the request was read, and when
each chunk was written, on the host's monotonic clock.
"""

import asyncio
import base64
import hashlib
import itertools
import json
import os
import signal
import struct
import sys
import time
from contextlib import suppress

RATE = 24_000
CHUNK_S = 0.08
CHUNK = (b"\0\x20" * 30 + b"\0\xe0" * 30) * round(CHUNK_S * RATE / 60)
FIRST_S = 0.1
STALL_S = 0.05
LIFETIME_S = 300

numbers = itertools.count()


def timeline(mode: str, number: int, now: float) -> list[float]:
    """`stalling` runs dry once. The others are real time: each by its own clock, or in lockstep as a batch is."""
    if mode == "stalling":
        return [now + FIRST_S + n * CHUNK_S + (STALL_S if n > 1 else 0) for n in range(4)]
    first = now + FIRST_S + number * 0.61803 % 1 * CHUNK_S
    first += -first % CHUNK_S if mode == "lockstep" else 0
    return [first + n * CHUNK_S for n in range(40 + number * 7 % 40)]


def chunked(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(kind: str, audio: bytes = b"") -> bytes:
    return chunked(b'data: {"type": "speech.audio.%b", "audio": "%b"}\n\n' % (kind.encode(), base64.b64encode(audio)))


def frame(payload: bytes) -> bytes:
    return struct.pack(">BBH", 0x82, 126, len(payload)) + payload


def messages(*kinds: str) -> bytes:
    return b"".join(bytes([0x81, len(text)]) + text for text in (json.dumps({"type": k}).encode() for k in kinds))


async def read_frame(reader: asyncio.StreamReader) -> None:
    await reader.readexactly(4 + (await reader.readexactly(2))[1] % 128)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(EOFError, OSError):
        lines = (line.partition(": ") for line in (await reader.readuntil(b"\r\n\r\n")).decode().splitlines())
        headers = {name.lower(): value for name, _, value in lines}
        if key := headers.get("sec-websocket-key"):
            accept = base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest())
            writer.write(b"HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
            writer.write(b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept)
            await read_frame(reader)
            await read_frame(reader)
            start, wrap, end = messages("audio.start"), frame, messages("audio.done", "session.done") + b"\x88\0"
        else:
            start, wrap, end = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n", chunked, chunked(b"")
            if b"sse" in await reader.readexactly(int(headers["content-length"])):
                wrap, end = (lambda audio: event("delta", audio)), event("done") + end
        read_at, number, written = time.perf_counter(), next(numbers), []
        writer.write(start)
        for due in timeline(sys.argv[2], number, read_at):
            data = wrap(CHUNK if written else struct.pack("<Q", number) + CHUNK[8:])
            await asyncio.sleep(due - time.perf_counter())
            written.append(time.perf_counter())
            writer.write(data)
        with open(sys.argv[3], "a") as log:
            log.write(json.dumps([number, read_at, written]) + "\n")
        writer.write(end)
        if key:
            await reader.read(4096)
    writer.close()


async def main() -> None:
    signal.alarm(LIFETIME_S)
    os.sched_setaffinity(0, {int(os.environ["SERVER_CORE"])})
    await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=256)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
