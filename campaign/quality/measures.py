"""The figures that runs are compared on, and how each is taken from a verified run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from campaign.custody.amend import VerifiedRun
from campaign.evidence.records import CaseRow
from campaign.evidence.transcripts import Transcripts
from campaign.quality.intervals import Statistic, Values, estimate, mean, percentile, pooled_rate
from monitors.sizes import MIB, round_size

ByCase = dict[str, tuple[float, ...]]

CLOCK_ERROR_MS = 2.0  # what benchmarks/clock.py allows the playback clock


class Measure(NamedTuple):
    key: str
    label: str
    show: Callable[[float], str]
    source: str  # its key in cases.jsonl, or in `resource_gate` where it has no statistic
    statistic: Statistic | None
    resolution: float  # a smaller difference is never called clear


def _ms(amount: float) -> str:
    return f"{amount:,.{0 if abs(amount) >= 10 or not amount else 1}f} ms"


def _size(amount: float) -> str:
    return "-" * (amount < 0) + round_size(round(abs(amount)))


MEMORY = Measure("peak_server_memory_bytes", "peak memory", _size, "max_observed_server_memory_bytes", None, MIB)
GPU_MEMORY = Measure("peak_gpu_memory_bytes", "peak GPU memory", _size, "max_observed_gpu_memory_bytes", None, MIB)
START = Measure("playback_start_ms", "playback start", _ms, "playback_start_ms", percentile(50), CLOCK_ERROR_MS)
START_TAIL = START._replace(key="playback_start_p95_ms", label="p95 playback start", statistic=percentile(95))
AUDIBLE = Measure("audible_ttfa_ms", "first sound", _ms, "audible_ttfa_ms", percentile(50), CLOCK_ERROR_MS)
RTF = Measure("rtf", "real-time factor", "{:.3f}".format, "rtf", percentile(50), 0.001)
STALLS = Measure("stall_ms_per_case", "stalls a case", _ms, "stall_at_ttfa_ms", mean, CLOCK_ERROR_MS)
ERRORS = Measure("error_rate", "error rate", "{:.1%}".format, "normalised", pooled_rate, 0.001)
MEASURES = {m.key: m for m in (MEMORY, GPU_MEMORY, START, START_TAIL, AUDIBLE, RTF, STALLS, ERRORS)}


def successes(run: VerifiedRun) -> list[CaseRow]:
    failed = {case["request_id"] for case in run.assessment["tts"]["failed_warm_cases"]}
    return [row for row in run.evidence.cases if row.phase == "warm" and row.request_id not in failed]


def transcripts_of(run: VerifiedRun) -> Transcripts | None:
    return next((step for step in reversed(run.evidence.steps) if isinstance(step, Transcripts)), None)


def was_streamed(runs: Sequence[VerifiedRun]) -> bool | None:
    pieces = [row.pieces for run in runs for row in successes(run) if row.pieces]
    return max(pieces) > 1 if pieces else None


def peaks(runs: Sequence[VerifiedRun], measure: Measure) -> list[float]:
    found = (run.assessment["resource_gate"].get(measure.source) for run in runs)
    return [peak for peak in found if isinstance(peak, int | float)]


def by_case(runs: Sequence[VerifiedRun], measure: Measure) -> Values | None:
    """(runs, cases, parts), from the runs that have the figure for every case that succeeded in them."""
    if measure is STALLS and not was_streamed(runs):  # an answer in one piece cannot stall
        return None
    tables = []
    for run in runs:
        cases, known = sorted({row.case_id for row in successes(run)}), _known(run, measure)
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
    """`runs` succeeded in the same cases."""
    if measure.statistic is None:
        return float(np.mean(found)) if (found := peaks(runs, measure)) else None
    return None if (values := by_case(runs, measure)) is None else estimate(values, measure.statistic)
