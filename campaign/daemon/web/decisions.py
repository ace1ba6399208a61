"""Which of some runs to use. It is worked out from their folders, so it follows a review of their flags."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from campaign.custody.history import History
from campaign.daemon.models import Job
from campaign.daemon.web.feeds import Feed, ProgressReader, Site, render_part
from campaign.daemon.web.verifications import files_stamp
from campaign.evidence.runs import state_of
from campaign.support.errors import CampaignError, NotFound
from campaign.support.privacy import anonymous_text
from campaign.support.secret_patterns import masked_text
from campaign.views.html.rendering import compared
from campaign.views.model.decision import Report, decision_of
from campaign.views.report import read_report, render

_ONE_AT_A_TIME = threading.Lock()  # each reads every file of its runs


class Lineup(NamedTuple):
    """What there is to decide between."""

    folders: list[Path]
    missing: list[tuple[str, str]]  # arms that made no sealed run, and why
    jobs: list[Job]
    baseline: str | None = None

    @property
    def is_complete(self) -> bool:
        return all(job.ended_at for job in self.jobs)


@dataclass(frozen=True)
class Contenders:
    """The runs that are named, or else the arms of a qualification."""

    site: Site
    run_ids: tuple[str, ...]
    qualification: int | None

    @property
    def query(self) -> str:
        return urlencode({"run": self.run_ids} if self.run_ids else {"qualification": self.qualification}, doseq=True)

    def now(self) -> Lineup:
        if self.run_ids:
            return Lineup([self.site.folder_of(run_id) for run_id in self.run_ids], [], [])
        if self.qualification is None:
            raise NotFound("no run is named; tick some in the list of runs")
        found = self.site.daemon.qualification(self.qualification)
        runs = [(job.arm, Path(job.path)) for job in found.jobs if job.path]
        runs += [(arm, Path(path)) for arm, path in found.kept.items()]
        sealed = [folder for _, folder in runs if state_of(folder) == "sealed"]
        missing = [(arm, f"its run, {run.name}, is gone or unsealed") for arm, run in runs if run not in sealed]
        missing += [(job.arm, job.reason or f"{job.id} was {job.state}") for job in found.jobs if not job.path]
        missing += found.refused.items()
        return Lineup(sealed, [(arm, anonymous_text(why)) for arm, why in missing], found.jobs, found.baseline)

    def report(self, lineup: Lineup) -> Report:
        if lineup.baseline:  # the runs alone would recommend an arm that is worse than it
            raise CampaignError(
                f"each arm must be no worse than the baseline, {lineup.baseline}, which this page does not weigh; "
                "the same `campaign qualify` command gives the answer and the report"
            )
        with _ONE_AT_A_TIME:
            return read_report(lineup.folders, key=self.site.daemon.key_for(lineup.folders), missing=lineup.missing)

    def report_html(self) -> str:
        if not (lineup := self.now()).is_complete:
            raise CampaignError("this qualification has jobs that are yet to end")
        return render("html", self.report(lineup))


class DecisionFeed(Feed):
    """The jobs' progress, and once all have ended, the answer."""

    def __init__(self, contenders: Contenders) -> None:
        super().__init__()
        self._contenders, self._progress = contenders, ProgressReader()
        self._decided_from: object = None

    def _read(self) -> None:
        lineup = self._contenders.now()
        running = next((job for job in lineup.jobs if job.state == "running"), None)
        parts = {"jobs": render_part("jobs", lineup.jobs, self._progress.of(running))}
        history = History()
        stamps = ((files_stamp(folder), history.stamp_of_configuration(folder.name)) for folder in lineup.folders)
        sources = lineup.is_complete and (lineup, list(stamps))
        if sources != self._decided_from:
            parts["decision"] = self._answer(lineup) if lineup.is_complete else render_part("undecided")
        self.parts, self._decided_from = self.parts | parts, sources

    def _answer(self, lineup: Lineup) -> str:
        try:
            report = self._contenders.report(lineup)
        except CampaignError as error:
            return render_part("no_decision", masked_text(str(error)))
        comparisons = list(map(compared, report.comparisons))
        return render_part("decision", decision_of(report), comparisons, self._contenders.query)
