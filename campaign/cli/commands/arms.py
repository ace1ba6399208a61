"""Set up an arm: `arms`, `init` and `check`."""

from typing import Annotated

from typer import Argument, Option

from campaign.cli.options import (
    ArmArgument,
    JsonOption,
    SetOption,
    VarOption,
)
from campaign.cli.output import Output
from campaign.cli.process import importing
from campaign.support.errors import CampaignError


def arms(*, as_json: JsonOption = False) -> int:
    """List the arms, and say which can run on this host."""
    with importing():
        from campaign.arms.preflight import list_arms
        from campaign.cli.printing.arms import show_arms

    output = Output(as_json)
    listed = list_arms()
    if as_json:
        output.json([arm._asdict() for arm in listed])
    else:
        show_arms(output.out, listed)
    return 0


def init(
    name: Annotated[
        str,
        Argument(
            metavar="NAME", help="Goes to configs/arms/NAME.toml, where `run NAME` finds it. Or a path to a .toml."
        ),
    ],
    *,
    server: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="openai (the default: any command), running (a URL), piper, wyoming-piper, espeak-ng, say, "
            "speaches, kokoro, kokoro-onnx, mlx-audio, vllm-omni or faster-cosyvoice.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> int:
    """Write a commented arm of your own, from a template."""
    with importing():
        from campaign.arms.starter import write_new_arm
        from campaign.cli.printing.arms import show_new_arm

    output = Output(as_json)
    arm = write_new_arm(name, server)
    if as_json:
        files = [str(file) for file in arm.files]
        output.json({"path": str(arm.path), "server": arm.server, "files": files, "to_edit": arm.to_edit})
    else:
        show_new_arm(output.out, arm, name, server_was_chosen=bool(server))
    return 0


def check(arm: ArmArgument, *, overrides: SetOption, variables: VarOption, as_json: JsonOption = False) -> int:
    """Validate an arm and show its frozen form.

    It launches nothing. --json prints the arm.json that a run would hold.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.arms.warnings import config_warnings
        from campaign.cli.printing.frozen_arm import show_frozen_arm

    output = Output(as_json)
    resolved = resolve_arm(arm, dict(variables), typed_overrides(overrides))
    resolved = resolved.prepared(trust_declared_hashes=True)
    try:
        resolved.headers()
    except CampaignError as error:  # often set only where the arm really runs
        output.warn(f"before you run it: {error}")
    for warning in config_warnings(resolved):
        output.warn(f"{resolved.path}: {warning}")
    frozen = resolved.frozen()
    if as_json:
        output.json(frozen.model_dump(mode="json"))
    else:
        show_frozen_arm(output.out, resolved, frozen)
    return 0
