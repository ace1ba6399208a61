"""A corpus: its cases and their hash, which is the same whatever format they came in."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from campaign.corpora.case_files import CaseFiles
from campaign.corpora.formats import SHAPE, Rows, json_lines, read_rows
from campaign.support.errors import LineFault, faults_of
from campaign.support.files import sha256_of_content
from campaign.support.validation import describe, nested_too_deeply

Fields = dict[str, Any]

MOST_CASES = 100_000
LONGEST_TEXT = 100_000
_SPARE_NESTING = 168  # for keys that are only stored


def _tidy(value: Any) -> Any:
    value = str(value) if type(value) is int else value
    return value.strip() if isinstance(value, str) else value


def _tidy_label(value: Any) -> Any:
    """Tidies an id or a label, so that those which look alike are alike.

    A text keeps its own code points, as a server may speak them differently.
    """
    value = _tidy(value)
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


Label = Annotated[str | None, Field(max_length=200), BeforeValidator(lambda value: _tidy_label(value) or None)]


class Case(BaseModel):
    """One text to speak, with its labels and any request fields of its own."""

    model_config = ConfigDict(frozen=True, extra="allow")

    id: Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(_tidy_label)]
    text: Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT), BeforeValidator(_tidy)]
    category: Label = None
    language: Label = None
    request: Annotated[dict[str, Any] | None, AfterValidator(lambda fields: fields or None)] = None

    def content(self) -> dict[str, Any]:
        """What is hashed and stored. Keys that we do not know count too: a later release may give them a meaning."""
        return {key: value for key, value in self if value is not None and key != "schema_version"}


def corpus_sha256(cases: Sequence[Case]) -> str:
    return sha256_of_content([case.content() for case in cases])


class Corpus(NamedTuple):
    """The cases in a user's file, and how it was read."""

    cases: list[Case]
    files: dict[str, Path]  # those that its cases name, by hash
    format: str
    encoding: str


def load_corpus(
    path: Path, fields_to_send: Callable[[Fields], Fields] = dict, *, encoding: str | None = None
) -> Corpus:
    """Reads a user's file. `fields_to_send` picks those of a case's own fields that an arm sends, or refuses them."""
    files = CaseFiles(path.parent)

    def with_files_hashed(rows: Rows) -> Rows:
        for line, row in rows:
            try:
                if words := nested_too_deeply(row.get("request")) or nested_too_deeply(row, spare=_SPARE_NESTING):
                    raise ValueError(f"the case {words}")
                if isinstance(fields := row.get("request"), dict):
                    row["request"] = files.hashed(fields_to_send(fields))
            except ValueError as error:
                raise LineFault(line, str(error)) from None
            yield line, row

    with faults_of(str(path)):
        file = read_rows(path, encoding)
        cases = _cases(with_files_hashed(file.rows))
    return Corpus(cases, files.paths, file.format, file.encoding)


def read_corpus(path: Path) -> list[Case]:
    """The cases in a file, with all their own fields."""
    return load_corpus(path).cases


def parse_corpus(lines: Iterable[tuple[int, str]], source: str) -> list[Case]:
    """Reads a run's own copy of its corpus, which needs no other file."""
    with faults_of(source):
        return _cases(json_lines(lines))


def _cases(rows: Rows) -> list[Case]:
    """Validates the rows, and refuses a repeated id."""
    cases: list[Case] = []
    line_of: dict[str, int] = {}
    for line, row in rows:
        try:
            case = Case.model_validate(row)
        except ValidationError as error:
            raise LineFault(line, describe(error)) from None
        if case.id in line_of:
            raise LineFault(line, f"the id {case.id!r} is already on line {line_of[case.id]}; rename one")
        if len(cases) == MOST_CASES:
            raise LineFault(line, f"a corpus holds at most {MOST_CASES:,} cases; split it")
        line_of[case.id] = line
        cases.append(case)
    if not cases:
        raise LineFault(None, f"there are no cases; {SHAPE}")
    return cases
