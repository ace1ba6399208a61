"""A model for mlx-audio, real or fake, that hums. It takes a MiB for each character, and notes what it finds."""

import json
import os
import socket
import sys
import threading
import time
from types import SimpleNamespace

import mlx.core as mx
import numpy as np


class Voice:
    def __init__(self, config):
        if config.get("is_damaged"):
            raise ValueError("the weights are damaged")
        self.sample_rate, self.streams, self.notes = config["sample_rate"], config["streams"], config["notes"]
        mx.set_cache_limit(cache_limit := mx.set_cache_limit(0))  # MLX tells the limit only when it is replaced
        with socket.socket() as probe:
            port_is_open = probe.connect_ex(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1]))) == 0
        self.note("load", cache_limit=cache_limit, port_is_open=port_is_open, offline=os.environ.get("HF_HUB_OFFLINE"))

    def note(self, event, **facts):
        with open(self.notes, "a") as file:
            print(json.dumps({"event": event, "thread": threading.current_thread().name, **facts}), file=file)

    def generate(self, text, *, stream, max_tokens, **_):
        self.note("generate", max_tokens=max_tokens)
        if stream and not self.streams:
            raise NotImplementedError("this model cannot stream")
        if "fail" in text:
            raise RuntimeError("the synthesis failed")
        mx.eval(mx.zeros(len(text) * 2**20, mx.uint8))
        for _ in range(3):
            time.sleep(0.1)
            hum = 0.3 * np.sin(np.arange(self.sample_rate // 2, dtype=np.float32) / 8)
            yield SimpleNamespace(audio=hum, sample_rate=self.sample_rate)
