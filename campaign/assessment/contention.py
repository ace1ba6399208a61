"""The `host_contention` section: whether other programs took enough CPU to spoil the timings.

A stretch of time was busy if others crowded the cores that the server may use, or if they held the server up. What
the server takes itself never counts. Rows are pooled, as one short request is mostly rounding error.

A stretch is in doubt if the cores were full and it is not known who filled them. Other programs can only slow a server,
so a limit that was met then stands, and one that was missed does not.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from campaign.assessment.model import HostContention
from campaign.assessment.percentiles import spread_of
from campaign.evidence.cpu import CpuUse
from campaign.evidence.load import LoadPhase
from campaign.evidence.records import CaseRow, Evidence

RUN_WHEN_QUIET = "run it again when the host is quiet"

_CROWDED_SHARE = 0.4  # of the cores: one program flat out on two, or most of the real cores behind hyperthreads
_AMPLE_IDLE_CORES, _AMPLE_IDLE_SHARE = 4, 0.25  # with both still idle, a large host is not crowded
_FULL_SHARE = 0.75  # with so much in use, what others take is taken from the server
_SPARE_CORES = 1  # idle cores beyond this take in other programs, and leave room for our client
_PROXY_CORES = 0.2  # a listener that wants less may only pass requests on, to an engine that is among the others
_HELD_UP_SHARE = 0.06  # of the server's time; well inside a margin of 10%
_BLIP_ERRORS = 3  # the server may lose this many times the counters' error before the share applies
_STRETCH_ERRORS = 60  # a stretch holds this many times that error: about a second, on two cores
_MISCOUNTED_SHARE = 0.1  # of the cores; counters that disagree by more show nothing
_TOLERATED_SHARE = 0.1  # of the cases, in busy stretches


class _CpuBudget(NamedTuple):
    """Seconds of CPU over some stretch: what there was, and where it went."""

    wall_s: float
    capacity_s: float
    server_s: float
    own_s: float
    others_s: float
    stolen_s: float
    waited_s: float
    error_s: float

    @property
    def idle_s(self) -> float:
        return self.capacity_s - self.server_s - self.own_s - self.others_s - self.stolen_s

    @property
    def adds_up(self) -> bool:
        """Whether the counters agree: the cores cannot have done much less than the server alone did."""
        return self.others_s + self.own_s >= -_BLIP_ERRORS * self.error_s - _MISCOUNTED_SHARE * self.capacity_s

    @property
    def is_full(self) -> bool:
        return self.idle_s <= (1 - _FULL_SHARE) * self.capacity_s

    @property
    def spare_s(self) -> float:
        return max(0, self.idle_s - _SPARE_CORES * self.wall_s)

    @property
    def is_crowded(self) -> bool:
        has_room = self.idle_s >= max(_AMPLE_IDLE_CORES * self.wall_s, _AMPLE_IDLE_SHARE * self.capacity_s)
        return self.others_s + self.stolen_s - self.error_s >= _CROWDED_SHARE * self.capacity_s and not has_room

    @property
    def held_the_server_up(self) -> bool:
        """Whether others delayed the server. It also waits for its own threads, so they answer only for their use."""
        others_s = max(0, self.others_s)
        lost_s = max(min(others_s, self.waited_s), others_s - self.spare_s if self.is_full else 0)
        if self.server_s:
            lost_s += self.stolen_s * self.server_s / (self.server_s + self.own_s + others_s)
        return lost_s - _BLIP_ERRORS * self.error_s >= _HELD_UP_SHARE * max(self.wall_s, self.server_s)

    @property
    def is_busy(self) -> bool:
        return self.is_crowded or self.held_the_server_up


def was_busy(cpu: CpuUse | None) -> bool | None:
    """Whether other programs spoilt the timing of one request or load phase. None where that cannot be told."""
    return _were_busy([cpu] if cpu else [])


def was_in_doubt(cpu: CpuUse | None) -> bool:
    """Whether the cores were full during one request or load phase, and who filled them is not known."""
    return _were_in_doubt([cpu] if cpu else [])


def were_spoilt(uses: Sequence[CpuUse]) -> bool:
    """Whether these periods, pooled, were busy or in doubt, so that a limit missed in them decides nothing."""
    return bool(_were_busy(uses)) or _were_in_doubt(uses)


def _were_busy(uses: Sequence[CpuUse]) -> bool | None:
    """Whether these periods, pooled, were busy.

    Where the server was out of sight its time may be among the others', so the host can only be shown quiet.
    """
    counted = [use for use in uses if use.others_s is not None]
    if _is_busy(_in_sight(counted)):
        return True
    if not counted or len(counted) < len(uses):
        return None
    host = _host_budget(counted)
    may_have_been_busy = _left_our_client_no_room(host) if _is_remote(counted) else _is_busy(counted)
    if may_have_been_busy:
        return None
    is_long_enough = _CROWDED_SHARE * host.capacity_s > host.error_s
    return False if is_long_enough and host.adds_up else None


def _were_in_doubt(uses: Sequence[CpuUse]) -> bool:
    counted = [use for use in uses if use.others_s is not None]
    if _were_busy(uses) is not None or not _is_busy(counted):
        return False
    host, quota = _host_budget(counted), _quota_budget(counted)
    return host.is_full or bool(quota and quota.is_full)


def _in_sight(uses: Sequence[CpuUse]) -> list[CpuUse]:
    """The periods in which the server's time is told from other programs'."""
    seen = [use for use in uses if use.server_s is not None]
    if seen and seen[0].server == "outside":
        listener = _host_budget(seen)
        return seen if listener.server_s + listener.waited_s >= _PROXY_CORES * listener.wall_s else []
    return seen


def _is_remote(uses: Sequence[CpuUse]) -> bool:
    return any(use.server == "remote" for use in uses)


def _left_our_client_no_room(host: _CpuBudget) -> bool:
    return host.is_full and not host.spare_s and host.is_crowded


def _is_busy(uses: Sequence[CpuUse]) -> bool:
    if not sum(use.wall_s for use in uses):
        return False
    host = _host_budget(uses)
    if not (quota := _quota_budget(uses)):
        return host.is_busy
    if quota.is_full:  # then it waits for its quota, and not for the rest of the host
        host = host._replace(waited_s=0)
    return host.is_busy or quota.is_busy


def _host_budget(uses: Sequence[CpuUse]) -> _CpuBudget:
    return _CpuBudget(
        wall_s=sum(use.wall_s for use in uses),
        capacity_s=sum(use.wall_s * use.cores for use in uses),
        server_s=sum(use.server_s or 0 for use in uses),
        own_s=sum(use.own_s for use in uses),
        others_s=sum(use.others_s or 0 for use in uses),
        stolen_s=sum(use.stolen_s for use in uses),
        waited_s=sum(use.server_waited_s or 0 for use in uses),
        error_s=max(use.error_s for use in uses),
    )


def _quota_budget(uses: Sequence[CpuUse]) -> _CpuBudget | None:
    """The same periods, against the server's cgroup quota. None without one."""
    limited = [(use, use.quota) for use in uses if use.quota and use.wall_s]
    if not limited:
        return None
    return _host_budget([use for use, _ in limited])._replace(
        capacity_s=sum(use.wall_s * quota.cores for use, quota in limited),
        others_s=sum(quota.others_s for _, quota in limited),
        stolen_s=0,
    )


