"""A small protocol that is not HTTP, written as a newcomer would add one, with a server for it.

The client sends a line of JSON, and the server answers with 16-bit samples and hangs up. To an empty line it says
whether it is ready. `python -m simulator.line_protocol serve PORT LOADING` is the server, which says "loading" that
many times; with other arguments this is `campaign`, with the protocol listed.
"""

import asyncio
import json
import socket
import sys

from campaign.speech.engine import Engine
from campaign.speech.protocols import PROTOCOLS
from campaign.speech.sockets import connect_stamped
from simulator.sound import RATE, tone


class LineEngine(Engine):
    default_text_field = "say"
    url_schemes = ("tcp",)

    @classmethod
    def faults_in(cls, request):
        if request.path:
            yield "this protocol has no paths; remove path"

    async def why_not_ready(self):
        with await connect_stamped(self.settings.host, self.settings.port) as sock:
            await asyncio.get_running_loop().sock_sendall(sock, b"\n")
            state = (await sock.receive()).decode()
        return None if state == "ready" else f"it is still {state}"

    async def speak(self, body, text, exchange, *, timeout_s):
        request = self.settings.request
        line = json.dumps(body | {request.text_field: text}) + "\n"
        async with exchange.noting_failure(timeout_s):
            with await connect_stamped(self.settings.host, self.settings.port) as sock:
                exchange.framing = "close"
                exchange.declare_rate(RATE)
                exchange.start_clock()
                await asyncio.get_running_loop().sock_sendall(sock, line.encode())
                while block := await sock.receive():
                    exchange.append(block, exchange.arrival_ms(sock))
                    if exchange.fail_if_too_large(len(exchange.body), len(exchange.reads), request.max_response_bytes):
                        return
                exchange.finish(exchange.arrival_ms(sock))


def serve(port, loading):
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(300)
        while True:
            with listener.accept()[0] as connection, connection.makefile("rb") as lines:
                line = lines.readline()
                if line == b"\n":
                    connection.sendall(b"loading" if loading > 0 else b"ready")
                    loading -= 1
                elif line and loading < 0 and json.loads(line)["say"]:
                    connection.sendall(tone())


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(*map(int, sys.argv[2:]))
    PROTOCOLS["line"] = "simulator.line_protocol:LineEngine"
    from campaign.cli.main import main

    sys.exit(main(sys.argv[1:]))
