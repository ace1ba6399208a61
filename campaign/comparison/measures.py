"""The figures that runs are compared on, and how each is taken from a verified run."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from campaign.comparison.intervals import Statistic, Values, estimate, mean, percentile, pooled_rate
from campaign.custody.verified import VerifiedRun
from campaign.evidence.records import CaseRow
from campaign.evidence.steps import Transcripts
from monitors.sizes import MIB, round_size

ByCase = dict[str, tuple[float, ...]]

CLOCK_ERROR_MS = 2.0  # what benchmarks/clock.py allows the playback clock
SMALLEST_SHARE = 0.05  # of the control's figure: two runs of one arm often differ by less, in every case alike


class Measure(NamedTuple):
    key: str
    label: str
    show: Callable[[float], str]
    source: str  # its key in cases.jsonl, or in `resource_gate` where it has no statistic
    statistic: Statistic | None
    resolution: float  # a smaller difference is never called clear
    is_timing: bool = False  # a busy host spoils it


def _timing(key: str, label: str, source: str, statistic: Statistic) -> Measure:
    return Measure(key, label, _ms, source, statistic, CLOCK_ERROR_MS, is_timing=True)


def _ms(amount: float) -> str:
    return f"{amount:,.{0 if abs(amount) >= 10 or not amount else 1}f} ms"


def _size(amount: float) -> str:
    return "-" * (amount < 0) + round_size(round(abs(amount)))


MEMORY = Measure("peak_server_memory_bytes", "peak memory", _size, "max_observed_server_memory_bytes", None, MIB)
GPU_MEMORY = Measure("peak_gpu_memory_bytes", "peak GPU memory", _size, "max_observed_gpu_memory_bytes", None, MIB)
START = _timing("playback_start_ms", "playback start", "playback_start_ms", percentile(50))
START_TAIL = START._replace(key="playback_start_p95_ms", label="p95 playback start", statistic=percentile(95))
AUDIBLE = _timing("audible_ttfa_ms", "first sound", "audible_ttfa_ms", percentile(50))
RTF = Measure("rtf", "real-time factor", "{:.3f}".format, "rtf", percentile(50), 0.001, is_timing=True)
STALLS = _timing("stall_ms_per_case", "stalls a case", "stall_at_ttfa_ms", mean)
ERRORS = Measure("error_rate", "error rate", "{:.1%}".format, "normalised", pooled_rate, 0.001)
NATURALNESS = Measure("naturalness", "naturalness", "{:.2f}".format, "naturalness", mean, 0.1)  # higher is better
MEASURES = {m.key: m for m in (MEMORY, GPU_MEMORY, START, START_TAIL, AUDIBLE, RTF, STALLS, ERRORS)}
MEDIANS, PEAKS = (START, AUDIBLE, RTF), (MEMORY, GPU_MEMORY)

PACE = Measure("characters_per_s", "pace", "{:.1f} char/s".format, "", pooled_rate, 0.1)
PAUSES = Measure("pause_ms_per_case", "pauses a case", _ms, "", mean, 100)
LOUDNESS = Measure("speech_level_dbfs", "loudness", "{:.1f} dB".format, "", mean, 1.5)

FAILURES = Measure("failure_rate", "failure rate", "{:.1%}".format, "failures", None, 0)
CAPACITIES = {  # by kind of load phase. For these, higher is better
    "closed_loop": Measure("highest_concurrency", "capacity, at once", "{:g}".format, "concurrency", None, 0),
    "poisson": Measure("highest_arrivals_per_s", "capacity, a second", "{:g}".format, "arrivals_per_s", None, 0),
    "soak": Measure("soak_concurrency", "capacity, in the soak", "{:g}".format, "concurrency", None, 0),
}
ALL_MEASURES = MEASURES | {m.key: m for m in (NATURALNESS, PACE, PAUSES, LOUDNESS, FAILURES, *CAPACITIES.values())}


def contention_of(run: VerifiedRun) -> dict[str, Any]:
    """Its `host_contention` section; empty for a run from before it was recorded."""
    return run.assessment.get("host_contention") or {}


def quiet(runs: Sequence[VerifiedRun]) -> list[VerifiedRun]:
    """The runs whose warm cases are not known to have been timed on a busy host."""
    return [run for run in runs if not contention_of(run).get("warm_busy")]


def is_in_doubt(runs: Sequence[VerifiedRun]) -> bool:
    """Whether the host may have been busy in the warm cases of any of them."""
    return any(contention_of(run).get("warm_in_doubt") for run in runs)


def busy_cases(runs: Sequence[VerifiedRun]) -> set[str]:
    return {case for run in runs for case in contention_of(run).get("busy_cases", ())}


def cached_cases(runs: Sequence[VerifiedRun]) -> set[str]:
    return {case for run in runs for case in run.assessment["performance"].get("cached_cases") or ()}


def successes(run: VerifiedRun) -> list[CaseRow]:
    failed = {case["request_id"] for case in run.assessment["tts"]["failed_warm_cases"]}
    return [row for row in run.evidence.cases if row.phase == "warm" and row.request_id not in failed]


def transcripts_of(run: VerifiedRun) -> Transcripts | None:
    return next((step for step in reversed(run.evidence.steps) if isinstance(step, Transcripts)), None)


def was_streamed(runs: Sequence[VerifiedRun]) -> bool | None:
    pieces = [row.pieces for run in runs for row in successes(run) if row.pieces]
    return max(pieces) > 1 if pieces else None


def peaks(runs: Sequence[VerifiedRun], measure: Measure) -> list[float]:
    found = (_peak(run, measure.source) for run in runs)
    return [peak for peak in found if isinstance(peak, int | float)]


def _peak(run: VerifiedRun, source: str) -> object:
    """Without the trials, whose texts differ from run to run. An arm that asks for load has its peak under load."""
    gate, before_trials = run.assessment["resource_gate"], source.replace("observed_", "").removesuffix("bytes")
    of_cases = None if run.assessment.get("load") else gate.get(f"{before_trials}before_trials_bytes")
    return of_cases or gate.get(source)


def by_case(runs: Sequence[VerifiedRun], measure: Measure, *, leave_out: Collection[str] = ()) -> Values | None:
    """A figure as an array of (runs, cases, parts), from the runs that have it for every successful case."""
    if measure is STALLS and not was_streamed(runs):  # an answer in one piece cannot stall
        return None
    tables = []
    for run in runs:
        cases = sorted({row.case_id for row in successes(run)}.difference(leave_out))
        known = _known(run, measure)
        if cases and known.keys() >= set(cases):
            tables.append([known[case] for case in cases])
    return np.array(tables, dtype=float) if tables else None


def _known(run: VerifiedRun, measure: Measure) -> ByCase:
    rows = successes(run)
    if measure is not ERRORS:
        return {row.case_id: (value,) for row in rows if (value := getattr(row, measure.source)) is not None}
    audio = {(row.case_id, row.canonical_audio.sha256) for row in rows if row.canonical_audio}
    heard = transcripts.cases if (transcripts := transcripts_of(run)) else []
    return {
        c.case_id: (c.normalised.errors, c.normalised.length) for c in heard if (c.case_id, c.audio_sha256) in audio
    }


def figure_of(runs: Sequence[VerifiedRun], measure: Measure) -> float | None:
    """One figure for runs that succeeded in the same cases. A timing is of the quiet ones, if there are any."""
    if measure.is_timing:
        runs = quiet(runs) or runs
    if measure.statistic is None:
        return float(np.mean(found)) if (found := peaks(runs, measure)) else None
    return None if (values := by_case(runs, measure)) is None else estimate(values, measure.statistic)


def naturalness_of(runs: Sequence[VerifiedRun]) -> float | None:
    """The mean of the scores of those runs that have one."""
    found = (run.assessment["independent_quality"].get("naturalness") for run in runs)
    return float(np.mean(scores)) if (scores := [each["score"] for each in found if each]) else None
