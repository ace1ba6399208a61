"""A corpus: JSON Lines of cases."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from campaign.support.errors import CampaignError
from campaign.support.files import numbered_lines, sha256_of_content
from campaign.support.validation import describe, json_lines_slip, json_object
from monitors.sizes import MIB

MOST_CASES = 100_000
LONGEST_TEXT = 100_000
_LARGEST_FILE_BYTES = 64 * MIB
_SHAPE = 'write one case a line, like {"id": "a", "text": "Hello."}'


def _tidy(value: Any) -> Any:
    value = str(value) if type(value) is int else value
    return value.strip() if isinstance(value, str) else value


def _tidy_label(value: Any) -> Any:
    """Labels that look alike are alike. A text keeps its own code points, as a server may speak them differently."""
    value = _tidy(value)
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


Label = Annotated[str | None, Field(max_length=200), BeforeValidator(lambda value: _tidy_label(value) or None)]


class Case(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    id: Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(_tidy_label)]
    text: Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT), BeforeValidator(_tidy)]
    category: Label = None
    language: Label = None

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if "request" in (self.model_extra or ()):  # or one hash would mean other requests once it is honoured
            raise ValueError("the key 'request' is reserved for a case's own request fields; rename it")
        return self

    def content(self) -> dict[str, Any]:
        """What is hashed and stored. Keys that we do not know count too: a later release may give them a meaning."""
        return {key: value for key, value in self if value is not None and key != "schema_version"}


def corpus_sha256(cases: Sequence[Case]) -> str:
    return sha256_of_content([case.content() for case in cases])


def read_corpus(path: Path) -> list[Case]:
    return parse_corpus(numbered_lines(path, limit_bytes=_LARGEST_FILE_BYTES), str(path))


def parse_corpus(lines: Iterable[tuple[int, str]], source: str) -> list[Case]:
    cases: list[Case] = []
    line_of: dict[str, int] = {}
    for number, line in lines:
        if not line.strip():
            continue
        place = f"{source}, line {number}"
        try:
            case = Case.model_validate(json_object(line))
        except ValidationError as error:
            raise CampaignError(f"{place}: {describe(error)}") from None
        except ValueError as error:
            raise CampaignError(f"{place}: {error}; {json_lines_slip(line) or _SHAPE}") from None
        if line_of.setdefault(case.id, number) != number:
            raise CampaignError(f"{place}: the id {case.id!r} is already on line {line_of[case.id]}; rename one")
        if len(cases) == MOST_CASES:
            raise CampaignError(f"{place}: a corpus holds at most {MOST_CASES:,} cases; split it")
        cases.append(case)
    if not cases:
        raise CampaignError(f"{source}: there are no cases; {_SHAPE}")
    return cases
