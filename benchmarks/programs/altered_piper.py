"""Piper's own server on one thread, with a leak, a mix-up or a cache. Other arguments are Piper's."""

import argparse
import sys
from concurrent.futures import Future
from typing import Any

import flask
import onnxruntime
import piper.http_server

HEADER_BYTES, BYTES_A_SECOND = 44, 2 * 22_050
CACHE_ENTRIES = 300

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--leak-mib", type=float, default=0)
parser.add_argument("--splice-s", type=float, default=0)
parser.add_argument("--cache-mib", type=float, default=0)
given, sys.argv[1:] = parser.parse_known_args()

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # the least work for a shared host
onnxruntime.SessionOptions = lambda: options
dispatch, leaked = flask.Flask.dispatch_request, []
answers: list[Future[bytes]] = []
cache: dict[str, tuple[bytes, bytearray]] = {}


def memory(mib: float) -> bytearray:
    return bytearray(b"\1") * int(mib * 2**20)


def speak(app: flask.Flask) -> bytes:
    return app.make_response(dispatch(app)).get_data()


def speak_and_splice(app: flask.Flask) -> bytes:
    """Overlapping answers exchange a piece, or everything if the piece is as long as either."""
    answers.append(mine := Future[bytes]())
    place, beside = len(answers), [each for each in answers if each is not mine and not each.done()]
    own = speak(app)
    beside += answers[place:]
    mine.set_result(own)
    if not beside:
        return own
    other, size = beside[0].result(), 2 * round(given.splice_s * BYTES_A_SECOND / 2)
    start = HEADER_BYTES + min(len(own), len(other)) // 6 * 2
    if size >= min(len(own), len(other)):
        return other
    return own[:start] + other[start : start + size] + own[start + size :]


def answer(app: flask.Flask) -> Any:
    if flask.request.method != "POST":
        return dispatch(app)
    leaked.append(memory(given.leak_mib))
    if (text := flask.request.get_json()["text"]) in cache:
        return cache[text][0]
    audio = speak_and_splice(app) if given.splice_s else speak(app)
    if given.cache_mib:
        cache[text] = audio, memory(given.cache_mib)
        if len(cache) > CACHE_ENTRIES:
            del cache[next(iter(cache))]
    return audio


flask.Flask.dispatch_request = answer
piper.http_server.main()
