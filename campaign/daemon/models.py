"""What the daemon says about its work: the same over its socket, on its page and in `status --json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel, Field

JobState = Literal["queued", "running", "done", "refused", "cancelled"]


class Job(BaseModel, frozen=True):
    id: str = Field(description="Like job-12.")
    arm: str
    resolved_tts_configuration_sha256: str
    state: JobState
    reason: str | None = Field(description="Why it waits, why it made no run, or how the host was when it began.")
    schedule: str | None
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    run_id: str | None
    path: str | None = Field(description="The run's folder.")
    outcome: str | None


class Missed(BaseModel, frozen=True):
    """Consecutive times of one schedule at which nothing was queued."""

    schedule: str
    arm: str
    first_at: str
    last_at: str
    count: int
    reason: str


class Schedule(BaseModel, frozen=True):
    id: str = Field(description="Like schedule-3.")
    arm: str
    when: str = Field(description="In words.")
    next_at: str | None


class Submitted(BaseModel, frozen=True):
    jobs: list[Job]
    schedules: list[Schedule]
    differing_secrets: list[str] = Field([], description="Names whose values differ between the caller and the daemon.")


class Entrants(BaseModel, frozen=True):
    """The arms of one qualification, as the queue stores them. A job can serve several qualifications."""

    job_ids: list[str] = []
    kept: dict[str, str] = Field({}, description="By arm, the folder of an earlier run that still speaks for it.")
    refused: dict[str, str] = Field({}, description="By arm, why it cannot run.")
    baseline: str | None = Field(None, description="The id of a run that each arm must be no worse than.")


class QueuedQualification(Entrants, frozen=True):
    """Arms that are to be decided between, once their jobs have made and checked their runs."""

    number: int
    jobs: list[Job]

    @property
    def arms(self) -> list[str]:
        return [*(job.arm for job in self.jobs), *self.kept, *self.refused]

    @property
    def has_ended(self) -> bool:
        return all(job.ended_at for job in self.jobs)


class JobProgress(NamedTuple):
    words: str
    done: float | None = None
    total: float | None = None


class Status(BaseModel, frozen=True):
    pid: int
    paused: bool
    web_url: str | None = Field(description="With its token. Given only over the daemon's own socket.")
    running: Job | None
    queued: list[Job]
    schedules: list[Schedule]
    finished: list[Job] = Field(description="The latest twenty, newest first.")
    missed: list[Missed] = Field(description="The latest twenty, newest first.")
    totals: dict[str, int] = Field(description="All ended jobs, by outcome, or by state where no run was made.")


class DaemonControls(Protocol):
    """What the web page may ask of the daemon. Each call can block, and raises CampaignError to refuse."""

    def status(self) -> Status: ...

    def runs_dirs(self) -> list[str]:
        """The daemon's own runs folder, then every other that a job has used."""

    def run_notes(self) -> dict[str, str]:
        """By run id, what the queue knows of a run that its evidence does not say."""

    def key_for(self, folders: Sequence[Path]) -> Path | None:
        """The key to trust for these runs, beside this machine's own: their job's, or else the daemon's."""

    def submit_named(self, name: str) -> Job:
        """Queue an arm by a name that `campaign arms` lists."""

    def qualify_named(self, names: Sequence[str]) -> QueuedQualification:
        """Queue such arms as one qualification, all or none."""

    def preparing(self) -> dict[str, JobProgress]:
        """The arms whose assets are being fetched, before they are queued."""

    def qualification(self, number: int) -> QueuedQualification: ...

    def qualifications(self, most: int) -> list[QueuedQualification]:
        """Newest first."""

    def cancel(self, name: str) -> Job | Schedule: ...

    def restore(self, name: str) -> Job:
        """Put a job that was cancelled before its run back in its place."""

    def set_paused(self, paused: bool) -> None: ...


class DaemonOptions(NamedTuple):
    runs_dir: Path
    key: Path | None
    http: tuple[str, int] | None
    settle_s: float
    settle_limit_s: float
