"""Piper's own server, keeping some memory for each request: `leaking_piper.py MIB ARGUMENTS...`."""

import sys
from typing import Any

import flask
import onnxruntime
import piper.http_server

size = int(float(sys.argv.pop(1)) * 2**20)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # the least work for a shared host
onnxruntime.SessionOptions = lambda: options
dispatch, kept = flask.Flask.dispatch_request, []


def dispatch_and_keep(app: flask.Flask, *arguments: Any) -> Any:
    kept.append(bytearray(b"\1") * size)
    return dispatch(app, *arguments)


flask.Flask.dispatch_request = dispatch_and_keep
piper.http_server.main()
