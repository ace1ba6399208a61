"""The end of a sweep: one comparison of every run that its cells have, and one report."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign.arms.layers import join_key
from campaign.comparison.compare import compare
from campaign.comparison.model import Comparison
from campaign.comparison.qualification import Recommendation
from campaign.comparison.recommendation import recommend
from campaign.comparison.selection import ruling_on
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.studies.setting_text import shown
from campaign.studies.sweep.journal import Entry
from campaign.studies.sweep.overview import Overview
from campaign.support.errors import CampaignError
from campaign.support.privacy import anonymous_text, without_names
from campaign.views.model.decision import SweepView
from campaign.views.report import require_place_for_report, write_report


@dataclass
class FinalReport:
    comparison: Comparison | None = None
    recommendation: Recommendation | None = None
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
    overview: Overview, *, signers: Path | None, key: Path | None, output: Path | None, audio: bool
) -> FinalReport:
    """Compare the sweep's runs, stopped and interrupted ones too, and write the page."""
    journal, final = overview.journal, FinalReport()
    if not signers and journal.beside("signers").exists():
        signers = final.presented = journal.beside("signers")
    entries = [entry for cell in overview.cells for entry in journal.attempts_at(cell)]
    runs: dict[Path, VerifiedRun] = {}
    rulings = {}
    missing = [(str(cell), "it was not run") for cell in overview.unfinished if not journal.attempts_at(cell)]
    for entry in entries:
        if folder := journal.folder_of(entry):
            try:
                run = _read_run_of(entry, folder, signers, key)
                runs[folder], rulings[run.evidence.runtime.run_id] = run, ruling_on(run, folder)
            except CampaignError as error:  # it is named, and left out
                final.faults.append(" ".join(str(error).split()))
                missing.append((str(entry), final.faults[-1].replace(str(folder), folder.name)))
        elif entry.state != "cancelled":
            missing.append((str(entry), ": ".join(filter(None, (overview.result_of(entry), entry.note)))))
    if not runs:
        return final
    missing = [(name, anonymous_text(why)) for name, why in missing]
    final.comparison = _comparison(entries, runs, missing)
    final.recommendation = recommend(list(runs.values()), rulings=rulings)
    output = output or journal.beside("html")
    try:
        write_report(
            list(runs),
            output,
            signers=signers,
            key=key,
            comparison=final.comparison,
            recommendation=final.recommendation,
            missing=missing,
            sweep=_sweep_view(overview, entries),
            audio=audio,
        )
        final.report = output
    except CampaignError as error:
        final.faults.append(f"the report was not written: {error}")
    return final


def _read_run_of(entry: Entry, folder: Path, signers: Path | None, key: Path | None) -> VerifiedRun:
    run = read_verified(folder, signers=signers, key=key)
    if run.assessment["resolved_tts_configuration_sha256"] != entry.resolved_tts_configuration_sha256:
        raise CampaignError(f"{folder} is not a run of {entry.name}")
    return run


def _comparison(entries: list[Entry], runs: dict[Path, VerifiedRun], missing: list[tuple[str, str]]) -> Comparison:
    """Compare the runs, with a warning for each attempt that has none."""
    # Left to itself, a comparison would set the first repeat of a lone configuration against the others.
    is_lone = len({entry.key[:2] for entry in entries}) == 1 and not any(entry.worker for entry in entries)
    compared = compare(list(runs.values()), control={folder.name for folder in runs} if is_lone else ())
    warnings = [*compared.warnings, *(f"{name} has no run here: {why}" for name, why in missing)]
    return compared.model_copy(update={"warnings": warnings})


def _sweep_view(overview: Overview, entries: list[Entry]) -> SweepView:
    sweep = overview.sweep
    repeat_of = {entry.run_id: entry.repeat for entry in entries if entry.run_id}
    return SweepView(sweep.name, list(_axes(overview)), sweep.repeats, repeat_of)


def _axes(overview: Overview) -> Iterator[str]:
    """Each key that the sweep varies, with its values as the cells show them, which is without secrets."""
    for keys, values in overview.sweep.axes.items():
        if len(values) > 1:
            public = dict.fromkeys(shown(cell.configuration.values[keys]) for cell in overview.cells)
            yield without_names(f"{join_key(keys)} = {', '.join(public)}")
