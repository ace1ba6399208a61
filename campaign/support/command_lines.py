"""Commands and values as systemd and a shell must be given them, so that every character arrives as it is."""

import os
import re
import shlex
from collections.abc import Iterable

from campaign.support.errors import CampaignError

_MARK = "\0"  # stands on both sides of a variable's name; no argument can hold one
_UNPRINTABLE = re.compile("[\x01-\x1f\x7f\udc80-\udcff]")


def variable(name: str) -> str:
    """A piece of a word that is filled from the environment when the command starts."""
    return f"{_MARK}{name}{_MARK}"


def as_shown(word: str) -> str:
    """The word with each of its variables as ${NAME}."""
    return re.sub(rf"{_MARK}(\w+){_MARK}", r"${\1}", word)


def shell_line(words: Iterable[str]) -> str:
    """The command for a POSIX shell, which refuses to run it while one of its variables is empty."""

    def quoted(word: str) -> str:
        pieces = enumerate(word.split(_MARK))
        return "".join(f'"${{{piece}:?}}"' if n % 2 else piece and shlex.quote(piece) for n, piece in pieces) or "''"

    return " ".join(map(quoted, words))


def systemd_line(words: Iterable[str]) -> str:
    """The command for `ExecStart=` and its like."""
    program, *arguments = words
    # systemd takes a program's path with no escapes or variables in it, and has a PATH of its own.
    command = [program] if re.fullmatch(r"""/[^\0-\x1f\x7f"'\\$]*""", program) else ["/usr/bin/env", program]
    quoted = (systemd_quoted(word).replace("$", "$$") for word in (*command, *arguments))
    return " ".join(map(as_shown, quoted))


def systemd_quoted(text: str) -> str:
    """One word of a setting that takes quotes, such as `Environment=`."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return '"' + _UNPRINTABLE.sub(lambda found: rf"\x{os.fsencode(found[0]).hex()}", escaped) + '"'


def systemd_path(path: str) -> str:
    """A path for a setting that takes no quotes, such as `WorkingDirectory=`."""
    if _UNPRINTABLE.search(path) or path.endswith((" ", "\\")):
        raise CampaignError(f"a systemd unit cannot name {path!r}; give that folder a plainer name")
    return path.replace("%", "%%")
