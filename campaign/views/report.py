"""From runs on disk to a report on disk. A run that does not verify is reported as such, and never compared."""

import re
import signal
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict, Unpack

from campaign.comparison.compare import compare
from campaign.comparison.model import Comparison
from campaign.comparison.qualification import Recommendation, Ruling
from campaign.comparison.recommendation import recommend
from campaign.comparison.selection import ruling_on
from campaign.comparison.upgrade import Upgrade
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.custody.verify import verify_run
from campaign.evidence import records
from campaign.evidence.runs import is_zip, open_run, require_outside_runs
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole
from campaign.views.model.decision import Report, Reported, SweepView
from campaign.views.model.run import load_run
from campaign.views.model.verdict import Custody
from campaign.views.spreadsheet import csv_report
from monitors.sizes import MIB

FORMS_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".csv": "csv"}
_LONG_TRACE_BYTES = 16 * MIB
_MARK_OF_A_REPORT = re.compile(  # as a page, as Markdown and as CSV
    rb": campaign report</title>"
    rb"|\nAs found on the machine that wrote this report, at "
    rb"|\Arun_id,arm,outcome,promotion,custody,"
)


class ReportOptions(TypedDict, total=False):
    """Whom to trust, and what a caller knows beyond the runs. `Report` says what each is."""

    signers: Path | None
    key: Path | None
    comparison: Comparison | None
    recommendation: Recommendation | None
    missing: Sequence[tuple[str, str]]
    upgrades: Sequence[Upgrade]
    baseline: Path | None
    sweep: SweepView
    audio: bool


def write_report(paths: Sequence[Path], output: Path, **options: Unpack[ReportOptions]) -> None:
    """Writes the report, in the form that the file's name asks for, and otherwise as a page."""
    require_place_for_report(output)
    save(output, render(FORMS_BY_SUFFIX.get(output.suffix.lower(), "html"), read_report(paths, **options)))


def read_report(paths: Sequence[Path], **options: Unpack[ReportOptions]) -> Report:
    """Reads and verifies the runs. Unless it is given them, it compares those that verify, and recommends one."""
    signers, key, baseline = options.get("signers"), options.get("key"), options.get("baseline")
    runs = [read_and_verify(path, signers, key) for path in paths]
    verified, rulings = _with_cases_to_compare(runs if len(runs) > 1 or options.get("missing") else [], signers, key)
    comparison = options.get("comparison")
    return Report(
        runs,
        [comparison] if comparison else _comparisons(verified),
        options.get("recommendation") or (recommend(verified, rulings=rulings) if verified else None),
        missing=options.get("missing", ()),
        upgrades=options.get("upgrades", ()),
        baseline=read_and_verify(baseline, signers, key) if baseline else None,
        sweep=options.get("sweep"),
        audio=options.get("audio", True),
    )


def require_place_for_report(output: Path) -> None:
    """Refuses a place inside a run, or a file that holds anything but an earlier report, such as the corpus."""
    require_outside_runs(output)
    try:
        is_taken = output.is_file() and output.stat().st_size and not _holds_a_report(output)
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}") from None
    if is_taken:
        raise CampaignError(f"{output} exists, and is not a report; choose another name, or remove it")


def _holds_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_MARK_OF_A_REPORT.search(file.read(16 * MIB)))


def read_and_verify(path: Path, signers: Path | None, key: Path | None) -> Reported:
    """Reads a run and verifies it. Each goes through the whole trace, so a long one gets two processes."""
    trace = path / records.TRACE
    may_fork = threading.current_thread() is threading.main_thread()  # a server's threads may not
    if not (may_fork and trace.is_file()) or trace.stat().st_size < _LONG_TRACE_BYTES:
        return load_run(path), _custody(path, signers, key)
    import multiprocessing

    from campaign.views.html.rendering import compiled_templates

    with multiprocessing.Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:  # Ctrl-C is ours to answer
        custody = pool.apply_async(_custody, (path, signers, key))
        run = load_run(path)
        compiled_templates()  # verifying takes the longer
        return run, custody.get()


def _custody(path: Path, signers: Path | None, key: Path | None) -> Custody:
    is_signed = path.name == records.ASSESSMENT and path.with_name(records.SIGNATURE).exists()
    if not (path.is_dir() or is_zip(path) or is_signed):
        return Custody.unchecked("the assessment came alone, with no signature or evidence")
    is_public = not any((path / name).exists() for name in (records.SERVER_LOG, records.EVENTS))  # or else one is lost
    found = verify_run(path, signers=signers, key=key, allow_withheld=is_public, signature_only=_has_no_evidence(path))
    return Custody.of(found)


def _has_no_evidence(path: Path) -> bool:
    with suppress(CampaignError), open_run(path) as bundle:  # `verify_run` says why one cannot be opened
        return not bundle.evidence_names()
    return False


def _with_cases_to_compare(
    runs: Sequence[Reported], signers: Path | None, key: Path | None
) -> tuple[list[VerifiedRun], dict[str, Ruling]]:
    """Those runs, and by its id where each stands now."""
    verified, rulings = [], {}
    for run, custody in runs:
        if custody.upholds_the_verdict and not run.runtime.sizing:
            with suppress(CampaignError):  # it has changed in the last moment
                found = read_verified(run.path, signers=signers, key=key, allow_withheld=True)
                rulings[found.evidence.runtime.run_id] = ruling_on(found, run.path)
                verified.append(found)
    return verified, rulings


def _comparisons(verified: Sequence[VerifiedRun]) -> list[Comparison]:
    """One for each corpus that several of the runs have in common."""
    by_corpus: dict[str, list[VerifiedRun]] = defaultdict(list)
    for run in verified:
        by_corpus[run.evidence.arm.corpus_sha256].append(run)
    return [compare(runs) for runs in by_corpus.values() if len({run.evidence.runtime.run_id for run in runs}) > 1]


def render(form: str, report: Report) -> str:
    """The report as `html`, `markdown` or `csv`."""
    if form == "csv":
        return csv_report(report.runs)
    if form == "html":
        from campaign.views.html.rendering import html_report

        return html_report(report)
    from campaign.views.markdown import markdown_report

    return markdown_report(report)


def save(output: Path, content: str) -> None:
    """Writes a report whole, or not at all."""
    try:
        if output.exists() and not output.is_file():  # a pipe or a device must be written to, not replaced
            output.write_bytes(content.encode())
        else:
            output.parent.mkdir(parents=True, exist_ok=True)
            write_whole(output.resolve(), content.encode())
    except OSError as error:
        raise CampaignError(f"{output}: {error.strerror}") from None
