"""Keeping this machine's names and secrets out of what gets published."""

import base64
import getpass
import html
import json
import os
import re
import shlex
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import quote, quote_plus, unquote

from campaign.support.secret_patterns import Span, masked_text, secret_spans, with_secrets_masked

SHORTEST_SECRET = 6  # masking every "1" or "cuda" would garble a log and hide nothing


@cache
def _home() -> re.Pattern[str] | None:
    """A pattern for this user's home folder, or None if there is none to hide."""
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
    """This machine's full and short names, in lower case."""
    name = socket.gethostname().lower()
    return [n for n in dict.fromkeys((name, name.partition(".")[0])) if n and n != "localhost"]


def _replace_word(text: str, word: str, stand_in: str) -> str:
    return re.sub(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", stand_in, text, flags=re.IGNORECASE) if word else text


def anonymous_text(text: str) -> str:
    """The text without this machine's names, or any secret that can be recognised."""
    return without_names(masked_text(text))


def without_names(text: str) -> str:
    """The text with the home folder as ~, and the host's and the user's names as <host> and <user>."""
    if home := _home():
        text = home.sub("~", text)
    for name in host_names():
        text = _replace_word(text, name, "<host>")
    return _replace_word(text, _user(), "<user>")


def with_names(text: str) -> str:
    """Undoes `without_names`, for a text that this user wrote on this machine."""
    text = re.sub(r"(?<![\w.}/-])~(?![\w-])", lambda _: os.path.expanduser("~").rstrip("/"), text)
    return text.replace("<user>", _user()).replace("<host>", next(reversed(host_names()), "localhost"))


def spellings_of(secret: str) -> set[str]:
    """The forms in which a server is likely to give a secret back."""
    raw = os.fsencode(secret)
    escaped = {json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False)}
    others = {
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        html.escape(secret),
        shlex.quote(secret).removeprefix("'").removesuffix("'"),
        base64.b64encode(raw).decode().rstrip("="),
    }
    if len(unquote(secret)) >= SHORTEST_SECRET:
        others.add(unquote(secret))
    return {secret, *escaped, *(text.replace("/", "\\/") for text in escaped), *others}


class KnownSecrets:
    """Masks these values wherever they stand, in any spelling."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        lines = {line.strip() for value in values for line in (value, *value.splitlines())}
        long_enough = [line for line in lines if len(line) >= SHORTEST_SECRET]
        self.spellings = tuple(sorted({spelling for line in long_enough for spelling in spellings_of(line)}))

    def spans(self, text: str) -> Iterator[Span]:
        for spelling in filter(text.__contains__, self.spellings):
            yield from (found.span() for found in re.finditer(rf"(?<!\[(?=secret\])){re.escape(spelling)}", text))

    def masked(self, text: str) -> str:
        """Prose without these secrets, or any other that can be recognised."""
        return with_secrets_masked(text, lambda rest: [*self.spans(rest), *secret_spans(rest)])
