"""The rows of `load.jsonl`: what was sent and measured in each load phase."""

from typing import Annotated, Literal

from pydantic import Field, RootModel

from campaign.arms.load_plan import PhaseKind
from campaign.evidence.base import Record
from campaign.evidence.cpu import CpuUse
from campaign.evidence.trials import Holdings
from campaign.speech.failure import Failure


class LoadRequest(Record, frozen=True):
    """One request under load, with the timings of a case."""

    event: Literal["request"] = "request"
    phase: str
    case_id: str
    due_s: float  # from the start of the measured time, so negative in the warm-up
    ended_s: float | None = None  # null for one that was never sent
    late_ms: float  # from then until we began to connect
    most_open: int | None = None  # the most requests that were open at once in its time, itself included
    failure: Failure | None
    ttfa_ms: float | None = None
    audible_ttfa_ms: float | None = None
    playback_start_ms: float | None = None
    stall_at_ttfa_ms: float | None = None
    stall_count: int | None = None
    longest_stall_ms: float | None = None
    total_s: float | None = None
    audio_s: float | None = None
    rtf: float | None = None
    audio_in_window_s: float | None = None
    client_delay_ms: float | None = None

    @property
    def is_measured(self) -> bool:
        """Whether it was open after the warm-up. A starved client may never get to send another."""
        return self.due_s >= 0 or (self.ended_s or 0) > 0


class LoadMemory(Record, frozen=True):
    """One reading of the server's memory."""

    event: Literal["memory"] = "memory"
    phase: str
    at_s: float
    server_memory_bytes: int
    holdings: Holdings | None = None


class LoadStretch(Record, frozen=True):
    """Who used the processor since the phase's last such row. Written every few seconds, and as the phase ends."""

    event: Literal["stretch"] = "stretch"
    phase: str
    until_s: float
    cpu: CpuUse


class LoadPhase(Record, frozen=True):
    """One phase as a whole, written as it ends."""

    event: Literal["phase"] = "phase"
    phase: str
    kind: PhaseKind
    concurrency: int | None
    arrivals_per_s: float | None
    measured_s: float
    finished: bool
    client_lag_p95_ms: float | None
    client_cpu_percent: float | None
    decoder_busy_percent: float | None = None
    cpu: CpuUse | None = None
    peak_memory_bytes: int | None = None  # the server's
    mixed_up: int = 0  # answers that were, to the byte, another request's


AnyLoadRow = LoadRequest | LoadMemory | LoadStretch | LoadPhase


class LoadRow(RootModel[Annotated[AnyLoadRow, Field(discriminator="event")]]):
    """A row of load.jsonl."""
