"""What the sections of an assessment are built from."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

Outcome = Literal["incomplete-resource", "interrupted", "incomplete-server", "incomplete-cases", "complete"]

_SINCE = "x-since-rules-version"


def later(description: str | None = None, *, since: int = 2) -> Any:
    """A field that assessments under rules before `since` lack, and that the schema therefore does not require."""
    return Field(None, description=description, json_schema_extra={_SINCE: since})


def _require_all_but_later(schema: dict[str, Any]) -> None:
    schema["required"] = [name for name, field in schema["properties"].items() if _SINCE not in field]


class Section(
    BaseModel, frozen=True, populate_by_name=True, json_schema_extra=_require_all_but_later, defer_build=True
):
    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class Spread(Section, frozen=True):
    n: int
    median: float | None
    max: float | None


class SpreadWithTail(Spread, frozen=True):
    p95: float | None


def nearest_rank(ordered: Sequence[float], percent: int) -> float | None:
    return ordered[math.ceil(percent * len(ordered) / 100) - 1] if ordered else None


def spread_of(rows: Iterable[object], figure: str) -> SpreadWithTail:
    ordered = sorted(value for row in rows if (value := getattr(row, figure)) is not None)
    median, p95, highest = (nearest_rank(ordered, percent) for percent in (50, 95, 100))
    return SpreadWithTail(n=len(ordered), median=median, p95=p95, max=highest)
