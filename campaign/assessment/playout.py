"""What listeners would have heard, against the arm's `[playout]` limits."""

import math
from collections.abc import Callable, Mapping, Sequence

from campaign.arms.measurement import Playout
from campaign.assessment.contention import RUN_WHEN_QUIET, WarmContention
from campaign.assessment.model import CostTrend, LimitResult, PlayoutLimits, SpreadWithTail, Stalls
from campaign.assessment.percentiles import spread_of
from campaign.evidence.load import LoadRequest
from campaign.evidence.records import CaseRow
from campaign.evidence.sizing import Answer
from campaign.evidence.trials import TrialRequest

Timed = CaseRow | LoadRequest | TrialRequest | Answer

_LIMITS = {  # the figure, which of its statistics, and how to say it
    "max_p95_audible_ttfa_ms": ("audible_ttfa_ms", "p95", "p95 audible TTFA", "{:.1f} ms"),
    "max_stall_ms": ("longest_stall_ms", "max", "the longest stall", "{:.1f} ms"),
    "max_rtf": ("rtf", "max", "the worst real-time factor", "{:.3f}"),
}
_QUICKEST_ANSWER_MS = 0.01  # a round trip on loopback takes longer
_TREND_MEANING = {
    None: "no case came in enough pieces to tell",
    False: "the cost of a second of audio does not rise along most utterances",
    True: "the cost of a second of audio rises along most utterances; "
    "that is consistent with a vocoder that redoes earlier work, and does not show the cause",
}


def judge_warm_playout(limits: Playout, successes: Sequence[CaseRow], host: WarmContention) -> PlayoutLimits:
    """Judges the warm cases as rules 3 do: timings from a busy host neither pass nor miss a limit.

    A run that was busy only for a moment is judged, but a miss must stand without the cases of that moment. It must
    also stand without any delay of our own client's.
    """
    as_timed = unless_we_were_late(limits, successes)
    if host.busy or host.in_doubt:
        return undecided(as_timed, host.cause, only_misses=host.in_doubt)
    spoilt = set(host.busy_cases)
    at_best = unless_we_were_late(limits, [_as_instant(row) if row.case_id in spoilt else row for row in successes])
    return _combined(
        [
            timed if timed.status == best.status else _on_a_busy_host(timed, host.cause)
            for timed, best in zip(as_timed.limits, at_best.limits, strict=True)
        ]
    )


def unless_we_were_late(limits: Playout, rows: Sequence[Timed]) -> PlayoutLimits:
    """Judges the rows, and leaves undecided a miss that our own client's delays could account for."""
    as_timed, at_best = judge_playout(limits, rows), judge_playout(limits, [less_our_delay(row) for row in rows])
    cause = f"our own client was held up for {max((row.client_delay_ms or 0 for row in rows), default=0):.0f} ms"
    return _combined(
        [
            timed if timed.status == best.status else _on_a_busy_host(timed, cause)
            for timed, best in zip(as_timed.limits, at_best.limits, strict=True)
        ]
    )


def less_our_delay(row: Timed) -> Timed:
    """The row with each limited figure at the least that it can have been, had we read every chunk as it came."""
    if not (delay_ms := row.client_delay_ms):
        return row
    least = {
        "audible_ttfa_ms": row.audible_ttfa_ms and max(_QUICKEST_ANSWER_MS, row.audible_ttfa_ms - delay_ms),
        "longest_stall_ms": row.longest_stall_ms and max(0, row.longest_stall_ms - delay_ms),
    }
    if row.total_s and row.audio_s:
        least["rtf"] = max(_QUICKEST_ANSWER_MS, 1000 * row.total_s - delay_ms) / (1000 * row.audio_s)
    return row.model_copy(update=least)


def _as_instant(row: CaseRow) -> CaseRow:
    """The row with every limited figure at zero: the best that it could have been."""
    return row.model_copy(update={figure: 0 for figure, *_ in _LIMITS.values() if getattr(row, figure) is not None})


def _on_a_busy_host(result: LimitResult, cause: str, was: str = "was") -> LimitResult:
    """The same limit, undecided. What was observed stays on the record."""
    if result.observed is None:
        return result
    _, _, label, form = _LIMITS[result.name]
    message = (
        f"{label} was {form.format(result.observed)} against a limit of {form.format(result.limit)}, "
        f"but the host {was} busy ({cause}); {RUN_WHEN_QUIET}"
    )
    return result.model_copy(update={"status": "not_evaluated", "message": message})


