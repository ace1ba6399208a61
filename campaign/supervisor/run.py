"""One run, from an arm's name to a sealed folder."""

import asyncio
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import anyio

from campaign._version import __version__
from campaign.arms.resolve import ResolvedArm
from campaign.arms.secrets import published_variables
from campaign.arms.warnings import config_warnings
from campaign.custody.history import remember_run
from campaign.evidence import records
from campaign.evidence.fingerprint import Moment
from campaign.evidence.keys import key_path, signing_key
from campaign.evidence.records import Ending, Readiness, Runtime, Stop
from campaign.evidence.writer import RunWriter, new_run_id
from campaign.speech.client import SpeechClient
from campaign.supervisor.address import choose_address
from campaign.supervisor.arm_origins import remember_origin
from campaign.supervisor.attempts import earlier_attempts, rejected_before, with_other_files
from campaign.supervisor.cases import Speaker
from campaign.supervisor.fingerprint.collector import Fingerprinter
from campaign.supervisor.fingerprint.processes import outside_server
from campaign.supervisor.guarded_server import Line
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.load import bear_load
from campaign.supervisor.probes import attest_model, loaded_models, probe_streaming, set_up
from campaign.supervisor.readiness import ReadinessProbe
from campaign.supervisor.recovery import recover_all, stop_recipe
from campaign.supervisor.registry import OpenLedger, run_lock
from campaign.supervisor.seal import clear_partial_files
from campaign.supervisor.seal_watchdog import seal_or_give_up
from campaign.supervisor.source_files import hash_sources
from campaign.support.errors import CampaignError, UnsealedRun
from campaign.support.files import write_whole
from campaign.support.privacy import anonymous_text
from monitors.ledger import add_to_ledger
from monitors.link import GuardPlan, json_line
from monitors.owner import RunningGuard, Stops, guarded
from monitors.probes import STAND_IN_VARIABLE
from monitors.server_log import Masker
from monitors.trace import timestamp


def run_arm(
    resolved: ResolvedArm,
    *,
    runs_dir: Path,
    key: Path | None,
    tell: Callable[[str], None],
    on_start: Callable[[Path], None],
) -> Path:
    """Takes over this process's signals and children, so the process should do nothing else."""
    sys.setswitchinterval(0.0005)  # no other thread may hold up a chunk's timestamp
    resolved.require_programs()
    resolved.secrets()
    if resolved.arm.transcription.automatic:
        from campaign.quality.transcription import automatic

        automatic.require_recogniser(resolved)
    for config_warning in config_warnings(resolved):
        tell(f"campaign: {resolved.path}: {config_warning}")
    for recovery in recover_all(runs_dir):
        if recovery.status != "running":
            tell(recovery.message)
    with ExitStack() as held:
        lock = held.enter_context(run_lock(resolved.name))
        run = _Run(resolved, runs_dir.absolute(), key, held)
        if warning := rejected_before(run.earlier_attempts):
            tell(f"campaign: {warning}")
        asyncio.run(run.perform(lock, on_start))
        if resolved.arm.transcription.automatic:
            automatic.transcribe_sealed(resolved, run.folder, key=key, lock=lock, tell=tell)
    return run.folder


