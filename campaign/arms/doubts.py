"""What is valid in an arm, and probably not what its author meant."""

import re
from collections.abc import Iterator

from campaign.arms.model import Arm
from campaign.arms.placeholders import placeholders
from campaign.support.validation import did_you_mean


def doubts(arm: Arm) -> Iterator[str]:
    known = ["port", "python", "arm_dir", *(f"assets.{n}" for n in arm.assets), *(f"vars.{n}" for n in arm.vars)]
    for name in sorted(set(re.findall(r"(?<!\$)\{([\w.-]+)\}", repr((arm.server, arm.request.body)))) - set(known)):
        if guess := did_you_mean(name, known, cutoff=0.75):
            yield f"{{{name}}} is no placeholder, and is passed on as it is; {guess}"
    for name in sorted({name for place, name in placeholders(arm) if place[1] == "body" and name.startswith("vars.")}):
        yield f"request.body uses {{{name}}}, whose value is sent as text and is not part of the arm's hash"
    field = arm.remedy.field.partition(".")[0] if arm.remedy else None
    if field and field not in arm.request.body and (guess := did_you_mean(field, arm.request.body, cutoff=0.8)):
        yield f"remedy.field: the body has no {field!r}; {guess}"
