"""The runs of a runs folder, a line for each."""

from pathlib import Path
from typing import TypedDict

from campaign.custody.history import History
from campaign.evidence.runs import RunEntry, load_assessment, runs_in, state_of
from campaign.support.errors import CampaignError
from campaign.views.model.assessment import view_of
from campaign.views.model.superseded import as_it_stands
from campaign.views.model.verdict import list_note
from campaign.views.terminal.output import Screen


class RunSummary(TypedDict):
    """An entry of `list --json`."""

    run_id: str
    path: str
    arm: str | None
    started_at: str | None
    state: str
    outcome: str | None
    cases: str | None
    promotion: str | None
    promotion_note: str | None


def summaries_of(runs_dir: Path) -> list[RunSummary]:
    """Oldest first."""
    history = History()
    return [_summary(run, history) for run in runs_in(runs_dir)]


def _summary(run: RunEntry, history: History) -> RunSummary:
    summary = RunSummary(
        run_id=run.folder.name,
        path=str(run.folder),
        arm=run.arm,
        started_at=run.started_at or None,
        state=state_of(run.folder),
        outcome=None,
        cases=None,
        promotion=None,
        promotion_note=None,
    )
    if summary["state"] != "sealed":
        return summary
    try:
        assessment = as_it_stands(view_of(load_assessment(run.folder)), run.folder, history=history)
    except CampaignError:
        summary["state"] = "unreadable"
        return summary
    summary["outcome"] = assessment.outcome
    summary["cases"] = assessment.cases_succeeded
    summary["promotion"] = assessment.promotion.status
    summary["promotion_note"] = list_note(assessment)
    return summary


def show_runs(screen: Screen, runs: list[RunSummary]) -> None:
    """A table of runs. What goes beside a status is the same for many of them, so it is a footnote."""
    notes = dict.fromkeys(run["promotion_note"] for run in runs if run["promotion_note"])
    marks: dict[str | None, str] = {note: f"[{number}]" for number, note in enumerate(notes, 1)}
    rows = [
        (
            run["run_id"],
            run["outcome"] or run["state"],
            run["cases"] or "-",
            run["promotion"] or "-",
            marks.get(run["promotion_note"], ""),
        )
        for run in runs
    ]
    screen.table(("Run", "outcome", "cases", "promotion", ""), rows)
    for note, mark in marks.items():
        screen.paragraph(f"{mark} {note}", style="dim")
    if any(run["state"] == "cut-off" for run in runs):
        screen.line("`campaign recover` seals the runs that were cut off on this host.")