def judge_playout(limits: Playout, successes: Sequence[Timed]) -> PlayoutLimits:
    """Judges these answers against the limits, as they were timed."""
    spreads = {figure: spread_of(successes, figure) for figure, *_ in _LIMITS.values()}
    return judge_spreads(limits, spreads, len(successes))


def judge_spreads(limits: Playout, spreads: Mapping[str, SpreadWithTail], answers: int) -> PlayoutLimits:
    """Judges the spread of each figure, over so many successful answers, against its limit."""
    return _combined([_judge(name, limit, spreads, answers) for name, limit in limits if limit is not None])


def undecided(playout: PlayoutLimits, cause: str, *, only_misses: bool) -> PlayoutLimits:
    """The same limits as timed on a busy host: neither passed nor missed. `only_misses` is for a host in doubt."""
    was = "may have been" if only_misses else "was"
    return _combined(
        [
            result if only_misses and result.status == "pass" else _on_a_busy_host(result, cause, was)
            for result in playout.limits
        ]
    )


def ceilings_of(limits: Playout) -> dict[str, float]:
    """The limits that are set, by the figure that each is on."""
    return {_LIMITS[name][0]: limit for name, limit in limits if limit is not None}


def unless_missed_when_quiet(
    playout: PlayoutLimits, answers: int, quiet_misses: Callable[[str], int], cause: str
) -> PlayoutLimits:
    """Leaves a miss undecided unless it stands without the answers of the busy moments.

    `quiet_misses` counts, for a figure, the other answers that are over its limit.
    """

    def stands(result: LimitResult) -> bool:
        figure, statistic, *_ = _LIMITS[result.name]
        allowed = answers - math.ceil(95 * answers / 100) if statistic == "p95" else 0
        return result.status != "fail" or quiet_misses(figure) > allowed

    return _combined([result if stands(result) else _on_a_busy_host(result, cause) for result in playout.limits])


def _combined(results: list[LimitResult]) -> PlayoutLimits:
    statuses = {result.status for result in results}
    if "fail" in statuses:
        return PlayoutLimits(passed=False, limits=results)
    return PlayoutLimits(passed=True if statuses == {"pass"} else None, limits=results)


def _judge(name: str, limit: float, spreads: Mapping[str, SpreadWithTail], answers: int) -> LimitResult:
    figure, statistic, label, form = _LIMITS[name]
    spread = spreads[figure]
    observed = getattr(spread, statistic)
    is_whole = observed is not None and spread.n == answers
    if observed is not None and observed > limit and (is_whole or statistic == "max"):
        message = f"{label} was {form.format(observed)}, above the limit of {form.format(limit)}"
        return LimitResult(name=name, limit=limit, observed=observed, status="fail", message=message)
    if not is_whole:
        message = f"{label} is unknown: {spread.n} of {answers} answers have that figure"
        return LimitResult(name=name, limit=limit, observed=None, status="not_evaluated", message=message)
    message = f"{label} was {form.format(observed)}, within the limit of {form.format(limit)}"
    return LimitResult(name=name, limit=limit, observed=observed, status="pass", message=message)


def stalls_of(successes: Sequence[CaseRow]) -> Stalls:
    """Adds up the stalls of the answers that were streamed."""
    streamed = [row for row in successes if (row.pieces or 0) > 1 or row.stall_count]
    if not streamed:
        return Stalls(streamed_cases=0, cases_with_stalls=None, count=None, longest_ms=None, total_ms=None)
    return Stalls(
        streamed_cases=len(streamed),
        cases_with_stalls=sum(bool(row.stall_count) for row in streamed),
        count=sum(row.stall_count or 0 for row in streamed),
        longest_ms=spread_of(streamed, "longest_stall_ms").max,
        total_ms=sum(row.stall_at_ttfa_ms or 0 for row in streamed),
    )


def cost_trend_of(successes: Sequence[CaseRow]) -> CostTrend:
    """Whether, in most answers, a second of audio cost more late than early."""
    growth, rising = spread_of(successes, "cost_growth"), sum(bool(row.cost_rises) for row in successes)
    rises = rising > growth.n / 2 if growth.n else None
    return CostTrend(
        cases_judged=growth.n,
        cases_rising=rising if growth.n else None,
        median_growth=growth.median,
        rises=rises,
        meaning=_TREND_MEANING[rises],
    )
