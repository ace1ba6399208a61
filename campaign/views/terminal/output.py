"""Writing to a terminal or a pipe: other people's text stays text, and a reader that left is no error."""

import locale
import os
import re
import select
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TextIO

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
COMMAND = re.compile(r"(`campaign [a-z][\w .=-]*`)")  # in our own advice
_UNBROKEN = re.compile(COMMAND.pattern + r"|\d (?:m?s|[KMG]iB|Hz)\b| = ")
_GLUE = "\0"  # a space that does not break; `printable` leaves no other
_MARGIN = 11
_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_STYLES = {
    **dict.fromkeys(("complete", "pass", "promotable", "yes", "better", "win"), "green"),
    **dict.fromkeys(("incomplete-resource", "incomplete-server", "incomplete-cases", "fail", "rejected"), "red"),
    **dict.fromkeys(("interrupted", "pending", "not_applicable", "not_evaluated", "not_checked"), "yellow"),
    **dict.fromkeys(("withheld", "running", "cut-off", "no"), "yellow"),
    **dict.fromkeys(("not_attested", "unsupported", "inconclusive", "draw"), "yellow"),
    **dict.fromkeys(("worse", "mismatch", "loss"), "red"),
    "off": "dim",
}

Span = tuple[str, str]  # text, and its style or ""


def clock(seconds: float) -> str:
    """`1:05`, or `8:00:00`."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def printable(text: object) -> str:
    """One line, with control characters spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def _cells(text: str) -> int:
    """Its width on a terminal."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = stream.encoding
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._in_colour = self.is_terminal and not os.environ.get("NO_COLOR")
        # In the C locale Python writes UTF-8 all the same, which the terminal may not show.
        self.draws_unicode = all("utf" in name.lower() for name in (self.encoding, locale.getencoding()))
        self._write_failed = False

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            self._write_failed = True
            with suppress(OSError), open(os.devnull, "w") as nowhere:  # or Python fails again as it exits
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        """Every write is flushed."""

    def isatty(self) -> bool:
        return self.is_terminal

    def fileno(self) -> int:
        return self._stream.fileno()

    def reader_has_left(self) -> bool:
        """Known without a write, so that a quiet run does not keep `watch | head` waiting."""
        poll = select.poll()
        poll.register(self._stream, select.POLLOUT)
        return self._write_failed or any(news & (select.POLLERR | select.POLLHUP) for _, news in poll.poll(0))

    def line(self, text: object = "", *, style: str | None = None) -> None:
        self.write(self.styled(printable(text), style) + "\n")

    def paragraph(self, text: str, *, style: str | None = None) -> None:
        for line in self._wrapped(printable(text), margin=1):
            self.line(line, style=style)

    def _wrapped(self, text: str, *, margin: int) -> list[str]:
        """A command stays on one line, to be copied, and a figure stays with its unit."""
        if not self.is_terminal:
            return [text]
        width = max(40, shutil.get_terminal_size().columns - margin)
        glued = _UNBROKEN.sub(lambda found: found[0].replace(" ", _GLUE), text)
        lines = textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False)
        return [line.replace(_GLUE, " ") for line in lines] or [text]

    def field(self, label: str, text: object, *, status: str | None = None, wrap: bool = True, mark: str = "") -> None:
        """A label, then text that hangs beside it and any `mark`. `status` comes first, in its colour."""
        lead, margin = printable(status or ""), _MARGIN + len(mark)
        whole = f"{lead}: {printable(text)}" if lead and text else lead or printable(text)
        lines = self._wrapped(whole, margin=margin + 1) if wrap else [whole]
        if lines[0].startswith(lead):
            lines[0] = self.styled(lead, _STYLES.get(lead)) + lines[0][len(lead) :]
        head = self.styled(label.ljust(_MARGIN), "bold") + self.styled(mark, "dim")
        self.write(head + "\n".ljust(margin + 1).join(lines) + "\n")

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], *, indent: int = 0, spare: int | None = None
    ) -> None:
        """Too wide for a terminal, it loses the column `spare`, and then a long first cell gets a line of its own."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(_cells(row[column]) for row in cells) for column in range(len(header))]

        def excess() -> int:
            whole = indent + sum(widths) + 2 * (len(widths) - 1)
            return whole - shutil.get_terminal_size().columns if self.is_terminal else 0

        if spare is not None and excess() > 0:
            del widths[spare]
            for row in cells:
                del row[spare]
        if 0 < excess() <= widths[0] - _cells(cells[0][0]):
            widths[0] -= excess()
        for number, row in enumerate(cells):
            if _cells(row[0]) > widths[0]:
                self.line(" " * indent + row[0])
                row[0] = ""
            padded = (
                self.styled(cell, _STYLES.get(cell) if number else "dim") + " " * (width - _cells(cell))
                for cell, width in zip(row, widths, strict=True)
            )
            self.write((" " * indent + "  ".join(padded)).rstrip() + "\n")

    def styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._in_colour and text.strip() else text
