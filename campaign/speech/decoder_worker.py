"""Runs a user's codec decoder: `python -c SOURCE DESCRIPTOR module:callable`. It needs only numpy, and nothing of ours.

Each message, either way, is two little-endian lengths, a JSON object and a payload.
"""

import functools
import importlib
import json
import os
import queue
import struct
import sys
import threading
import time
from typing import Any


def main() -> None:
    link = int(sys.argv[1])
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    answers = os.fdopen(os.dup(link), "wb")

    def answer(header: dict[str, Any], payload: bytes = b"") -> None:
        encoded = json.dumps(header).encode()
        answers.write(struct.pack("<II", len(encoded), len(payload)) + encoded + payload)
        answers.flush()

    def read_requests() -> None:
        """Runs on a thread, so that we end with our owner even in the middle of an import or a decode."""
        try:
            with os.fdopen(link, "rb") as stream:
                while True:
                    sizes = struct.unpack("<II", stream.read(8))
                    requests.put((json.loads(stream.read(sizes[0])), stream.read(sizes[1])))
        finally:
            os._exit(0)

    threading.Thread(target=read_requests, daemon=True).start()
    try:
        numpy = importlib.import_module("numpy")
        module, _, name = sys.argv[2].partition(":")
        make: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        answer({} if callable(make) else {"error": f"{name} is not callable"})
    except Exception as error:
        answer({"error": f"{type(error).__name__}: {error}"})
        return
    streams: dict[int, Any] = {}
    while True:
        header, codes = requests.get()
        if header.get("ended"):
            streams.pop(header["stream"], None)
            continue
        began = time.perf_counter()
        try:
            if header["start"]:
                streams[header["stream"]] = make(header["start"])
            frames = numpy.frombuffer(codes, "<i2").reshape(header["frames"], -1).copy()
            samples = numpy.asarray(streams[header["stream"]](frames))
            if samples.size not in samples.shape or (samples.dtype.kind != "f" and samples.dtype != "int16"):
                raise TypeError(f"it gave {samples.dtype} of shape {samples.shape}, not mono float or int16 samples")
            mono = (samples / 32768 if samples.dtype == "int16" else samples).astype("<f4").tobytes()
            answer({"stream": header["stream"], "decode_ms": (time.perf_counter() - began) * 1000}, mono)
        except Exception as error:
            answer({"stream": header["stream"], "error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    main()
