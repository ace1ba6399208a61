"""The whole terminal, borrowed: however the watcher leaves or is suspended, it is put back as it was."""

import os
import select
import signal
import termios
import time
import tty
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from rich.cells import cell_len, set_cell_size

from campaign.views.terminal.output import Screen, Span
from campaign.views.text import printable

_KEYBOARD = 0
_BORROW = "\x1b[?1049h\x1b[?25l\x1b[?7l"  # the alternate screen, no cursor, no wrapping
_GIVE_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def size_of(screen: Screen) -> tuple[int, int]:
    """Columns and rows. Asked of the terminal, because $COLUMNS does not follow a resize."""
    try:
        columns, rows = os.get_terminal_size(screen.fileno())
    except OSError:
        columns = rows = 0
    return columns or 80, rows or 24


def rendered(screen: Screen, line: Sequence[Span], columns: int) -> str:
    """A line cut to the width and styled. Every span is made printable here, so that no caller can forget to."""
    encoding, cut_mark = (screen.encoding, "\u2026") if screen.draws_unicode else ("ascii", ">")
    parts = []
    for text, style in line:
        plain = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        if cell_len(plain) > columns:  # marked, or "15%" could be read as "1"
            plain = set_cell_size(plain, columns - 1) + cut_mark if columns else ""
        columns -= cell_len(plain)
        parts.append(screen.styled(plain, style))
    return "".join(parts)


def _is_background_job() -> bool:
    try:
        return os.tcgetpgrp(_KEYBOARD) != os.getpgrp()
    except OSError:  # not our controlling terminal, so there is no job control
        return False


class FullScreen:
    """The alternate screen and the keyboard, for the length of a `with` block."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._modes: list[Any] | None = None  # the keyboard's own, while we read it
        self._shown: list[str] = []
        self._size = (0, 0)
        self._must_suspend = False

    def __enter__(self) -> Self:
        self._on_suspend = signal.signal(signal.SIGTSTP, self._ask_to_suspend)
        self._borrow()
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTSTP, self._on_suspend)
        self._give_back()

    def draw(self, lines: Sequence[Sequence[Span]], size: tuple[int, int]) -> None:
        """Redraws only the lines that changed, so that it is calm over a slow link."""
        if self._must_suspend:
            self._suspend()
        columns, rows = size
        wanted = [rendered(self._screen, line, columns) for line in lines[:rows]]
        wanted += [""] * (rows - len(wanted))
        shown = self._shown if size == self._size else []
        self._shown, self._size = wanted, size
        changed = [(row, line) for row, line in enumerate(wanted) if not shown or line != shown[row]]
        self._screen.write("".join(f"\x1b[{row + 1};1H\x1b[2K{line}" for row, line in changed))

    def keys_within(self, seconds: float) -> bytes:
        """Waits that long for keys, and returns any that were pressed."""
        if self._modes is not None:
            with suppress(OSError):
                if not select.select([_KEYBOARD], [], [], seconds)[0]:
                    return b""
                if keys := os.read(_KEYBOARD, 1024):
                    return keys
        time.sleep(seconds)
        return b""

    def _borrow(self) -> None:
        with suppress(termios.error):
            if not _is_background_job():  # one that touched the keyboard would be stopped
                self._modes = termios.tcgetattr(_KEYBOARD)
                tty.setcbreak(_KEYBOARD, termios.TCSANOW)
        self._size = (0, 0)
        self._screen.write(_BORROW)

    def _give_back(self) -> None:
        modes, self._modes = self._modes, None
        if modes is not None:
            with suppress(termios.error):
                termios.tcsetattr(_KEYBOARD, termios.TCSANOW, modes)
        self._screen.write(_GIVE_BACK)

    def _ask_to_suspend(self, *_: object) -> None:
        self._must_suspend = True  # the signal may come in the middle of a write

    def _suspend(self) -> None:
        self._must_suspend = False
        self._give_back()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._ask_to_suspend)
        self._borrow()
