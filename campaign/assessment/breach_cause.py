"""Who took the memory that a run was stopped for: the server, or other programs.

A breach that others caused rejects nothing, so it takes proof from both sides: the server held next to nothing, and
other programs are measured to hold the rest. Memory that no process shows, such as a driver's or a tmpfs file's, may
be the server's, and leaves the cause unknown.
"""

from typing import Literal, NamedTuple

from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.guard_rows import TraceRow
from monitors.gates import GPU, OWN_SWAP, SERVER, STALL, Gate
from monitors.probes.nvidia import BY_PROCESS
from monitors.sizes import round_size

_MATERIAL_SHARE = 0.1  # of what went since the baseline; a server that took this much is to blame
_PROVING_SHARE = 2 / 3  # other programs must be seen to hold this much of it


class Blame(NamedTuple):
    caused_by: Literal["server", "others"] | None = None
    words: str | None = None  # for others, what shows it


def blame(gate: Gate | None, row: TraceRow, summary: TraceSummary) -> Blame:
    """For a server in our process tree, stopped at `row`. `gate` is None where a watcher was starved."""
    if gate is GPU:
        return Blame("server" if (row.gpu_memory_source or "").startswith(BY_PROCESS) else None)
    if gate is SERVER:
        return Blame("server")
    if row.phase == "baseline" and row.anonymous_bytes is not None:
        return Blame("others", "other programs took the memory before the server was launched")
    if (server_bytes := summary.largest_server_bytes) is None:
        return Blame()
    if gate is STALL and (found := _blame_for_rereading(server_bytes, row, summary)):
        return found
    if not (summary.baseline and (growth := _growth(summary.baseline, row))):
        return Blame("server" if gate is OWN_SWAP else None)
    gone_bytes, held_bytes = growth
    if gate in (None, STALL) and gone_bytes < _MATERIAL_SHARE * (row.pool_bytes or 0):
        return Blame()  # too little went to explain a stall
    if server_bytes >= _MATERIAL_SHARE * gone_bytes:
        return Blame("server")
    if (others_bytes := held_bytes - server_bytes) < _PROVING_SHARE * gone_bytes:
        return Blame()
    shares = f"they grew by {round_size(others_bytes)}, and the server held at most {round_size(server_bytes)}"
    return Blame("others", f"other programs took the memory: {shares}")


def _growth(baseline: TraceRow, row: TraceRow) -> tuple[float, int] | None:
    """Since the baseline: the bytes of memory and swap that went, and how many more all programs hold."""
    if baseline.free_percentage is None or row.free_percentage is None or row.pool_bytes is None:
        return None
    if baseline.anonymous_bytes is None or row.anonymous_bytes is None:
        return None
    gone_bytes = (baseline.free_percentage - row.free_percentage) / 100 * row.pool_bytes + (row.swap_growth_bytes or 0)
    return gone_bytes, row.anonymous_bytes - baseline.anonymous_bytes


def _blame_for_rereading(server_bytes: int, row: TraceRow, summary: TraceSummary) -> Blame | None:
    """A program can thrash the file cache and hold no memory at all."""
    reread_bytes, read_bytes = summary.increase("reread_bytes"), summary.peaks.get("server_read_bytes")
    if not reread_bytes or read_bytes is None or row.smallest_pool_bytes is None:
        return None
    if server_bytes >= _MATERIAL_SHARE * row.smallest_pool_bytes or read_bytes >= _MATERIAL_SHARE * reread_bytes:
        return Blame("server")
    shares = f"{round_size(reread_bytes)} had to be read back, and the server read {round_size(read_bytes)} in all"
    return Blame("others", f"other programs took the memory: {shares}")
