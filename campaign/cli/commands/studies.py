"""Try other settings and sizes: `remedy`, `fit`, `sweep` and `size`."""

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
    NoAudioOption,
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
from campaign.cli.process import importing, keeping_exit_status
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES

_MOST_CONFIRMATIONS = 100
_LONGEST_BUDGET_S = 7 * 24 * 3600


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
        from campaign.arms.overrides import typed_overrides
        from campaign.cli.printing.fit import show_proposal
        from campaign.custody.verified import read_verified
        from campaign.evidence.runs import find_run
        from campaign.studies.remedy import NoRemedy, propose_remedy
        from campaign.supervisor.attempts import warnings_ahead

    output = Output(as_json)
    stopped = read_verified(find_run(run, runs_dir), signers=signers, key=key, allow_withheld=True)
    try:
        proposal = propose_remedy(
            stopped, arm=arm, overrides=typed_overrides(overrides), output=file, runs_dir=runs_dir
        )
    except NoRemedy as error:
        output.warn(str(error))
        output.result({"status": "no_proposal", "parent_run": stopped.assessment["run_id"], "reason": str(error)})
        return EXIT_CODES["incomplete-resource"]
    for warning in warnings_ahead(runs_dir, {proposal.sha256: str(proposal.output)}):
        output.err.line(warning)
    if as_json:
        output.json(proposal.document())
    else:
        show_proposal(output.out, proposal, stopped.assessment["outcome_reason"])
    return 0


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
    `doubted` cases, and under `stopped_before` any earlier run in which its configuration was stopped.

    Exit status: 0; 3 if no value fits; else the status of the run that ended the search.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.cli.printing.fit import show_fit, show_how_to_rerun
        from campaign.execution.host_wait import SettleTimes
        from campaign.execution.local import LocalExecutor
        from campaign.studies.fit import Fitter, fit_document, write_fitted_arm
        from campaign.studies.remedy import require_new_arm_file

    output = Output(as_json)
    resolved = resolve_arm(arm, dict(variables), typed_overrides(overrides))
    if file:
        require_new_arm_file(file)
    executor = LocalExecutor(runs_dir, key, SettleTimes(settle_s, settle_limit_s))
    result = Fitter(resolved, runs_dir, key, output.err).fit(executor, confirm)
    fits = result.status == 0
    written = None
    if fits and file:
        try:
            write_fitted_arm(result, resolved, file, runs_dir)
            written = file
        except CampaignError as error:  # hours of runs still get their summary
            output.warn(f"{file} was not written: {error}")
    show_fit(output.text, result)
    if fits and result.change:
        show_how_to_rerun(
            output.text, result.change, arm=arm, overrides=overrides, variables=variables, written=written
        )
    if as_json:
        output.json(fit_document(result, written))
    return result.status


