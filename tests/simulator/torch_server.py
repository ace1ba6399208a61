"""A stand-in for a server on a GPU: PyTorch holds 1 GiB and computes for each character, and the answer is a tone.

It runs in a Python of its own, which has PyTorch. It is no speech model.
"""

import argparse
import ctypes
import io
import json
import math
import socket
import struct
import urllib.request
import wave
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch

RATE, SAMPLES_PER_CHARACTER, CYCLES_PER_CHARACTER = 16_000, 960, 2_000_000
BLOCKING_SYNC = 4  # CU_CTX_SCHED_BLOCKING_SYNC; by default a thread spins while it waits for the GPU
TONE = b"".join(struct.pack("<h", int(8000 * math.sin(n * math.pi / 50))) for n in range(100)) * 20_000

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--leak-kib", type=int, default=0, help="kept from each request")
parser.add_argument("--sleeps", action="store_true", help="wait for one long kernel, using no CPU")
parser.add_argument("--database", type=int, help="a port on which to ask something in each request")
parser.add_argument("--backend", type=int, help="the port of another such server, which does the work")
options = parser.parse_args()

if options.sleeps:
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxSetFlags_v2(0, BLOCKING_SYNC) == 0
weights = torch.randn(4096, 4096, device="cuda") / 64
held = [torch.empty(2**30, dtype=torch.uint8, device="cuda")]
database = options.database and socket.create_connection(("127.0.0.1", options.database))


def compute(characters):
    held.append(torch.empty(options.leak_kib * 1024, dtype=torch.uint8, device="cuda"))
    if options.sleeps:
        torch.cuda._sleep(characters * CYCLES_PER_CHARACTER)
    else:
        state = weights
        for _ in range(2 + characters // 40):
            state = state @ weights
    torch.cuda.synchronize()


def speak(text):
    if options.backend:
        body = json.dumps({"input": text}).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{options.backend}/", body) as answer:
            return answer.read()
    if database:
        database.sendall(b"?")
        database.recv(1)
    compute(len(text))
    start, content = 2 * (zlib.crc32(text.encode()) % 100), io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(TONE[start : start + 2 * SAMPLES_PER_CHARACTER * len(text)])
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(b"")

    def do_POST(self):
        self.answer(speak(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]))

    def answer(self, content):
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
