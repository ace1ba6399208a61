"""Serves Kokoro with kokoro-onnx at /v1/audio/speech, a sentence at a time. It imports nothing of campaign's.

kokoro-onnx has no server, and reads voices only from an archive of its own. This takes the model and the voices as
onnx-community publishes them.
"""

import argparse
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from kokoro_onnx import SAMPLE_RATE, Kokoro
from pydantic import BaseModel, Field

# By a voice's first letter. espeak-ng cannot phonemise for the Japanese and Chinese voices.
LANGUAGES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr-fr", "h": "hi", "i": "it", "p": "pt-br"}
SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
PAUSE = bytes(2 * SAMPLE_RATE // 4)  # what kokoro-onnx puts between sentences


class Speech(BaseModel):
    input: str
    voice: str
    speed: float = Field(1, ge=0.5, le=2)
    response_format: Literal["pcm"] = "pcm"


def load(model: Path, voice_files: list[Path]) -> Kokoro:
    voices = {file.stem: np.fromfile(file, "<f4").reshape(-1, 1, 256) for file in voice_files}
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # on a shared host, that wastes the cores
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    with tempfile.NamedTemporaryFile(suffix=".npz") as empty_archive:
        np.savez(empty_archive.name)
        kokoro = Kokoro.from_session(session, empty_archive.name)
    kokoro.voices = voices
    return kokoro


def create_app(kokoro: Kokoro) -> FastAPI:
    app = FastAPI(openapi_url=None)
    turn = threading.Lock()  # one sentence takes every core, so more at once would only take more memory

    def spoken(sentences: list[str], request: Speech) -> Iterator[bytes]:
        for number, phonemes in enumerate(sentences):
            with turn:
                samples, _ = kokoro.create(phonemes, request.voice, request.speed, is_phonemes=True)
            pause = PAUSE if number else b""
            yield pause + (samples.clip(-1, 1) * 32767).astype("<i2").tobytes()

    @app.get("/v1/audio/voices")
    def voices() -> list[str]:
        return kokoro.get_voices()

    @app.post("/v1/audio/speech")
    def speak(request: Speech) -> StreamingResponse:
        if request.voice not in kokoro.voices:
            raise HTTPException(400, f"there is no voice {request.voice!r}; choose from {', '.join(voices())}")
        phonemes = kokoro.tokenizer.phonemize(request.input, LANGUAGES[request.voice[0]])
        sentences = [part for part in SENTENCE_END.split(phonemes) if any(map(str.isalpha, part))]
        if not sentences:
            raise HTTPException(400, "the input has nothing to say")
        return StreamingResponse(spoken(sentences, request), media_type=f"audio/pcm;rate={SAMPLE_RATE}")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a Kokoro .onnx file")
    parser.add_argument("--voices", type=Path, nargs="+", required=True, help=".bin files, like af_heart.bin")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    for file in (arguments.model, *arguments.voices):
        if not file.is_file():
            sys.exit(f"there is no file {file}")
    for file in arguments.voices:
        if file.name[0] not in LANGUAGES:
            sys.exit(f"cannot speak {file.name}: a voice's first letter is its language, one of {', '.join(LANGUAGES)}")
    uvicorn.run(create_app(load(arguments.model, arguments.voices)), host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
