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
    url: Annotated[
        str | None,
        Option(
            "--from",
            metavar="URL",
            help="A server that is running. It is sent two short texts on each of the usual routes, until one works.",
        ),
    ] = None,
    api_key_env: Annotated[
        str | None, Option(metavar="NAME", help="With --from: the environment variable that holds a bearer key.")
    ] = None,
    as_json: JsonOption = False,
) -> int:
    """Write an arm of your own, from a template or from a running server.

    Exits 2, and writes nothing, if --from finds no route that gives speech.
    """
    with importing():
        from campaign.arms.starter import write_arm_for, write_new_arm
        from campaign.cli.printing.arms import show_new_arm

    output = Output(as_json)
    if url is not None and server:
        raise CampaignError("give either --server, for a template, or --from, for a server that is running")
    if url is None and api_key_env:
        raise CampaignError("--api-key-env goes with --from")
    if url is None:
        arm = write_new_arm(name, server)
    else:
        arm = write_arm_for(name, url, api_key_env, lambda words: output.err.field("Tried", words))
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
        from campaign.supervisor.forewarnings import find_running_server, forewarnings, require_neighbours
        from campaign.supervisor.host import HostSurvey

    output = Output(as_json)
    resolved = resolve_arm(arm, dict(variables), typed_overrides(overrides))
    resolved = resolved.prepared(trust_declared_hashes=True)
    warnings, found = list(config_warnings(resolved)), None
    try:
        found = find_running_server(resolved)
        warnings += forewarnings(resolved, found, HostSurvey(resolved.arm.gates.limits).cannot_fire())
        resolved.headers()
        require_neighbours(resolved)
    except CampaignError as error:  # often there only where the arm really runs
        output.warn(f"before you run it: {error}")
    for warning in warnings:
        output.warn(f"{resolved.path}: {warning}")
    frozen = resolved.frozen()
    if as_json:
        output.json(frozen.model_dump(mode="json"))
    else:
        show_frozen_arm(output.out, resolved, frozen, found and found.processes)
    return 0
