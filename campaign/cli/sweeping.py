"""`sweep`."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from campaign.arms.overrides import typed_overrides
from campaign.cli.options import Assignment, Variable
from campaign.daemon.client import Daemon
from campaign.evidence.keys import signing_key
from campaign.evidence.runs import require_outside_runs
from campaign.execution.request import RunRequest, request_for
from campaign.studies.foreground import Foreground
from campaign.studies.sweep import queued
from campaign.studies.sweep.final_report import FinalReport, write_final_report
from campaign.studies.sweep.here import close_abandoned, run_here
from campaign.studies.sweep.journal import Journal, held_journal
from campaign.studies.sweep.overview import Overview
from campaign.studies.sweep.plan import Cell, interleaved, on_every_kind, plan
from campaign.studies.sweep.sweep_file import Sweep, find_sweep, read_sweep
from campaign.studies.ticket import Pause
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES, REFUSED
from campaign.views.terminal.comparison import show_comparison
from campaign.views.terminal.output import Screen

_INTERRUPTED = EXIT_CODES["interrupted"]


class SweepArguments(NamedTuple):
    file: str
    dry_run: bool
    daemon: bool
    no_wait: bool
    cancel: bool
    cluster: str | None
    worker_wait: float
    tls_ca_file: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    output: Path | None
    settle: float
    settle_limit: float
    set: list[Assignment]
    var: list[Variable]
    signers: Path | None
    key: Path | None
    runs_dir: Path
    json: bool


def sweep(arguments: SweepArguments, out: Screen, err: Screen) -> int:
    _require_options_that_agree(arguments)
    path = find_sweep(arguments.file)
    if arguments.cancel:
        return _cancel(path.stem, arguments, out)
    found = read_sweep(path)
    if arguments.daemon and not arguments.dry_run:
        Daemon().status()  # before any download
    is_local = not (arguments.dry_run or arguments.cluster)
    configurations = plan(found, dict(arguments.var), typed_overrides(arguments.set), fetch=is_local)
    cells = interleaved(configurations, found.repeats)
    if arguments.dry_run:
        journal = Journal(arguments.runs_dir, found.name)
        overview = Overview(found, _as_placed(found, cells, journal), journal)
        overview.show_plan(err if arguments.json else out)
        if arguments.json:
            out.write(pretty_json(overview.document()))
        return 0
    with held_journal(arguments.runs_dir, found.name) as journal:
        return _carry_out(found, cells, journal, arguments, out, err)


def _require_options_that_agree(arguments: SweepArguments) -> None:
    if arguments.no_wait and not arguments.daemon:
        raise CampaignError("--no-wait goes with --daemon")
    if not arguments.cluster and (arguments.tls_ca_file or arguments.tls_cert or arguments.tls_key):
        raise CampaignError("the --tls options go with --cluster")
    if arguments.cluster is not None and not arguments.cluster.strip():
        raise CampaignError("--cluster needs a scheduler's address, like tcp://10.0.0.5:8786")
    if arguments.cluster and arguments.key:
        raise CampaignError("each host signs with its own key; set CAMPAIGN_SIGNING_KEY there, in place of --key")
    if arguments.cancel and arguments.dry_run:
        raise CampaignError("--cancel and --dry-run do not go together")
    if arguments.output:
        require_outside_runs(arguments.output)
        if arguments.output.suffix.lower() not in (".html", ".htm"):
            raise CampaignError(f"{arguments.output}: the report is a page, so end its name in .html")


def _as_placed(found: Sweep, cells: list[Cell], journal: Journal) -> list[Cell]:
    return on_every_kind(cells, journal.kinds()) if found.fleet.every_kind else cells


def _cancel(name: str, arguments: SweepArguments, out: Screen) -> int:
    with held_journal(arguments.runs_dir, name) as journal:
        queued.close_ended_jobs(journal)
        queued.cancel_jobs(journal, waiting := queued.waiting_jobs(journal))
    jobs = [entry.job for entry in waiting]
    out.write(pretty_json({"cancelled": jobs}) if arguments.json else f"cancelled {len(jobs)} job(s)\n")
    return 0


def _carry_out(
    found: Sweep, cells: list[Cell], journal: Journal, arguments: SweepArguments, out: Screen, err: Screen
) -> int:
    close_abandoned(journal, err)
    queued.close_ended_jobs(journal)
    if (waiting := queued.waiting_jobs(journal)) and not arguments.daemon:
        raise CampaignError(f"the daemon's queue holds {len(waiting)} of this sweep's cells; pass --daemon or --cancel")
    placed = _as_placed(found, cells, journal)
    Overview(found, placed, journal).show_resumption(err)
    pause, status = Pause(settle_s=arguments.settle, settle_limit_s=arguments.settle_limit), None
    try:
        if arguments.cluster:
            status = _on_a_fleet(found, cells, placed, journal, pause, arguments, err)
        else:
            _on_this_host(found, placed, journal, pause, arguments, err)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    overview = Overview(found, placed, journal)
    words = err if arguments.json else out
    overview.show_attempts(words)
    conclusion = FinalReport()
    if status == _INTERRUPTED or (arguments.no_wait and overview.unfinished):
        goes_on = "the jobs go on, unless you pass --cancel; " if arguments.daemon else ""
        words.field("Next", f"{goes_on}the same command takes the sweep up where it is, and ends in its report")
    else:
        conclusion = write_final_report(overview, signers=arguments.signers, key=arguments.key, output=arguments.output)
        _show_conclusion(conclusion, overview, words)
    if arguments.json:
        out.write(pretty_json(overview.document() | conclusion.document()))
    if status is None and arguments.no_wait and overview.unfinished:
        return 0
    return status or overview.exit_status() or int(bool(conclusion.faults))


def _on_this_host(
    found: Sweep, cells: list[Cell], journal: Journal, pause: Pause, arguments: SweepArguments, err: Screen
) -> None:
    due = [cell for cell in cells if not journal.is_finished(cell)]
    if any(cell.kind or cell.configuration.label or found.fleet.every_kind for cell in due):
        raise found.layer.fault(("fleet",), "this sweep places its cells on hosts; pass --cluster ADDRESS")
    orders = _orders(due, arguments)
    if arguments.daemon:
        queued.submit_cells(cells, orders, journal, err)
        if not arguments.no_wait:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            queued.follow_jobs(journal, err)
    else:
        run_here(cells, orders, journal, Foreground(pause, err), err)


def _orders(cells: Sequence[Cell], arguments: SweepArguments) -> dict[str, RunRequest]:
    """By hash. What would refuse a cell is found now, and not in the night."""
    orders = {}
    for configuration in dict.fromkeys(cell.configuration for cell in cells):
        configuration.resolved.require_programs()
        orders[configuration.sha256] = request_for(
            configuration.resolved, runs_dir=arguments.runs_dir, key=arguments.key
        )
        if not arguments.daemon:
            configuration.resolved.secrets()
    if orders and not arguments.daemon:
        signing_key(arguments.key)
    return orders


def _on_a_fleet(
    found: Sweep,
    cells: list[Cell],
    placed: list[Cell],
    journal: Journal,
    pause: Pause,
    arguments: SweepArguments,
    err: Screen,
) -> int | None:
    """Leaves in `placed` the cells for every kind of host that it met."""
    from campaign.studies.fleet.cluster import Tls
    from campaign.studies.fleet.coordinator import Coordinator, FleetOptions

    options = FleetOptions(
        address=(arguments.cluster or "").strip(),
        tls=Tls(arguments.tls_ca_file, arguments.tls_cert, arguments.tls_key),
        signers=arguments.signers,
        variables=dict(arguments.var),
        every_kind=found.fleet.every_kind,
        pause=pause,
        patience_s=arguments.worker_wait,
    )
    coordinator, before = Coordinator(cells, journal, options, err), len(journal.entries)
    try:
        coordinator.run()
    except CampaignError as error:
        if len(journal.entries) == before:
            raise
        err.line(f"campaign: {error}")
        return _INTERRUPTED
    finally:
        placed[:] = coordinator.cells
    return REFUSED if any(not journal.attempts_at(cell) for cell in placed) else None


def _show_conclusion(conclusion: FinalReport, overview: Overview, out: Screen) -> None:
    if conclusion.comparison:
        out.line()
        show_comparison(out, conclusion.comparison)
        out.line()
    for fault in conclusion.faults:
        out.field("Fault", fault)
    if conclusion.presented:
        out.field("Trust", f"the keys that the workers presented, in {conclusion.presented}; --signers names your own")
    if conclusion.report:
        out.field("Report", Path(conclusion.report), wrap=False)
    if overview.unfinished:
        out.field("Next", f"the same command runs the {len(overview.unfinished)} unfinished cell(s) as new attempts")
