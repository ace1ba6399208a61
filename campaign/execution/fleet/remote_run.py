"""One attempt on one worker, from its start to its run's arrival here."""

import asyncio
import base64
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from campaign.corpora.case_files import as_sent
from campaign.custody.history import remember_run
from campaign.execution.executor import Console, RunHandle, RunState, RunStatus, Study
from campaign.execution.fleet.agent import Assignment, WorkerReport
from campaign.execution.fleet.cluster import Cluster, Worker, WorkerLost
from campaign.execution.fleet.receive import receive
from campaign.support.errors import CampaignError
from campaign.support.files import whole_file
from campaign.support.home import home_folder
from monitors.sizes import GIB, round_size

_POLL_S = 0.5
_PROGRESS_S = 15
_LARGEST_RUN_BYTES = 64 * GIB


@dataclass
class RemoteRun:
    cluster: Cluster
    worker: Worker
    handle: RunHandle
    runs_dir: Path
    study: Study
    console: Console
    status: RunStatus = field(default_factory=RunStatus)
    report: WorkerReport | None = None  # the latest

    async def perform(self, assignment: Assignment | None) -> None:
        """Start the attempt, follow it, and fetch its run. With no assignment, it was started before."""
        name = self.worker.name
        try:
            if assignment:
                await self._start(assignment)
            ended = await self._follow()
            if ended.state == "sealed":
                await self._fetch(ended.note)
            elif ended.folder:
                self._end("lost", f"its run could not be sealed, and is in {ended.folder} on that host")
            elif ended.state == "refused":
                self._end("refused", f"on {name}: {ended.note}")
            else:
                self._note(ended)
        except WorkerLost as error:
            self.worker.gone.set()
            self._end("lost", f"the worker {name} was lost: {error}")
        except CampaignError as error:
            self._end("lost" if self.report else "refused", f"on {name}: {error}")
        if self.status.state in ("sealed", "refused", "cancelled"):  # else the worker may hold the only sound copy
            with suppress(WorkerLost, CampaignError):
                await self._ask("discard")

    def _note(self, status: RunStatus) -> None:
        self.status = status
        self.study.update(self.handle, status)

    def _end(self, state: RunState, note: str | None, folder: Path | None = None) -> None:
        self._note(RunStatus(state=state, note=note, run_id=self.status.run_id, folder=folder))

    async def _ask(self, call: str, *arguments: object) -> Any:
        return await self.cluster.ask(self.worker, call, self.handle.child, *arguments)

    async def _start(self, assignment: Assignment) -> None:
        for sha256, path in (assignment.arm.case_files | assignment.arm.reference_files).items():
            content = await asyncio.to_thread(as_sent, path, sha256, "base64")
            await self._ask("store_case_file", sha256, path.suffix, content)
        await self._ask("start", assignment.model_dump_json())

    async def _follow(self) -> RunStatus:
        """Pass on the attempt's progress, and return how it ended there."""
        name = self.worker.name
        lines_told, has_interrupted, shown_at = 0, False, time.monotonic()
        while True:
            self.report = report = WorkerReport.model_validate(await self._ask("report"))
            for line in report.messages[lines_told:]:
                self.console.tell(f"{name}: {line}")
            lines_told = len(report.messages)
            if report.status.run_id and not self.status.run_id:
                self._note(RunStatus(run_id=report.status.run_id))
                self.console.tell(f"{name}: running {report.status.run_id}")
            if report.status.has_ended:
                return report.status
            if self.console.interrupts and not has_interrupted:
                has_interrupted = True
                await self._ask("interrupt")
            if report.cases_done and time.monotonic() - shown_at > _PROGRESS_S:
                shown_at = time.monotonic()
                self.console.tell(f"{name}: {self.handle.title}, {report.cases_done} case(s) done")
            await asyncio.sleep(_POLL_S)

    async def _fetch(self, note: str | None) -> None:
        archive = self.runs_dir / f".{self.handle.child}.zip"
        try:
            await self._download(archive)
            await self._take_in(archive, note)
        except OSError as error:
            raise CampaignError(f"its run could not be stored in {self.runs_dir}: {error.strerror}") from None
        finally:
            archive.unlink(missing_ok=True)

    async def _download(self, archive: Path) -> None:
        with whole_file(archive) as file:
            while piece := await self._ask("read_zip", file.tell()):
                file.write(base64.b64decode(piece))
                if file.tell() > _LARGEST_RUN_BYTES:
                    raise CampaignError(f"its run is over the limit of {round_size(_LARGEST_RUN_BYTES)}")

    async def _take_in(self, archive: Path, note: str | None) -> None:
        try:
            folder = await asyncio.to_thread(
                receive,
                archive,
                self.runs_dir,
                signer=self.worker.facts.key_bytes,
                sha256=self.handle.sha256,
                run_id=self.status.run_id or "",
            )
        except CampaignError as error:
            kept = archive.rename(self.runs_dir / f"unverified-{self.handle.child}.zip")
            self._end("unverified", f"{error}; what {self.worker.name} sent is in {kept}")
        else:
            await self._remember(folder)
            self._end("sealed", note, folder)

    async def _remember(self, folder: Path) -> None:
        """Write the run's verdict in this user's home, waiting for room there. Until then the worker keeps its copy."""
        if remember_run(folder):
            return
        fault = f"the verdict of {folder.name} cannot be written in {home_folder()}"
        self.console.tell(f"waiting for room: {fault}")
        while not remember_run(folder):
            if self.console.interrupts:
                raise CampaignError(f"{fault}; make room there, and run the sweep again")
            await asyncio.sleep(_POLL_S)
