"""The end of a sweep: one comparison of every run that its cells have, and one report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign.comparison.compare import compare
from campaign.comparison.model import Comparison
from campaign.custody.verified import read_verified
from campaign.evidence.runs import require_outside_runs
from campaign.studies.sweep.caps import cut_short_warnings
from campaign.studies.sweep.overview import Overview
from campaign.support.errors import CampaignError
from campaign.views.report import write_report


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
    require_outside_runs(output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise CampaignError(f"{output}: the report is a page, so end its name in .html")


def write_final_report(
    overview: Overview, *, signers: Path | None, key: Path | None, output: Path | None
) -> FinalReport:
    """Stopped and interrupted runs are in it too. One that does not verify is named, and left out."""
    journal, conclusion, runs = overview.journal, FinalReport(), {}
    if not signers and journal.beside("signers").exists():
        signers = conclusion.presented = journal.beside("signers")
    entries = [entry for cell in overview.cells for entry in journal.attempts_at(cell)]
    for entry in entries:
        if folder := journal.folder_of(entry):
            try:
                run = read_verified(folder, signers=signers, key=key)
                if run.assessment["resolved_tts_configuration_sha256"] != entry.resolved_tts_configuration_sha256:
                    raise CampaignError(f"{folder} is not a run of {entry.name}")
                runs[folder] = run
            except CampaignError as error:
                conclusion.faults.append(" ".join(str(error).split()))
    if not runs:
        return conclusion
    # Left to itself, a comparison would set the first repeat of a lone configuration against the others.
    is_lone = len({entry.key[0] for entry in entries}) == 1 and not any(entry.worker for entry in entries)
    compared = compare(list(runs.values()), control={folder.name for folder in runs} if is_lone else ())
    unseen = [
        f"{entry} has no run here: {entry.result}"
        for entry in entries
        if entry.state != "cancelled" and journal.folder_of(entry) not in runs
    ]
    unseen += [f"{cell} was not run" for cell in overview.unfinished if not journal.attempts_at(cell)]
    by_hash = {cell.configuration.sha256: cell.configuration for cell in overview.cells}
    cut = cut_short_warnings([(by_hash[r.assessment["resolved_tts_configuration_sha256"]], r) for r in runs.values()])
    conclusion.comparison = compared.model_copy(update={"warnings": [*cut, *compared.warnings, *unseen]})
    output = output or journal.beside("html")
    try:
        write_report(list(runs), output, signers=signers, key=key, comparison=conclusion.comparison)
        conclusion.report = output
    except CampaignError as error:
        conclusion.faults.append(f"the report was not written: {error}")
    return conclusion
