"""Where a command's text goes: its result to stdout, and everything else to stderr."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from campaign.views.terminal.output import Screen


class Output:
    """A command's two streams. With `--json`, stdout is kept for one document."""

    def __init__(self, as_json: bool = False) -> None:
        from campaign.views.terminal.output import Screen  # late, as `--help` needs none of it

        self.as_json = as_json
        self.out = Screen(sys.stdout)
        self.err = Screen(sys.stderr)
        self.text = self.err if as_json else self.out  # for text that is printed with or without `--json`

    def json(self, document: object) -> None:
        from campaign.support.files import pretty_json

        self.out.write(pretty_json(document))

    def result(self, document: object, *lines: str) -> None:
        """Print the document with `--json`, and otherwise the lines."""
        if self.as_json:
            self.json(document)
            return
        for line in lines:
            self.out.line(line)

    def warn(self, message: str) -> None:
        self.err.line(f"campaign: {message}")


def show_lines(screen: "Screen", label: str, lines: Iterable[object], *, wrap: bool = True) -> None:
    """Print lines beside one label, or nothing if there are none."""
    for number, line in enumerate(lines):
        screen.field("" if number else label, line, wrap=wrap)
