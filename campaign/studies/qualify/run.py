"""One qualification, from arms to a stored decision.

    prepare -> run each arm that has no usable run -> check each run's speech -> recommend -> report

All the runs come before any check, so that they are timed close together, and never beside a recogniser.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.arms.transcription import Transcription
from campaign.comparison.qualification import Qualification, QualifiedArm, Recommendation, Ruling
from campaign.comparison.recommendation import recommend
from campaign.comparison.selection import ruling_on
from campaign.comparison.standing import gravest
from campaign.comparison.upgrade import Upgrade
from campaign.custody.verified import VerifiedRun, read_verified
from campaign.daemon.client import Daemon
from campaign.evidence.keys import signing_key
from campaign.evidence.steps import Transcript
from campaign.execution.child_run import recover_earlier_runs
from campaign.execution.executor import telling_once
from campaign.execution.request import require_writable
from campaign.listening.answer_store import record_saved_defects
from campaign.quality.transcription.automatic import require_recogniser
from campaign.quality.transcription.choice import RecogniserOverrides
from campaign.quality.transcription.transcribe import transcribe_run
from campaign.studies.qualify.answer import answer_path, exit_status_of, save, stored_answer, unfinished_since
from campaign.studies.qualify.arm_runner import ArmRunner
from campaign.studies.qualify.arm_state import ArmState
from campaign.studies.qualify.baseline import Baseline, baseline_path
from campaign.studies.qualify.console import QualifyConsole
from campaign.studies.qualify.gate import Interrupted, UpgradeGate, ruling_of
from campaign.studies.qualify.options import QualifyOptions
from campaign.studies.qualify.reuse import EarlierRuns
from campaign.supervisor.registry import run_lock, run_lock_holder
from campaign.support.errors import CampaignError, HostBusy
from campaign.support.outcomes import EXIT_CODES, WAITING
from campaign.views.junit import write_junit
from campaign.views.report import require_place_for_report, write_report
from monitors.trace import timestamp

_INTERRUPTED = EXIT_CODES["interrupted"]
_POLL_S = 0.1
_NOT_RUN = Ruling("unfinished", "it has not run yet")


def not_begun(arms: Sequence[str]) -> Qualification:
    """The answer of a command that was interrupted before it had read its arms and its baseline."""
    now, (standing, reason) = timestamp(time.time()), _NOT_RUN
    return Qualification(
        exit_status=_INTERRUPTED,
        recommendation=recommend([], absent=dict.fromkeys(arms, _NOT_RUN)),
        arms=[
            QualifiedArm(arm=arm, run=None, run_id=None, status=None, standing=standing, reason=reason, reused=False)
            for arm in arms
        ],
        report=None,
        began_at=now,
        written_at=now,
    )


class Qualifier:
    """Takes arms as far toward a decision as it can. Whatever an earlier command finished is kept."""

    def __init__(self, arms: Sequence[ResolvedArm], options: QualifyOptions, console: QualifyConsole) -> None:
        self._arms = [ArmState(arm) for arm in arms]
        self._options, self._console = options, console
        self._runner = ArmRunner(options, console)
        self._stored = answer_path(options.runs_dir, [arm.name for arm in arms])
        self._report = options.report or self._stored.with_suffix(".html")
        self._baseline, self._upgrades = self._read_baseline(), dict[str, Upgrade]()
        self._began_at = (not options.again and unfinished_since(self._stored)) or timestamp(time.time())

    def qualify(self) -> Qualification:
        """Raises CampaignError, before any run, for what would keep every arm from a verdict."""
        self._prepare()
        self._store(unfinished=_INTERRUPTED)
        self._runner.run_those_due(self._arms, self._baseline.run_id if self._baseline else None)
        self._require_a_hope()
        if self._console.interrupts:
            return self._store(unfinished=_INTERRUPTED)
        if any(arm.is_due for arm in self._arms):  # the daemon has them, and is not waited for
            return self._store(unfinished=WAITING)
        for arm in self._arms:
            if arm.lacks_checks:
                self._check_speech(arm)
        self._check_the_baseline()
        return self.conclude()

    def interrupted(self) -> Qualification:
        """What stands after a KeyboardInterrupt."""
        return self._store(unfinished=_INTERRUPTED)

    def conclude(self) -> Qualification:
        """Decides from the arms' runs as they are now, and writes the report."""
        try:
            self._set_against_the_baseline()
        except Interrupted:
            return self._store(unfinished=_INTERRUPTED)
        return self._store()

    def _read_baseline(self) -> Baseline | None:
        options = self._options
        if options.baseline is None:
            return None
        path = baseline_path(options.baseline, options.runs_dir, stored_answer(self._stored))
        baseline = Baseline(path, options.runs_dir, signers=options.signers, key=options.key)
        for arm in self._arms:
            baseline.require_same_corpus(arm.resolved)
        return baseline

    def _set_against_the_baseline(self) -> None:
        baseline, options = self._baseline, self._options
        for arm in self._arms:
            if baseline and arm.folder:
                run = read_verified(arm.folder, signers=None, key=options.key)
                repeat = partial(self._runner.repeat, arm)
                gate = UpgradeGate(baseline, arm.resolved, run, options.margin, options.runs_dir, options.key, repeat)
                self._upgrades[run.evidence.runtime.run_id] = gate.decide()

    def _prepare(self) -> None:
        """Fetches what the arms need, and finds the runs that they have. An arm that cannot start is set aside."""
        options, console = self._options, self._console
        require_writable(options.runs_dir.absolute())
        require_place_for_report(self._report)
        signing_key(options.key)
        if options.daemon:
            Daemon().status()
        else:
            self._wait_for_the_lock()  # the run of a command that was killed may still be sealing
        recover_earlier_runs(options.runs_dir, console.tell)
        baseline = self._baseline.run if self._baseline else None
        earlier = EarlierRuns(options.runs_dir, options.key, baseline=baseline, since=self._began_at)
        for arm in self._arms:
            console.stage(arm.name, "preparing")
            try:
                arm.resolved = arm.resolved.prepared()
                arm.folder = None if options.again else earlier.find(arm.resolved, console.tell)
            except CampaignError as error:
                arm.note_trouble("refused", error)
            arm.is_reused = arm.folder is not None
        self._require_a_hope()
        for arm in self._arms:
            if arm.folder:
                record_saved_defects(arm.folder, signers=None, key=options.key)
            if arm.lacks_checks or (arm.is_due and arm.resolved.arm.wants_speech_checks):
                require_recogniser(arm.resolved)
        if len({arm.resolved.frozen().corpus_sha256 for arm in self._arms if not arm.trouble}) > 1:
            console.tell("campaign: the arms speak different texts; `--set corpus=FILE` gives them all the same")
        for arm in self._arms:
            refusal = arm.trouble and f"cannot run here: {arm.trouble.reason}"
            console.stage(arm.name, f"keeping {arm.folder.name}" if arm.folder else refusal or "waiting")

    def _require_a_hope(self) -> None:
        troubles = {arm.name: arm.trouble for arm in self._arms if arm.trouble}
        refusals = [f"{name}: {each.reason}" for name, each in troubles.items() if each.standing == "refused"]
        if len(refusals) == len(self._arms):
            raise CampaignError("; ".join(refusals))

    def _check_speech(self, arm: ArmState) -> None:
        assert arm.folder
        try:
            with self._baseline.voice_for(arm.resolved) if self._baseline else nullcontext() as reference:
                self._transcribe(arm.name, arm.folder, arm.resolved.arm.transcription, reference)
        except CampaignError as error:
            arm.note_trouble("needs_checks", error)
        self._console.stage(arm.name, f"not checked: {arm.trouble.reason}" if arm.trouble else "checked")

    def _check_the_baseline(self) -> None:
        """Has a candidate's recogniser hear the baseline, or worse words would pass. The gate says if that failed."""
        heard = (arm for arm in self._arms if arm.speech_status == "complete")
        if not (self._baseline and self._baseline.awaits_checks and (arm := next(heard, None))):
            return
        options, path = self._options, self._baseline.path
        try:
            self._transcribe("the baseline", path, arm.resolved.arm.transcription, None)
        except CampaignError as error:
            self._console.stage("the baseline", f"not checked: {error}")
        else:
            self._console.stage("the baseline", "checked")
            self._baseline = Baseline(path, options.runs_dir, signers=options.signers, key=options.key)

    def _transcribe(self, name: str, folder: Path, settings: Transcription, reference: Path | None) -> None:
        def on_clip(done: int, total: int, _transcript: Transcript) -> None:
            self._console.stage(name, "checking the speech", done, total)

        self._console.stage(name, "checking the speech")
        recogniser = RecogniserOverrides(settings.model, settings.endpoint, settings.api_key_env, not settings.endpoint)
        key, tell = self._options.key, self._tell_news
        with self._holding_the_lock(f"{folder.name}, being transcribed"):
            transcribe_run(folder, recogniser, signers=None, key=key, tell=tell, on_clip=on_clip, reference=reference)

    def _tell_news(self, line: str) -> None:
        if not line.startswith("transcribing "):  # the stage says so
            self._console.tell(line)

    def _wait_for_the_lock(self) -> None:
        tell = telling_once(self._console.tell)
        while holder := run_lock_holder():
            tell(f"waiting for the host: another run is going ({holder})")
            time.sleep(_POLL_S)

    @contextmanager
    def _holding_the_lock(self, purpose: str) -> Iterator[None]:
        with ExitStack() as held:
            while True:
                self._wait_for_the_lock()
                with suppress(HostBusy):
                    held.enter_context(run_lock(purpose))
                    break
            yield

    def _decide(self) -> tuple[Recommendation, list[QualifiedArm]]:
        key = self._options.key
        runs = {arm: read_verified(arm.folder, signers=None, key=key) for arm in self._arms if arm.folder}
        rulings = self._rulings(runs)
        absent = {arm.name: arm.trouble or _NOT_RUN for arm in self._arms if arm not in runs}
        results = []
        for arm in self._arms:
            run = runs.get(arm)
            run_id = run.evidence.runtime.run_id if run else None
            standing, reason = rulings[run_id] if run_id else absent[arm.name]
            results.append(
                QualifiedArm(
                    arm=arm.name,
                    run=arm.folder and arm.folder.absolute(),
                    run_id=run_id,
                    status=run.assessment["promotion"]["status"] if run else None,
                    standing=standing,
                    reason=reason,
                    reused=arm.is_reused,
                )
            )
        return recommend(list(runs.values()), rulings=rulings, absent=absent), results

    def _rulings(self, runs: dict[ArmState, VerifiedRun]) -> dict[str, Ruling]:
        """Where each run stands, by its id. Checks that failed matter only to a run that waits for them."""
        rulings = {}
        for arm, run in runs.items():
            assert arm.folder
            ruling = ruling_on(run, arm.folder)
            is_held_up = arm.trouble and arm.trouble.standing == ruling.standing
            ruling, run_id = arm.trouble if arm.trouble and is_held_up else ruling, run.evidence.runtime.run_id
            rulings[run_id] = gravest([ruling, ruling_of(self._upgrades.get(run_id))]) if self._baseline else ruling
        return rulings

    def _store(self, *, unfinished: int | None = None) -> Qualification:
        """Decides, and stores that. With `unfinished`, which is then the exit status, no report is written."""
        recommendation, arms = self._decide()
        folders = [] if unfinished else list(dict.fromkeys(arm.run for arm in arms if arm.run))
        if folders:
            write_report(
                folders,
                self._report,
                signers=self._options.signers,
                key=self._options.key,
                recommendation=recommendation,
                upgrades=list(self._upgrades.values()),
                baseline=self._baseline.path if self._baseline else None,
                audio=self._options.audio,
            )
        result = Qualification(
            exit_status=unfinished or exit_status_of(recommendation),
            recommendation=recommendation,
            arms=arms,
            baseline=self._baseline.path.absolute() if self._baseline else None,
            upgrades=list(self._upgrades.values()),
            report=self._report.absolute() if folders else None,
            began_at=self._began_at,
            written_at=timestamp(time.time()),
        )
        save(result, self._stored)
        if junit := self._options.junit:  # even unfinished, so that an earlier pass is not left there
            write_junit(result, junit, key=self._options.key)
        return result
