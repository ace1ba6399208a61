"""The server's output: secrets masked, and a flood cut down to its start and its end."""

import os
import threading
from collections.abc import Iterable

from monitors.recorder import append_whole, open_for_rows
from monitors.sizes import KIB, MIB

HEAD_BYTES = 8 * MIB
TAIL_BYTES = 256 * KIB
MASK = b"[secret]"
_SHORTEST_IN_AUDIO = 6  # fewer bytes turn up among samples by chance
_CAP_NOTICE = b"\n[campaign: the log is capped here; its end follows if the guard lived to write it]\n"


class Masker:
    """Masks secrets in a stream, wherever it was split."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        return data

    def overwritten(self, data: bytes) -> bytes:
        """Masks without moving a byte, so that an audio file with a secret among its tags still plays."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_IN_AUDIO:
                data = data.replace(secret, b"*" * len(secret))
        return data

    def feed(self, block: bytes) -> bytes:
        """Masks the next block, and holds back an end that may begin a secret. An empty block ends the stream."""
        data = self._held + block
        keep_from = len(data)
        if block:
            keep_from -= self._longest_beginning(data)
            while (start := self._straddling(data, keep_from)) is not None:
                keep_from = start
        self._held = data[keep_from:]
        return self.mask(data[:keep_from])

    def _longest_beginning(self, data: bytes) -> int:
        """How many of the last bytes are the beginning of some secret."""
        lengths = (n for secret in self._secrets for n in range(len(secret)) if data.endswith(secret[:n]))
        return max(lengths, default=0)

    def _straddling(self, data: bytes, cut: int) -> int | None:
        """The start of a whole secret that the cut would split."""
        if len(data) - cut > TAIL_BYTES:  # a secret that overlaps itself could hold back a flood for ever
            return None
        starts = (data.find(s, max(0, cut - len(s) + 1), cut + len(s) - 1) for s in self._secrets)
        return min((start for start in starts if 0 <= start < cut), default=None)


class ServerLog:
    """Copies what the server writes to `sink` into the log file, on a thread."""

    def __init__(self, path: str, secrets: Iterable[str]) -> None:
        self._file = open_for_rows(path)
        self._source, self.sink = os.pipe()
        self._masker = Masker(secrets)
        self._tail = b""
        self._reader = threading.Thread(target=self._copy, daemon=True)
        self._total_bytes = 0
        self.error: str | None = None

    def start(self) -> None:
        """Starts copying. Call it once the server holds the sink."""
        os.close(self.sink)
        self._reader.start()

    def close(self) -> int:
        """Writes the end of a capped log. Returns how many bytes were cut from its middle."""
        if self._reader.is_alive():
            self._reader.join(1.0)  # a process that we could not kill keeps the pipe open
        cut_bytes = max(0, self._total_bytes - HEAD_BYTES - len(self._tail))
        notice = f"[campaign: {cut_bytes} bytes were cut here]\n".encode() if cut_bytes else b""
        self._write(notice + self._tail)
        return cut_bytes

    def _copy(self) -> None:
        block = b"start"
        while block:
            block = os.read(self._source, 64 * KIB)
            data = self._masker.feed(block)
            room = max(0, HEAD_BYTES - self._total_bytes)
            self._total_bytes += len(data)
            self._write(data[:room])
            if len(data) > room:
                if not self._tail:
                    self._write(_CAP_NOTICE)
                self._tail = (self._tail + data[room:])[-TAIL_BYTES:]

    def _write(self, data: bytes) -> None:
        try:
            append_whole(self._file, data)
        except OSError as error:  # keep draining, or the server would block on its own output
            self.error = self.error or error.strerror
