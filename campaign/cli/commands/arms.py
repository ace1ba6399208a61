"""Set up an arm: `arms`, `init` and `check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from campaign.cli.options import (
    RUNS_DIR,
    ArmArgument,
    JsonOption,
    KeyOption,
    RunsDirOption,
    SetOption,
    SignersOption,
    VarOption,
    complete_runs,
)
from campaign.cli.output import Output
from campaign.cli.process import importing
from campaign.support.errors import CampaignError

if TYPE_CHECKING:
    from campaign.arms.resolve import ResolvedArm


def arms(*, runs_dir: RunsDirOption = RUNS_DIR, as_json: JsonOption = False) -> int:
    """List the arms: which can run on this host, and which have qualified."""
    with importing():
        from campaign.arms.preflight import list_arms
        from campaign.cli.printing.arms import show_arms
        from campaign.supervisor.qualified import qualifications_of

    output = Output(as_json)
    listed = list_arms()
    found = qualifications_of(listed, runs_dir)
    if as_json:
        documents = {name: qualification._asdict() for name, qualification in found.items()}
        output.json([arm._asdict() | {"qualification": documents.get(arm.name)} for arm in listed])
    else:
        show_arms(output.out, listed, found)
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


def check(
    arm: ArmArgument,
    *,
    against: Annotated[
        str | None,
        Option(
            metavar="RUN",
            help="Say whether what is installed now is what this run measured. It may be a folder that `export` wrote.",
            autocompletion=complete_runs,
        ),
    ] = None,
    overrides: SetOption,
    variables: VarOption,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Validate an arm and show its frozen form, or compare it with a run.

    It launches nothing. --json prints the arm.json that a run would hold, or with --against what differs.

    Exit status with --against: 0 if the settings, files, packages and image are the run's; 1 if one differs or cannot
    be compared, or if the configuration is rejected, in that run or since.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.arms.warnings import config_warnings
        from campaign.cli.printing.frozen_arm import show_frozen_arm
        from campaign.cli.printing.matching import show_qualification
        from campaign.supervisor.forewarnings import find_running_server, forewarnings, require_neighbours
        from campaign.supervisor.host import HostSurvey
        from campaign.supervisor.qualified import qualification_of

    output = Output(as_json)
    resolved = resolve_arm(arm, dict(variables), typed_overrides(overrides))
    if against is not None:
        return _check_against(resolved, against, signers, key, runs_dir, output)
    resolved = resolved.prepared(trust_declared_hashes=True)
    warnings, found, qualification = list(config_warnings(resolved)), None, None
    try:
        qualification = qualification_of(resolved, runs_dir)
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
    if qualification:
        show_qualification(output.text, qualification)
    return 0


def _check_against(
    resolved: "ResolvedArm", run: str, signers: Path | None, key: Path | None, runs_dir: Path, output: Output
) -> int:
    with importing():
        from campaign.cli.printing.matching import show_run_check
        from campaign.custody.verified import signed_verdict
        from campaign.evidence.runs import find_run
        from campaign.supervisor.matching import check_against

    verdict, assessment = signed_verdict(find_run(run, runs_dir), signers=signers, key=key)
    checked = check_against(resolved, verdict, assessment, runs_dir)
    if output.as_json:
        output.json(checked._asdict())
    else:
        show_run_check(output.out, checked)
    return 0 if checked.matches and not checked.overturned else 1
