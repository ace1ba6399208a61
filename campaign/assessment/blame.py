"""Who took the memory that ended a run: the server, or other programs.

A rejection says that the server does not fit, so it takes evidence, and so does clearing the server. What other
programs hold is measured before the launch and again at the stop. If they took over half of what went, they are the
cause. If they took at most a quarter, the server is, even where no process shows the memory, as with a driver's.
Otherwise it is unknown.
"""

import signal
from typing import Literal, NamedTuple

from campaign.assessment.outcome import last_followed, server_is_ours, server_is_remote
from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.records import Evidence, TraceRow
from monitors.causes import Cause
from monitors.gates import FREE, GPU, SERVER, STALL, Gate
from monitors.probes.nvidia import BY_PROCESS
from monitors.sizes import round_size

UNKNOWN_CAUSE = "nothing shows whether the server or other programs took the memory"
_AFTER_THE_CASES = ("trial", "load", "size", "probe", "teardown")
_KILLED = {code for number in (signal.SIGKILL, signal.SIGTERM) for code in (-number, 128 + number)}  # a shell adds 128
_OTHERS_CAUSED_IT = 1 / 2  # of what went
_OTHERS_HAD_A_PART = 1 / 4
_MATERIAL_SHARE = 0.1  # of the pool; less than this going does not explain a stall
_SHORT_PERCENT = 25  # free
_ONE_LOAD_SHARE = 1 / 3  # of what was read back; a server that read less did no more than load its model


class Blame(NamedTuple):
    """Who took the memory; None where that is unknown."""

    caused_by: Literal["server", "others"] | None = None
    words: str | None = None  # for others, what shows it


class MemoryKill(NamedTuple):
    """A process was killed, and the server is not shown to have used up the memory."""

    message: str
    request_ids: set[str]  # of the cases that may have failed for that reason


class _Shares(NamedTuple):
    """Who took how many bytes since the baseline."""

    gone: float  # memory and swap
    server: int  # at most, of what its processes show
    others_at_least: int
    others_at_most: int
    pool: int
    left: float  # free at the stop, the file cache included

    @property
    def total(self) -> float:
        """More than `gone` on a Mac, whose free percentage does not fall for memory in active use."""
        return max(self.gone, self.server + self.others_at_most)

    @property
    def shows_others(self) -> bool:
        return self.others_at_least > _OTHERS_CAUSED_IT * self.total

    @property
    def clears_others(self) -> bool:
        return self.others_at_most <= _OTHERS_HAD_A_PART * self.total

    def blame_others(self) -> Blame:
        others, server = round_size(self.others_at_least), round_size(self.server)
        return _others(f"they grew by {others}, and the server by at most {server}")


