"""The folder of a run in progress: opened with a ledger for recovery, told what happens, and sealed at the end."""

import asyncio
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from campaign.arms.frozen import FrozenArm
from campaign.corpora.corpus import Case
from campaign.custody.history import remember_run
from campaign.evidence import records
from campaign.evidence.fingerprint import Moment
from campaign.evidence.records import Ending, Readiness, Runtime, Stop
from campaign.evidence.writer import RunWriter
from campaign.supervisor.fingerprint.collector import Fingerprinter
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.registry import OpenLedger
from campaign.supervisor.seal import clear_partial_files
from campaign.supervisor.seal_watchdog import seal_or_give_up
from campaign.support.errors import CampaignError, UnsealedRun
from campaign.support.files import write_whole
from campaign.support.privacy import anonymous_text
from monitors.ledger import add_to_ledger
from monitors.link import json_line
from monitors.owner import RunningGuard, Stops
from monitors.server_log import Masker
from monitors.trace import timestamp


class Recording:
    """Writes nothing until `open`, which also gives it `writer` and `ledger`."""

    def __init__(
        self,
        runs_dir: Path,
        frozen: FrozenArm,
        runtime: Runtime,
        fingerprinter: Fingerprinter,
        stops: Stops,
        masker: Masker,
        key_file: Path,
        key: Ed25519PrivateKey,
    ) -> None:
        self.folder, self.runtime = runs_dir / runtime.run_id, runtime
        self.frozen, self.fingerprinter = frozen, fingerprinter
        self._stops, self._masker = stops, masker
        self._key_file, self._key = key_file, key
        self._readiness: Readiness | None = None
        self._last_request_sent: str | None = None
        self.is_engine_unchecked = True  # the engine check sets these two, for the ending
        self.overlong_characters: int | None = None

    def open(self, cases: Sequence[Case], held: ExitStack, *, scratch: str | None, stop: dict[str, Any] | None) -> None:
        """Makes the ledger and then the folder. `scratch` and `stop` tell recovery what to remove and to run."""
        ledger = OpenLedger(
            self.folder.name, folder=str(self.folder), key=str(self._key_file), scratch=scratch, stop=stop
        )
        self.ledger = held.enter_context(closing(ledger))
        fingerprint = self.fingerprinter.fingerprint
        try:
            self.writer = RunWriter(self.folder, self.frozen, cases, self.runtime, fingerprint, self._note_write_error)
        except CampaignError:
            ledger.finish()
            raise
        held.callback(self.writer.release)

    def note_launch(self) -> None:
        self.fingerprinter.begin(self.folder / records.TRACE)

    def note_ready(self, readiness: Readiness) -> None:
        self._readiness = readiness
        self.writer.log.info("server_ready", **readiness.model_dump())

    def note_request(self, request_id: str) -> None:
        self._last_request_sent = request_id

    def note_stopping(self) -> None:
        self.writer.log.info("stopping", reason=self._stops.all[0].message if self._stops.all else None)

    async def look_at(self, server: GuardedServer, moment: Moment) -> None:
        """Adds what the server's processes hold to the fingerprint. No request may be in flight."""
        # One that is being stopped shows only part of its files.
        ack = None if server.is_stopped else await server.guard.sync(scan=True)
        pids = set(ack["server_pids"]) if ack and ack["is_whole"] else set()
        if ack and server.engine.runs_the_command:  # it has no process between requests, unless a service is named
            pids -= set(ack["pids"])
            self.fingerprinter.is_of_a_client = server.place != "ours"
        port = server.address.port if server.place == "ours" else None  # behind a proxy it has another
        await asyncio.to_thread(self.fingerprinter.look, moment, pids, port)

    @contextmanager
    def noting_a_crash(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.note_crash(error)

    def note_crash(self, error: Exception) -> None:
        """Turns an error of ours into a stop, so that the run is still sealed."""
        if isinstance(error, OSError) and self._readiness:
            self._note_write_error(error)
        elif isinstance(error, CampaignError):
            self._stops.add("crash", self._masked(anonymous_text(str(error))))
        else:
            self._stops.add("crash", f"campaign crashed: {self._masked(anonymous_text(repr(error)))}")
        self.writer.log.error("crashed", traceback=self._masked("".join(traceback.format_exception(error))))

    def seal(self, guard: RunningGuard | None, *, port_still_open: bool | None) -> None:
        """Completes, assesses and signs the folder, once the server is down. `guard` is None if no guard started."""
        try:
            clear_partial_files(self.folder)
            with self.noting_a_crash():  # the fingerprint from before the launch then stands
                self._complete_the_fingerprint()
            self.writer.close()
            if guard:
                self._restore_guard_events(guard)
            seal_or_give_up(self.folder, self._ending(guard, port_still_open), self._key)
        except (OSError, CampaignError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UnsealedRun(
                f"{self.folder} could not be sealed: {reason}; mend that, then run `campaign recover`"
            ) from None
        if remember_run(self.folder):
            self.ledger.finish()
        else:  # left for recovery, which has nothing else to do
            add_to_ledger(self.ledger.descriptor, teardown={})

    def _complete_the_fingerprint(self) -> None:
        """Rewrites fingerprint.json and runtime.json to describe the processes that served, not the command's."""
        fingerprinter = self.fingerprinter
        fingerprinter.finish()
        self.writer.add_document(records.FINGERPRINT, fingerprinter.fingerprint)
        served = {"server": fingerprinter.server or self.runtime.server, "sources": fingerprinter.sources}
        runtime = self.runtime.model_copy(update=served)
        if runtime != self.runtime:
            self.writer.add_document(records.RUNTIME, runtime)

    def _restore_guard_events(self, guard: RunningGuard) -> None:
        """Writes the events that we heard, where the guard was killed or the disk filled before it had."""
        heard = b"".join(map(json_line, guard.events))
        if heard != (self.folder / records.GUARD).read_bytes():
            write_whole(self.folder / records.GUARD, heard)

    def _ending(self, guard: RunningGuard | None, port_still_open: bool | None) -> Ending:
        teardown = guard.teardown if guard else None
        return Ending(
            ended_at=timestamp(time.time()),
            stops=[Stop(**stop._asdict()) for stop in self._stops.all],
            readiness=self._readiness,
            last_request_sent=self._last_request_sent,
            processes_left=teardown.processes_left if teardown else None,
            stop_command_exit_code=teardown.stop_command_exit_code if teardown else None,
            port_still_open=port_still_open,
            is_engine_unchecked=self.is_engine_unchecked,
            overlong_characters=self.overlong_characters,
            longest_supervisor_gap_ms=round(guard.pauses.longest_gap_s * 1000, 1) if guard else None,
        )

    def _note_write_error(self, error: OSError) -> None:
        self._stops.add("write_failure", f"the run folder could not be written: {error.strerror}")

    def _masked(self, text: str) -> str:
        return self._masker.mask(os.fsencode(text)).decode(errors="replace")
