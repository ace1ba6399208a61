"""One run, from an arm to a sealed folder.

    check -> freeze -> guard: launch -> ready -> cold -> warm -> trials -> load -> down -> assess, sign -> transcribe

The functions below follow that order. Only those up to `_prepare` see the arm; the rest are given a `RunPlan`.
"""

import asyncio
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from campaign._version import __version__
from campaign.arms.resolve import ResolvedArm
from campaign.arms.warnings import config_warnings
from campaign.corpora.case_files import CaseFileMasker
from campaign.evidence import records
from campaign.evidence.keys import key_path, signing_key
from campaign.evidence.records import Runtime
from campaign.evidence.sizing import Sizing
from campaign.evidence.writer import new_run_id
from campaign.speech.engine import Engine
from campaign.speech.http import HttpClient
from campaign.speech.sockets import stamps_kept_on
from campaign.supervisor.arm_origins import remember_origin
from campaign.supervisor.attempts import earlier_attempts, rejected_before
from campaign.supervisor.cases import CaseSender
from campaign.supervisor.engine_check import EngineCheck
from campaign.supervisor.fingerprint.collector import Fingerprinter
from campaign.supervisor.forewarnings import find_running_server, forewarnings, require_neighbours
from campaign.supervisor.guarded_server import GuardedServer
from campaign.supervisor.host import HostSurvey
from campaign.supervisor.load import run_load_phases
from campaign.supervisor.outside import FoundServer
from campaign.supervisor.plan import RunPlan, plan_run
from campaign.supervisor.probes import attest_model, loaded_models, probe_streaming, send_setup
from campaign.supervisor.readiness import LoadingWait, ReadinessProbe
from campaign.supervisor.recording import Recording
from campaign.supervisor.recovery import recover_all, stop_recipe
from campaign.supervisor.registry import run_lock
from campaign.supervisor.self_test.proof import require_proven_guard
from campaign.supervisor.sizing import send_probes
from campaign.supervisor.trials import run_trials
from campaign.support.errors import BadSetting
from monitors.link import GuardPlan, Launch, OutsideProcesses
from monitors.owner import RunningGuard, Stops, guarded
from monitors.probes import STAND_IN_VARIABLE
from monitors.server_log import Masker
from monitors.trace import timestamp


@dataclass(frozen=True)
class _PreparedRun:
    plan: RunPlan
    engine: Engine
    http: HttpClient  # for the requests that are not for speech
    stops: Stops
    recording: Recording
    found: FoundServer | None  # a server that is running already
    warnings: list[str]


def run_arm(
    resolved: ResolvedArm,
    *,
    runs_dir: Path,
    key: Path | None,
    tell: Callable[[str], None],
    on_start: Callable[[Path], None],
    sizing: Sizing | None = None,
    transcribe: bool = False,
    why_signalled: Callable[[], str | None] = lambda: None,
) -> Path:
    """Makes one run, and returns its sealed folder. `on_start` is given that folder just before the launch.

    With `sizing` it is a launch of `campaign size`, and sends those probes in place of the warm cases.
    With `transcribe` it checks the speech afterwards, even if the arm does not ask for that.
    It takes over this process's signals and children, so the process should do nothing else.
    """
    sys.setswitchinterval(0.0005)  # no other thread may hold up a chunk's timestamp
    transcribe = transcribe or resolved.arm.transcription.automatic
    _check(resolved, tell, transcribe=transcribe)
    for recovery in recover_all(runs_dir):
        if recovery.status != "running":
            tell(recovery.message)
    with ExitStack() as held:
        lock = held.enter_context(run_lock(resolved.name))
        run = _prepare(resolved, runs_dir.absolute(), key, sizing, held, tell)
        for words in run.warnings:
            tell(f"campaign: {resolved.path}: {words}")
        if warning := rejected_before(run.recording.runtime.earlier_attempts or ()):
            tell(f"campaign: {warning}")
        asyncio.run(_perform(run, lock, on_start, why_signalled, held))
        transcribes = sizing.why_unheard is None if sizing else transcribe
        if transcribes:
            from campaign.quality.transcription.automatic import transcribe_sealed

            transcribe_sealed(resolved, run.recording.folder, key=key, lock=lock, tell=tell)
    return run.recording.folder


