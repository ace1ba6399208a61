"""An OpenAI-compatible transcription endpoint, on a thread of the test.

    with Transcriber(run_folder, {"case-2": "Text number nine."}) as endpoint:
        sim.cli("transcribe", run_folder, "--endpoint", endpoint.url)

It knows a clip by its file's name, and hears the case's own text unless `heard` has something else for that case: other
words, or a function that returns them, or that returns a status and a body.
For a kept sample, `heard` may have a function of its text, under its trial's or phase's name or under "samples".
Given a runs folder, it reads the newest run.
"""

import email
import email.policy
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from simulator.driver import rows_of


class Transcriber:
    def __init__(self, folder, heard=None):
        self.folder, self.heard, self.requests = Path(folder), dict(heard or {}), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.transcriber = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request_id):
        corpora = [*self.folder.glob("corpus.jsonl"), *self.folder.glob("[!.]*/runtime.json")]
        run = max(corpora, key=lambda path: path.stat().st_mtime_ns).parent
        kind, _, number = request_id.partition("-")
        if kind == "sample":
            sample = rows_of(run / "samples.jsonl")[int(number) - 1]
            heard = self.heard.get(sample["source"], self.heard.get("samples", str))(sample["text"])
        else:
            case = rows_of(run / "corpus.jsonl")[int(number) - 2]
            heard = self.heard.get(case["id"], case["text"])
            heard = heard() if callable(heard) else heard
        return (200, json.dumps({"text": heard})) if isinstance(heard, str) else heard


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form = email.message_from_bytes(
            head + self.rfile.read(int(self.headers["Content-Length"])), policy=email.policy.HTTP
        )
        parts = {part.get_param("name", header="Content-Disposition"): part for part in form.iter_parts()}
        file, transcriber = parts.pop("file"), self.server.transcriber
        request_id = file.get_filename().removesuffix(".wav")
        transcriber.requests.append(
            {
                "request_id": request_id,
                "authorization": self.headers["Authorization"],
                "fields": {name: part.get_content() for name, part in parts.items()},
                "audio": file.get_payload(decode=True),
            }
        )
        status, body = transcriber.answer(request_id) if self.path == "/v1/audio/transcriptions" else (404, "no route")
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
