"""Run an arm: `run`, `watch` and `recover`."""

import re
import signal
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from campaign.cli.options import (
    RUNS_DIR,
    ArmArgument,
    JsonOption,
    KeyOption,
    RunsDirOption,
    SetOption,
    VarOption,
    complete_runs,
)
from campaign.cli.output import Output
from campaign.cli.process import importing, keeping_exit_status
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES


def run(
    arm: ArmArgument,
    *,
    overrides: SetOption,
    variables: VarOption,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Run an arm under the guard, and sign its assessment.

    --json prints the assessment.

    Exit status: 0 complete, 1 some cases failed, 2 no run was made, 3 a gate was breached, 4 the server failed,
    5 interrupted.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.evidence.runs import load_assessment
        from campaign.supervisor.run import run_arm
        from campaign.views.terminal.progress import ProgressDisplay
        from campaign.views.terminal.verdict import show_verdict

    output = Output(as_json)
    with closing(ProgressDisplay(output.err)) as progress:
        sealed = run_arm(
            resolve_arm(arm, dict(variables), typed_overrides(overrides)),
            runs_dir=runs_dir,
            key=key,
            tell=output.err.line,
            on_start=lambda folder: progress.start(runs_dir / folder.name),
        )
    folder = runs_dir / sealed.name  # relative, if it was typed so
    assessment = load_assessment(folder)
    status = EXIT_CODES[assessment["outcome"]]
    with keeping_exit_status(status):
        show_verdict(output.text, assessment, folder)
        if as_json:
            output.json(assessment)
    return status


def watch(
    run: Annotated[
        str | None,
        Argument(
            metavar="[RUN]",
            help="A run's folder or id, an arm's name, or a job like job-12. "
            "Default: the one that is running, else the latest.",
            autocompletion=complete_runs,
        ),
    ] = None,
    *,
    jsonl: Annotated[
        bool, Option("--jsonl", help="Stream the rows of resource-trace.jsonl, from the first, until the run ends.")
    ] = False,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Follow a run live, or replay a finished one.

    It never writes, signs or signals, so no way of leaving it can touch the run. --json prints the assessment once the
    run ends, and the view goes to stderr.

    Exit status: 0 if the run ended, whatever its verdict, or you left; 2 if there is no run to watch, or it was cut off
    or deleted, or its trace was cut short; 5 if, with --json, you left before there was an assessment.
    """
    with importing():
        from campaign.cli.printing.assessment import show_assessment
        from campaign.views.terminal import watch as view

    if as_json and jsonl:
        raise CampaignError("--json prints the assessment and --jsonl the trace; choose one")
    output = Output(as_json)
    folder = view.choose_run(_run_of_a_job(run, runs_dir, output) or run, runs_dir)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(number, signal.default_int_handler)
    try:
        damaged_rows = view.stream_rows(folder, output.out) if jsonl else view.follow_run(folder, output.text)
    except (view.WatcherLeft, KeyboardInterrupt):
        if view.is_running(folder):
            output.err.line(f"The run goes on. To come back: campaign watch {folder}")
        return EXIT_CODES["interrupted"] if as_json else 0
    if damaged_rows:
        output.warn(f"left out {damaged_rows} damaged {'row' if damaged_rows == 1 else 'rows'} of {folder}")
    view.require_sealed(folder)
    if not jsonl:
        show_assessment(output, folder)
    return 0


def _run_of_a_job(reference: str | None, runs_dir: Path, output: Output) -> str | None:
    """The folder to watch, if it is the daemon that knows: for a job's id, or for no name while nothing runs here."""
    with importing():
        from campaign.daemon.paths import has_had_a_daemon
        from campaign.evidence.runs import runs_in
        from campaign.views.terminal.watch import is_running

    if reference:
        asks_the_daemon = bool(re.fullmatch(r"job-[0-9]+", reference))
    else:
        asks_the_daemon = has_had_a_daemon() and not any(is_running(run.folder) for run in runs_in(runs_dir))
    if not asks_the_daemon:
        return None
    with importing():
        from campaign.daemon.follow_job import wait_for_start

    return wait_for_start(reference, output.err.line)


def recover(*, runs_dir: RunsDirOption = RUNS_DIR, as_json: JsonOption = False) -> int:
    """Clean up after runs that were cut off, and seal them.

    Exit status: 0, or 1 if one could not be sealed.
    """
    with importing():
        from campaign.supervisor.recovery import recover_all

    recoveries = list(recover_all(runs_dir, insist=True))
    messages = [recovery.message for recovery in recoveries] or ["there is nothing to recover"]
    Output(as_json).result([recovery._asdict() for recovery in recoveries], *messages)
    return int(any(recovery.status == "failed" for recovery in recoveries))
