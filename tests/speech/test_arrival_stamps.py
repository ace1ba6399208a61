"""A chunk is timed by when it came, however long our client took to get to it."""

import asyncio
import json
import socket
import sys
import threading
import time

import pytest
from simulator.answers import engine_at
from websockets.sync.server import serve

from campaign.speech.exchange import Exchange
from campaign.speech.http import HttpClient
from campaign.speech.sockets import connect_stamped, stamps_kept_on

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps a TCP stream's packets")


async def kernel_stamps():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        await connect_stamped(*listener.getsockname()) as ours,
        listener.accept()[0] as theirs,
    ):
        ours.setblocking(True)
        for _ in range(100):
            theirs.sendall(b"x")
            await asyncio.sleep(0.02)
            if ours.recvmsg(1, 100)[1]:
                return True
    return False


class BusyClient:
    """Holds up the client's loop from before the server's write until after it."""

    def __init__(self):
        self.asked, self.blocked, self.written = threading.Event(), threading.Event(), threading.Event()

    def write(self, send):
        self.asked.set()
        assert self.blocked.wait(60)
        self.before_ns = time.perf_counter_ns()
        send()
        self.written.set()

    async def during(self, speaking):
        with stamps_kept_on():
            if not await kernel_stamps():
                speaking.close()
                pytest.skip("this kernel gives no stamps")
            task = asyncio.create_task(speaking)
            assert await asyncio.to_thread(self.asked.wait, 60)
            self.blocked.set()
            assert self.written.wait(60)
            time.sleep(0.2)
            self.free_ns = time.perf_counter_ns()
            await task

    def assert_was_not_timed(self, exchange):
        assert exchange.failure is None
        ((t_ms, size),) = exchange.reads
        assert size == 4
        assert self.before_ns <= exchange.zero_ns + t_ms * 1e6 < self.free_ns


def test_over_http():
    busy, exchange = BusyClient(), Exchange()

    def answer(listener):
        with listener.accept()[0] as connection:
            request = b""
            while not request.endswith(b"{}"):
                request += connection.recv(4096)
            busy.write(lambda: connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nabcd"))

    async def speak(port):
        async with HttpClient(f"http://127.0.0.1:{port}", {}) as client:
            await client.fetch("/", {}, exchange, timeout_s=60, limit_bytes=100)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        asyncio.run(busy.during(speak(listener.getsockname()[1])))
    busy.assert_was_not_timed(exchange)


def test_over_a_websocket():
    busy, exchange = BusyClient(), Exchange()

    def answer(connection):
        def send():
            for message in ("audio.start", b"abcd", "audio.done", "session.done"):
                connection.send(message if isinstance(message, bytes) else json.dumps({"type": message}))

        while "input.done" not in connection.recv():
            pass
        busy.write(send)
        connection.recv()

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        asyncio.run(busy.during(engine_at(url, "openai-ws").speak({}, "Hi.", exchange, timeout_s=60)))
    busy.assert_was_not_timed(exchange)
