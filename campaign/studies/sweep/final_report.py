"""The end of a sweep: one comparison of every run that its cells have, and one report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from campaign.comparison.compare import compare
from campaign.comparison.model import Comparison
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.studies.cut_short import NAMES_A_CAP, SpokenRun, cut_short, spoken_in
from campaign.studies.setting_text import shown
from campaign.studies.sweep.journal import Entry
from campaign.studies.sweep.overview import Overview
from campaign.studies.sweep.plan import MatrixPoint
from campaign.support.errors import CampaignError
from campaign.views.report import require_place_for_report, write_report

_MOST_NAMED = 10


@dataclass
class FinalReport:
    comparison: Comparison | None = None
    report: Path | None = None
    presented: Path | None = None  # the workers' own keys, where they are what was trusted
    faults: list[str] = field(default_factory=list)

    def document(self) -> dict[str, Any]:
        return {
            "comparison": self.comparison and self.comparison.document(),
            "report": self.report and str(self.report),
            "presented_signers": self.presented and str(self.presented),
            "faults": self.faults,
        }


def require_report_path(output: Path) -> None:
    """Refuse, before the first run, a place where the report cannot go."""
    require_place_for_report(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise CampaignError(f"{output}: the report is a page, so end its name in .html")


def write_final_report(
    overview: Overview, *, signers: Path | None, key: Path | None, output: Path | None
) -> FinalReport:
    """Compare the sweep's runs, stopped and interrupted ones too, and write the page."""
    journal, final = overview.journal, FinalReport()
    if not signers and journal.beside("signers").exists():
        signers = final.presented = journal.beside("signers")
    entries = [entry for cell in overview.cells for entry in journal.attempts_at(cell)]
    runs: dict[Path, VerifiedRun] = {}
    for entry in entries:
        if folder := journal.folder_of(entry):
            try:
                runs[folder] = _read_run_of(entry, folder, signers, key)
            except CampaignError as error:  # it is named, and left out
                final.faults.append(" ".join(str(error).split()))
    if not runs:
        return final
    final.comparison = _comparison(overview, entries, runs)
    output = output or journal.beside("html")
    try:
        write_report(list(runs), output, signers=signers, key=key, comparison=final.comparison)
        final.report = output
    except CampaignError as error:
        final.faults.append(f"the report was not written: {error}")
    return final


def _read_run_of(entry: Entry, folder: Path, signers: Path | None, key: Path | None) -> VerifiedRun:
    run = read_verified(folder, signers=signers, key=key)
    if run.assessment["resolved_tts_configuration_sha256"] != entry.resolved_tts_configuration_sha256:
        raise CampaignError(f"{folder} is not a run of {entry.name}")
    return run


def _comparison(overview: Overview, entries: list[Entry], runs: dict[Path, VerifiedRun]) -> Comparison:
    """Compare the runs, with warnings of speech cut short and of attempts that have no run."""
    journal = overview.journal
    # Left to itself, a comparison would set the first repeat of a lone configuration against the others.
    is_lone = len({entry.key[:2] for entry in entries}) == 1 and not any(entry.worker for entry in entries)
    compared = compare(list(runs.values()), control={folder.name for folder in runs} if is_lone else ())
    missing = [
        f"{entry} has no run here: {entry.result}"
        for entry in entries
        if entry.state != "cancelled" and journal.folder_of(entry) not in runs
    ]
    missing += [f"{cell} was not run" for cell in overview.unfinished if not journal.attempts_at(cell)]
    points = {cell.key: cell.configuration for cell in overview.cells}
    point_of = {journal.folder_of(entry): points[entry.key] for entry in entries}
    cut = _cut_short_warnings([(point_of[folder], run) for folder, run in runs.items()])
    return compared.model_copy(update={"warnings": [*cut, *compared.warnings, *missing]})


class _CappedRun(NamedTuple):
    name: str
    is_complete: bool
    spoken: SpokenRun


def _cut_short_warnings(runs: Sequence[tuple[MatrixPoint, VerifiedRun]]) -> Iterator[str]:
    """Name the arms whose token cap cut speech short, as they look small and quick for it."""
    cut_cases: dict[str, dict[str, None]] = defaultdict(dict)  # by arm, as an ordered set
    for (cap, _), group in _differing_only_in_a_cap(runs).items():
        # Each complete run is held against the highest cap that spoke.
        highest = max((run.spoken for run in group), key=lambda spoken: (bool(spoken.seconds()), spoken.value))
        for run in group:
            if run.is_complete:
                found = cut_short(cap, run.spoken, [highest], is_lowered=run.spoken.value < highest.value)
                cut_cases[run.name] |= dict.fromkeys(case.case_id for case in found.cut)
    for name, cases in cut_cases.items():
        if cases:
            more = f" and {len(cases) - _MOST_NAMED} more" if len(cases) > _MOST_NAMED else ""
            yield f"{name} cut speech short, which flatters its figures: {', '.join(list(cases)[:_MOST_NAMED])}{more}"


def _differing_only_in_a_cap(
    runs: Sequence[tuple[MatrixPoint, VerifiedRun]],
) -> dict[tuple[str, str], list[_CappedRun]]:
    """Group the runs by the name of a cap that the matrix varies, and by the rest of their values."""
    groups = defaultdict(list)
    for point, run in runs:
        for keys, value in point.values.items():
            if keys[:2] == ("request", "body") and NAMES_A_CAP.search(keys[-1]) and type(value) in (int, float):
                rest = shown([other for axis, other in point.values.items() if axis != keys])
                is_complete = run.assessment["outcome"] == "complete"
                groups[keys[-1], rest].append(_CappedRun(point.name, is_complete, spoken_in(run.evidence, value)))
    return groups
