"""The queue and the running job in Prometheus's text format. What is unknown has no sample."""

from collections.abc import Iterator, Mapping

from campaign.daemon.models import Status
from campaign.support.outcomes import EXIT_CODES
from campaign.views.model.cases import CaseView
from campaign.views.model.progress import figure_in
from campaign.views.model.run import RunView
from monitors.gates import GATES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ENDINGS = (*EXIT_CODES, "refused", "cancelled")  # present from zero, so that `increase` sees the first of each
_LATEST = {
    "ttfa_ms": "ttfa_seconds",
    "audible_ttfa_ms": "audible_ttfa_seconds",
    "playback_start_ms": "playback_start_seconds",
    "rtf": "rtf",
    "allocator_peak_bytes": "allocator_peak_bytes",
}


def exposition(status: Status, run: RunView | None) -> str:
    """The body of /metrics."""
    totals = dict.fromkeys(_ENDINGS, 0) | status.totals
    by_outcome = {_labels(outcome=outcome): count for outcome, count in totals.items()}
    lines = [
        *_metric("paused", "Whether the queue is paused.", {"": int(status.paused)}),
        *_metric("jobs_running", "Jobs that are running.", {"": int(status.running is not None)}),
        *_metric("jobs_queued", "Jobs that are waiting.", {"": len(status.queued)}),
        *_metric("schedules", "Schedules in force.", {"": len(status.schedules)}),
        *_metric("jobs_ended_total", "Jobs that have ended.", by_outcome),
        *(_run_metrics(run) if run else ()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _run_metrics(run: RunView) -> Iterator[str]:
    arm, progress = _labels(arm=run.arm_name), run.progress
    elapsed_s = progress.elapsed_s if run.series.rows else None
    succeeded = [case for case in run.cases.ended if case.phase == "warm" and not case.failure]
    yield from _metric("run_elapsed_seconds", "Time since the baseline.", {arm: elapsed_s})
    yield from _metric("run_cases_expected", "Cases in the corpus.", {arm: run.arm.cases})
    yield from _metric("run_cases_succeeded", "Warm cases that have succeeded.", {arm: len(succeeded)})
    yield from _metric("run_cases_failed", "Warm cases that have failed.", {arm: progress.failed})
    for gate in GATES.values():
        reading, limit = figure_in(progress.latest, gate), progress.limits.get(gate.name)
        yield from _metric(f"run_{gate.figure}", f"The latest reading of {gate.label}.", {arm: reading})
        yield from _metric(f"run_limit_{gate.figure}", f"The limit on {gate.label}.", {arm: limit})
    if phase := progress.latest.get("phase"):
        load_phase = progress.latest.get("case_id") if phase == "load" else None
        labels = _labels(arm=run.arm_name, phase=load_phase or phase)
        yield from _metric("run_phase", "The phase that the run is in.", {labels: 1})
    yield from _playback_metrics(arm, succeeded)


def _playback_metrics(arm: str, successes: list[CaseView]) -> Iterator[str]:
    for key, name in _LATEST.items():
        figure = successes[-1].figure(key) if successes else None
        amount = figure / 1000 if figure is not None and key.endswith("_ms") else figure
        yield from _metric(f"run_last_{name}", f"The latest successful case's {key}, in base units.", {arm: amount})
    streamed = [case for case in successes if case.came_in_pieces and case.stall_count is not None]
    if streamed:  # an answer in one piece cannot stall, so a buffered run has no sample
        count = sum(case.stall_count or 0 for case in streamed)
        total_ms = sum(case.stall_at_ttfa_ms or 0 for case in streamed)
        yield from _metric("run_stalls", "Stalls in the warm cases so far.", {arm: count})
        yield from _metric("run_stalled_seconds", "How long those stalls lasted.", {arm: total_ms / 1000})


def _metric(name: str, meaning: str, samples: Mapping[str, float | None]) -> Iterator[str]:
    """The lines of one metric. `samples` are by their labels."""
    known = {labels: value for labels, value in samples.items() if value is not None}
    if known:
        yield f"# HELP campaign_{name} {meaning}"
        yield f"# TYPE campaign_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in known.items():
        yield f"campaign_{name}{labels} {str(value).removesuffix('.0')}"


def _labels(**values: str) -> str:
    """Like `{arm="piper"}`."""
    return "{" + ",".join(f'{name}="{_escaped(value)}"' for name, value in values.items()) + "}"


def _escaped(value: str) -> str:
    escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return escaped.encode(errors="replace").decode()
