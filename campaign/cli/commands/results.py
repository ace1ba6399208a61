"""Read results: `list`, `show`, `report`, `compare` and `playout`. None of them changes a run."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from campaign.cli.options import (
    RUNS_DIR,
    JsonOption,
    KeyOption,
    NoAudioOption,
    RunArgument,
    RunArguments,
    RunsDirOption,
    SignersOption,
    complete_runs,
    parse_margin,
    parse_path,
)
from campaign.cli.output import Output
from campaign.cli.process import importing
from campaign.support.errors import CampaignError


def list_runs(*, runs_dir: RunsDirOption = RUNS_DIR, as_json: JsonOption = False) -> int:
    """List the runs, with those still running or cut off."""
    with importing():
        from campaign.views.terminal.run_list import show_runs, summaries_of

    output = Output(as_json)
    runs = summaries_of(runs_dir)
    if as_json:
        output.json(runs)
    elif runs:
        show_runs(output.out, runs)
    else:
        output.out.line(f"There are no runs in {runs_dir}. Start one with `campaign run ARM`.")
    return 0


def show(
    run: RunArgument,
    *,
    case: Annotated[
        str | None,
        Option(metavar="ID", help="Show one case: its chunks against the playback clock, its transcript and flags."),
    ] = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Show a run's verdict.

    It verifies nothing, and also takes an assessment file. --json prints the assessment, or the case's row.

    Exit status: 0, whatever the verdict.
    """
    with importing():
        from campaign.cli.printing.assessment import show_assessment
        from campaign.evidence.runs import find_run
        from campaign.listening.saved_answers import unrecorded_defect_notice

    output = Output(as_json)
    path = find_run(run, runs_dir)
    if case is not None:
        _show_case(output, path, case)
        return 0
    show_assessment(output, path)
    if notice := unrecorded_defect_notice(path):
        output.warn(notice)
    return 0


def _show_case(output: Output, path: Path, case_id: str) -> None:
    with importing():
        from campaign.views.terminal.case import find_case, show_case

    row, text = find_case(path, case_id)
    if output.as_json:
        output.json(row)
    else:
        show_case(output.out, path, row, text)


def report(
    runs: RunArguments,
    *,
    file: Annotated[
        Path | None,
        Option(
            "--output",
            parser=parse_path,
            metavar="FILE",
            help="A .html, .md or .csv outside any run, which may replace an earlier report. "
            "Without it, Markdown and CSV go to stdout.",
        ),
    ] = None,
    form: Annotated[
        Literal["html", "markdown", "csv"] | None,
        Option("--format", metavar="FORMAT", help="html, markdown or csv. Default: by the file's suffix."),
    ] = None,
    no_audio: NoAudioOption = False,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Write runs up as a page that plays their clips, as Markdown or as CSV.

    It verifies each run, and the report says how that went. It also takes assessment files. --json needs --output, and
    prints `output` and `format`.

    Exit status: 0, whatever the verdict and whether or not the runs verify; 2 if a run has no assessment, or the file
    cannot be written.
    """
    with importing():
        from campaign.evidence.runs import find_run, whole_run
        from campaign.views.report import FORMS_BY_SUFFIX, read_report, render, require_place_for_report, save

    output = Output(as_json)
    if file is None and (as_json or form in (None, "html")):
        raise CampaignError("name a file, like --output report.html; only --format markdown or csv can go to stdout")
    if not (chosen := form or FORMS_BY_SUFFIX.get(file.suffix.lower() if file else "")):
        raise CampaignError(f"{file}: end the name in .html, .md or .csv, or pass --format")
    paths = [whole_run(find_run(run, runs_dir)) for run in runs]
    if file:
        for path in paths:
            if file.resolve().is_relative_to(path.resolve()):
                raise CampaignError(f"{file} would change the evidence in {path}; choose another place")
        require_place_for_report(file)
    found = read_report(paths, signers=signers, key=key, audio=not no_audio)
    for run, custody in found.runs:
        if custody.status != "verified":
            output.warn(f"{run.path}: {custody.status}; the report says so")
    content = render(chosen, found)
    if file is None:
        output.out.write(content)
        return 0
    save(file, content)
    if as_json:
        output.json({"output": str(file), "format": chosen})
    else:
        output.err.line(f"wrote {file}")
    return 0


def compare(
    runs: RunArguments,
    *,
    controls: Annotated[
        list[str] | None,
        Option(
            "--control",
            metavar="RUN",
            autocompletion=complete_runs,
            help="An arm's name, for all its runs among those given; or one run, which is added if need be. "
            "May be repeated. Default: the first configuration that completed.",
        ),
    ] = None,
    margin: Annotated[
        float | None,
        Option(
            "--fail-on-regression",
            parser=parse_margin,
            metavar="MARGIN",
            help="Exit 1 if a figure is worse than the control's by more than this, like 10% or 0.1, or cannot be "
            "judged.",
        ),
    ] = None,
    signers: SignersOption = None,
    key: KeyOption = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Verify runs, and set them side by side against a control.

    Exit status: 0; 1 if --fail-on-regression does not pass; 2 for a run that does not verify, an assessment without its
    evidence, or runs of different corpora.
    """
    with importing():
        from campaign.comparison.selection import compare_named
        from campaign.views.terminal.comparison import show_comparison

    output = Output(as_json)
    comparison, answer = compare_named(runs, controls or (), margin=margin, runs_dir=runs_dir, signers=signers, key=key)
    if as_json:
        output.json(comparison.document())
        for warning in comparison.warnings:
            output.warn(f"warning: {warning}")
    else:
        show_comparison(output.out, comparison, answer)
    check = comparison.regression_check
    return 1 if check and check.status != "pass" else 0


def playout(
    file: Annotated[
        Path, Argument(parser=parse_path, metavar="FILE", help="A JSON record with chunks, a list of them, or a run.")
    ],
    *,
    sample_rate: Annotated[int | None, Option(metavar="HZ", help="For a record that states none.")] = None,
    runs_dir: RunsDirOption = RUNS_DIR,
    as_json: JsonOption = False,
) -> int:
    """Recompute the timing figures of a chunk record."""
    with importing():
        from campaign.cli.printing.playout import show_figures
        from campaign.evidence.chunk_file import recompute_playout

    if sample_rate is not None and sample_rate < 1:
        raise CampaignError("--sample-rate should be above 0")
    output = Output(as_json)
    figures = recompute_playout(file, runs_dir, sample_rate)
    if as_json:
        output.json(figures)
    else:
        show_figures(output.out, figures)
    return 0