class _Run:
    def __init__(self, resolved: ResolvedArm, runs_dir: Path, key: Path | None, held: ExitStack) -> None:
        """Everything that can refuse the run, and everything heavy, happens here: before the baseline."""
        self._key_path, self._key = key_path(key), signing_key(key)
        self._resolved = resolved = resolved.prepared()
        self._frozen, self._held = resolved.frozen(), held
        remember_origin(resolved, self._frozen)
        attempts = earlier_attempts(runs_dir, self._frozen)
        self._address = choose_address(resolved)
        self._launch = resolved.launch(self._address.port)
        self._client = SpeechClient(resolved, self._address.url, self._address.port, held)
        self._masker = Masker(resolved.secrets())
        variables = published_variables(resolved.arm, resolved.variables, resolved.known_secrets)
        ours = (runs_dir, self._key_path)
        self._fingerprinter = Fingerprinter(resolved, self._launch, self._address.port, variables, ours)
        self.earlier_attempts = with_other_files(attempts, self._frozen, self._fingerprinter.fingerprint)
        host = HostSurvey(resolved.arm.gates.limits)
        host.require_room()
        self.folder = runs_dir / new_run_id(resolved.name)
        self._runtime = Runtime(
            run_id=self.folder.name,
            started_at=timestamp(time.time()),
            campaign_version=__version__,
            host=host.facts(),
            stand_in_probe=bool(os.environ.get(STAND_IN_VARIABLE)),
            variables=variables,
            server=self._fingerprinter.server,
            sources=hash_sources(resolved, self._fingerprinter.package_folders),
            earlier_attempts=self.earlier_attempts,
        )
        self._stops = Stops(resolved.known_secrets.masked)
        self._watch: RunningGuard | None = None
        self._speaker: Speaker | None = None
        self._readiness: Readiness | None = None

    def _masked(self, text: str) -> str:
        return self._masker.mask(os.fsencode(text)).decode(errors="replace")

    async def perform(self, lock: int, on_start: Callable[[Path], None]) -> None:
        self._stops.listen_for_signals()
        await anyio.sleep(0)  # loads httpx's backend, which would otherwise stall the loop in the first request
        scratch = None
        if self._resolved.runs_in_scratch:
            scratch = tempfile.mkdtemp(prefix="campaign-")
            self._held.callback(shutil.rmtree, scratch, ignore_errors=True)
            self._launch = self._launch._replace(cwd=scratch)
        recipe = stop_recipe(self._launch, self._resolved.arm.server.pass_env, self._address)
        ledger = OpenLedger(
            self.folder.name, folder=str(self.folder), key=str(self._key_path), scratch=scratch, stop=recipe
        )
        self._held.enter_context(closing(ledger))
        try:
            cases, fingerprint = self._resolved.cases, self._fingerprinter.fingerprint
            writer = RunWriter(self.folder, self._frozen, cases, self._runtime, fingerprint, self._note_write_failure)
        except CampaignError:
            ledger.finish()
            raise
        self._held.callback(writer.release)
        try:
            self._fingerprinter.begin(self.folder / records.TRACE)
            on_start(self.folder)
            locks = (lock, writer.lock)
            async with (
                self._client.connected(on_decoder_lost=self._note_decoder_lost),
                guarded(self._plan(), self._stops, ledger=ledger.descriptor, locks=locks, timing=True) as watch,
            ):
                self._watch = watch
                await self._campaign(watch, writer)
        except Exception as error:
            self._note_crash(error, writer)
        try:
            await self._seal(writer)
        except (OSError, CampaignError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UnsealedRun(
                f"{self.folder} could not be sealed: {reason}; mend that, then run `campaign recover`"
            ) from None
        if remember_run(self.folder):
            ledger.finish()
        else:  # left for recovery, which has nothing else to do
            add_to_ledger(ledger.descriptor, teardown={})

    def _plan(self) -> GuardPlan:
        trace, events, log = (str(self.folder / name) for name in (records.TRACE, records.GUARD, records.SERVER_LOG))
        limits, secrets = self._resolved.arm.gates.limits, self._resolved.secrets()
        is_running_here = not self._launch.command and not self._address.is_remote
        outside = tuple(outside_server(self._address.port)) if is_running_here else ()
        return GuardPlan(self._launch, limits, trace, events, log, secrets, may_detach=True, outside_pids=outside)

    async def _campaign(self, watch: RunningGuard, writer: RunWriter) -> None:
        try:
            self._readiness = await ReadinessProbe(self._resolved, self._address, self._client.http, watch).wait()
            if self._readiness:
                writer.log.info("server_ready", **self._readiness.model_dump())
                if self._launch.command and self._readiness.listener == "outside":
                    watch.follow_outside_server(await asyncio.to_thread(outside_server, self._address.port))
                line = Line(self._resolved, self._address, self._client, watch)
                await self._exercise(line, writer, is_ours=self._readiness.listener in ("ours", "unverified"))
        except Exception as error:  # noted before the teardown, whose own troubles come second
            self._note_crash(error, writer)
        writer.log.info("stopping", reason=self._stops.all[0].message if self._stops.all else None)

    async def _exercise(self, line: Line, writer: RunWriter, *, is_ours: bool) -> None:
        """Each part does nothing once there is a stop. The probe is last, as it may break the server."""
        arm, speaker = self._resolved.arm, Speaker(line, writer, memory_is_the_servers=is_ours)
        self._speaker = speaker
        await self._look(line, "ready", is_ours=is_ours)
        await set_up(line, writer)
        models_before = (await loaded_models(line, arm.attestation))[0] if arm.attestation else None
        await speaker.speak_cold()
        if not line.is_stopped:
            await self._look(line, "cold", is_ours=is_ours)
        if arm.attestation and not line.is_stopped:
            await attest_model(line, writer, arm.attestation, models_before)
        await speaker.speak_warm()
        if arm.load.has_phases and not line.is_stopped:
            await bear_load(line, writer, memory_is_the_servers=is_ours)
        await self._look(line, "end", is_ours=is_ours)
        if arm.compatibility.streaming_probe and not line.is_stopped:
            await probe_streaming(line, writer)

    async def _look(self, line: Line, moment: Moment, *, is_ours: bool) -> None:
        """For the fingerprint, between requests. A server that is being stopped would show only part of its files."""
        pids: list[int] | None = None
        if line.is_stopped or self._address.is_remote:
            pids = []
        elif is_ours:
            ack = await line.watch.sync(scan=True)
            pids = ack["pids"] if ack else []
        await asyncio.to_thread(self._fingerprinter.look, moment, pids)

    def _complete_the_fingerprint(self, writer: RunWriter) -> None:
        """Once the server is down. runtime.json then describes the processes that served, not the command's."""
        fingerprinter, launched = self._fingerprinter, self._fingerprinter.package_folders
        fingerprinter.finish()
        writer.add_document(records.FINGERPRINT, fingerprinter.fingerprint)
        served: dict[str, Any] = {"server": fingerprinter.server or self._runtime.server}
        if fingerprinter.package_folders not in ([], launched):
            served["sources"] = hash_sources(self._resolved, fingerprinter.package_folders)
        if (runtime := self._runtime.model_copy(update=served)) != self._runtime:
            writer.add_document(records.RUNTIME, runtime)

    def _note_decoder_lost(self, message: str) -> None:
        self._stops.add("decoder_lost", message)

    def _note_write_failure(self, error: OSError) -> None:
        self._stops.add("write_failure", f"the run folder could not be written: {error.strerror}")

    def _note_crash(self, error: Exception, writer: RunWriter) -> None:
        if isinstance(error, OSError) and self._speaker:
            self._note_write_failure(error)
        elif isinstance(error, CampaignError):
            self._stops.add("crash", self._masked(anonymous_text(str(error))))
        else:
            self._stops.add("crash", f"campaign crashed: {self._masked(anonymous_text(repr(error)))}")
        writer.log.error("crashed", traceback=self._masked("".join(traceback.format_exception(error))))

    async def _seal(self, writer: RunWriter) -> None:
        watch, teardown = self._watch, self._watch and self._watch.teardown
        port_still_open = await self._address.stays_open() if self._launch.stop_command else None
        clear_partial_files(self.folder)
        try:
            self._complete_the_fingerprint(writer)
        except Exception as error:  # the one from before the launch stands
            self._note_crash(error, writer)
        writer.close()
        if watch and (heard := b"".join(map(json_line, watch.events))) != (self.folder / records.GUARD).read_bytes():
            write_whole(self.folder / records.GUARD, heard)
        ending = Ending(
            ended_at=timestamp(time.time()),
            stops=[Stop(**stop._asdict()) for stop in self._stops.all],
            readiness=self._readiness,
            last_request_sent=self._speaker.last_request_sent if self._speaker else None,
            processes_left=teardown.processes_left if teardown else None,
            stop_command_exit_code=teardown.stop_command_exit_code if teardown else None,
            port_still_open=port_still_open,
            longest_supervisor_gap_ms=round(watch.pauses.longest_gap_s * 1000, 1) if watch else None,
        )
        seal_or_give_up(self.folder, ending, self._key)