def _parse_scheduler(typed: str) -> str:
    if not typed.strip():
        raise BadParameter("it needs a scheduler's address, like tcp://10.0.0.5:8786")
    return typed.strip()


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
        Option(
            parser=_parse_scheduler,
            metavar="ADDRESS",
            help="Run the cells on a Dask scheduler's workers, like tls://10.0.0.5:8786.",
        ),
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
    no_audio: NoAudioOption = False,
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
        from campaign.arms.overrides import typed_overrides
        from campaign.cli.printing.sweep import show_final_report, show_how_to_resume
        from campaign.daemon.client import Daemon
        from campaign.execution.fleet.cluster import Tls
        from campaign.execution.host_wait import SettleTimes
        from campaign.studies.sweep.final_report import FinalReport, require_report_path, write_final_report
        from campaign.studies.sweep.journal import Journal, held_journal
        from campaign.studies.sweep.overview import Overview
        from campaign.studies.sweep.plan import interleaved, place_cells, plan
        from campaign.studies.sweep.run import RunOptions, SweepRun, cancel_sweep
        from campaign.studies.sweep.sweep_file import find_sweep, read_sweep

    require_at_most_one({"--daemon": daemon, "--cluster": cluster, "--cancel": cancel})
    require_at_most_one({"--cancel": cancel, "--dry-run": dry_run})
    if no_wait and not daemon:
        raise CampaignError("--no-wait goes with --daemon")
    if not cluster and (tls_ca_file or tls_cert or tls_key):
        raise CampaignError("the --tls options go with --cluster")
    if cluster and key:
        raise CampaignError("each host signs with its own key; set CAMPAIGN_SIGNING_KEY there, in place of --key")
    if report_file:
        require_report_path(report_file)
    output = Output(as_json)
    path = find_sweep(file)

    if cancel:
        with held_journal(runs_dir, path.stem) as journal:
            jobs = cancel_sweep(journal)
        output.result({"cancelled": jobs}, f"cancelled {len(jobs)} job(s)")
        return 0

    matrix = read_sweep(path)
    if daemon and not dry_run:
        Daemon().status()  # with no daemon, refuse before any download
    configurations = plan(matrix, dict(variables), typed_overrides(overrides), fetch=not (dry_run or cluster))
    cells = interleaved(configurations, matrix.repeats)
    if dry_run:
        journal = Journal(runs_dir, matrix.name)
        overview = Overview(matrix, place_cells(matrix, cells, journal.kinds()), journal)
        overview.show_plan(output.text)
        if as_json:
            output.json(overview.document())
        return 0

    options = RunOptions(
        key=key,
        settle=SettleTimes(settle_s, settle_limit_s),
        daemon=daemon,
        wait=not no_wait,
        cluster=cluster,
        tls=Tls(tls_ca_file, tls_cert, tls_key),
        signers=signers,
        variables=dict(variables),
        worker_wait_s=worker_wait_s,
    )
    with held_journal(runs_dir, matrix.name) as journal:
        run = SweepRun(matrix, cells, journal, output.err)
        run.run(options)
        overview = run.overview()
        overview.show_attempts(output.text)
        if run.is_interrupted or (no_wait and overview.unfinished):
            final = FinalReport()
            show_how_to_resume(output.text, is_queued=daemon)
            status = EXIT_CODES["interrupted"] if run.is_interrupted else 0
        else:
            final = write_final_report(overview, signers=signers, key=key, output=report_file, audio=not no_audio)
            show_final_report(output.text, final, overview)
            status = overview.exit_status() or int(bool(final.faults))
        if as_json:
            output.json(overview.document() | final.document())
    return status


def size(
    arm: ArmArgument,
    *,
    budget_s: Annotated[
        float,
        Option("--budget", parser=parse_seconds, metavar="SECONDS", help="The time for the whole search."),
    ] = 900.0,
    characters: Annotated[
        int, Option("--max-characters", min=100, max=100_000, metavar="N", help="The longest text to try.")
    ] = 12_800,
    listeners: Annotated[
        int, Option("--max-listeners", min=1, max=512, metavar="N", help="The most listeners to try.")
    ] = 32,
    no_transcribe: Annotated[
        bool, Option("--no-transcribe", help="Judge the words by their duration alone, even with a recogniser at hand.")
    ] = False,
    settle_s: SettleOption = 1.0,
    settle_limit_s: SettleLimitOption = 60.0,
    overrides: SetOption,
    variables: VarOption,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Find the longest text, the most listeners, and the memory for them.

    It launches the server several times, and leaves one signed run, named ARM-size. --json prints its assessment, with
    `capacity`.

    Exit status: 0 if it found them, even as "at least"; 1 if no text was correct; 2, 3 or 4 as for `run`, if a launch
    got no further than its cold request; 5 if it was interrupted, with what it had found by then.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.evidence.runs import load_assessment
        from campaign.evidence.sizing import SizeBounds
        from campaign.execution.host_wait import SettleTimes
        from campaign.execution.local import LocalExecutor
        from campaign.studies.size import Sizer
        from campaign.views.terminal.verdict import show_verdict

    if not 0 < budget_s <= _LONGEST_BUDGET_S:
        raise CampaignError(f"--budget should be above 0 and at most {_LONGEST_BUDGET_S:,} seconds")
    output = Output(as_json)
    resolved = resolve_arm(arm, dict(variables), typed_overrides(overrides))
    sizer = Sizer(resolved, SizeBounds(characters=characters, listeners=listeners), key, output.err)
    executor = LocalExecutor(runs_dir, key, SettleTimes(settle_s, settle_limit_s))
    result = sizer.size(executor, budget_s=budget_s, transcribe=not no_transcribe)
    with keeping_exit_status(result.status):
        if result.folder:
            folder = runs_dir / result.folder.name  # relative, if it was typed so
            assessment = load_assessment(folder)
            output.text.line()
            show_verdict(output.text, assessment, folder)
            if as_json:
                output.json(assessment)
        if result.ending:
            output.warn(f"the search ended early: {result.ending}")
    return result.status
