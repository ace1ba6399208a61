"""Makes a qualification's runs, here or through the daemon."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from campaign.arms.resolve import ResolvedArm
from campaign.custody.history import verdict_in
from campaign.daemon.executor import QueueExecutor, open_jobs
from campaign.daemon.models import Entrants
from campaign.evidence.runs import load_assessment
from campaign.execution.executor import Executor, RunHandle, RunStatus, Task, run_one
from campaign.execution.local import LocalExecutor
from campaign.studies.qualify.arm_state import ArmState
from campaign.studies.qualify.console import QualifyConsole
from campaign.studies.qualify.options import QualifyOptions
from campaign.supervisor.matching import match_run


@dataclass
class _Runs:
    """The `Study` that an executor runs: one try at each arm that has no run and no job."""

    tasks: dict[Task, ArmState]
    console: QualifyConsole
    attempts: dict[RunHandle, ArmState] = field(default_factory=dict)

    def due(self) -> list[Task]:
        return [task for task, arm in self.tasks.items() if arm not in self.attempts.values()]

    def begin(self, attempts: dict[RunHandle, Task]) -> None:
        for handle, task in attempts.items():
            self.attempts[handle] = arm = self.tasks[task]
            self.console.stage(arm.name, f"with the daemon, as {handle.job}" if handle.job else "running")

    def update(self, handle: RunHandle, status: RunStatus) -> None:
        arm = self.attempts[handle]
        if status.state == "sealed" and status.folder:
            arm.folder = status.folder
            self.console.stage(arm.name, f"ran: {load_assessment(status.folder)['outcome']}")
        elif status.has_ended:
            arm.note_trouble("refused" if status.state == "refused" else "unfinished", status.note or status.state)
            self.console.stage(arm.name, f"{status.state}: {status.note}")


class ArmRunner:
    """Gives arms their runs, and notes in each arm what came of that."""

    def __init__(self, options: QualifyOptions, console: QualifyConsole) -> None:
        self._options, self._console = options, console

    def run_those_due(self, arms: Sequence[ArmState], baseline_id: str | None) -> None:
        """A job that the daemon has under an arm's name and hash may be of other files or variables."""
        options = self._options
        for arm in self._try_each(arms, baseline_id, adopts=options.daemon):
            if arm.folder and match_run(arm.resolved, verdict_in(arm.folder).verdict, options.runs_dir).differences:
                self._console.tell(f"{arm.name} needs a run of its own: {arm.folder.name} served something else")
                arm.folder = None
        if options.daemon and options.wait and not self._console.interrupts:
            self._try_each(arms, baseline_id, adopts=False)

    def repeat(self, arm: ArmState, resolved: ResolvedArm, runs_dir: Path) -> RunStatus:
        """One run for an arm's gate, which is waited for."""
        self._console.stage(arm.name, f"running {resolved.name}")
        task = Task(resolved.name, resolved, resolved.frozen().resolved_tts_configuration_sha256)
        with self._console.in_charge():
            return run_one(self._executor(runs_dir, wait=True), task, self._console)

    def _try_each(self, arms: Sequence[ArmState], baseline_id: str | None, *, adopts: bool) -> list[ArmState]:
        """Returns the arms for which a job was queued already."""
        runs_dir = self._options.runs_dir
        runs = _Runs({self._task_for(arm): arm for arm in arms if arm.is_due}, self._console)
        adopted = open_jobs(runs.tasks, runs_dir) if adopts else {}
        runs.begin(adopted)
        with self._console.in_charge():
            self._executor(runs_dir, list(adopted), rivals=_rivals(arms, baseline_id)).run(runs, self._console)
        return [runs.tasks[task] for task in adopted.values()]

    def _executor(
        self, runs_dir: Path, queued: Collection[RunHandle] = (), *, wait: bool = False, rivals: Entrants | None = None
    ) -> Executor:
        options = self._options
        if options.daemon:
            return QueueExecutor(runs_dir, options.key, queued=queued, wait=wait or options.wait, rivals=rivals)
        return LocalExecutor(runs_dir, options.key, options.settle)

    def _task_for(self, arm: ArmState) -> Task:
        """The daemon checks the speech too, as nobody may be waiting for it."""
        sha256 = arm.resolved.frozen().resolved_tts_configuration_sha256
        return Task(
            arm.name, arm.resolved, sha256, transcribe=self._options.daemon and arm.resolved.arm.wants_speech_checks
        )


def _rivals(arms: Sequence[ArmState], baseline_id: str | None) -> Entrants:
    """What the daemon's page must know of this qualification, beside its jobs."""
    return Entrants(
        kept={arm.name: str(arm.folder.absolute()) for arm in arms if arm.folder},
        refused={arm.name: arm.trouble.fact for arm in arms if arm.trouble},
        baseline=baseline_id,
    )
