"""The steps by which the simulated server streams. Its WebSocket framing shares nothing with the client."""

import base64
import hashlib
import json
import struct
import time

from simulator.sound import RATE, silence, tone, wav

CODEC_START = {
    "type": "codec.start",
    "version": 1,
    "codebooks": 16,
    "codebook_size": 2048,
    "frame_rate_hz": 12.5,
    "sample_rate": RATE,
    "header_format": "<IHB",
}
EOS, RESET = 1, 4
_TEXT, _BINARY, _CLOSE = 1, 2, 8


def packet(seq, frames=1, flags=0, code=None):
    """Every code of a frame is its packet's number, so that a decoder's input shows where it came from."""
    return struct.pack("<IHB", seq, frames, flags) + struct.pack("<h", seq if code is None else code) * 16 * frames


def paced(chunks, seconds, gap_s, growth_s, rate, silence_s=0):
    """Each piece of audio, after the wait that it costs."""
    for number in range(chunks):
        time.sleep(gap_s + number * growth_s)
        yield (b"" if number else silence(silence_s, rate)) + tone(seconds, rate)


class Streams:
    """Part of Actor. `chunks` pieces of `seconds` each come `gap_s` apart, and `growth_s` more each time."""

    def stream(self, chunks=3, seconds=0.25, gap_s=0, growth_s=0, rate=RATE, silence_s=0, form="pcm", **head):
        """`form` is "pcm", "wav" (one header, sent first) or "wavs" (a whole file for each piece)."""
        self.head(**{"content_type": "audio/pcm" if form == "pcm" else "audio/wav"} | head)
        self._write(wav(b"", rate, size=0xFFFFFFFF) if form == "wav" else b"")
        for piece in paced(chunks, seconds, gap_s, growth_s, rate, silence_s):
            self._write(wav(piece, rate) if form == "wavs" else piece)
        self.end()

    def event(self, data, named=True):
        if not self.answered:
            self.head(content_type="text/event-stream")
        self._write((f"event: {data['type']}\n" * named + f"data: {json.dumps(data)}\n\n").encode())

    def sse(self, chunks=3, seconds=0.25, gap_s=0, growth_s=0, rate=RATE, form="pcm", named=True, last="done"):
        """`last` is "done", "error" or None."""

        def delta(audio):
            self.event({"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()}, named)

        if form == "wav":
            delta(wav(b"", rate, size=0xFFFFFFFF))
        for piece in paced(chunks, seconds, gap_s, growth_s, rate):
            delta(piece)
        if last:
            detail = {"error": {"message": "the engine died"}} if last == "error" else {"usage": {}}
            self.event({"type": f"speech.audio.{last}"} | detail, named)
        self.end()

    def accept_websocket(self, headers, stream):
        """Returns the client's messages, up to input.done."""
        key = headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        upgrade = f"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}"
        self.connection.sendall(f"HTTP/1.1 101 X\r\n{upgrade}\r\n\r\n".encode())
        messages = [read_message(stream)]
        while messages[-1]["type"] != "input.done":
            messages.append(read_message(stream))
        return messages

    def await_close(self, stream):
        """The socket stays open after session.done, as the real one does."""
        while read_message(stream):
            pass
        self._frame(_CLOSE, b"")

    def message(self, **fields):
        self._frame(_TEXT, json.dumps(fields).encode())

    def packet(self, **arguments):
        self._frame(_BINARY, packet(**arguments))

    def drop(self):
        self.connection.shutdown(2)

    def ws_audio(self, chunks=3, seconds=0.25, gap_s=0, growth_s=0, rate=RATE, stated_rate=24_000, error=None):
        self.message(type="audio.start", sample_rate=stated_rate)
        for piece in paced(chunks, seconds, gap_s, growth_s, rate):
            self._frame(_BINARY, piece)
        if error:
            self.message(type="error", message=error)
        self.message(type="audio.done", total_bytes=chunks * len(tone(seconds, rate)), error=bool(error))
        self.message(type="session.done")

    def codec(self, frames=7, gap_s=0, skip=None, error=None, **start):
        """`skip` is a seq to leave out."""
        self.message(**CODEC_START | {"model": self.body.get("model")} | start)
        for seq in range(frames):
            time.sleep(gap_s)
            if seq != skip:
                self.packet(seq=seq)
        if error:
            self.message(type="error", message=error)
        else:
            self.packet(seq=frames, frames=0, flags=EOS)
        self.message(type="codec.done", total_frames=frames, seq_last=frames, error=bool(error), cancelled=False)
        self.message(type="session.done")

    def wyoming_event(self, kind, data=None, payload=b""):
        self.answered, data = True, json.dumps(data or {}).encode()
        line = json.dumps({"type": kind, "data_length": len(data), "payload_length": len(payload)})
        self.connection.sendall(line.encode() + b"\n" + data + payload)

    def wyoming_audio(self, chunks=3, seconds=0.25, gap_s=0, rate=RATE, width=2, channels=1, stop=True):
        form = {"rate": rate, "width": width, "channels": channels}
        self.wyoming_event("audio-start", form)
        for piece in paced(chunks, seconds, gap_s, 0, rate):
            samples = (bytes(width - 2) + piece[at : at + 2] for at in range(0, len(piece), 2))
            self.wyoming_event("audio-chunk", form, b"".join(sample * channels for sample in samples))
        if stop:
            self.wyoming_event("audio-stop")

    def _frame(self, opcode, payload):
        self.answered, size = True, len(payload)
        length = bytes([size]) if size < 126 else struct.pack(">BH", 126, size) if size < 65536 else None
        self.connection.sendall(bytes([0x80 | opcode]) + (length or struct.pack(">BQ", 127, size)) + payload)


def read_wyoming_events(stream):
    """Each event's type and data. Like a real server, it gives up at a line that is not JSON."""
    while (line := stream.readline()).startswith(b"{"):
        head = json.loads(line)
        yield head["type"], json.loads(stream.read(head.get("data_length", 0)) or "{}")


def read_message(stream):
    """None once the client has closed."""
    if len(start := stream.read(2)) < 2 or start[0] & 15 == _CLOSE:
        return None
    size = start[1] & 127
    size = size if size < 126 else int.from_bytes(stream.read(2 if size == 126 else 8), "big")
    mask = stream.read(4)
    return json.loads(bytes(byte ^ mask[index % 4] for index, byte in enumerate(stream.read(size))))
