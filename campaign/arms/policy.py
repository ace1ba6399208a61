"""`[promotion]`: what a run must show to be promotable. It is frozen with the arm, so it cannot follow the result."""

from pydantic import Field, StrictInt

from campaign.arms.fields import Table, Text


class Policy(Table):
    name: Text | None = Field(None, min_length=1, max_length=200)
    min_cases: StrictInt = Field(60, ge=1)
    max_error_percent: float = Field(15.0, ge=0, allow_inf_nan=False)
    control: Text | None = Field(None, min_length=1, description="The arm that listeners must find worse.")
