"""Keeping this machine's names out of what gets published."""

import getpass
import os
import re
import socket
from contextlib import suppress
from functools import cache
from typing import Any

_PATH = re.compile(r"""(?:(?<![^\s=:,;"'(\[])|(?<=file://))/[^\s:,;"')\]]*""")


@cache
def _home() -> re.Pattern[str] | None:
    home = os.path.expanduser("~")
    spellings = {path.rstrip("/") for path in (home, os.path.realpath(home))} - {"", "~"}
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?<![\w.}}-])(?:{choices})(?![\w-]|\.\w)") if choices else None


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


def anonymous_paths(value: Any) -> Any:
    """For a configuration. Only absolute paths and URLs change: a voice may share its name with the user."""
    if isinstance(value, dict):
        return {key: anonymous_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [anonymous_paths(item) for item in value]
    if not isinstance(value, str):
        return value
    if home := _home():
        value = home.sub("~", value)
    for name in host_names():
        value = re.sub(rf"(?<=://){re.escape(name)}(?![\w.-])", "localhost", value, flags=re.IGNORECASE)
    return _PATH.sub(lambda path: path[0] if path[0][:2] == "//" else _replace_word(path[0], _user(), "<user>"), value)


def anonymous_text(text: str) -> str:
    """For words that a server or the system wrote, where a name can stand anywhere."""
    text = anonymous_paths(text)
    for name in host_names():
        text = _replace_word(text, name, "<host>")
    return _replace_word(text, _user(), "<user>")