def _stretches(rows: Sequence[CaseRow]) -> Iterator[list[CaseRow]]:
    """Groups neighbouring rows, as few as are enough to judge. The last group takes in what is left over."""
    finished: list[CaseRow] = []
    growing: list[CaseRow] = []
    capacity_s = 0.0
    for row in rows:
        if cpu := row.cpu:
            growing.append(row)
            capacity_s += cpu.wall_s * cpu.cores
            if capacity_s >= _STRETCH_ERRORS * cpu.error_s:
                yield finished
                finished, growing, capacity_s = growing, [], 0
    yield finished + growing


def _uses(rows: Sequence[CaseRow]) -> list[CpuUse]:
    return [row.cpu for row in rows if row.cpu]


class WarmContention(NamedTuple):
    """How busy the host was while the cases were timed."""

    busy: bool | None
    busy_cases: list[str]
    in_doubt: bool
    cause: str  # in words


def warm_contention(evidence: Evidence) -> WarmContention:
    """Judges the warm cases, or the cold request where the run got no further."""
    rows = _timed_rows(evidence)
    verdicts = [(stretch, _were_busy(_uses(stretch))) for stretch in _stretches(rows) if stretch]
    spoilt = [row for stretch, busy in verdicts if busy for row in stretch]
    doubted = [row for stretch, _ in verdicts if _were_in_doubt(_uses(stretch)) for row in stretch]
    unclear = sum(len(stretch) for stretch, busy in verdicts if busy is None) + len(rows) - len(_uses(rows))
    overall, tolerated = _were_busy(_uses(rows)), _TOLERATED_SHARE * len(rows)
    if overall or len(spoilt) > tolerated:
        busy: bool | None = True
    else:
        busy = None if not rows or len(spoilt) + unclear > tolerated else False
    in_doubt = busy is None and len(spoilt) + len(doubted) > tolerated
    if not (busy or in_doubt):  # too few to matter but to themselves
        spoilt += doubted
    named = doubted if in_doubt else spoilt
    in_part = 0 < len(named) < len(rows)
    cause = who_took_what(_uses(named or rows)) + (f" during {len(named)} of {len(rows)} cases" if in_part else "")
    return WarmContention(busy, [row.case_id for row in spoilt if row.phase == "warm"], in_doubt, cause)


