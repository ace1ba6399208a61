"""What `sweep` prints once its runs have ended."""

from pathlib import Path

from campaign.studies.sweep.final_report import FinalReport
from campaign.studies.sweep.overview import Overview
from campaign.views.terminal.comparison import show_comparison
from campaign.views.terminal.output import Screen


def show_how_to_resume(screen: Screen, *, is_queued: bool) -> None:
    jobs = "the jobs go on, unless you pass --cancel; " if is_queued else ""
    screen.field("Next", f"{jobs}the same command takes the sweep up where it is, and ends in its report")


def show_final_report(screen: Screen, final: FinalReport, overview: Overview) -> None:
    if final.comparison:
        screen.line()
        show_comparison(screen, final.comparison, final.recommendation)
        screen.line()
    for fault in final.faults:
        screen.field("Fault", fault)
    if final.presented:
        screen.field("Trust", f"the keys that the workers presented, in {final.presented}; --signers names your own")
    if final.report:
        screen.field("Report", Path(final.report), wrap=False)
    if overview.unfinished:
        screen.field("Next", f"the same command runs the {len(overview.unfinished)} unfinished cell(s) as new attempts")
