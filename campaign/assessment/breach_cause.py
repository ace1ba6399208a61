"""Who took the memory that a run was stopped for: the server, or other programs.

A breach that others caused rejects nothing, so it takes proof: they are measured to hold most of what went. Memory that
no process shows, such as a driver's or a tmpfs file's, may be the server's, and never counts as theirs.
"""

from typing import Literal, NamedTuple

from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.records import TraceRow
from monitors.gates import GPU, OWN_SWAP, SERVER, STALL, Gate
from monitors.probes.nvidia import BY_PROCESS
from monitors.sizes import round_size

_MATERIAL_SHARE = 0.1
_ONE_LOAD_SHARE = 1 / 3  # of what was read back; a server that read less did no more than load its model


class Blame(NamedTuple):
    caused_by: Literal["server", "others"] | None = None
    words: str | None = None  # for others, what shows it


class _Shares(NamedTuple):
    """In bytes, since the baseline."""

    gone: float  # memory and swap
    server: int  # at most
    others: int  # at least
    left: float  # free at the stop, the file cache included


def blame(gate: Gate | None, row: TraceRow, summary: TraceSummary) -> Blame:
    """For a server in our process tree, stopped at `row`. `gate` is None where a watcher was starved."""
    if gate is GPU:
        return Blame("server" if (row.gpu_memory_source or "").startswith(BY_PROCESS) else None)
    if gate is SERVER:
        return Blame("server")
    if row.phase == "baseline" and row.anonymous_bytes is not None:
        return Blame("others", "other programs took the memory before the server was launched")
    if not (shares := _shares(row, summary)):
        return Blame("server" if gate is OWN_SWAP else None)
    is_stall = gate in (None, STALL)
    is_explained = not is_stall or shares.gone >= _MATERIAL_SHARE * (row.pool_bytes or 0)
    if is_explained and shares.server < shares.gone / 2 < shares.others:
        return _others(
            f"they grew by {round_size(shares.others)}, and the server held at most {round_size(shares.server)}"
        )
    if is_stall and (found := _blame_for_rereading(shares, summary)) and (gate or found.caused_by == "others"):
        return found
    return Blame("server" if is_explained and shares.server >= _MATERIAL_SHARE * shares.gone else None)


def _others(proof: str) -> Blame:
    return Blame("others", f"other programs took the memory: {proof}")


def _shares(row: TraceRow, summary: TraceSummary) -> _Shares | None:
    baseline, server_bytes = summary.baseline, summary.largest_server_bytes
    if baseline is None or server_bytes is None or row.pool_bytes is None:
        return None
    # Where a cgroup ran short, what programs outside it took is beside the point.
    in_cgroup = row.cgroup_anonymous_bytes is not None and row.pool_bytes == row.smallest_pool_bytes
    before, after = (each.cgroup_anonymous_bytes if in_cgroup else each.anonymous_bytes for each in (baseline, row))
    if before is None or after is None or baseline.free_percentage is None or row.free_percentage is None:
        return None
    left = row.free_percentage / 100 * row.pool_bytes
    gone = baseline.free_percentage / 100 * row.pool_bytes - left + (row.swap_growth_bytes or 0)
    return _Shares(gone, server_bytes, max(0, after - before - server_bytes), left)


def _blame_for_rereading(shares: _Shares, summary: TraceSummary) -> Blame | None:
    """A program can thrash the file cache and hold no memory at all."""
    reread_bytes, read_bytes = summary.increase("reread_bytes"), summary.peaks.get("server_read_bytes")
    if not reread_bytes or read_bytes is None:
        return None
    # Not every file system counts the reads of a mapped file, but a server that thrashes one holds most of the cache.
    if read_bytes >= _ONE_LOAD_SHARE * reread_bytes or shares.server >= shares.left / 2:
        return Blame("server")
    if shares.gone - shares.others >= shares.left / 2:  # memory that no process shows squeezed the cache
        return None
    return _others(f"{round_size(reread_bytes)} had to be read back, and the server read {round_size(read_bytes)}")
