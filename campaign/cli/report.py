"""`report`: verify each run, then write what a colleague, a pull request or a spreadsheet needs."""

from argparse import Namespace
from pathlib import Path

from campaign.evidence.runs import find_run, require_outside_runs, whole_run
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json
from campaign.views.report_file import comparisons_of, read_and_verify, render, save
from campaign.views.terminal.output import Screen

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".csv": "csv"}


def report(arguments: Namespace, out: Screen, err: Screen) -> int:
    output: Path | None = arguments.output
    form = _format(arguments)
    paths = [whole_run(find_run(reference, arguments.runs_dir)) for reference in arguments.runs]
    for path in paths:
        if output and output.resolve().is_relative_to(path.resolve()):
            raise CampaignError(f"{output} would change the evidence in {path}; choose another place")
    if output:
        require_outside_runs(output)
    runs = [read_and_verify(path, arguments.signers, arguments.key, form) for path in paths]
    for path, (_, custody) in zip(paths, runs, strict=True):
        if custody.status != "verified":
            err.line(f"campaign: {path}: {custody.status}; the report says so")
    content = render(form, runs, [] if form == "csv" else comparisons_of(paths, arguments.signers, arguments.key))
    if output is None:
        out.write(content)
        return 0
    save(output, content)
    if arguments.json:
        out.write(pretty_json({"output": str(output), "format": form}))
    else:
        err.line(f"wrote {output}")
    return 0


def _format(arguments: Namespace) -> str:
    if arguments.output is None and (arguments.json or arguments.format in (None, "html")):
        raise CampaignError("name a file, like --output report.html; only --format markdown or csv can go to stdout")
    form: str | None = arguments.format or _FORMATS.get(arguments.output.suffix.lower())
    if form is None:
        raise CampaignError(f"{arguments.output}: end the name in .html, .md or .csv, or pass --format")
    return form
