"""What to try after a resource stop. Only ever a proposal."""

import json
from typing import Any

from campaign.arms.frozen import FrozenArm
from campaign.assessment.model import BreachRecord, RemedyObservation

_BEFORE_REQUESTS = ("baseline", "startup", "setup")
TOO_EARLY = "the breach came before the first request, so no request field can help; try a smaller model"
_NOT_THE_SERVERS = "other programs took the memory, so no change to the arm can help; free it, and run the arm again"
_REQUIRES = (
    "Freeze the changed arm, then repeat the whole campaign with every case and gate. "
    "A lower setting can cut speech short, and nothing shows that this one caused the stop."
)


def why_no_field_can_help(caused_by: str | None, phase: str | None) -> str | None:
    """For a stop that no change to the request can mend, the reason."""
    if caused_by == "others":
        return _NOT_THE_SERVERS
    return TOO_EARLY if phase in _BEFORE_REQUESTS else None


def propose_remedy(arm: FrozenArm, breach: BreachRecord | None) -> RemedyObservation | None:
    """The next value of the arm's `[remedy]`, or why there is none. None without a breach or a `[remedy]`."""
    if breach is None or arm.remedy is None:
        return None
    if reason := why_no_field_can_help(breach.caused_by, breach.phase):
        return RemedyObservation(status="no_proposal", reason=reason, supported_existing_http_field=None)
    field = arm.remedy.field
    current = look_up(arm.parsed().request.body, field)
    later = values_after(current, arm.remedy.values)
    return RemedyObservation(
        status="proposal_only_not_run_or_proven" if later else "no_proposal",
        reason=(
            f"set {field} to {json.dumps(later[0])}, the next value of [remedy]"
            if later
            else f"[remedy] has no value of {field} that comes after {json.dumps(current)}"
        ),
        supported_existing_http_field=field,
        current_explicit_value=current,
        possible_lower_explicit_value=later[0] if later else None,
        requires=_REQUIRES if later else None,
    )


def look_up(body: dict[str, Any], field: str) -> Any:
    """The value of a dotted field in a request's body; None if it is not set."""
    if field in body:
        return body[field]
    table, _, rest = field.partition(".")
    return look_up(body[table], rest) if isinstance(body.get(table), dict) else None


def values_after(current: Any, values: list[Any]) -> list[Any]:
    """The values of a `[remedy]` that are still to be tried after `current`, in order."""
    if current in values:
        return [value for value in values[values.index(current) :] if value != current]
    if all(type(value) in (int, float) for value in (current, *values)):
        return [value for value in values if value < current]
    is_comparable = current is None or (type(current) is type(values[0]) and "{vars." not in str(current))
    return values if is_comparable else []
