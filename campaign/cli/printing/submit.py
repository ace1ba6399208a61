"""What `submit` prints: what was queued, and with `--wait` each run's progress and verdict."""

from contextlib import closing
from typing import Any

from campaign.cli.output import Output
from campaign.cli.printing.queue import local_time
from campaign.daemon.follow_job import sealed_run_of, wait_for_end, why_no_run, worst_status
from campaign.daemon.models import Submitted
from campaign.evidence.runs import load_assessment
from campaign.support.outcomes import EXIT_CODES
from campaign.views.terminal.output import Screen
from campaign.views.terminal.progress import ProgressDisplay
from campaign.views.terminal.verdict import show_verdict


def show_submitted(screen: Screen, submitted: Submitted) -> None:
    for job in submitted.jobs:
        screen.line(f"{job.id}: {job.arm} is queued")
    for schedule in submitted.schedules:
        screen.line(f"{schedule.id}: {schedule.arm} runs {schedule.when}, next at {local_time(schedule.next_at)}")


def follow_submitted(output: Output, submitted: Submitted) -> int:
    """Show each run as it goes, and then its verdict. Returns the worst exit status."""
    ids = [job.id for job in submitted.jobs] + [schedule.id for schedule in submitted.schedules]
    statuses, assessments = zip(*[_follow(output, one) for one in ids], strict=True)
    if output.as_json:
        output.json(assessments if len(ids) > 1 else assessments[0])
    return worst_status(statuses)


def _follow(output: Output, name: str) -> tuple[int, dict[str, Any] | None]:
    """The exit status that `run` would have had, and the assessment if there is one."""
    with closing(ProgressDisplay(output.err)) as progress:
        entry = wait_for_end(name, tell=output.err.line, on_start=progress.start)
    folder = sealed_run_of(entry)
    if folder is None:
        status, reason = why_no_run(entry)
        output.warn(reason)
        return status, None
    assessment = load_assessment(folder)
    show_verdict(output.text, assessment, folder)
    return EXIT_CODES[assessment["outcome"]], assessment
