"""The pieces of text that every view is made of, and that each lays out in its own way."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from monitors.gates import Gate

Tone = Literal["good", "bad", "warn", "live", "plain"]

UNKNOWN = "unknown"
MS = "{:,.0f} ms"
SECONDS = "{:.2f} s"
COMMAND = re.compile(r"(`campaign [a-z][\w .=-]*`)")  # in our own advice

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("pass", "promotable", "ok", "yes", "confirmed", "better", "win"), "good"),
    **dict.fromkeys(("incomplete-resource", "incomplete-server", "incomplete-cases"), "bad"),
    **dict.fromkeys(("fail", "rejected", "refused", "unreadable", "mismatch", "worse", "loss"), "bad"),
    **dict.fromkeys(("interrupted", "pending", "cut-off", "withheld", "no", "unsupported", "draw"), "warn"),
    **dict.fromkeys(("not_applicable", "not_evaluated", "not_checked", "not_attested", "inconclusive"), "warn"),
    "running": "live",
    "same": "good",
    "regressed": "bad",
    **dict.fromkeys(("changed", "undecided"), "warn"),
}


class Fact(NamedTuple):
    """A labelled sentence."""

    label: str  # at most ten letters, for the terminal's margin
    words: str
    status: str | None = None


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    gloss: int | None = None  # a column that only explains, and is left out where room is short


def printable(text: object) -> str:
    """The text on one line, with control characters spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def tone_of(status: str | None) -> Tone:
    """Whether a status is good or bad news, which gives it its colour."""
    return _TONES.get(status or "", "plain")


def sentence(words: str) -> str:
    """The words with a capital at the start."""
    return words[:1].upper() + words[1:]


def or_unknown(value: object) -> str:
    return UNKNOWN if value is None else str(value)


def formatted(number: float | None, form: str) -> str:
    """A number in a form like `MS`, or a dash."""
    return "-" if number is None else form.format(number)


def amount(number: float | None, gate: Gate) -> str:
    """A reading or a limit in the gate's unit, or a dash."""
    return "-" if number is None else gate.show(number)


def counted(number: float | None, noun: str) -> str:
    """Like `1 case` or `1,200 cases`."""
    if number is None:
        return f"{UNKNOWN} {noun}s"
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clock(seconds: float) -> str:
    """A length of time, like `1:05` or `8:00:00`."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def moment(stamp: str | None, *, seconds: bool = False) -> str:
    """An ISO time in UTC, to the minute or the second. Anything else is left as it is."""
    with suppress(ValueError, OverflowError):
        parsed = datetime.fromisoformat(stamp or "")
        if parsed.tzinfo:
            return parsed.astimezone(UTC).strftime(f"%Y-%m-%d %H:%M{':%S' if seconds else ''} UTC")
    return stamp or UNKNOWN
