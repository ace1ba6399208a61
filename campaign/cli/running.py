"""`run` and `recover`."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from campaign.arms.overrides import typed_overrides
from campaign.arms.resolve import resolve_arm
from campaign.cli.last_words import last_words
from campaign.evidence.runs import load_assessment
from campaign.supervisor.recovery import recover_all
from campaign.supervisor.run import run_arm
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import Progress
from campaign.views.terminal.verdict import show_verdict


def run(arguments: Namespace, out: Screen, err: Screen) -> int:
    runs_dir: Path = arguments.runs_dir
    with closing(Progress(err)) as progress:
        name = run_arm(
            resolve_arm(arguments.arm, dict(arguments.var), typed_overrides(arguments.set)),
            runs_dir=runs_dir,
            key=arguments.key,
            tell=err.line,
            on_start=lambda folder: progress.start(runs_dir / folder.name),
        ).name
    assessment = load_assessment(runs_dir / name)
    status = EXIT_CODES[assessment["outcome"]]
    with last_words(status):
        show_verdict(err if arguments.json else out, assessment, runs_dir / name)
        if arguments.json:
            out.write(pretty_json(assessment))
    return status


def recover(arguments: Namespace, out: Screen, _: Screen) -> int:
    recoveries = list(recover_all(arguments.runs_dir, insist=True))
    if arguments.json:
        out.write(pretty_json([recovery._asdict() for recovery in recoveries]))
    else:
        for message in [recovery.message for recovery in recoveries] or ["there is nothing to recover"]:
            out.line(message)
    return int(any(recovery.status == "failed" for recovery in recoveries))
