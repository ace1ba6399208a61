"""Answers every request with one WAV: `tone_server PORT AUDIO_SECONDS DELAY_SECONDS [FILE_TO_WAIT_FOR]`."""

import io
import os
import signal
import sys
import time
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer

RATE = 24_000
LIFETIME_S = 300


def tone(seconds: int) -> bytes:
    with wave.open(content := io.BytesIO(), "wb") as audio:
        audio.setparams((1, 2, RATE, 0, "NONE", ""))
        audio.writeframes((b"\0\x20" * 30 + b"\0\xe0" * 30) * (seconds * RATE // 60))
    return content.getvalue()


def main() -> None:
    signal.alarm(LIFETIME_S)
    port, body, delay_s = int(sys.argv[1]), tone(int(sys.argv[2])), float(sys.argv[3])

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(delay_s)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    while not all(map(os.path.exists, sys.argv[4:])):
        time.sleep(0.005)
    HTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main()
