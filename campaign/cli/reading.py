"""`list`, `show` and `replay`. None of them writes, signs or signals."""

import os
from pathlib import Path

from campaign.assessment import resources
from campaign.cli.output import Output
from campaign.evidence import records
from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_rows
from campaign.evidence.records import TraceRow
from campaign.evidence.runs import find_run, is_zip, load_assessment
from campaign.evidence.trace_file import read_trace
from campaign.listening.saved_answers import unrecorded_defect_notice
from campaign.support.files import pretty_json
from campaign.support.outcomes import EXIT_CODES
from campaign.views.model.superseded import later_verdict
from campaign.views.terminal import run_list
from campaign.views.terminal.verdict import show_replay, show_verdict


def show_runs(runs_dir: Path, output: Output) -> None:
    out = output.out
    runs = run_list.summaries_of(runs_dir)
    if output.as_json:
        out.write(pretty_json(runs))
    elif runs:
        run_list.show_runs(out, runs)
    else:
        out.line(f"There are no runs in {runs_dir}. Start one with `campaign run ARM`.")


def show_run(path: Path, output: Output) -> None:
    show_assessment(path, output)
    if notice := unrecorded_defect_notice(path):
        output.err.line(f"campaign: {notice}")


def show_assessment(path: Path, output: Output) -> None:
    """Prints a run's verdict. As JSON it is the signed document, so word of a later verdict goes to stderr."""
    assessment = load_assessment(path)
    if not output.as_json:
        show_verdict(output.out, assessment, path)
        return
    later = later_verdict(path, assessment.get("run_id"))
    output.out.write(pretty_json(assessment))
    if later:
        output.err.line(f"campaign: {later.notice}")


def show_one_case(path: Path, case: str, output: Output) -> None:
    from campaign.views.terminal.case import find_case, show_case

    out = output.out
    row, text = find_case(path, case)
    if output.as_json:
        out.write(pretty_json(row))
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
