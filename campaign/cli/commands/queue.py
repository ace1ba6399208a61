"""Queue runs: `daemon`, `submit`, `status`, `cancel`, `pause` and `resume`."""

import sys
from typing import Annotated, Literal

from typer import Argument, Option

from campaign.cli.options import (
    RUNS_DIR,
    SETTLE_LIMIT_S,
    SETTLE_S,
    ArmArguments,
    JsonOption,
    KeyOption,
    PageAddress,
    RunsDirOption,
    SetOption,
    SettleLimitOption,
    SettleOption,
    VarOption,
    parse_address,
    require_at_most_one,
)
from campaign.cli.output import Output
from campaign.cli.parsing import Syntax, parsed_with
from campaign.cli.process import importing
from campaign.support.errors import CampaignError
from campaign.support.outcomes import EXIT_CODES

_SERVICE_MANAGER = "launchd" if sys.platform == "darwin" else "systemd"


@parsed_with(Syntax(optional_values={"--http": "8765", "--print-unit": _SERVICE_MANAGER}))
def daemon(
    *,
    detach: Annotated[
        bool, Option("--detach", help="Go on after this terminal closes, and log to daemon.log in $CAMPAIGN_HOME.")
    ] = False,
    stop: Annotated[
        bool, Option("--stop", help="Stop the daemon. A running job goes on, and the queue is kept.")
    ] = False,
    print_unit: Annotated[
        Literal["systemd", "launchd"] | None,
        Option(
            metavar="[MANAGER]",
            help="Print a service definition with the other options, for systemd or launchd. "
            "Given alone: for this host's.",
        ),
    ] = None,
    http: Annotated[
        PageAddress | None,
        Option(
            parser=parse_address, metavar="[[HOST:]PORT]", help="Serve the web page. Given alone: on 127.0.0.1:8765."
        ),
    ] = None,
    settle_s: SettleOption = SETTLE_S,
    settle_limit_s: SettleLimitOption = SETTLE_LIMIT_S,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Keep a queue of runs, and serve its web page.

    It runs in the foreground, and a second daemon refuses to start. With no daemon, the other commands of the queue
    exit 2 and say how to start one.
    """
    with importing():
        from campaign.cli.printing.daemon import show_started, show_stopped
        from campaign.daemon.control import service_definition, start_detached, stop_daemon
        from campaign.daemon.models import DaemonOptions

    require_at_most_one({"--detach": detach, "--stop": stop, "--print-unit": print_unit})
    output = Output(as_json)
    options = DaemonOptions(runs_dir, key, http, settle_s, settle_limit_s)
    if stop:
        show_stopped(output, stop_daemon())
    elif print_unit:
        unit = service_definition(options, print_unit, output.warn)
        if as_json:
            output.json({"unit": unit})
        else:
            output.out.write(unit)
    elif detach:
        show_started(output, start_detached(options), is_detached=True)
    else:
        with importing():
            from campaign.daemon.serve import serve

        serve(options, lambda status: show_started(output, status, is_detached=False))
    return 0


def submit(
    arms: ArmArguments,
    *,
    at: Annotated[
        str | None, Option(metavar="TIME", help='Run once, at a time like 22:30, "2031-03-14 22:30" or +2h.')
    ] = None,
    every: Annotated[
        str | None,
        Option(metavar="SPAN", help="Run after each span, like 30m, 6h or 1d. With --at, the first run is then."),
    ] = None,
    cron: Annotated[
        str | None, Option(metavar="LINE", help='Run as cron would, by five fields like "0 3 * * 1".')
    ] = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="For --at and --cron. Default: this host's.")] = None,
    wait: Annotated[
        bool, Option("--wait", help="Follow the runs, and exit as `run` would. Ctrl-C ends only the wait.")
    ] = False,
    overrides: SetOption,
    variables: VarOption,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Freeze arms and queue them, now or on a schedule.

    It queues all of them or none. With --wait, --json prints the assessment, or a list for several.

    Exit status: 0. With --wait, that of `run`; for several runs, the first of 2, 3, 5, 4 and 1 that any has.
    """
    with importing():
        from campaign.arms.overrides import typed_overrides
        from campaign.arms.resolve import resolve_arm
        from campaign.cli.printing.submit import follow_submitted, show_submitted
        from campaign.daemon.client import Daemon
        from campaign.daemon.submit import parse_timetable, submit_arms

    output = Output(as_json)
    timetable = parse_timetable(at=at, every=every, cron=cron, timezone=timezone)
    if wait and timetable and timetable.repeats:
        raise CampaignError("--wait would never return for --every or --cron; leave one of them out")
    Daemon().status()  # with no daemon, refuse before any download
    resolved = [resolve_arm(arm, dict(variables), typed_overrides(overrides)) for arm in arms]
    submitted = submit_arms(resolved, timetable, runs_dir=runs_dir, key=key, tell=output.err.line)
    show_submitted(output.err if wait else output.text, submitted)
    if not wait:
        output.result(submitted.model_dump(mode="json"))
        return 0
    try:
        return follow_submitted(output, submitted)
    except KeyboardInterrupt:
        output.warn("no longer waiting; the work goes on, and `campaign cancel ID` stops it")
        return EXIT_CODES["interrupted"]


def status(*, as_json: JsonOption = False) -> int:
    """Show the running job, the queue and the schedules.

    It also says why each queued job waits, which times were missed, and the latest results.
    """
    with importing():
        from campaign.cli.printing.queue import show_status
        from campaign.daemon.client import Daemon

    output = Output(as_json)
    state = Daemon().status()
    if as_json:
        output.json(state.model_dump(mode="json"))
    else:
        show_status(output.out, state)
    return 0


def cancel(
    name: Annotated[str, Argument(metavar="ID", help="Like job-12 or schedule-3.")], *, as_json: JsonOption = False
) -> int:
    """Cancel a job or a schedule.

    A running job is sealed as interrupted. A schedule's waiting job goes with it.
    """
    with importing():
        from campaign.daemon.client import Daemon
        from campaign.daemon.models import Job

    entry = Daemon().cancel(name)
    if isinstance(entry, Job) and entry.state == "running":
        line = f"{entry.id} is stopping; its run will be sealed as interrupted"
    else:
        line = f"{entry.id} is cancelled"
    Output(as_json).result(entry.model_dump(mode="json"), line)
    return 0


def pause(*, as_json: JsonOption = False) -> int:
    """Start no more jobs.

    A running job goes on to its end, and the pause outlasts a restart of the daemon.
    """
    with importing():
        from campaign.daemon.client import Daemon

    state = Daemon().control("pause")
    line = "the queue is paused"
    if state.running:
        line += f"; {state.running.id} goes on to its end"
    Output(as_json).result(state.model_dump(mode="json"), line)
    return 0


def resume(*, as_json: JsonOption = False) -> int:
    """Start jobs again, after a pause."""
    with importing():
        from campaign.daemon.client import Daemon

    state = Daemon().control("resume")
    line = f"the queue goes on, with {len(state.queued)} job(s) waiting"
    Output(as_json).result(state.model_dump(mode="json"), line)
    return 0
