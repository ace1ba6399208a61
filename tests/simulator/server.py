"""A TTS server that follows a script: `start/server.py PORT FOLDER`.

FOLDER/script.json maps a moment to its steps, each `[name, arguments]`, where a name is a method of Actor. Moments are
`startup`, `term` (on SIGTERM), a request's number (the cold one is 1), and `every` for the other requests. A request
that no step answers gets a good WAV. Pids are noted in FOLDER/pids, requests in FOLDER/requests.jsonl, and those to a
`route` in FOLDER/asked.jsonl. The steps that stream are in dialects.py, and those for the trials in service.py.

With `once` for PORT it is a command that speaks one text: its next argument, or else its stdin. An argument after that
is the file to write, in place of stdout.
"""

import base64
import itertools
import json
import mmap
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from simulator.dialects import Streams, read_wyoming_events
from simulator.host import MIB, change_host
from simulator.service import Habits
from simulator.sound import RATE, silence, tone, wav

LIFETIME_S = 280
MOST_MIB = 4096
BODIES = {
    "wav": lambda seconds, rate: wav(tone(seconds, rate), rate),
    "streamed_wav": lambda seconds, rate: wav(tone(seconds, rate), rate, size=0xFFFFFFFF),
    "short_wav": lambda seconds, rate: wav(tone(seconds, rate), rate)[:-1000],
    "silent_wav": lambda seconds, rate: wav(silence(seconds, rate), rate),
    "pcm": tone,
}

port, folder = sys.argv[1], Path(sys.argv[2])
script = json.loads((folder / "script.json").read_text())
held, routes, one_at_a_time = [], {}, threading.Lock()
files, models = [], {}


def note(name, line):
    with (folder / name).open("a") as file:
        file.write(f"{line}\n")


def begin_process():
    signal.alarm(LIFETIME_S)
    note("pids", f"{os.getpid()} {time.time()}")