class MemoryAccount:
    """What the guard saw of the memory that the server and other programs held, on the server's own host."""

    def __init__(
        self, summary: TraceSummary, final: TraceRow | None = None, *, is_ours: bool = True, is_followed: bool = False
    ) -> None:
        """Takes the trace, and a `final` reading from after our tree was gone. `is_ours`: the server was in it.

        `is_followed` says that the trace's server memory is not our tree's, but that of a server outside it.
        """
        self.summary, self._is_ours = summary, is_ours
        self._in_our_tree = None if is_followed else summary.largest_server_bytes
        self._baseline = summary.baseline or TraceRow()
        self._final = final if is_ours else None

    @property
    def counts_other_programs(self) -> bool:
        return self._baseline.anonymous_bytes is not None

    def blame_for_stop(self, gate: Gate | None, row: TraceRow) -> Blame:
        """Who caused a stop at `row`. `gate` is None where the guard or the supervisor was starved."""
        if gate is SERVER:
            return Blame("server")
        if gate is GPU:  # the figure for a server in our tree already leaves out other programs
            return Blame("server" if self._is_ours or (row.gpu_memory_source or "").startswith(BY_PROCESS) else None)
        if row.phase == "baseline":
            return _others("the server had not been launched") if self._is_ours else Blame()
        if not (shares := self._shares(row)):
            return Blame()
        is_stall = gate in (None, STALL)
        is_explained = not is_stall or shares.total >= _MATERIAL_SHARE * shares.pool
        if is_explained and shares.shows_others:
            return shares.blame_others()
        rereading = self._blame_for_rereading(shares) if is_stall else Blame()
        if rereading.caused_by == "others":
            return rereading
        if is_explained:
            return Blame("server" if shares.clears_others else None)
        return rereading if gate is STALL else Blame()

    def blame_for_kill(self, *rows: TraceRow) -> Blame:
        """Who used up the memory, if a process was killed between these rows because all of it had gone."""
        found = [shares for row in rows if (shares := self._shares(row))]
        if not found:
            return Blame()
        shares = max(found, key=lambda each: (each.others_at_least, each.others_at_most))
        shares = shares._replace(gone=shares.gone + shares.left)
        if shares.shows_others:
            return shares.blame_others()
        # Of several victims, one may be a neighbour that came and went between two readings.
        may_hide_a_neighbour = (self.summary.increase("oom_kills") or 0) > 1
        if may_hide_a_neighbour and shares.server <= _OTHERS_HAD_A_PART * shares.total:
            return Blame()
        return Blame("server" if shares.clears_others else None)

    def _shares(self, row: TraceRow) -> _Shares | None:
        baseline = self._baseline
        sized = row if row.pool_bytes else baseline
        if not sized.pool_bytes or baseline.free_percentage is None or row.free_percentage is None:
            return None
        # Where a cgroup ran short, what programs outside it took is beside the point.
        in_cgroup = sized.cgroup_anonymous_bytes is not None and sized.pool_bytes == sized.smallest_pool_bytes
        if not (others := self._growth_of_others(row, in_cgroup=in_cgroup)):
            return None
        at_least, at_most = others
        left = row.free_percentage / 100 * sized.pool_bytes
        gone = baseline.free_percentage / 100 * sized.pool_bytes - left + (row.swap_growth_bytes or 0)
        at_most += self._shared_by_others()
        return _Shares(gone, self._growth_of_server(), at_least, at_most, sized.pool_bytes, left)

    def _growth_of_server(self) -> int:
        before = self._baseline.outside_server_bytes or 0
        outside = self.summary.peaks.get("outside_server_bytes", before) - before
        return int(outside) + (self._in_our_tree or 0)

    def _growth_of_others(self, row: TraceRow, *, in_cgroup: bool) -> tuple[int, int] | None:
        """How much other programs had grown by `row`, at least and at most. None if they were not measured."""

        def growth(later: TraceRow) -> int | None:
            figure = "cgroup_anonymous_bytes" if in_cgroup else "anonymous_bytes"
            before, after = getattr(self._baseline, figure), getattr(later, figure)
            return None if before is None or after is None else int(after - before)

        at_the_stop, afterwards = growth(row), growth(self._final) if self._final else None
        in_our_tree = self._in_our_tree
        beside_our_tree = max(0, (at_the_stop or 0) - (in_our_tree or 0))
        if afterwards is not None:  # with the server gone, all that is left is theirs
            theirs = max(afterwards, beside_our_tree)
            return theirs, theirs
        if at_the_stop is None:
            return None
        if row.outside_server_bytes is not None:
            outside = row.outside_server_bytes - (self._baseline.outside_server_bytes or 0)
            return max(0, beside_our_tree - max(0, outside)), max(0, beside_our_tree - outside)
        was_measured = self._is_ours and in_our_tree is not None
        return beside_our_tree if was_measured else 0, beside_our_tree

    def _shared_by_others(self) -> int:
        """Shared memory and tmpfs files that outlasted the server, beyond all that it can have filled."""
        before, final = self._baseline.shared_bytes, self._final
        if before is None or final is None or final.shared_bytes is None or final.server_filled_bytes is None:
            return 0
        return max(0, final.shared_bytes - before - final.server_filled_bytes)

    def _blame_for_rereading(self, shares: _Shares) -> Blame:
        """Who made the kernel read evicted pages back. A program can thrash the file cache and hold no memory."""
        reread_bytes, read_bytes = self.summary.increase("reread_bytes"), self.summary.peaks.get("server_read_bytes")
        if not reread_bytes or read_bytes is None:
            return Blame()
        # Not every file system counts the reads of a mapped file, but a server that thrashes one fills the cache.
        if read_bytes >= _ONE_LOAD_SHARE * reread_bytes or shares.server >= shares.left / 2:
            return Blame("server")
        if shares.gone - shares.others_at_least >= shares.left / 2:  # memory that no process shows squeezed the cache
            return Blame()
        if not self._is_ours:  # the pages that it maps are not counted
            return Blame()
        return _others(f"{round_size(reread_bytes)} had to be read back, and the server read {round_size(read_bytes)}")


