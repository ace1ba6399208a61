"""What the daemon says about its work: the same over its socket, on its page and in `status --json`."""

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

    def arm_names(self) -> list[str]: ...

    def submit_named(self, name: str) -> Job:
        """Queue an arm by a name from `arm_names`."""

    def cancel(self, name: str) -> Job | Schedule: ...

    def set_paused(self, paused: bool) -> None: ...


class DaemonOptions(NamedTuple):
    runs_dir: Path
    key: Path | None
    http: tuple[str, int] | None
    settle_s: float
    settle_limit_s: float
