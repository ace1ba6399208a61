"""The `resource_gate` section's shape."""

from typing import Literal

from pydantic import Field

from campaign.assessment.section import Section, later

GateStatus = Literal["pass", "fail", "off", "not_applicable", "not_evaluated"]
Number = int | float


class GateResult(Section, frozen=True):
    name: str = Field(description="Its key in the arm.")
    limit: Number | None
    observed: Number | None = Field(description="The worst reading, in bytes or percent.")
    status: GateStatus = Field(
        description=(
            "`pass`: watched to the end, and never beyond the limit. `fail`: a reading was beyond it. "
            "`off`: switched off, and still observed. `not_applicable`: it could not have fired here. "
            "`not_evaluated`: not watched to the end, or never read."
        )
    )
    reason: str | None = Field(None, description="Why it did not apply, or was not evaluated.")
    source: str | None = None


class BreachRecord(Section, frozen=True):
    gate: str = Field(description="Its key in the arm, or starved: the guard or supervisor had no memory to run in.")
    limit: Number | None
    observed: Number | None
    message: str
    at: str | None
    elapsed_seconds: float | None
    phase: str | None = Field(description="baseline, startup, setup, cold, warm, load, probe or teardown.")
    request_id: str | None
    case_id: str | None
    reaction_ms: float | None = Field(description="From the start of the breaching sample to SIGKILL sent.")
    caused_by: Literal["server", "others"] | None = later(
        "Who took the memory. Null if unknown. Only `server` rejects.", since=3
    )


class Pressure(Section, frozen=True):
    some_stalled_s: float | None
    full_stalled_s: float | None
    highest_level: int | None = Field(description="macOS: 1 normal, 2 warning, 4 critical.")
    oom_kills: int | None


class ResourceGate(Section, frozen=True):
    passed: bool | None = Field(
        alias="pass", description="False on a breach. Null if a gate was not evaluated, or none could apply."
    )
    stop_reason: str | None = Field(
        description=(
            "Like `swap_growth_above_512MiB`, `free_memory_below_15_percent`, `server_memory_above_300MiB`,"
            " `gpu_memory_above_8GiB`, `memory_stall_above_2_percent` or `starved_of_memory`."
        )
    )
    breach: BreachRecord | None
    gates: list[GateResult]
    thrashing: GateResult | None = later(
        "The max_memory_stall gate. It can stop a run, and passes none alone.", since=3
    )
    extremum_at: str | None = Field(
        description="When the breached gate had its worst reading; with no breach, swap growth."
    )
    swap_growth_limit_bytes: int | None
    baseline_swap_used_bytes: int | None = Field(description="Swap just before the launch.")
    max_observed_host_swap_growth_bytes: int | None
    max_observed_host_swap_rise_bytes: int | None = Field(description="The largest rise from any earlier low.")
    max_observed_server_swap_bytes: int | None
    all_host_swap_growth_attributed_to_arm: bool = Field(
        description="True only if the server's own swap, as measured, covers all of the growth."
    )
    minimum_observed_free_percentage: Number | None
    max_observed_server_memory_bytes: int | None
    max_observed_gpu_memory_bytes: int | None
    maximum_observed_completed_generation_allocator_peak_bytes: int | None = Field(
        None, description="The largest that `allocator_path` gave after a successful request."
    )
    actual_aborted_generation_allocator_peak_bytes: int | None = Field(
        None, description="That of a failed request, if the server outlived it."
    )
    startup_transient_peaks_observed: bool | None = Field(description="Whether sampling covered the server's start-up.")
    longest_sample_gap_ms: float | None = Field(description="How closely the guard watched.")
    pressure: Pressure = Field(description="Memory pressure and OOM kills.")
    sources: dict[str, str] = Field({}, description="Where each figure came from, by its name in the trace.")
    samples: int | None = None
    failed_readings: int | None = None
    managed_down_exit_code: int | None = Field(
        None,
        description=(
            "0 when teardown confirmed that nothing is left, 1 when it could not, null for a server that is"
            " not ours to stop."
        ),
    )
    down_s: float | None = None
    server_exit_code: int | None = Field(None, description="The server's own. Negative for a signal.")
