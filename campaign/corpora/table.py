"""CSV and TSV, as spreadsheets save them. A cell is text, except under `request.NAME` and `critical_words`."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from campaign.support.errors import LineFault
from campaign.support.validation import FENCE_ADVICE, did_you_mean, json_object

ROWS_ABOVE_HEADER = 100
_TOP_CHARACTERS = 1_000_000
MOST_COLUMNS = 20_000  # a spreadsheet has 16,384
INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff"  # left behind by pasting; a cell or line of these alone looks empty
_OUR_COLUMNS = ("id", "text", "category", "language", "critical_words", "request")
_DECLARED_DELIMITER = re.compile(r'"?sep=([^\n"])"?[ ;,]*\n', re.IGNORECASE)  # Excel's own convention
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\0"  # for a single column, in which a comma is only a comma
_WORDY_FIELD = re.compile(r"(text|voice|speaker|name|language|prompt|instruct|instructions)$", re.IGNORECASE)
_CELL_ERROR = re.compile(r"#(NAME\?|VALUE!|DIV/0!|REF!|NUM!|N/A|ERROR!|SPILL!)|Err:5[0-9]{2}")
_FULL_WIDTH = {0xFEE0 + ord(character): character for character in "0123456789.,-"}  # from an East Asian keyboard
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})([.,][0-9]{1,20})?([eE][-+]?[0-9]{1,2})?")


class Header(NamedTuple):
    """A table's row of headings."""

    line: int  # its last, as a heading may be wrapped
    delimiter: str
    columns: list[str]
    is_certain: bool  # unlike a sentence that ends in ", text"


def column_name(typed: str) -> str:
    """A heading in its standard spelling.

    `Critical Words` and `REQUEST.VOICE` are ours. The capital in `request.speakerId` is a server's.
    """
    name = re.sub(r"\w+", _lower_plain_words, typed.strip().strip(INVISIBLE))
    name = re.sub(r"^request\s*[.:\s]\s*", "request.", name, flags=re.IGNORECASE)
    name = re.sub(r"\s+", "_", name)
    plain = name.lower().replace("-", "_").replace("criticalwords", "critical_words")
    return plain if plain in _OUR_COLUMNS else name


def _lower_plain_words(found: re.Match[str]) -> str:
    """Lowers each word that is in capitals or starts with one, and leaves one like `topK` alone."""
    words = found[0].split("_")
    return "_".join(word.lower() if word.isupper() or word.istitle() else word for word in words)


def find_header(text: str) -> Header | None:
    """The row of headings: of those near the top that name `text`, the first with the most that we know."""
    top = [
        line[: csv.field_size_limit()] for line in islice(io.StringIO(text[:_TOP_CHARACTERS]), ROWS_ABOVE_HEADER + 1)
    ]
    declared = _DECLARED_DELIMITER.match(text)
    delimiters = [declared[1]] if declared else [*_DELIMITERS, _NO_DELIMITER]
    found = []
    for delimiter in delimiters:
        for line, is_first, cells in _top_rows(top, delimiter):
            if not any(len(cell) < 100 and "text" in cell.lower() and column_name(cell) == "text" for cell in cells):
                continue
            if len(cells) == 1 and delimiter != _NO_DELIMITER and not declared:
                continue
            columns = [column_name(cell) for cell in cells]
            known = len({column for column in columns if column.partition(".")[0] in _OUR_COLUMNS})
            has_other_columns = sum(map(bool, columns)) > 1
            is_unlike_prose = delimiter == "\t" if has_other_columns else is_first
            is_certain = bool(declared) or known > 1 or is_unlike_prose
            found.append(((-known, line), Header(line, delimiter, columns, is_certain)))
    return min(found, key=lambda ranked: ranked[0])[1] if found else None


def _top_rows(top: list[str], delimiter: str) -> Iterator[tuple[int, bool, list[str]]]:
    """The rows, each with its last line and whether it is the first that holds anything."""
    at, is_first = 0, True
    while at < len(top):
        cells, length = top[at].split(delimiter), 1
        with suppress(csv.Error):  # a stray quote in a title
            cells, length = _quoted_record((line.rstrip("\n") for line in top[at:]), delimiter)
        at += length
        yield at, is_first, cells
        is_first = is_first and not "".join(cells).strip()


def _quoted_record(lines: Iterator[str], delimiter: str) -> tuple[list[str], int]:
    """The first record, and how many lines it takes. Raises csv.Error."""
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True, "strict": True}
    first = next(lines)
    try:
        reader = csv.reader((line + "\n" for line in chain([first], lines)), **dialect)
        return next(reader), reader.line_num
    except csv.Error:
        if '" ' not in first or len(first) > csv.field_size_limit():
            raise
    mark = re.escape(delimiter)  # columns that were lined up by hand have spaces after their closing quotes
    unpadded = re.sub(rf'(?:^|(?<={mark})) *("(?:[^"]|"")*+") *(?={mark}|$)', r"\1", first)
    return next(csv.reader([unpadded], **dialect)), 1


def missing_header(text: str) -> LineFault:
    """The fault for a table in which no heading is `text`, with the likely cause."""
    names = re.findall(r"\w+", text[:200].strip().partition("\n")[0])
    slip = next((name for name in names if did_you_mean(name, ["text"], cutoff=0.75) and name.lower() != "text"), None)
    advice = f"is {slip!r} meant to be text?" if slip else "put a row like id,text above the cases"
    if "\u201ctext\u201d" in text[:200].lower():
        advice = 'use straight quotes (") in place of curly ones'
    return LineFault(None, f"no column is headed text in the first {ROWS_ABOVE_HEADER} lines; {advice}")


