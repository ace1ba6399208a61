"""`sweep`."""

from pathlib import Path
from typing import NamedTuple

from campaign.arms.overrides import typed_overrides
from campaign.cli.options import Assignment, Variable
from campaign.daemon.client import Daemon
from campaign.evidence.runs import require_outside_runs
from campaign.execution.fleet.cluster import Tls
from campaign.execution.host_wait import SettleTimes
from campaign.studies.sweep.final_report import FinalReport, write_final_report
from campaign.studies.sweep.journal import Journal, held_journal
from campaign.studies.sweep.overview import Overview
from campaign.studies.sweep.plan import interleaved, place_cells, plan
from campaign.studies.sweep.run import RunOptions, SweepRun, cancel_sweep
from campaign.studies.sweep.sweep_file import find_sweep, read_sweep
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.comparison import show_comparison
from campaign.views.terminal.output import Screen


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
        overview = Overview(found, place_cells(found, cells, journal.kinds()), journal)
        overview.show_plan(err if arguments.json else out)
        if arguments.json:
            out.write(pretty_json(overview.document()))
        return 0
    with held_journal(arguments.runs_dir, found.name) as journal:
        return _carry_out(SweepRun(found, cells, journal, err), arguments, out, err)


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


def _cancel(name: str, arguments: SweepArguments, out: Screen) -> int:
    with held_journal(arguments.runs_dir, name) as journal:
        jobs = cancel_sweep(journal)
    out.write(pretty_json({"cancelled": jobs}) if arguments.json else f"cancelled {len(jobs)} job(s)\n")
    return 0


def _run_options(arguments: SweepArguments) -> RunOptions:
    return RunOptions(
        key=arguments.key,
        settle=SettleTimes(arguments.settle, arguments.settle_limit),
        daemon=arguments.daemon,
        wait=not arguments.no_wait,
        cluster=arguments.cluster and arguments.cluster.strip(),
        tls=Tls(arguments.tls_ca_file, arguments.tls_cert, arguments.tls_key),
        signers=arguments.signers,
        variables=dict(arguments.var),
        worker_wait_s=arguments.worker_wait,
    )


def _carry_out(run: SweepRun, arguments: SweepArguments, out: Screen, err: Screen) -> int:
    run.run(_run_options(arguments))
    overview, words = run.overview(), err if arguments.json else out
    overview.show_attempts(words)
    conclusion = FinalReport()
    if run.is_interrupted or (arguments.no_wait and overview.unfinished):
        goes_on = "the jobs go on, unless you pass --cancel; " if arguments.daemon else ""
        words.field("Next", f"{goes_on}the same command takes the sweep up where it is, and ends in its report")
        status = EXIT_CODES["interrupted"] if run.is_interrupted else 0
    else:
        conclusion = write_final_report(overview, signers=arguments.signers, key=arguments.key, output=arguments.output)
        _show_conclusion(conclusion, overview, words)
        status = overview.exit_status() or int(bool(conclusion.faults))
    if arguments.json:
        out.write(pretty_json(overview.document() | conclusion.document()))
    return status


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
