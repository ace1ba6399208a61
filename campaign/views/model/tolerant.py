"""The base of the views' typed models, which read JSON that may be old, hand-written or a stranger's."""

from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from campaign.views.text import or_unknown

_LARGEST = 2**62  # leaves out NaN, infinity, and whatever is too long to print or to draw

Number = (
    Annotated[int, Field(strict=True, gt=-_LARGEST, lt=_LARGEST)]
    | Annotated[float, Field(strict=True, gt=-_LARGEST, lt=_LARGEST)]
    | None
)
YesOrNo = StrictBool | None
Words = Annotated[str, BeforeValidator(or_unknown)]  # in a list, which one odd entry must not empty


class Tolerant(BaseModel, frozen=True):
    """A model that accepts any JSON: a field that is absent, null or of the wrong type takes its default.

    Its validator is built on import, or the progress display would build it while a request is being timed.
    """

    @model_validator(mode="wrap")
    @classmethod
    def _without_what_does_not_fit(cls, stored: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(stored, cls):
            return stored
        given = {key: value for key, value in stored.items() if value is not None} if isinstance(stored, dict) else {}
        try:
            return validate(given)
        except ValidationError as error:
            unfit = {fault["loc"][0] for fault in error.errors() if fault["loc"]}
            return validate({key: given[key] for key in given.keys() - unfit})
