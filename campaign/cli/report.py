"""`report`: verify each run, then write what a colleague, a pull request or a spreadsheet needs."""

import signal
from argparse import Namespace
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from campaign.custody.verify import verify_run
from campaign.evidence import records
from campaign.evidence.runs import find_run, is_zip, require_outside_runs
from campaign.support.errors import CampaignError
from campaign.support.files import pretty_json, write_whole
from campaign.views.report_facts import RunFacts, load_facts
from campaign.views.report_summary import CUSTODY_CHECKS, Custody
from campaign.views.report_text import csv_report, markdown_report
from campaign.views.terminal import Screen
from monitors.sizes import MIB

_LONG_TRACE_BYTES = 16 * MIB
_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".csv": "csv"}


def report(arguments: Namespace, out: Screen, err: Screen) -> int:
    output: Path | None = arguments.output
    form = _format(arguments)
    paths = [_whole_run(find_run(reference, arguments.runs_dir)) for reference in arguments.runs]
    for path in paths:
        if output and output.resolve().is_relative_to(path.resolve()):
            raise CampaignError(f"{output} would change the evidence in {path}; choose another place")
    if output:
        require_outside_runs(output)
    runs = [_read_and_verify(path, arguments) for path in paths]
    for path, (_, custody) in zip(paths, runs, strict=True):
        if custody.status != "verified":
            err.line(f"campaign: {path}: {custody.status}; the report says so")
    content = _render(form, runs)
    if output is None:
        out.write(content)
        return 0
    _write(output, content.encode())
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


def _whole_run(path: Path) -> Path:
    """An assessment inside its run stands for the run, as it does for `verify`."""
    is_of_pair = path.name in (records.ASSESSMENT, records.SIGNATURE) and path.is_file()
    return path.parent if is_of_pair and path.with_name(records.ARM).exists() else path


def _read_and_verify(path: Path, arguments: Namespace) -> tuple[RunFacts, Custody]:
    """Each goes through the whole trace, so for a long one they do it side by side."""
    if not (trace := path / records.TRACE).is_file() or trace.stat().st_size < _LONG_TRACE_BYTES:
        return load_facts(path), _custody(path, arguments)
    import multiprocessing

    with multiprocessing.Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:  # Ctrl-C is ours to answer
        custody = pool.apply_async(_custody, (path, arguments))
        return load_facts(path), custody.get()


def _custody(path: Path, arguments: Namespace) -> Custody:
    is_signed = path.name == records.ASSESSMENT and path.with_name(records.SIGNATURE).exists()
    if not (path.is_dir() or is_zip(path) or is_signed):
        unchecked = {"status": "not_checked", "detail": "the assessment came alone, with no signature or evidence"}
        return Custody(dict.fromkeys(CUSTODY_CHECKS, unchecked))
    found = verify_run(path, signers=arguments.signers, key=arguments.key, allow_withheld=True)
    return Custody({name: asdict(getattr(found, name)) for name in CUSTODY_CHECKS})


def _render(form: str, runs: list[tuple[RunFacts, Custody]]) -> str:
    written_at = datetime.now(UTC).isoformat()
    if form == "html":
        from campaign.views.report_html import html_report

        return html_report(runs, written_at=written_at)
    return csv_report(runs) if form == "csv" else markdown_report(runs, written_at=written_at)


def _write(output: Path, content: bytes) -> None:
    try:
        if output.exists() and not output.is_file():  # a pipe or a device must be written to, not replaced
            output.write_bytes(content)
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_whole(output.resolve(), content)
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}") from None
