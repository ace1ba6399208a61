"""Decide: `qualify`."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from campaign.cli.options import (
    RUNS_DIR,
    ArmArguments,
    JsonOption,
    KeyOption,
    NoAudioOption,
    PageAddress,
    RunsDirOption,
    SetOption,
    SettleLimitOption,
    SettleOption,
    SignersOption,
    VarOption,
    parse_margin,
    parse_path,
)
from campaign.cli.output import Output
from campaign.cli.process import importing, keeping_exit_status
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES

if TYPE_CHECKING:
    from campaign.comparison.qualification import Qualification
    from campaign.studies.qualify.options import QualifyOptions
    from campaign.studies.qualify.run import Qualifier


def qualify(
    arms: ArmArguments,
    *,
    report: Annotated[
        Path | None,
        Option(
            "--output",
            parser=parse_path,
            metavar="FILE",
            help="The report. Default: ARM+ARM.qualification.html in the runs folder.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="RUN",
            help="A run's folder, id or zip that each arm must be no worse than. Says what changed, and what that did.",
        ),
    ] = None,
    margin: Annotated[
        float | None,
        Option(
            parser=parse_margin,
            metavar="MARGIN",
            help="How much worse than the baseline a figure may be, like 25%. Default: 10%.",
        ),
    ] = None,
    junit: Annotated[
        Path | None,
        Option(parser=parse_path, metavar="FILE", help="Also write the cases, trials and limits as JUnit XML."),
    ] = None,
    no_audio: NoAudioOption = False,
    again: Annotated[
        bool, Option("--again", help="Run every arm anew, even one that was rejected, which the result then states.")
    ] = False,
    daemon: Annotated[
        bool,
        Option("--daemon", help="Have the daemon make and check the runs, and follow it. They go on if you leave."),
    ] = False,
    no_wait: Annotated[
        bool,
        Option("--no-wait", help="With --daemon, return once they are queued. The same command decides afterwards."),
    ] = False,
    settle_s: SettleOption = 1.0,
    settle_limit_s: SettleLimitOption = 60.0,
    overrides: SetOption,
    variables: VarOption,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Run arms, check their speech, and say which to use.

    It keeps any run that still matches what is installed, so the same command carries on after a stop, and decides
    after listening. --set applies to every arm, and --var to those that have the variable. --json prints
    campaign.qualification/v1: `recommendation`, and `arms`, each with its `run` and `status`.

    Exit status: 0 if it recommends a promotable arm; 1 if none can be, or is as good as the baseline; 6 if the answer
    waits for a listener, a quiet host or, with --no-wait, the daemon; 2 if no arm could run, or the speech could not be
    checked; 5 if interrupted.
    """
    if no_wait and not daemon:
        raise CampaignError("--no-wait goes with --daemon")
    if baseline is None and (margin is not None or signers):
        raise CampaignError("--margin and --signers go with --baseline")
    output, command, qualifier = Output(as_json), "the same command" + ", without --again," * again, None
    try:
        with importing():
            from campaign.arms.overrides import typed_overrides
            from campaign.execution.host_wait import SettleTimes
            from campaign.studies.qualify.candidates import resolve_arms
            from campaign.studies.qualify.console import console_on
            from campaign.studies.qualify.options import QualifyOptions
            from campaign.studies.qualify.run import Qualifier, not_begun
            from campaign.views.junit import clear_place_for_junit
            from campaign.views.terminal.qualification import show_qualification

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if junit:
            clear_place_for_junit(junit, report)
        resolved = resolve_arms(arms, dict(variables), typed_overrides(overrides))
        settle = SettleTimes(settle_s, settle_limit_s)
        options = QualifyOptions(runs_dir, key, report, again=again, daemon=daemon, wait=not no_wait, settle=settle)
        margin = options.margin if margin is None else margin
        options = replace(options, baseline=baseline, margin=margin, signers=signers, junit=junit, audio=not no_audio)
        with console_on(output.err) as console:
            qualifier = Qualifier(resolved, options, console)
            result = qualifier.qualify()
    except KeyboardInterrupt:
        output.warn(f"interrupted; {command} carries on from here")
        if as_json:
            output.json((qualifier.interrupted() if qualifier else not_begun(arms)).document())
        return EXIT_CODES["interrupted"]

    if not as_json and _is_attended():
        result = _offer_listening(qualifier, result, output, options)
    with keeping_exit_status(result.exit_status):
        if result.exit_status == EXIT_CODES["interrupted"]:
            output.warn(f"interrupted; {command} carries on from here")
        else:
            show_qualification(output.text, result, command=command)
        if as_json:
            output.json(result.document())
    return result.exit_status


def _is_attended() -> bool:
    """Whether a person is at the terminal. Some CI services give a job one."""
    return sys.stdin.isatty() and sys.stdout.isatty() and not os.environ.get("CI")


def _offer_listening(
    qualifier: "Qualifier", result: "Qualification", output: Output, options: "QualifyOptions"
) -> "Qualification":
    """Serves the page for each arm that the answer waits on, and decides again, until the listener leaves."""
    with importing():
        from campaign.cli.printing.listening import show_address, show_what_waits
        from campaign.listening.session import SessionOptions, open_session
        from campaign.listening.web import serve
        from campaign.views.terminal.qualification import show_answer

    offered: set[Path] = set()
    while folder := next((each for each in result.awaiting_a_listener if each not in offered), None):
        offered.add(folder)
        show_answer(output.out, result.recommendation)
        try:
            with open_session(folder, SessionOptions(options.runs_dir, key=options.key)) as session:
                show_what_waits(output.out, session)
                if not session.is_done:
                    with suppress(KeyboardInterrupt):
                        serve(session, PageAddress("127.0.0.1", 0), partial(show_address, output.out, session))
        except CampaignError as error:
            output.warn(str(error))
            break
        output.out.line()
        result = qualifier.conclude()
        if not session.is_done:
            break
    return result
