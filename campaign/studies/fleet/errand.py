"""One attempt on one worker, from its start to its run's arrival here."""

import asyncio
import base64
import time
from contextlib import suppress
from pathlib import Path

from campaign.corpora.case_files import as_sent
from campaign.studies.fleet.agent import Standing
from campaign.studies.fleet.cluster import Cluster, Worker, WorkerLost
from campaign.studies.fleet.parcel import Parcel
from campaign.studies.fleet.receipt import receive
from campaign.studies.sweep.journal import Entry, Journal
from campaign.support.errors import CampaignError
from campaign.support.files import whole_file
from campaign.views.terminal.output import Screen
from monitors.sizes import GIB, round_size

_POLL_S = 0.5
_PROGRESS_S = 15
_LARGEST_RUN_BYTES = 64 * GIB


class Errand:
    def __init__(self, cluster: Cluster, worker: Worker, journal: Journal, entry: Entry, screen: Screen) -> None:
        self._cluster, self._journal, self._screen = cluster, journal, screen
        self.worker, self.entry = worker, entry
        self.standing: Standing | None = None
        self.must_stop = False

    async def _ask(self, call: str, *arguments: object) -> str:
        reply: str = await self._cluster.ask(self.worker, call, self.entry.ticket, *arguments)
        return reply

    async def perform(self, parcel: Parcel | None) -> None:
        """With no parcel, it takes up an attempt that was started before."""
        journal, entry = self._journal, self.entry
        try:
            if parcel:
                await self._send_files(parcel)
                await self._ask("start", parcel.model_dump_json())
            standing = await self._follow()
            news = standing.news
            if standing.is_sealed:
                await self._bring_back(news.unsettled)
            elif news.folder:
                journal.end(entry, "lost", f"its run could not be sealed, and is in {news.folder} on that host")
            elif news.refusal:
                journal.end(entry, "refused", f"on {self.worker.name}: {news.refusal}")
            elif standing.is_known:
                journal.end(entry, "cancelled", "it ended before any launch")
            else:
                journal.end(entry, "lost", "its host has no trace of it")
                entry.ticket = None
        except WorkerLost as error:
            self.worker.gone.set()
            journal.end(entry, "lost", f"the worker {self.worker.name} was lost: {error}")
        except CampaignError as error:
            journal.end(entry, "lost" if self.standing else "refused", f"on {self.worker.name}: {error}")
        if entry.state in ("sealed", "refused", "cancelled"):
            with suppress(WorkerLost, CampaignError):
                await self._ask("discard")

    async def _send_files(self, parcel: Parcel) -> None:
        for sha256, path in parcel.case_files.items():
            content = await asyncio.to_thread(as_sent, path, sha256, "base64")
            await self._ask("store", sha256, path.suffix, content)

    async def _follow(self) -> Standing:
        heard, has_asked, shown_at = 0, False, time.monotonic()
        while True:
            self.standing = standing = Standing.model_validate(await self._ask("look"))
            for line in standing.news.said[heard:]:
                self._screen.line(f"{self.worker.name}: {line}")
            heard = len(standing.news.said)
            if standing.news.folder and not self.entry.run_id:
                self.entry.run_id = standing.news.folder.name
                self._journal.save()
                self._screen.line(f"{self.worker.name}: running {self.entry.run_id}")
            if not standing.is_going:
                return standing
            if self.must_stop and not has_asked:
                has_asked = True
                await self._ask("interrupt")
            if standing.cases_done and time.monotonic() - shown_at > _PROGRESS_S:
                shown_at = time.monotonic()
                self._screen.line(f"{self.worker.name}: {self.entry.name}, {standing.cases_done} case(s) done")
            await asyncio.sleep(_POLL_S)

    async def _bring_back(self, note: str | None) -> None:
        journal, entry = self._journal, self.entry
        archive = journal.runs_dir / f".{entry.ticket}.zip"
        try:
            await self._download(archive)
            try:
                folder = await asyncio.to_thread(
                    receive,
                    archive,
                    journal.runs_dir,
                    signer=self.worker.key,
                    sha256=entry.resolved_tts_configuration_sha256,
                    run_id=entry.run_id or "",
                )
            except CampaignError as error:
                kept = archive.rename(journal.runs_dir / f"unverified-{entry.ticket}.zip")
                journal.end(entry, "unverified", f"{error}; what {self.worker.name} sent is in {kept}")
            else:
                journal.end(entry, "sealed", note, folder=folder)
        except OSError as error:
            raise CampaignError(f"its run could not be stored in {journal.runs_dir}: {error.strerror}") from None
        finally:
            archive.unlink(missing_ok=True)

    async def _download(self, archive: Path) -> None:
        with whole_file(archive) as file:
            while piece := await self._ask("piece", file.tell()):
                file.write(base64.b64decode(piece))
                if file.tell() > _LARGEST_RUN_BYTES:
                    raise CampaignError(f"its run is over the limit of {round_size(_LARGEST_RUN_BYTES)}")
