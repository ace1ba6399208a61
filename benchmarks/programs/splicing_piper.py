"""Piper's own server, where overlapping answers exchange a piece: `splicing_piper.py SECONDS ARGUMENTS...`."""

import sys
from concurrent.futures import Future
from typing import Any

import flask
import piper.http_server

HEADER_BYTES, BYTES_A_SECOND = 44, 2 * 22_050
size = 2 * round(float(sys.argv.pop(1)) * BYTES_A_SECOND / 2)
dispatch, answers = flask.Flask.dispatch_request, list[Future[bytes]]()


def dispatch_and_splice(app: flask.Flask, *arguments: Any) -> Any:
    if flask.request.method != "POST":
        return dispatch(app, *arguments)
    answers.append(mine := Future[bytes]())
    place, beside = len(answers), [each for each in answers if each is not mine and not each.done()]
    own = app.make_response(dispatch(app, *arguments)).get_data()
    beside += answers[place:]
    mine.set_result(own)
    if not beside:
        return own
    other = beside[0].result()
    start = HEADER_BYTES + min(len(own), len(other)) // 6 * 2
    return own[:start] + other[start : start + size] + own[start + size :]


flask.Flask.dispatch_request = dispatch_and_splice
piper.http_server.main()
