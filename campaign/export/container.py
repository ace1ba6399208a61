"""A `docker run` or `podman run` as a service: in the foreground, pinned to its image, and with the memory limit."""

import re
from dataclasses import replace

from campaign.evidence.fingerprint import ContainerImage
from campaign.export.service import ServicePlan
from campaign.supervisor.containers import container_launch
from campaign.support.privacy import with_names

_SWITCH = re.compile(r"-[ditPq]+|--(rm|detach|init|interactive|tty|privileged|read-only|replace|publish-all|quiet)")
_MEMORY_OPTION = re.compile(r"-m.*|--memory(-swap)?(=.*)?")


def as_a_container(plan: ServicePlan, image: ContainerImage | None, limit_bytes: int | None) -> ServicePlan:
    """The plan as it is, unless its command runs a container. A unit's limit would hold only the engine's client."""
    label = f"campaign.service={plan.name}"
    if not (launched := container_launch(plan.launch, label, attached=True)):
        return plan
    command = list(launched.launch.command or ())
    start = command.index(label) + 1
    end = _place_of(image, command, start) if image else None
    if image and end:
        command[end] = image.id
    if limit_bytes and not any(map(_MEMORY_OPTION.fullmatch, command[start:end])):
        command[start:start] = [f"--memory={limit_bytes}", f"--memory-swap={limit_bytes}"]
    launch = launched.launch._replace(command=command)
    pinned = image.id if image and end else None
    return replace(plan, launch=launch, is_container=True, pinned_image=pinned, may_detach=False)


def _place_of(image: ContainerImage, command: list[str], start: int) -> int | None:
    """The first word that names the image and is no option's value. Podman adds a registry and a tag to the name."""
    name = f"/{with_names(image.name)}"
    for place, (before, word) in enumerate(zip(command[start - 1 :], command[start:], strict=False), start):
        is_a_value = before.startswith("-") and "=" not in before and not re.match(r"-\w\W", before)
        if name.endswith((f"/{word}", f"/{word}:latest")) and (not is_a_value or _SWITCH.fullmatch(before)):
            return place
    return None