def table_rows(text: str, header: Header) -> Iterator[tuple[int, dict[str, Any]]]:
    """The cases below the headings, each with its line."""
    named = Counter(filter(None, header.columns))
    for column, times in named.items():
        if times > 1:
            raise LineFault(header.line, f"two columns are headed {column}; rename one")
    first = header.columns.index(next(iter(named)))  # what stands before it is a margin, or pandas' row numbers
    count = 0
    kinds: dict[str, dict[bool, int]] = {}
    for line, cells in _records(text, header):
        filled = "".join(cells[first:]).strip()
        if not filled.strip(INVISIBLE) or _is_header(cells, header) or _is_rule(filled, line, header):
            continue
        if cells[0].startswith("```"):
            raise LineFault(line, FENCE_ADVICE)
        count += 1
        row: dict[str, Any] = {"id": "" if "id" in named else f"case-{count}", "text": ""}
        for place, cell in enumerate(map(str.strip, cells)):
            if place < first or not cell.strip(INVISIBLE):
                continue
            if place >= len(header.columns) or not header.columns[place]:
                advice = f"give its column one, or put a text that holds {header.delimiter!r} in straight double quotes"
                raise LineFault(line, f"the cell {cell[:40]!r} has no heading; {advice}")
            try:
                _put_cell(row, header.columns[place], cell)
            except ValueError as error:
                raise LineFault(line, f"{header.columns[place]}: {error}") from None
        _require_one_kind(row.get("request", {}), line, kinds)
        yield line, row


def _require_one_kind(fields: dict[str, Any], line: int, kinds: dict[str, dict[bool, int]]) -> None:
    """Refuses a column that mixes text and numbers, as an "n/a" among numbers would be sent as it is.

    `kinds` has each field's first line of text, and of a number.
    """
    for name, value in fields.items():
        if type(value) in (str, int, float):
            seen = kinds.setdefault(name, {})
            seen.setdefault(isinstance(value, str), line)
            if len(seen) == 2:
                words = f"is text on line {seen[True]} and a number on line {seen[False]}"
                raise LineFault(line, f'request.{name} {words}; mend one, or write the number as text, like "12"')


def _is_rule(filled: str, line: int, header: Header) -> bool:
    """Whether this is the rule that Markdown draws below the headings."""
    return header.delimiter == "|" and line == header.line + 1 and not filled.strip("-: ")


def _is_header(cells: list[str], header: Header) -> bool:
    """Whether this row repeats the headings, as it does where files were joined."""
    at = header.columns.index("text")
    is_likely = len(cells) > max(at, 1) and cells[at].strip().lower() == "text"
    return is_likely and list(map(column_name, cells)) == header.columns


def _records(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows below the headings as cells, each with the line on which it starts."""
    lines, number = text.split("\n"), header.line
    quotes_are_optional = header.delimiter in ("\t", "|", _NO_DELIMITER)
    while number < len(lines):
        line, start = lines[number], number + 1
        if line.count(header.delimiter) >= MOST_COLUMNS + ('"' in line) * csv.field_size_limit():
            raise LineFault(start, f"a table has at most {MOST_COLUMNS:,} columns")
        cells, length = line.split(header.delimiter), 1
        if '"' in line:
            try:
                cells, length = _quoted_record((lines[at] for at in range(number, len(lines))), header.delimiter)
            except csv.Error as error:
                if "field limit" in str(error):
                    raise LineFault(start, "a cell is over the limit of a text, or its quote is never closed") from None
                if not quotes_are_optional:  # Google Sheets' TSV, for one, leaves `"Yes," he said.` as it is
                    advice = 'put the whole cell in quotes, and double each quote inside it: """Yes,"" he said."'
                    raise LineFault(start, f"a quote is not closed at the end of its cell; {advice}") from None
        number += length
        yield start, cells


def _put_cell(row: dict[str, Any], column: str, cell: str) -> None:
    """Puts a cell's value where its column belongs in the case. Raises ValueError."""
    if _CELL_ERROR.fullmatch(cell):
        raise ValueError(f"{cell} is a spreadsheet's error; format the column as text, and type the cell again")
    if column == "critical_words":
        row[column] = _critical_words(cell)
    elif column == "request":
        row[column] = json_object(cell) | row.get(column, {})
    elif column.startswith("request."):
        *tables, field = column.split(".")
        for table in tables:
            row = row.setdefault(table, {})
            if not isinstance(row, dict):
                raise ValueError(f"another column already sets {table}")
        row[field] = cell if field == "literal" or _WORDY_FIELD.search(field) else _field_value(cell)
    else:
        row[column] = cell


def _critical_words(cell: str) -> Any:
    """The critical words in a cell."""
    if cell.startswith("[") and cell.endswith("]"):
        return json_object(f'{{"words": {cell}}}')["words"]
    between = r"[;|\n]" if re.search(r"[;|\n]", cell) else r"(?<![0-9]),|,(?![0-9])"  # 1,250.75 is one word
    return [word.strip() for word in re.split(between, cell) if word.strip()]


def _field_value(cell: str) -> Any:
    """The value that JSON would read in a cell, or else its text: 007 and 1,250.75 are no JSON."""
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if _NUMBER.fullmatch(narrow := cell.translate(_FULL_WIDTH)):
        cell = narrow
        if re.fullmatch(r"-?[1-9][0-9]{0,2},[0-9]{3}", cell):
            raise ValueError(f"{cell} is ambiguous; write {cell.replace(',', '')} or {cell.replace(',', '.')}")
        return json.loads(cell.replace(",", "."))
    if cell[0] in '[{"':
        try:
            return json_object(f'{{"value": {cell}}}')["value"]
        except ValueError:
            pass
    return cell