def _check(resolved: ResolvedArm, tell: Callable[[str], None], *, transcribe: bool) -> None:
    """Refuses an arm that cannot run here, before anything is locked or fetched, and tells of likely slips."""
    resolved.require_programs()
    resolved.headers()
    if transcribe:
        from campaign.quality.transcription.automatic import require_recogniser

        require_recogniser(resolved)
    for warning in config_warnings(resolved):
        tell(f"campaign: {resolved.path}: {warning}")


def _prepare(
    resolved: ResolvedArm,
    runs_dir: Path,
    key: Path | None,
    sizing: Sizing | None,
    held: ExitStack,
    tell: Callable[[str], None],
) -> _PreparedRun:
    """Freezes the arm and plans the run. All that is heavy, or can refuse it, happens here: before the baseline."""
    key_file, private_key = key_path(key), signing_key(key)
    resolved = resolved.prepared()
    frozen = resolved.frozen()
    remember_origin(resolved, frozen)

    try:
        plan = plan_run(resolved)
        engine = held.enter_context(closing(plan.engine_class(plan.engine)))
    except BadSetting as error:
        raise resolved.fault(error.key, str(error)) from None
    http = HttpClient(plan.address.url, plan.engine.headers)
    held.enter_context(stamps_kept_on())

    fingerprinter = Fingerprinter(plan.inputs, ours=(runs_dir, key_file))
    if found := find_running_server(resolved):
        fingerprinter.note_image(found.image)
        fingerprinter.look("ready", found.processes.pids, None)  # it may be beyond a gate already
    attempts = None if sizing else earlier_attempts(runs_dir, frozen, fingerprinter.fingerprint)
    host = HostSurvey(plan.limits)
    host.require_room()
    self_test_failures = require_proven_guard(host.facts(), may_fail=resolved.arm.allow_failed_self_test, tell=tell)
    require_neighbours(resolved)

    runtime = Runtime(
        run_id=new_run_id(resolved.name),
        started_at=timestamp(time.time()),
        campaign_version=__version__,
        host=host.facts(),
        stand_in_probe=bool(os.environ.get(STAND_IN_VARIABLE)),
        self_test_failures=self_test_failures,
        variables=dict(plan.inputs.public_variables),
        server=fingerprinter.server,
        sources=fingerprinter.sources,
        earlier_attempts=attempts,
        sizing=sizing,
        timings_only=resolved.timings_only,
    )
    stops = Stops(resolved.known_secrets.masked)
    recording = Recording(runs_dir, frozen, runtime, fingerprinter, stops, Masker(plan.secrets), key_file, private_key)
    warnings = list(forewarnings(resolved, found, host.cannot_fire(), is_sizing=bool(sizing)))
    return _PreparedRun(plan, engine, http, stops, recording, found, warnings)


