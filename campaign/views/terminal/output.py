"""Writing to a terminal or a pipe: other people's text stays text, and a reader that left is no error."""

import locale
import os
import re
import select
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TextIO

from campaign.views.text import COMMAND, Fact, printable, tone_of

LABEL_CELLS = 11  # before the text of a field
GUTTER_CELLS = 12  # before a chart

_UNBROKEN = re.compile(COMMAND.pattern + r"|\d (?:m?s|[KMG]iB|Hz)\b| = ")
_GLUE = "\0"  # a space that does not break; `printable` leaves no other
_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_COLOURS = {"good": "green", "bad": "red", "warn": "yellow", "live": "yellow", "plain": ""}

Span = tuple[str, str]  # text, and its style or ""


def merged(spans: Sequence[Span]) -> list[Span]:
    """Joins neighbours that have the same style."""
    return [("".join(text for text, _ in alike), style) for style, alike in groupby(spans, lambda span: span[1])]


def _style_of(status: str) -> str:
    return "dim" if status == "off" else _COLOURS[tone_of(status)]


class Screen:
    """A terminal or a pipe. Only a terminal gets colours and wrapped lines."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = stream.encoding
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._in_colour = self.is_terminal and not os.environ.get("NO_COLOR")
        # In the C locale Python writes UTF-8 all the same, which the terminal may not show.
        self.draws_unicode = all("utf" in name.lower() for name in (self.encoding, locale.getencoding()))
        self._write_failed = False

    def write(self, text: str) -> int:
        """Writes text as it is, so it must already be printable."""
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
        """Whether the other end is closed. It takes no write, so that `watch | head` ends on a quiet run."""
        poll = select.poll()
        poll.register(self._stream, select.POLLOUT)
        is_closed = any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))
        return self._write_failed or is_closed

    def line(self, text: object = "", *, style: str | None = None) -> None:
        self.write(self.styled(printable(text), style) + "\n")

    def paragraph(self, text: str, *, style: str | None = None) -> None:
        for line in self._wrapped(printable(text), margin=1):
            self.line(line, style=style)

    def _wrapped(self, text: str, *, margin: int) -> list[str]:
        """The lines of a paragraph. A command stays on one line, to be copied, and a figure stays with its unit."""
        if not self.is_terminal:
            return [text]
        width = max(40, shutil.get_terminal_size().columns - margin)
        glued = _UNBROKEN.sub(lambda found: found[0].replace(" ", _GLUE), text)
        lines = textwrap.wrap(glued, width, break_long_words=False, break_on_hyphens=False)
        return [line.replace(_GLUE, " ") for line in lines] or [text]

    def field(self, label: str, text: object, *, status: str | None = None, wrap: bool = True, mark: str = "") -> None:
        """A label, then text that hangs beside it and any `mark`. `status` comes first, in its colour."""
        lead, margin = printable(status or ""), LABEL_CELLS + len(mark)
        whole = f"{lead}: {printable(text)}" if lead and text else lead or printable(text)
        lines = self._wrapped(whole, margin=margin + 1) if wrap else [whole]
        if lines[0].startswith(lead):
            lines[0] = self.styled(lead, _style_of(lead)) + lines[0][len(lead) :]
        head = self.styled(label.ljust(LABEL_CELLS), "bold") + self.styled(mark, "dim")
        self.write(head + "\n".ljust(margin + 1).join(lines) + "\n")

    def facts(self, facts: Iterable[Fact]) -> None:
        """A field for each. Several in a row under one label make a list."""
        for label, group in groupby(facts, lambda fact: fact.label):
            alike = list(group)
            mark = "- " if len(alike) > 1 else ""
            for place, fact in enumerate(alike):
                self.field("" if place else label, fact.words, status=fact.status, mark=mark)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], *, spare: int | None = None) -> None:
        """A line for each row, never wrapped or cut. `spare` is a column that a narrow terminal may go without."""
        from campaign.views.terminal.table import table_lines  # Rich is slow to load

        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        columns = shutil.get_terminal_size().columns if self.is_terminal else None
        for line in table_lines(cells, columns=columns, spare=spare, style_of=_style_of):
            self.spans(line)

    def spans(self, line: Iterable[Span]) -> None:
        """One line, from pieces that each have a style."""
        self.write("".join(self.styled(printable(text), style) for text, style in line).rstrip() + "\n")

    def styled(self, text: str, style: str | None) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._in_colour and text.strip() else text
