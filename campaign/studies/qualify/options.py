"""What a user can choose about a qualification."""

from dataclasses import dataclass
from pathlib import Path

from campaign.execution.host_wait import SettleTimes
from campaign.studies.qualify.gate import DEFAULT_MARGIN


@dataclass(frozen=True)
class QualifyOptions:
    runs_dir: Path
    key: Path | None = None
    report: Path | None = None
    again: bool = False  # reuse no run
    daemon: bool = False
    wait: bool = True  # for the daemon's jobs
    audio: bool = True  # in the report
    settle: SettleTimes = SettleTimes(1.0, 60.0)  # noqa: RUF009
    baseline: str | None = None  # the run that each arm must be no worse than
    margin: float = DEFAULT_MARGIN
    signers: Path | None = None  # trusted for the baseline
    junit: Path | None = None