async def _perform(
    run: _PreparedRun,
    lock: int,
    on_start: Callable[[Path], None],
    why_signalled: Callable[[], str | None],
    held: ExitStack,
) -> None:
    """Launches the server under the guard, measures it, and seals the folder, however the run ends."""
    plan, recording = run.plan, run.recording
    run.stops.listen_for_signals(why_signalled)
    launch, scratch = plan.launch, None
    if plan.runs_in_scratch or run.engine.runs_the_command:
        scratch = tempfile.mkdtemp(prefix="campaign-")
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        launch = run.engine.launch_of(launch._replace(cwd=scratch) if plan.runs_in_scratch else launch, scratch)
    recording.open(plan.workload.cases, held, scratch=scratch, stop=stop_recipe(launch, plan.passed_env, plan.address))

    guard = None
    try:
        guard_plan = _guard_plan(run, launch)
        recording.note_launch()
        on_start(recording.folder)
        locks = (lock, recording.writer.lock)
        async with (
            run.http,
            run.engine.connected(on_decoder_lost=lambda message: run.stops.add("decoder_lost", message)),
            guarded(guard_plan, run.stops, ledger=recording.ledger.descriptor, locks=locks, timing=True) as guard,
        ):
            with recording.noting_a_crash():  # before the teardown, whose own troubles come second
                if server := await _wait_until_ready(run, guard):
                    await _measure(server, plan, recording)
                    if plan.neighbours:
                        await guard.sync(keep=True, last=True)
            recording.note_stopping()
    except Exception as error:
        recording.note_crash(error)

    port_still_open = await plan.address.stays_open() if launch.stop_command else None
    recording.seal(guard, port_still_open=port_still_open)


def _guard_plan(run: _PreparedRun, launch: Launch) -> GuardPlan:
    plan, folder = run.plan, run.recording.folder
    trace, events, log = (str(folder / name) for name in (records.TRACE, records.GUARD, records.SERVER_LOG))
    outside = run.found and run.found.at_first
    if not outside and (plan.ready_check.search.is_named or not launch.command):
        outside = OutsideProcesses("it was never found running")
    return GuardPlan(
        launch,
        plan.limits,
        trace,
        events,
        log,
        plan.secrets,
        may_detach=True,
        outside=outside,
        neighbours=plan.neighbours,
    )


async def _wait_until_ready(run: _PreparedRun, guard: RunningGuard) -> GuardedServer | None:
    """The server, once it can be sent requests. None if the run was stopped first."""
    plan = run.plan
    probe = ReadinessProbe(plan.ready_check, run.engine, run.http, guard, run.found)
    readiness = await probe.wait()
    if probe.found:
        run.recording.fingerprinter.note_image(probe.found.image)
    if readiness is None:
        return None
    run.recording.note_ready(readiness)
    masker, case_files = Masker(plan.secrets), CaseFileMasker(plan.workload.bodies.files.values())
    return GuardedServer(
        plan.address,
        run.engine,
        run.http,
        guard,
        masker,
        case_files=case_files,
        listener=readiness.listener,
        found=probe.found,
    )


async def _measure(server: GuardedServer, plan: RunPlan, recording: Recording) -> None:
    """Everything that a ready server is sent, in order. Each step sends nothing once there is a stop."""
    writer, sizing, arm = recording.writer, recording.runtime.sizing, recording.frozen.parsed()
    check = EngineCheck(server, plan, recording)
    cases = CaseSender(
        server, plan.workload, plan.allocator_path, writer, on_send=recording.note_request, engine_check=check
    )
    await recording.look_at(server, "ready")
    loading = LoadingWait(server.stops, writer)
    await send_setup(server, plan.setup, loading, writer)

    # The frozen campaign: one cold request, then every case once.
    models_before = await loaded_models(server, plan.model_check) if plan.model_check else None
    await check.around_the_cold(cases.send_cold(loading))
    if not server.is_stopped:
        await recording.look_at(server, "cold")
    if plan.model_check:
        await attest_model(server, plan.model_check, models_before, writer)
    if sizing:
        await send_probes(server, sizing, arm, plan.workload, writer)
        return
    await cases.send_warm()

    # Whatever else tries the server goes here, and never enters `performance`.
    is_fit = recording.runtime.timings_only or await run_trials(server, plan.workload, writer)
    await check.after_the_trials(is_fit=is_fit)  # before the load, which may leave a backlog
    await run_load_phases(server, plan.load, plan.workload, writer)

    await recording.look_at(server, "end")
    if plan.streaming_probe is not None:  # last, as it may break the server
        await probe_streaming(server, plan.streaming_probe, plan.workload, writer)
