"""From runs on disk to a report on disk. A run that does not verify is reported as such, and never compared."""

import re
import signal
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from campaign.comparison.model import Comparison
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.custody.verify import verify_run
from campaign.evidence import records
from campaign.evidence.runs import is_zip, open_run, require_outside_runs
from campaign.support.errors import CampaignError
from campaign.support.files import write_whole
from campaign.views.model.run import RunView, load_run
from campaign.views.model.verdict import Custody
from campaign.views.spreadsheet import csv_report
from monitors.sizes import MIB

Reported = tuple[RunView, Custody]

_LONG_TRACE_BYTES = 16 * MIB
_MARK_OF_A_REPORT = re.compile(  # as a page, as Markdown and as CSV
    rb": campaign report</title>"
    rb"|\nAs found on the machine that wrote this report, at "
    rb"|\Arun_id,arm,outcome,promotion,custody,"
)


def write_report(
    paths: Sequence[Path],
    output: Path,
    *,
    signers: Path | None = None,
    key: Path | None = None,
    comparison: Comparison | None = None,
) -> None:
    """Writes the HTML report. Without `comparison`, it makes its own."""
    require_place_for_report(output)
    runs = [read_and_verify(path, signers, key) for path in paths]
    save(output, render("html", runs, [comparison] if comparison else comparisons_of(paths, signers, key)))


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


def read_and_verify(path: Path, signers: Path | None, key: Path | None, form: str = "html") -> Reported:
    """Reads a run and verifies it. Each goes through the whole trace, so a long one gets two processes."""
    trace = path / records.TRACE
    if not trace.is_file() or trace.stat().st_size < _LONG_TRACE_BYTES:
        return load_run(path), _custody(path, signers, key)
    import multiprocessing

    with multiprocessing.Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:  # Ctrl-C is ours to answer
        custody = pool.apply_async(_custody, (path, signers, key))
        run = load_run(path)
        if form == "html":  # verifying takes the longer
            from campaign.views.html.rendering import compiled_templates

            compiled_templates()
        return run, custody.get()


def _custody(path: Path, signers: Path | None, key: Path | None) -> Custody:
    is_signed = path.name == records.ASSESSMENT and path.with_name(records.SIGNATURE).exists()
    if not (path.is_dir() or is_zip(path) or is_signed):
        return Custody.unchecked("the assessment came alone, with no signature or evidence")
    found = verify_run(path, signers=signers, key=key, allow_withheld=True, signature_only=_has_no_evidence(path))
    return Custody.of(found)


def _has_no_evidence(path: Path) -> bool:
    with suppress(CampaignError), open_run(path) as bundle:  # `verify_run` says why one cannot be opened
        return not bundle.evidence_names()
    return False


def comparisons_of(paths: Sequence[Path], signers: Path | None, key: Path | None) -> list[Comparison]:
    """A comparison for each corpus that several of the runs that verify have in common."""
    if len(paths) < 2:
        return []
    from campaign.comparison.compare import compare

    by_corpus: dict[str, list[VerifiedRun]] = defaultdict(list)
    for path in paths:
        with suppress(CampaignError):  # its custody says why
            run = read_verified(path, signers=signers, key=key, allow_withheld=True)
            if not run.evidence.runtime.sizing:
                by_corpus[run.evidence.arm.corpus_sha256].append(run)
    return [compare(runs) for runs in by_corpus.values() if len({run.evidence.runtime.run_id for run in runs}) > 1]


def render(form: str, runs: Sequence[Reported], comparisons: Sequence[Comparison]) -> str:
    """The report as `html`, `markdown` or `csv`."""
    written_at = datetime.now(UTC).isoformat()
    if form == "csv":
        return csv_report(runs)
    if form == "html":
        from campaign.views.html.rendering import html_report

        return html_report(runs, written_at=written_at, comparisons=comparisons)
    from campaign.views.markdown import markdown_report

    return markdown_report(runs, written_at=written_at, comparisons=comparisons)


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
