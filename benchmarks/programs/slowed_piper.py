"""Piper's own server, slower by a share: `slowed_piper.py SHARE ARGUMENTS...`. The extra time is spent on the CPU."""

import sys
import time
from typing import Any

import flask
import piper.http_server

share = float(sys.argv.pop(1))
dispatch = flask.Flask.dispatch_request


def dispatch_slowly(app: flask.Flask, *arguments: Any) -> Any:
    began = time.monotonic()
    answer = dispatch(app, *arguments)
    until = began + (1 + share) * (time.monotonic() - began)
    while time.monotonic() < until:
        pass
    return answer


flask.Flask.dispatch_request = dispatch_slowly
piper.http_server.main()
