"""`watch`. It never writes, signs or signals, so no way of leaving it can touch the run."""

import signal
from argparse import Namespace
from pathlib import Path

from campaign.evidence.runs import load_assessment
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal import Screen
from campaign.views.verdict import show_verdict
from campaign.views.watch import Left, Watch, stream_rows
from campaign.views.watch_source import choose_run, is_running, require_sealed


def watch(arguments: Namespace, out: Screen, err: Screen) -> int:
    if arguments.json and arguments.jsonl:
        raise CampaignError("--json prints the assessment and --jsonl the trace; choose one")
    folder = choose_run(arguments.run, arguments.runs_dir)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, a hang-up stays ignored
            signal.signal(number, signal.default_int_handler)
    try:
        damaged_rows = stream_rows(folder, out) if arguments.jsonl else _follow(folder, err if arguments.json else out)
    except (Left, KeyboardInterrupt):
        if is_running(folder):
            err.line(f"The run goes on. To come back: campaign watch {folder}")
        return EXIT_CODES["interrupted"] if arguments.json else 0
    if damaged_rows:
        err.line(f"campaign: left out {damaged_rows} damaged {'row' if damaged_rows == 1 else 'rows'} of {folder}")
    require_sealed(folder)
    if arguments.json:
        out.write(pretty_json(load_assessment(folder)))
    elif not arguments.jsonl:
        show_verdict(out, load_assessment(folder), folder)
    return 0


def _follow(folder: Path, screen: Screen) -> int:
    """Returns how many damaged rows were left out."""
    watched = Watch(folder)
    if screen.is_terminal:
        watched.draw(screen)
    else:
        watched.print_lines(screen)
    return watched.state.damaged_rows