class Actor(Streams, Habits):
    ready_status, wyoming_info, only_way = 200, None, None
    address = "127.0.0.1"
    gpu_mib = 0

    def __init__(self, connection=None, body=None):
        self.connection, self.body, self.answered = connection, body or {}, False

    def bind(self, address):
        """At start-up, for a container in the guest, whose port is forwarded to its own network."""
        Actor.address = address

    def perform(self, steps):
        for name, arguments in steps:
            getattr(self, name)(**arguments)

    def when(self, body, steps):
        """Only for a request that has these fields."""
        if all(self.body.get(key) == value for key, value in body.items()):
            self.perform(steps)

    def host(self, **figures):
        change_host(folder / "host.json", **figures)

    def sleep(self, seconds):
        time.sleep(seconds)

    def compute(self, cpu_s, in_child=False):
        """Uses so much CPU time, however long that takes. A child that does it has ended by the next step."""
        if in_child and (child := os.fork()):
            os.waitpid(child, 0)
            return
        until = time.thread_time() + cpu_s
        while time.thread_time() < until:
            pass
        if in_child:
            os._exit(0)

    def hang(self):
        time.sleep(LIFETIME_S)

    def mark(self, name):
        """Lets the test wait for this point of the script."""
        (folder / name).touch()

    def wait_for(self, name):
        while not (folder / name).exists():
            time.sleep(0.01)

    def exit(self, code=0):
        os._exit(code)

    def say(self, text="", variable=None, times=1):
        line = (text + os.environ.get(variable or "", "") + "\n").encode()
        for _ in range(times):
            sys.stdout.buffer.write(line)
        sys.stdout.flush()

    def dump_environment(self):
        (folder / "environment.json").write_text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd()}))

    def write(self, path, text=None):
        """`{n}` in the path, and the text if there is none, are new each time."""
        fresh = os.urandom(8).hex()
        (file := Path(path.replace("{n}", fresh))).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(fresh if text is None else text)

    def hold(self, path, mode="rb", mapped=False):
        """Keeps a file open, or only mapped."""
        file = open(path, mode)  # noqa: SIM115
        files.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file)

    def connect(self, port=None, path=None):
        """Keeps a connection to another service."""
        files.append(connection := socket.socket(socket.AF_UNIX if path else socket.AF_INET))
        connection.connect(path or ("127.0.0.1", port))

    def pass_on(self, waits=False):
        """Uses the connection that it keeps."""
        files[-1].send(b"text")
        if waits:
            files[-1].recv(1)

    def ask(self, file=None, **address):
        """Waits until backend.py hangs up, or takes the file away."""
        if file:
            Path(file).touch()
            while os.path.exists(file):
                time.sleep(0.02)
        else:
            self.connect(**address)
            with files.pop() as connection:
                connection.shutdown(socket.SHUT_WR)
                connection.recv(1)

    def allocate(self, mib, step_mib=4, pause_s=0):
        for _ in range(mib // step_mib):
            if sum(map(len, held)) < MOST_MIB * MIB:
                held.append(bytearray(b"\1") * (step_mib * MIB))
                time.sleep(pause_s)

    def allocate_on_gpu(self, mib, step_mib=64, pause_s=0):
        """On a real NVIDIA GPU, through its driver."""
        import ctypes

        cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == 0
        for _ in range(min(mib, MOST_MIB) // step_mib):
            assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(step_mib * MIB)) == 0
            time.sleep(pause_s)

    def use_fake_gpu(self, mib=0, block_mib=1, busy_percent=0):
        """Keeps so much more of the simulated host's GPU, which it takes in blocks as PyTorch does."""
        if not Actor.gpu_mib:
            self.write(path := str(folder / "dev" / "nvidia0"))
            self.hold(path)
        Actor.gpu_mib += mib
        taken, pid = -int(-Actor.gpu_mib // block_mib) * block_mib, os.getpid()
        self.host(gpus=[{"used_mib": taken, "processes": [[pid, taken]], "busy": [[pid, busy_percent]]}])

    def read_model(self, path, mib):
        """Touches every page of a file, which stays mapped."""
        if path not in models:
            with open(path, "rb") as file:
                models[path] = mmap.mmap(file.fileno(), mib * MIB, prot=mmap.PROT_READ)
        for start in range(0, mib * MIB, MIB):
            models[path][start : start + MIB : mmap.PAGESIZE]

    def overwrite(self):
        """Touches every held page, which in a worker copies it."""
        for block in held:
            block[::4096] = b"\2" * (len(block) // 4096)

    def ignore_term(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def readiness(self, status):
        Actor.ready_status = status

    def take_only(self, method, path, content_type=None):
        """From now on, any other request but to a `route` gets 404."""
        Actor.only_way = [method, path, content_type]

    def speak_wyoming(self, voices=("amy", "john"), streams=True, service="tts"):
        """From now on, in place of HTTP."""
        program = {"voices": [{"name": name} for name in voices], "supports_synthesize_streaming": streams}
        Actor.wyoming_info = {service: [program]}

    def route(self, path, answer=None, status=200):
        """From now on, a GET or POST of `path` gets this JSON, and counts as no request."""
        routes[path] = (status, json.dumps(answer))

    def in_turn(self, seconds):
        """Work that one request at a time can do."""
        with one_at_a_time:
            time.sleep(seconds)

    def stop_listening(self):
        listener.close()

    def worker(self, steps=()):
        """A forked child that shares our pages."""
        if os.fork() == 0:
            begin_process()
            listener.close()
            if self.connection:
                self.connection.close()
            Actor().perform([*steps, ("hang", {})])

    def escape(self, linger_s=0 if sys.platform == "linux" else 2):
        """Leaves a double-forked worker in a new session, with no environment and none of our files."""
        if (child := os.fork()) == 0:
            os.setsid()
            if (grandchild := os.fork()) == 0:
                for number in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), number)
                os.execve("/bin/sleep", ["sleep", str(LIFETIME_S)], {})
            note("pids", f"{grandchild} {time.time()}")
            time.sleep(linger_s)  # with no subreaper, only a worker that a scan has seen can be followed
            os._exit(0)
        os.waitpid(child, 0)

    def head(self, status=200, length=None, framing="chunked", content_type="audio/wav", extra=""):
        self.answered, self.framing = True, "length" if length is not None else framing
        frame = {"length": f"Content-Length: {length}\r\n", "chunked": "Transfer-Encoding: chunked\r\n", "close": ""}
        lines = f"HTTP/1.1 {status} X\r\nContent-Type: {content_type}\r\n{frame[self.framing]}{extra}\r\n"
        self.connection.sendall(lines.encode())

    def send(self, body="wav", text=None, seconds=0.25, rate=RATE):
        self._write(text.encode() if text is not None else BODIES[body](seconds, rate))

    def end(self):
        if self.framing == "chunked":
            self.connection.sendall(b"0\r\n\r\n")

    def answer(self, body="wav", text=None, variable=None, seconds=0.25, rate=RATE, missing_bytes=0, **head):
        words = None if text is None else text + os.environ.get(variable or "", "")
        content = BODIES[body](seconds, rate) if words is None else words.encode()
        self.head(length=len(content) + missing_bytes, **head)
        self._write(content)

    def read_aloud(self, **answer):
        """An answer whose length follows the request's."""
        step = self.wyoming_audio if Actor.wyoming_info else self.json_answer if "shape" in answer else self.answer
        step(seconds=len(str(self.body)) // 40 + 0.25, **answer)

    def play(self, path):
        """Answers with an audio file."""
        self.head(length=len(content := Path(path).read_bytes()))
        self._write(content)

    def json_answer(self, shape, body="wav", seconds=0.25, rate=RATE):
        """`shape` is JSON, with AUDIO where the base64 goes."""
        self.answer(text=shape.replace("AUDIO", base64.b64encode(BODIES[body](seconds, rate)).decode()))

    def tagged_answer(self, comment):
        """A good WAV, with this text in a chunk of its own."""
        words = comment.encode().ljust(len(comment) + len(comment) % 2)
        content = wav(tone(), extra=b"note" + len(words).to_bytes(4, "little") + words)
        self.head(length=len(content))
        self._write(content)

    def drip(self):
        self.head()
        for byte in itertools.cycle(wav(tone())):
            self._write(bytes([byte]))
            time.sleep(0.1)

    def flood(self):
        self.head()
        self.send("streamed_wav")
        while True:
            self._write(tone(10))

    def hang_up(self):
        self.answered = True

    def _write(self, data):
        if data:
            self.connection.sendall(b"%x\r\n%b\r\n" % (len(data), data) if self.framing == "chunked" else data)


def take_request(actor, number, **facts):
    note("requests.jsonl", json.dumps({"number": number, **facts, "body": actor.body}))
    actor.perform(script.get(str(number), script.get("every", [])))


def serve_wyoming(connection, stream, numbers):
    """A text that comes in pieces is answered a sentence at a time, and noted as a request for each."""
    pieces = None
    for kind, data in read_wyoming_events(stream):
        actor = Actor(connection, data)
        if kind == "describe":
            actor.wyoming_event("info", Actor.wyoming_info)
        elif kind == "synthesize-start":
            pieces = []
        elif kind == "synthesize-stop":
            actor.wyoming_event("synthesize-stopped")
        elif kind == "synthesize-chunk":
            pieces.append(data["text"])
        if (kind == "synthesize" and pieces is None) or (kind == "synthesize-chunk" and data["text"].endswith(".")):
            take_request(actor, next(numbers), pieces=pieces)
            if not actor.answered:
                actor.wyoming_audio()


def serve(connection, numbers):
    with suppress(OSError), connection, connection.makefile("rb") as stream:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if Actor.wyoming_info:
            serve_wyoming(connection, stream, numbers)
            return
        if not (first := stream.readline().decode().split()):
            return
        if not first[-1].startswith("HTTP/"):
            stream.readline()
            Actor(connection).answer(status=400, text="bad request")
            return
        lines = (line.decode().partition(":") for line in iter(lambda: stream.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in lines}
        actor = Actor(connection)
        (method, path, _), is_websocket = first, "upgrade" in headers
        content = stream.read(int(headers["content-length"])).decode() if method == "POST" else None
        body = json.loads(content) if "json" in headers.get("content-type", "") else content
        if path in routes:
            note("asked.jsonl", json.dumps({"method": method, "path": path, "body": body}))
            actor.answer(status=routes[path][0], text=routes[path][1], content_type="application/json")
            return
        if Actor.only_way not in (None, [method, path.partition("?")[0], headers.get("content-type")]):
            actor.answer(status=403 if is_websocket else 404, text="not found")  # as FastAPI does
            return
        if method == "GET" and not is_websocket and "text=" not in path:
            note("gets", path)
            actor.answer(text="{}", status=Actor.ready_status)
            return
        pieces = None
        if is_websocket:
            configuration, *inputs = actor.accept_websocket(headers, stream)
            pieces = [message["text"] for message in inputs if "text" in message]
            body = configuration | {"input": "".join(pieces)}
        actor.body = body or {"query": path.partition("?")[2]}
        take_request(actor, next(numbers), path=path, headers=headers, pieces=pieces)
        if not actor.answered:
            if not is_websocket:
                actor.answer()
            else:
                (actor.codec if body.get("output_mode") == "codec_tokens" else actor.ws_audio)()
        if is_websocket:
            actor.await_close(stream)


class Command(Actor):
    def head(self, **_):
        self.answered, self.framing = True, None

    def _write(self, data):
        with open(sys.argv[4] if sys.argv[4:] else "/dev/stdout", "ab") as output:
            output.write(data)

    def complain(self, text):
        print(text, file=sys.stderr, flush=True)


begin_process()
listener = socket.socket(socket.AF_UNIX if port == "once" else socket.AF_INET)  # a command has no use for it
if port == "once":
    actor = Command(body={"text": sys.argv[3] if sys.argv[3:] else sys.stdin.read()})
    with (folder / "requests.jsonl").open("a+") as earlier:
        earlier.seek(0)
        take_request(actor, len(earlier.readlines()) + 1, arguments=sys.argv[3:], env=sorted(os.environ))
    if not actor.answered:
        actor.answer()
    sys.exit()
if "term" in script:
    signal.signal(signal.SIGTERM, lambda *_: Actor().perform(script["term"]))
Actor().perform(script.get("startup", []))
listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
listener.bind((Actor.address, int(port)))
listener.listen(64)
listener.settimeout(0.05)  # so that a close from another thread takes effect
counter = itertools.count(1)
while listener.fileno() >= 0:
    with suppress(OSError):
        threading.Thread(target=serve, args=(listener.accept()[0], counter), daemon=True).start()
Actor().hang()