def _timed_rows(evidence: Evidence) -> list[CaseRow]:
    return [row for row in evidence.cases if row.phase == "warm"] or evidence.cases


def judge_contention(evidence: Evidence, warm: WarmContention | None = None) -> HostContention:
    """Judges the warm cases and each load phase. `warm` is `warm_contention(evidence)`, from a caller that has it."""
    warm, rows = warm or warm_contention(evidence), _timed_rows(evidence)
    phases = [row for row in evidence.load if isinstance(row, LoadPhase)]
    busy_phases = [phase for phase in phases if was_busy(phase.cpu)]
    doubted_phases = [phase for phase in phases if was_in_doubt(phase.cpu)]
    verdicts = {warm.busy, *(was_busy(phase.cpu) for phase in phases)}
    busy = next(verdict for verdict in (True, None, False) if verdict in verdicts)
    seen = [use for use in _uses(rows) if use.server_s is not None and use.wall_s]
    counted = [use for use in seen if use.others_s is not None]
    server = _host_budget(seen) if seen else None
    host = _host_budget(counted) if counted else None
    quota = _quota_budget(counted)
    if busy:
        summary = f"the host was busy: {_causes(warm.cause if warm.busy else None, busy_phases)}"
    elif warm.in_doubt or doubted_phases:
        summary = f"the host may have been busy: {_causes(warm.cause if warm.in_doubt else None, doubted_phases)}"
    else:
        summary = _other_summary(busy, warm, _uses(rows))
    return HostContention(
        busy=busy,
        summary=summary,
        warm_busy=warm.busy,
        busy_cases=warm.busy_cases,
        busy_load_phases=[phase.phase for phase in busy_phases],
        warm_in_doubt=warm.in_doubt,
        load_phases_in_doubt=[phase.phase for phase in doubted_phases],
        cores=_cores(host.capacity_s, host) if host else None,
        quota_cores=_cores(quota.capacity_s, quota) if quota else None,
        other_cores=_cores(host.others_s, host) if host else None,
        stolen_cores=_cores(host.stolen_s, host) if host else None,
        server_cores=_cores(server.server_s, server) if server else None,
        server_cpu_s=spread_of(_uses([row for row in rows if row.phase == "warm" and not row.failure]), "server_s"),
    )


def _cores(amount_s: float, pool: _CpuBudget) -> float:
    """Seconds of CPU as an average number of cores."""
    return round(max(0, amount_s) / pool.wall_s, 2) if pool.wall_s else 0


def who_took_what(uses: Sequence[CpuUse]) -> str:
    """Says in words how many cores other programs took."""
    if not uses:
        return "the CPU that other programs took was not recorded"
    host, quota = _host_budget(uses), _quota_budget(uses)
    if quota and quota.is_busy:
        taken, cores = _cores(quota.others_s, quota), _cores(quota.capacity_s, quota)
        return f"other programs in its cgroup took {taken:g} of a quota of {cores:g} cores"
    cores = _cores(host.capacity_s, host)
    is_told_apart = _is_remote(uses) or _in_sight(uses)
    who = "other programs" if is_told_apart else "other programs, which may include the server's engine,"
    words = f"{who} took {_cores(host.others_s, host):g} of {cores:g} core{'s' * (cores != 1)}"
    stolen = _cores(host.stolen_s, host)
    return f"{words}, and the hypervisor {stolen:g}" if stolen >= _HELD_UP_SHARE else words


def _causes(warm_cause: str | None, phases: Sequence[LoadPhase]) -> str:
    causes = [warm_cause] if warm_cause else []
    if phases:
        names = ", ".join(phase.phase for phase in phases)
        causes.append(f"{who_took_what([phase.cpu for phase in phases if phase.cpu])} in {names}")
    return "; ".join(causes)


def _other_summary(busy: bool | None, warm: WarmContention, uses: Sequence[CpuUse]) -> str:
    """The summary for a host that was neither busy nor in doubt."""
    is_out_of_sight = len(_in_sight(uses)) < len(uses)
    if busy is False and warm.busy_cases:
        return f"the host was quiet but for a moment: {warm.cause}"
    if busy is False and _is_remote(uses):
        return "this host had cores to spare; the server's host is not measured"
    if busy is False and any(use.server_s is None for use in uses):
        return "this host was quiet; the server's own CPU time was not seen"
    if busy is False:
        return f"the host was quiet: {warm.cause}"
    if not uses or any(use.others_s is None for use in uses):
        return "the CPU that other programs took was not recorded"
    if is_out_of_sight and not _is_remote(uses):
        return "the server's CPU time is out of sight, so it cannot be told from other programs'"
    if not _host_budget(uses).adds_up:
        return "the system's CPU counters do not add up, so whether the host was busy is not known"
    return "the timings were too short to tell whether the host was busy"
