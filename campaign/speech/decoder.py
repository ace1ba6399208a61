"""A codec decoder, in a process of its own: it may need another Python, and must never hold up a timestamp."""

import asyncio
import itertools
import json
import os
import signal
import socket
import struct
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from campaign.speech.engine import DecoderSettings
from campaign.speech.failure import InvalidAudio
from campaign.speech.messages import Message
from campaign.support.errors import BadSetting

_SIZES = struct.Struct("<II")

Answer = tuple[dict[str, Any], bytes]


class DecodeJob(NamedTuple):
    """Frames for a decoder. With `start`, they need a fresh one."""

    arrival_ms: float
    frames: int
    codes: bytes
    start: Message | None


class Decoder:
    def __init__(self, settings: DecoderSettings) -> None:
        """Starts the process, and waits until the function is imported, so that a wrong name refuses the run."""
        self.busy_ms = 0.0
        self._streams = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._socket, theirs = socket.socketpair()
        source = Path(__file__).with_name("decoder_worker.py").read_text()  # by path, our modules would shadow theirs
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [settings.python, "-c", source, str(theirs.fileno()), settings.function],
                    cwd=settings.folder,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            raise BadSetting("codec.decoder", f"{settings.python}: {error.strerror}; set codec.python") from None
        try:
            self._await_import(settings.function, settings.import_timeout_s)
        except BaseException:
            self.close()
            raise

    def _await_import(self, name: str, timeout_s: float) -> None:
        self._socket.settimeout(timeout_s)
        try:
            with self._socket.makefile("rb") as stream:
                header_bytes, _ = _SIZES.unpack(stream.read(_SIZES.size))
                error = json.loads(stream.read(header_bytes)).get("error")
        except TimeoutError:
            error = f"its import took over {timeout_s:g} s, which is request.cold_timeout_s"
        except (OSError, ValueError, struct.error):
            error = "its process ended while importing it"
        if error:
            raise BadSetting("codec.decoder", f"{name} cannot be loaded: {error}")

    @asynccontextmanager
    async def attached(self, on_lost: Callable[[str], None]) -> AsyncIterator[None]:
        """Lets the event loop talk to the process. `on_lost` is told if that ends."""
        reader, self._writer = await asyncio.open_connection(sock=self._socket.dup())
        reading = asyncio.create_task(self._read_answers(reader, on_lost))
        try:
            yield
        finally:
            reading.cancel()
            self._writer.transport.abort()

    async def _read_answers(self, reader: asyncio.StreamReader, on_lost: Callable[[str], None]) -> None:
        with suppress(EOFError, OSError):
            while True:
                header_bytes, payload_bytes = _SIZES.unpack(await reader.readexactly(_SIZES.size))
                header = json.loads(await reader.readexactly(header_bytes))
                samples = await reader.readexactly(payload_bytes)
                self.busy_ms += header.get("decode_ms", 0)
                if (waiter := self._waiting.get(header["stream"])) and not waiter.done():
                    waiter.set_result((header, samples))
        on_lost("the codec decoder's process ended")

    @contextmanager
    def stream(self) -> Iterator[Callable[[DecodeJob], Awaitable[tuple[bytes, float]]]]:
        """Opens one answer's stream: a function from frames to 32-bit samples and the milliseconds spent on them."""
        number = next(self._streams)

        async def decode(job: DecodeJob) -> tuple[bytes, float]:
            self._waiting[number] = asyncio.get_running_loop().create_future()
            self._send({"stream": number, "start": job.start, "frames": job.frames}, job.codes)
            header, samples = await self._waiting[number]
            if "error" in header:
                raise InvalidAudio(f"the decoder failed: {header['error']}")
            return samples, header["decode_ms"]

        try:
            yield decode
        finally:
            self._waiting.pop(number, None)
            self._send({"stream": number, "ended": True})

    def _send(self, header: dict[str, Any], payload: bytes = b"") -> None:
        if not self._writer.is_closing():
            encoded = json.dumps(header).encode()
            self._writer.write(_SIZES.pack(len(encoded), len(payload)) + encoded + payload)

    def close(self) -> None:
        self._socket.close()
        if self._process.returncode is None:
            with suppress(OSError):  # it is not yet reaped, so the group is still the one that we made
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
