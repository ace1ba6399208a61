"""The core of an assessment: the values that `verify` recomputes. Prose and statistics may change between releases."""

from collections.abc import Iterable
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from campaign.assessment.model import Assessment

ABSENT = "(absent)"  # so that a field that was left out never passes for a null


def under(section: str, *keys: str) -> tuple[str, ...]:
    """The dotted paths of these keys in one section."""
    return tuple(f"{section}.{key}" for key in keys)


def pick(assessment: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """The value at each dotted path. A path through a list gives a list."""
    values = {}
    for path in paths:
        require_plain_field(path)
        values[path] = _value_at(assessment, path.split("."))
    return values


def pick_each(sections: dict[str, Any], key: str) -> dict[str, Any]:
    """One field of each of some named sections."""
    return {name: _value_at(section, [key]) for name, section in sections.items()}


@cache
def require_plain_field(path: str) -> None:
    """Raises LookupError for a misspelt path, and for a whole section, to which a later release may add fields."""
    section: type[BaseModel] | None = Assessment
    for key in path.split("."):
        fields = {field.alias or name: field for name, field in section.model_fields.items()} if section else {}
        if key not in fields:
            raise LookupError(f"{path}: an assessment has no {key!r} there")
        section = _section_in(fields[key].annotation)
    if section:
        raise LookupError(f"{path} is a section; name its fields")


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _value_at(value: Any, keys: list[str]) -> Any:
    if not keys or value is None:
        return value
    if isinstance(value, list):
        return [_value_at(item, keys) for item in value]
    if isinstance(value, dict) and keys[0] in value:
        return _value_at(value[keys[0]], keys[1:])
    return ABSENT
