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
from typing import Any

from campaign.speech.failure import InvalidAudio
from campaign.speech.sessions import Work
from campaign.support.errors import CampaignError

_SIZES = struct.Struct("<II")

Answer = tuple[dict[str, Any], bytes]


class Decoder:
    def __init__(self, python: str, name: str, folder: Path, *, patience_s: float) -> None:
        """Returns once the callable is imported, so that a wrong name refuses the run."""
        self.busy_ms = 0.0
        self._streams = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._socket, theirs = socket.socketpair()
        source = Path(__file__).with_name("decoder_worker.py").read_text()  # by path, our modules would shadow theirs
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [python, "-c", source, str(theirs.fileno()), name],
                    cwd=folder,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            raise CampaignError(f"{python}: {error.strerror}; set codec.python") from None
        try:
            self._await_import(name, patience_s)
        except BaseException:
            self.close()
            raise

    def _await_import(self, name: str, patience_s: float) -> None:
        self._socket.settimeout(patience_s)
        try:
            with self._socket.makefile("rb") as stream:
                error = json.loads(stream.read(_SIZES.unpack(stream.read(_SIZES.size))[0])).get("error")
        except TimeoutError:
            error = f"its import took over {patience_s:g} s, which is request.cold_timeout_s"
        except (OSError, ValueError, struct.error):
            error = "its process ended while importing it"
        if error:
            raise CampaignError(f"{name} cannot be loaded: {error}")

    @asynccontextmanager
    async def attached(self, on_lost: Callable[[str], None]) -> AsyncIterator[None]:
        self.give_up = on_lost
        reader, self._writer = await asyncio.open_connection(sock=self._socket.dup())
        listener = asyncio.create_task(self._listen(reader))
        try:
            yield
        finally:
            listener.cancel()
            self._writer.transport.abort()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(EOFError, OSError):
            while True:
                sizes = _SIZES.unpack(await reader.readexactly(_SIZES.size))
                header, samples = json.loads(await reader.readexactly(sizes[0])), await reader.readexactly(sizes[1])
                self.busy_ms += header.get("decode_ms", 0)
                if (waiter := self._waiting.get(header["stream"])) and not waiter.done():
                    waiter.set_result((header, samples))
        self.give_up("the codec decoder's process ended")

    @contextmanager
    def stream(self) -> Iterator[Callable[[Work], Awaitable[tuple[bytes, float]]]]:
        """Gives a function from frames to 32-bit samples and the milliseconds that the decoder spent on them."""
        number = next(self._streams)

        async def decode(work: Work) -> tuple[bytes, float]:
            self._waiting[number] = asyncio.get_running_loop().create_future()
            self._send({"stream": number, "start": work.start, "frames": work.frames}, work.codes)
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
