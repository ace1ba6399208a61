"""Answers each text with a recording: `replay_server PORT INDEX`. The index is JSON, from text to WAV file."""

import json
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LIFETIME_S = 600


def main() -> None:
    signal.alarm(LIFETIME_S)
    port, files = int(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            if text not in files:
                self.send_error(400, "There is no recording of this text")
                return
            body = Path(files[text]).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main()
