"""Answers as they would come off a socket, judged with no server."""

import io
import struct
from urllib.parse import urlsplit

import numpy as np
import soundfile

from campaign.arms.model import Request
from campaign.speech.audio import decode
from campaign.speech.engine import EngineSettings
from campaign.speech.exchange import Exchange
from campaign.speech.judge import ExpectedAudio, judge
from campaign.speech.protocols import engine_for
from simulator.sound import RATE, tone, wav

SAMPLES = np.frombuffer(tone(), "<i2")
LIST_CHUNK = b"LIST" + struct.pack("<I", 5) + b"INFOx\0"


def judged(body, cuts=(), framing="chunked", **expected):
    reads = [(float(n), end) for n, end in enumerate([*sorted(cuts), len(body)])]
    exchange = Exchange(200, framing=framing, body=bytearray(body), reads=reads, total_s=1)
    return judge(exchange, ExpectedAudio(**expected), str, decode)


def encoded(container, subtype=None, samples=SAMPLES):
    file = io.BytesIO()
    soundfile.write(file, samples / 32768, RATE, subtype, format=container)
    return file.getvalue()


SAME_AUDIO = {
    "true sizes": wav(tone()),
    "size 0": wav(tone(), size=0),
    "size 0xFFFFFFFF": wav(tone(), size=0xFFFFFFFF, extra=LIST_CHUNK),
    "size about 2e9": wav(tone(), size=2_000_000_000),
    "a chunk after the data": wav(tone()) + LIST_CHUNK,
    "a WAV for each segment": wav(tone()[:5000]) + wav(tone()[5000:]),
    "segments of unknown size": wav(tone()[:5000], size=0) + wav(tone()[5000:], size=0),
    "stereo": wav(np.repeat(SAMPLES, 2).tobytes(), channels=2),
    "float": wav((SAMPLES / 32768).astype("<f4").tobytes(), tag=3, bits=32),
    "extensible 24-bit": encoded("WAVEX", "PCM_24"),
}


def engine_at(url, protocol):
    parts = urlsplit(url)
    return engine_for(protocol)(EngineSettings(url, parts.hostname, parts.port, Request(protocol=protocol).format))
