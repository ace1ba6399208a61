"""Where later evidence lies in a run: `steps/0001/` and so on, each with the signed pair that it superseded.

A step's folder arrives by one rename, and brings the new pair along as `next-*`. The two files then move to the top.
Until they have, readers take them from the step, so no moment in between shows a run that does not verify.
"""

import re
from collections.abc import Iterable

from campaign.evidence.records import ASSESSMENT, SIGNATURE, STEPS

PAIR = (SIGNATURE, ASSESSMENT)

_STEP = re.compile(rf"({STEPS}/\d{{4}})/")


def steps_among(names: Iterable[str]) -> list[str]:
    """Oldest first."""
    return sorted({found[1] for name in names if (found := _STEP.match(name))})


def step_numbered(number: int) -> str:
    return f"{STEPS}/{number:04d}"


def previous(step: str, name: str) -> str:
    return f"{step}/previous-{name}"


def arriving(step: str, name: str) -> str:
    return f"{step}/next-{name}"
