"""Telling which format a corpus is in, and reading its cases as plain rows, each with its line."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from campaign.corpora.case_files import names_a_file
from campaign.corpora.table import INVISIBLE, column_name, find_header, missing_header, table_rows
from campaign.support.errors import LineFault
from campaign.support.files import read_document
from campaign.support.validation import FENCE_ADVICE, json_lines_slip, json_object, json_values
from monitors.sizes import MIB

Rows = Iterator[tuple[int, dict[str, Any]]]

SHAPE = 'write one case a line, like {"id": "a", "text": "Hello."}'
_ENCODING_ADVICE = (
    "save the file as UTF-8, or set corpus_encoding to the encoding that it has, "
    'like "cp1252", "cp1250", "mac_roman" or "utf-16le", in the arm or the --set that names this corpus'
)
_LARGEST_FILE_BYTES = 64 * MIB
_MOST_LINES = 2_000_000  # a spreadsheet may save a million empty rows
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".jsonlines")
_JSON = re.compile(
    r"""\A\s*(\[\s*)?\{\s*(['"\u201c\u2018]|[\w. -]+:)  # an object, even a mistyped one
      | \A\s*\[\s*".*"\s*[,\]]                    # an array of texts, unlike "[laughs] Hello."
      | ^\{.*"text"\s*:                           # JSON Lines below a comment or a fence""",
    re.VERBOSE | re.MULTILINE,
)
_OTHER_SUFFIXES = (".yaml", ".yml", ".toml", ".xml", ".html", ".htm", ".xls", ".fods", ".srt", ".vtt", ".parquet")
_MARKUP = re.compile(r"\s*<(\?xml|!doctype|html|table)(?!.*<speak)", re.IGNORECASE)  # a line of SSML is a text
_COLUMNS_WITH_NO_HEADINGS = {  # what every line would hold, and the suffix for it
    r"\|": ".lst",
    r"\t": ".tsv, with a row of headings",
    r"^[\w.-]+[,;][^\s0-9]": ".csv, with a row of headings",
}
_META_FIELDS = {
    2: ("id", "text"),
    3: ("id", "text", "ref_audio"),
    4: ("id", "ref_text", "ref_audio", "text"),
    5: ("id", "ref_text", "ref_audio", "text", "recording"),  # of a person who says the text; it is not used
}


class CorpusFile(NamedTuple):
    format: str
    encoding: str
    rows: Rows


def read_rows(path: Path, encoding: str | None) -> CorpusFile:
    """Opens a corpus in any format. JSON is known by its content, and the rest by their suffix first."""
    suffix = path.suffix.lower()
    text, encoding = read_document(path, limit_bytes=_LARGEST_FILE_BYTES, encoding=encoding, advice=_ENCODING_ADVICE)
    if text.count("\n") > _MOST_LINES:
        raise LineFault(None, f"the file is over the limit of {_MOST_LINES:,} lines")
    if suffix in _JSON_SUFFIXES or _JSON.search(text[:4000]):
        return CorpusFile("JSON", encoding, _json_rows(text))
    if suffix in _OTHER_SUFFIXES or _MARKUP.match(text[:4000]):
        raise LineFault(None, "this is in no format of a corpus; save it as CSV UTF-8, JSON Lines or plain text")
    header = find_header(text)
    if suffix in (".csv", ".tsv", ".tab") and text.strip():
        if not header:
            raise missing_header(text)
    elif header and not header.is_certain:
        header = None
    if header:  # Excel's "Unicode Text" is a table in a .txt
        return CorpusFile("a table", encoding, table_rows(text, header))
    if suffix == ".lst" or _starts_like_meta_lst(text):
        return CorpusFile("meta.lst", encoding, _meta_rows(text))
    return CorpusFile("plain text", encoding, _plain_rows(text))


def _starts_like_meta_lst(text: str) -> bool:
    cells = text.lstrip().partition("\n")[0].split("|")
    return len(cells) in (3, 4, 5) and names_a_file(cells[2].strip())


def _filled_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(io.StringIO(text), 1):
        if line.startswith("```"):
            raise LineFault(number, FENCE_ADVICE)
        if line.strip().strip(INVISIBLE):
            yield number, line


def json_lines(lines: Iterable[tuple[int, str]]) -> Rows:
    """The rows of strict JSON Lines."""
    for number, line in lines:
        if line.strip():
            try:
                yield number, json_object(line)
            except ValueError as error:
                raise LineFault(number, f"{error}; {json_lines_slip(line) or SHAPE}") from None


def _json_rows(text: str) -> Rows:
    """The rows of JSON as people write it: lines, an array of objects, or an array of texts."""
    for count, (line, value) in enumerate(json_values(text, holder="cases"), 1):
        if isinstance(value, str):
            value = {"id": f"case-{count}", "text": value}
        if not isinstance(value, dict):
            raise LineFault(line, f"{json.dumps(value)[:40]} is not a JSON object; {SHAPE}")
        if not {"id", "text"} <= value.keys():  # "Text", from a converted spreadsheet
            renamed = {column_name(key): item for key, item in value.items()}
            value = renamed if len(renamed) == len(value) else value
        if not {"id", "text"} & value.keys():
            raise LineFault(line, f"this object has no id and no text; {SHAPE}, or an array with nothing around it")
        yield line, value


def _meta_rows(text: str) -> Rows:
    """The rows of a `meta.lst`, whose cells are parted by `|`."""
    for number, line in _filled_lines(text):
        cells = [cell.strip() for cell in line.rstrip().split("|", len(_META_FIELDS) + 2)]
        if len(cells) == 5 and not cells[4]:
            cells.pop()
        fields = dict(zip(_META_FIELDS.get(len(cells), ()), cells, strict=False))
        clips = [fields[key] for key in ("ref_audio", "recording") if fields.get(key)]
        if not fields or not all(map(names_a_file, clips)):
            raise LineFault(number, "should be id|text, or id|prompt text|prompt wav|text, with no | inside a text")
        request = {key: fields[key] for key in ("ref_text", "ref_audio") if fields.get(key)}
        yield number, {"id": fields["id"], "text": fields["text"], "request": request}


def _plain_rows(text: str) -> Rows:
    """A row for each line. It refuses what looks like a table without headings."""
    for mark, suffix in _COLUMNS_WITH_NO_HEADINGS.items():
        lines = islice(_filled_lines(text), 1000)
        if "\n" in text.strip() and all(re.search(mark, line.strip(), re.ASCII) for _, line in lines):
            advice = f"if those are columns, save it as {suffix}; if they are to be spoken, use JSON Lines"
            raise LineFault(None, f"the lines all hold a separator; {advice}")
    for count, (number, line) in enumerate(_filled_lines(text), 1):
        yield number, {"id": f"case-{count}", "text": line}
