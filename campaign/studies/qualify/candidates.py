"""From the arms that a user names to candidates, each under a name of its own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from campaign.arms.resolve import ResolvedArm, resolve_arm
from campaign.support.errors import CampaignError


def resolve_arms(
    references: Sequence[str], variables: Mapping[str, str], overrides: Mapping[str, Any]
) -> list[ResolvedArm]:
    """Reads the arms. One that is named twice counts once, and each variable goes to those that have it."""
    resolved = (resolve_arm(reference, {}, overrides) for reference in references)
    if not (arms := list({os.path.abspath(arm.path): arm for arm in resolved}.values())):
        raise CampaignError("there is no arm to qualify; name at least one")
    if unknown := [name for name in variables if all(name not in arm.variables for arm in arms)]:
        raise CampaignError(f"no arm has a variable {unknown[0]!r}; declare it under [vars]")
    return [
        replace(arm, label=name, variables={key: variables.get(key, value) for key, value in arm.variables.items()})
        for arm, name in zip(arms, _names(arms), strict=True)
    ]


def _names(arms: list[ResolvedArm]) -> list[str]:
    """Files of one name take their folder's too, as in `old-arm` and `new-arm`."""
    stems = [arm.name for arm in arms]
    names = [arm.name if stems.count(arm.name) == 1 else f"{arm.path.resolve().parent.name}-{arm.name}" for arm in arms]
    if shared := [name for name in names if names.count(name) > 1]:
        raise CampaignError(f"two arms would both be called {shared[0]!r}; rename one of the files")
    return names
