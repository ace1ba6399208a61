"""`[promotion]`: what a run must show to be promotable. It is frozen with the arm, so it cannot follow the result."""

import unicodedata
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, field_serializer, model_validator

from campaign.arms.fields import Table, Text, schema_of

MOST_LISTENERS = 50

_DEFAULT, _UNNAMED = "default", "custom"


def _percent_or_off(typed: Any) -> float | None:
    if typed is False or str(typed).strip().lower() == "off":
        return None
    with suppress(ValueError):
        if 0 <= (percent := float(str(typed).strip().removesuffix("%"))) <= 100:
            return percent
    raise ValueError('should be a percentage from 0 to 100, like 15, or "off"')


def _trimmed(typed: Any) -> Any:
    return typed.strip() if isinstance(typed, str) else typed


def _arm_name(reference: str) -> str:
    """The name of an arm that is given by name or by file. Runs are found by that name."""
    return PurePath(reference).stem if reference.lower().endswith(".toml") else reference


GateName = Literal["max_swap_growth", "min_free_percent", "max_server_memory", "max_gpu_memory"]
Label = Annotated[Text, Field(min_length=1, max_length=200), BeforeValidator(_trimmed)]
ErrorLimit = Annotated[float | None, BeforeValidator(_percent_or_off), schema_of("string", "number", or_false=True)]


class Policy(Table):
    name: Label | None = Field(
        None,
        description=(
            "Stated beside the status. Without one it is `default`, or `custom` if it changes more than "
            "`control`; such a policy cannot be named `default`."
        ),
    )
    min_cases: StrictInt = Field(60, ge=1, description="The fewest cases that the corpus may have.")
    max_error_percent: ErrorLimit = Field(
        15.0,
        description='The highest normalised error rate, with every case transcribed. `"off"` needs no transcripts.',
    )
    require_cleared_flags: bool = Field(
        True, description="Every flag must be cleared by a listener, and reviewed by each who was named."
    )
    required_gates: Annotated[list[GateName], AfterValidator(lambda names: sorted(set(names)))] = Field(
        [], description="Gates that must have applied: one that was off, or could not fire, blocks promotion."
    )
    control: Annotated[Label, AfterValidator(_arm_name)] | None = Field(
        None, description="The arm to beat in a blind test. A `.toml` file stands for its stem."
    )
    min_listeners: StrictInt = Field(
        1, ge=1, le=MOST_LISTENERS, description="Votes needed on each case of that test, up to 50."
    )

    @field_serializer("max_error_percent")
    def _as_typed(self, limit: float | None) -> float | str:
        return "off" if limit is None else limit

    @model_validator(mode="after")
    def _means_what_it_says(self) -> Self:
        if self.changes and _letters(self.name or "") == _DEFAULT:
            raise ValueError(f"this policy changes {', '.join(self.changes)}, so give it another name than {_DEFAULT}")
        if self.min_listeners > 1 and not self.control:
            raise ValueError("min_listeners is for the blind test; name a control too")
        return self

    def beyond_defaults(self) -> dict[str, Any]:
        """The keys that differ from their defaults. pydantic would keep a default that has a serializer."""
        changed = {key for key, field in Policy.model_fields.items() if getattr(self, key) != field.default}
        return self.model_dump(mode="json", include=changed)

    @property
    def changes(self) -> dict[str, Any]:
        """How it differs from the default policy, which itself provides for a name and a control."""
        return {key: value for key, value in self.beyond_defaults().items() if key not in ("name", "control")}

    @property
    def title(self) -> str:
        return self.name or (_UNNAMED if self.changes else _DEFAULT)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
