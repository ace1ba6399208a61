"""Try other settings: `remedy`, `fit` and `sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from campaign.cli.options import (
    RUNS_DIR,
    SETTLE_LIMIT_S,
    SETTLE_S,
    ArmArgument,
    JsonOption,
    KeyOption,
    RunArgument,
    RunsDirOption,
    SetOption,
    SettleLimitOption,
    SettleOption,
    SignersOption,
    VarOption,
    complete_arms,
    parse_path,
    parse_seconds,
    require_at_most_one,
)
from campaign.cli.output import Output
from campaign.cli.process import importing

_MOST_CONFIRMATIONS = 100


def remedy(
    run: RunArgument,
    *,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            parser=parse_path,
            metavar="FILE",
            help="The new arm. Default: beside the old one, like mine-length_scale-1.4.toml; for a shipped arm, in "
            "the current folder.",
        ),
    ] = None,
    arm: Annotated[
        str | None,
        Option(
            metavar="ARM",
            autocompletion=complete_arms,
            help="The arm that ran, if it has moved or ran on another machine. Give its --set too.",
        ),
    ] = None,
    overrides: SetOption,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Write the arm to try after a resource stop.

    It runs nothing. --json prints `status`, `parent_run`, `key`, `before`, `after`, `source`, `output` and the new
    hash.

    Exit status: 0, or 3 with no value to propose.
    """
    with importing():
        from campaign.cli.fitting import propose_remedy
        from campaign.custody.verified import read_verified
        from campaign.evidence.runs import find_run

    stopped = read_verified(find_run(run, runs_dir), signers=signers, key=key, allow_withheld=True)
    return propose_remedy(stopped, arm, overrides, file, runs_dir, Output(as_json))


def _parse_confirmations(typed: str | int) -> int:
    if not (str(typed).isdecimal() and int(typed) <= _MOST_CONFIRMATIONS):
        raise BadParameter(f"{typed!r} should be a whole number up to {_MOST_CONFIRMATIONS}")
    return int(typed)


def fit(
    arm: ArmArgument,
    *,
    confirm: Annotated[
        int,
        Option(
            parser=_parse_confirmations,
            metavar="N",
            help=f"Repeat the run that fitted N more times, up to {_MOST_CONFIRMATIONS}. "
            "If one stops, go on to the next value.",
        ),
    ] = 0,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            parser=parse_path,
            metavar="FILE",
            help="Write the arm that fitted to this new file, if a value was changed.",
        ),
    ] = None,
    settle_s: SettleOption = SETTLE_S,
    settle_limit_s: SettleLimitOption = SETTLE_LIMIT_S,
    overrides: SetOption,
    variables: VarOption,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Run an arm with each of its remedy's values, until one fits.

    --json prints campaign.fit/v1: `fits`, `value`, `summary`, `headroom`, and `attempts`, each with its `cut_short` and
    `doubted` cases.

    Exit status: 0; 3 if no value fits; else the status of the run that ended the search.
    """
    with importing():
        from campaign.cli.fitting import FitArguments, fit_arm

    arguments = FitArguments(arm, overrides, variables, confirm, file, settle_s, settle_limit_s, key, runs_dir)
    return fit_arm(arguments, Output(as_json))


def sweep(
    file: Annotated[str, Argument(metavar="FILE", help="A sweep's .toml, or a shipped name like piper-voices.")],
    *,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="List the cells in order, with their hashes and attempts so far. "
            "Downloads only assets that declare no sha256.",
        ),
    ] = False,
    daemon: Annotated[
        bool,
        Option(
            "--daemon",
            help="Queue the cells with the daemon, and follow them. They go on if you leave. "
            "The daemon's own --settle applies.",
        ),
    ] = False,
    no_wait: Annotated[
        bool,
        Option(
            "--no-wait",
            help="With --daemon, return once the cells are queued. "
            "The same command writes the report when they have ended.",
        ),
    ] = False,
    cancel: Annotated[bool, Option("--cancel", help="Take this sweep's cells out of the daemon's queue.")] = False,
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run the cells on a Dask scheduler's workers, like tls://10.0.0.5:8786."),
    ] = None,
    worker_wait_s: Annotated[
        float, Option("--worker-wait", parser=parse_seconds, metavar="SECONDS", help="How long to wait for a worker.")
    ] = 60.0,
    tls_ca_file: Annotated[
        Path | None, Option(parser=parse_path, metavar="FILE", help="The cluster's certificate authority.")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(parser=parse_path, metavar="FILE", help="This client's certificate.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(parser=parse_path, metavar="FILE", help="That certificate's private key.")
    ] = None,
    report_file: Annotated[
        Path | None,
        Option(
            "--output",
            parser=parse_path,
            metavar="FILE",
            help="The report. Default: NAME.sweep.html in the runs folder.",
        ),
    ] = None,
    settle_s: SettleOption = SETTLE_S,
    settle_limit_s: SettleLimitOption = SETTLE_LIMIT_S,
    overrides: SetOption,
    variables: VarOption,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Run an arm over a matrix of settings, and compare the results.

    --set, --unset and --var apply to every cell, over the sweep's [set]; `--set corpus=short.txt` makes a quick trial.
    --json prints campaign.sweep/v1: `finished`, `cells` with their `attempts`, `superseded`, `comparison`, `report` and
    `faults`.

    Exit status: 0 once every cell has a verdict, whichever it is; 1 if a run does not verify, or the report could not
    be written; 2 if a cell could not be launched, though the others still run; 5 if the sweep or a cell was
    interrupted.
    """
    with importing():
        from campaign.cli.sweeping import SweepArguments, sweep

    require_at_most_one({"--daemon": daemon, "--cluster": cluster, "--cancel": cancel})
    arguments = SweepArguments(
        file=file,
        dry_run=dry_run,
        daemon=daemon,
        no_wait=no_wait,
        cancel=cancel,
        cluster=cluster,
        worker_wait=worker_wait_s,
        tls_ca_file=tls_ca_file,
        tls_cert=tls_cert,
        tls_key=tls_key,
        output=report_file,
        settle=settle_s,
        settle_limit=settle_limit_s,
        set=overrides,
        var=variables,
        signers=signers,
        key=key,
        runs_dir=runs_dir,
        json=as_json,
    )
    output = Output(as_json)
    return sweep(arguments, output.out, output.err)