def account_of(evidence: Evidence, summary: TraceSummary) -> MemoryAccount:
    final, is_followed = _final_row(evidence, summary), last_followed(evidence) is not None
    return MemoryAccount(summary, final, is_ours=server_is_ours(evidence), is_followed=is_followed)


def blame_for_stop(evidence: Evidence, account: MemoryAccount, gate: Gate | None, row: TraceRow) -> Blame:
    """Who caused a run's stop at `row`. `gate` is None where the guard or the supervisor was starved."""
    if server_is_remote(evidence):
        return _others("the server is on another host")
    if evidence.runtime.stand_in_probe and not account.counts_other_programs and row.phase != "baseline":
        return Blame("server")  # a stand-in is the whole host, and this one has no other programs
    if gate is None and evidence.guard_event("taken_over") and not server_is_ours(evidence):
        return Blame()  # nobody measured it after the guard was lost
    return account.blame_for_stop(gate, row)


def was_short_of_memory(summary: TraceSummary) -> bool:
    """Whether a lack of memory could be why another service fell silent."""
    free, stall = summary.worst.get(FREE), summary.worst.get(STALL)
    return bool((free and free.reading < _SHORT_PERCENT) or (stall and stall.reading) or summary.increase("oom_kills"))


def find_memory_kill(evidence: Evidence, causes: set[Cause], account: MemoryAccount) -> MemoryKill | None:
    """Finds a kill that no gate saw coming, and that is not shown to be the server's own doing.

    The kernel counts its kills. A program such as earlyoom does not, so only a neighbour's growth shows one of those.
    """
    if server_is_remote(evidence) or not account.counts_other_programs:
        return None
    summary, down = account.summary, evidence.guard_event("down")
    exit_code = down.server_exit_code if down and server_is_ours(evidence) else None
    has_died = bool(causes & {"server_exit", "server_lost"})
    may_be_a_victim = has_died and (exit_code is None or exit_code in _KILLED)
    sent = [row.request_id for row in evidence.cases]
    for before, after, last_request_id in summary.oom_kills:
        caused_by, words = account.blame_for_kill(before, after)
        if caused_by == "others" or (may_be_a_victim and caused_by is None):
            message = f"the kernel killed a process for lack of memory ({words or UNKNOWN_CAUSE})"
            later = sent[sent.index(last_request_id) :] if last_request_id in sent else sent
            return MemoryKill(message, set() if before.phase in _AFTER_THE_CASES else set(later))
    if may_be_a_victim and summary.last:
        caused_by, words = account.blame_for_kill(summary.last)
        if caused_by == "others":
            return MemoryKill(f"the server was killed ({words})", set(sent[-1:]))
    return None


def _final_row(evidence: Evidence, summary: TraceSummary) -> TraceRow | None:
    """The reading that was taken once our process tree was gone."""
    if evidence.ending.processes_left:
        return None
    if taken_over := evidence.guard_event("taken_over"):
        return taken_over.row
    last = summary.last
    return last if last and last.phase == "teardown" and last.rss_bytes is None else None


def _others(proof: str) -> Blame:
    return Blame("others", f"other programs took the memory: {proof}")
