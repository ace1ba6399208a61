"""Tables for a terminal or a pipe, laid out by Rich. It is given only `Text`, so it never reads markup in a cell."""

from collections.abc import Callable, Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNLIMITED_COLUMNS = 10**6  # Rich would otherwise wrap or cut a cell, and scripts read whole rows


def table_lines(
    cells: list[list[str]], *, columns: int | None, spare: int | None, style_of: Callable[[str], str]
) -> Iterator[list[tuple[str, str]]]:
    """The lines of a table whose first row is its header, as pieces of text with their styles.

    If it is wider than `columns`, it loses the column `spare`, and then a long first cell gets a line of its own.
    """
    console = Console(width=_UNLIMITED_COLUMNS, height=1, force_jupyter=False)

    def excess() -> int:
        return console.measure(_table(cells, style_of)).maximum - columns if columns else 0

    if spare is not None and excess() > 0:
        cells = [row[:spare] + row[spare + 1 :] for row in cells]
    names = [row[0] for row in cells]
    name_width = max(map(cell_len, names))
    narrowed = name_width - max(0, excess())
    if narrowed >= cell_len(names[0]):
        name_width = narrowed
    fitting = [["", *row[1:]] if cell_len(row[0]) > name_width else row for row in cells]
    table = _table(fitting, style_of)
    table.columns[0].width = name_width
    for name, line in zip(names, console.render_lines(table, pad=False), strict=True):
        if cell_len(name) > name_width:
            yield [(name, "")]
        yield [(segment.text, str(segment.style) if segment.style else "") for segment in line]


def _table(cells: list[list[str]], style_of: Callable[[str], str]) -> Table:
    header, *rows = cells
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="")
    for label in header:
        table.add_column(Text.assemble((label, "dim")), no_wrap=True)
    for row in rows:
        table.add_row(*(Text.assemble((cell, style_of(cell))) for cell in row))
    return table
