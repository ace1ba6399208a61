"""`list`, `show` and `replay`. None of them writes, signs or signals."""

import os
from pathlib import Path
from typing import Any

from campaign.assessment import resources
from campaign.cli.output import Output
from campaign.custody.history import History
from campaign.evidence import records
from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_rows
from campaign.evidence.records import TraceRow
from campaign.evidence.runs import Listed, find_run, is_zip, load_assessment, runs_in, state_of
from campaign.evidence.trace_file import read_trace
from campaign.listening.progress import unrecorded_defect_notice
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.model.loose import Loose
from campaign.views.model.standing import briefly
from campaign.views.terminal.output import Screen
from campaign.views.terminal.verdict import cases_of, outcome_of, promotion_of, show_replay, show_verdict


def show_runs(runs_dir: Path, output: Output) -> None:
    out = output.out
    history = History()
    runs = [_summary(run, history) for run in runs_in(runs_dir)]
    if output.as_json:
        out.write(pretty_json(runs))
    elif runs:
        _show_list(out, runs)
        if any(run["state"] == "cut-off" for run in runs):
            out.line("`campaign recover` seals the runs that were cut off on this host.")
    else:
        out.line(f"There are no runs in {runs_dir}. Start one with `campaign run ARM`.")


def _show_list(out: Screen, runs: list[dict[str, Any]]) -> None:
    """What goes beside a status is the same for many runs, so it is a footnote."""
    notes = dict.fromkeys(filter(None, (run["promotion_note"] for run in runs)))
    marks = {note: f"[{number}]" for number, note in enumerate(notes, 1)}
    rows = [
        (
            r["run_id"],
            r["outcome"] or r["state"],
            r["cases"] or "-",
            r["promotion"] or "-",
            marks.get(r["promotion_note"], ""),
        )
        for r in runs
    ]
    out.table(("Run", "outcome", "cases", "promotion", ""), rows)
    for note, mark in marks.items():
        out.paragraph(f"{mark} {note}", style="dim")


def _summary(run: Listed, history: History) -> dict[str, Any]:
    summary = {"run_id": run.folder.name, "path": str(run.folder), "arm": run.arm, "started_at": run.started_at or None}
    summary |= {"state": state_of(run.folder), "outcome": None, "cases": None, "promotion": None}
    summary |= {"promotion_note": None}
    if summary["state"] != "sealed":
        return summary
    try:
        assessment = Loose(load_assessment(run.folder))
    except CampaignError:
        return summary | {"state": "unreadable"}
    run_id = str(assessment["run_id"])
    promotion, note = history.listed_as(run.folder, run_id, promotion_of(assessment), briefly(assessment))
    return summary | {
        "outcome": outcome_of(assessment),
        "cases": cases_of(assessment),
        "promotion": promotion,
        "promotion_note": note,
    }


def show_run(path: Path, output: Output) -> None:
    out, err = output.out, output.err
    assessment = load_assessment(path)
    later = History().superseding_run(path, str(assessment.get("run_id")))
    if output.as_json:
        out.write(pretty_json(assessment))
        if later:
            err.line(f"campaign: {later.notice}")
    else:
        show_verdict(out, assessment, path)
        if later:
            out.field("Superseded", later.notice, status=later.status)
    if notice := unrecorded_defect_notice(path):
        err.line(f"campaign: {notice}")


def show_one_case(path: Path, case: str, output: Output) -> None:
    from campaign.views.terminal.case import find_case, show_case

    out = output.out
    row, text = find_case(path, case)
    if output.as_json:
        out.write(pretty_json(row.value))
    else:
        show_case(out, path, row, text)


def replay_trace(trace: str, limits: dict[str, float], runs_dir: Path, output: Output) -> int:
    out, err, path = output.out, output.err, Path(trace)
    if path.suffix.lower() != ".jsonl" and not (os.path.exists(path) and "/" in trace):
        path = find_run(trace, runs_dir)
    if is_zip(path):
        with open_bundle(path) as bundle:
            gate = resources.replay(read_rows(bundle, records.TRACE, TraceRow, {}), limits)
    else:
        path = path / records.TRACE if os.path.isdir(path) else path
        gate = resources.replay(read_trace(path, warn=lambda words: err.line(f"campaign: {words}")), limits)
    if output.as_json:
        out.write(pretty_json(gate.document()))
    else:
        show_replay(out, gate.document())
    return EXIT_CODES["incomplete-resource"] if gate.breach else 0
