"""What the guard writes: the rows of resource-trace.jsonl and of guard.jsonl."""

from typing import Annotated

from pydantic import Field

from campaign.evidence.base import Bytes, Record
from monitors.causes import Cause


class TraceRow(Record, frozen=True):
    format_version: int | None = None  # in the first row
    at: str | None = None
    elapsed_seconds: float | None = None
    free_percentage: Annotated[int | float, Field(ge=0, le=100)] | None = None
    swap_used_bytes: Bytes | None = None
    swap_growth_bytes: int | None = None
    swap_rise_bytes: Bytes | None = None
    swap_room_bytes: Bytes | None = None
    rss_bytes: Bytes | None = None
    server_memory_bytes: Bytes | None = None
    server_swap_bytes: Bytes | None = None
    gpu_memory_bytes: Bytes | None = None
    gpu_memory_source: str | None = None
    gap_ms: float | None = None
    memory_stall_percent: Annotated[int | float, Field(ge=0, le=100)] | None = None
    reread_bytes: Bytes | None = None
    server_read_bytes: Bytes | None = None
    smallest_pool_bytes: Bytes | None = None
    pool_bytes: Bytes | None = None
    anonymous_bytes: Bytes | None = None
    cgroup_anonymous_bytes: Bytes | None = None
    pressure_some_us: int | None = None
    pressure_full_us: int | None = None
    pressure_level: int | None = None
    oom_kills: int | None = None
    phase: str | None = None
    request_id: str | None = None
    case_id: str | None = None


class GuardEvent(Record, frozen=True):
    event: str  # baseline, launched, breach, stop or down
    at: str
    row: TraceRow | None = None
    sources: dict[str, str] = {}
    cannot_fire: dict[str, str] = {}
    cause: Cause | None = None
    message: str | None = None
    reaction_ms: float | None = None
    server_exit_code: int | None = None
    down_s: float | None = None
    samples: int | None = None
    failed_readings: int | None = None
    log_cut_bytes: int | None = None
