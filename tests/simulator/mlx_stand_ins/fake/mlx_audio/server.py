"""mlx-audio 0.5.8 as the launcher and a client meet it: one worker, models kept by name, and 200 before synthesis."""

import json
import queue
import threading
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from stand_in_voice import Voice

app, models = FastAPI(), {}


class ModelLoadExecutionAdapter:
    def run_serial(self, request):
        if request.model_name not in models:
            config = json.loads(Path(request.model_name, "config.json").read_text())
            if "stand_in" not in request.model_name.lower().split("/")[-1].split("-"):
                raise ValueError(f"Could not determine model type for {request.model_name}")
            models[request.model_name] = Voice(config)


class TTSExecutionAdapter:
    def run_serial(self, request):
        fields = {"stream": False, "max_tokens": 1200} | request.payload
        pieces = (result.audio for result in models[request.model_name].generate(fields["input"], **fields))
        for audio in pieces if fields["stream"] else [np.concatenate(list(pieces))]:
            request.result_queue.put(SimpleNamespace(kind="data", payload=(audio * 32767).astype("<i2").tobytes()))


class Broker:
    def __init__(self):
        self.adapters = {"model-load": ModelLoadExecutionAdapter(), "tts": TTSExecutionAdapter()}
        self.register_adapter, self.waiting = self.adapters.__setitem__, queue.Queue()
        threading.Thread(target=self.work, daemon=True).start()

    def submit(self, **fields):
        self.waiting.put(request := SimpleNamespace(result_queue=queue.Queue(), **fields))
        return request

    def work(self):
        for request in iter(self.waiting.get, None):
            if Path(request.model_name, "kills-the-worker").exists():
                raise ValueError("there is no GPU")
            try:
                self.adapters[request.endpoint_kind].run_serial(request)
            except Exception as error:
                request.result_queue.put(SimpleNamespace(kind="error", error=error))
            request.result_queue.put(SimpleNamespace(kind="done"))


get_inference_broker = cache(Broker)


def results(kind, body):
    request = get_inference_broker().submit(endpoint_kind=kind, model_name=body["model"], payload=body)
    while (result := request.result_queue.get()).kind != "done":
        if result.kind == "error":
            raise result.error
        yield result.payload


@app.get("/v1/models")
def list_models():
    return {"object": "list", "data": [{"id": name} for name in models]}


@app.post("/v1/audio/speech")
def speak(body: dict):
    list(results("model-load", body))
    return StreamingResponse(results("tts", body), media_type=f"audio/{body['response_format']}")
