"""Keeping this machine's names and secrets out of what gets published."""

import getpass
import html
import json
import os
import re
import socket
from contextlib import suppress
from functools import cache
from urllib.parse import quote, quote_plus


@cache
def _home() -> re.Pattern[str] | None:
    home = os.path.expanduser("~")
    spellings = {path.rstrip("/") for path in (home, os.path.realpath(home))} - {"", "~"}
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![\w.}}-])|(?<=-[A-Za-z]))(?:{choices})(?![\w-]|\.\w)") if choices else None


@cache
def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


@cache
def host_names() -> list[str]:
    name = socket.gethostname().lower()
    return [n for n in dict.fromkeys((name, name.partition(".")[0])) if n and n != "localhost"]


def _replace_word(text: str, word: str, stand_in: str) -> str:
    return re.sub(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", stand_in, text, flags=re.IGNORECASE) if word else text


def anonymous_text(text: str) -> str:
    """With the home folder as ~, and the host's and the user's names as <host> and <user> wherever they stand."""
    if home := _home():
        text = home.sub("~", text)
    for name in host_names():
        text = _replace_word(text, name, "<host>")
    return _replace_word(text, _user(), "<user>")


def spellings_of(secret: str) -> set[str]:
    raw, escaped = os.fsencode(secret), {json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)}
    others = {
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        html.escape(secret),
    }
    return {secret, *escaped, *(text.replace("/", "\\/") for text in escaped), *others}
