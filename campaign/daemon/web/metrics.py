"""The queue and the running job in Prometheus's text format. What is unknown has no sample."""

from collections.abc import Iterator, Mapping

from campaign.daemon.models import Status
from campaign.support.outcomes import EXIT_CODES
from campaign.views.model.case_line import CaseLine
from campaign.views.model.loose import Loose
from campaign.views.model.report_facts import RunFacts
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


def exposition(status: Status, run: RunFacts | None) -> str:
    totals = dict.fromkeys(_ENDINGS, 0) | status.totals
    lines = [
        *_metric("paused", "Whether the queue is paused.", {"": int(status.paused)}),
        *_metric("jobs_running", "Jobs that are running.", {"": int(status.running is not None)}),
        *_metric("jobs_queued", "Jobs that are waiting.", {"": len(status.queued)}),
        *_metric("schedules", "Schedules in force.", {"": len(status.schedules)}),
        *_metric("jobs_ended_total", "Jobs that have ended.", {_label("outcome", o): n for o, n in totals.items()}),
        *(_run_metrics(run) if run else ()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _run_metrics(run: RunFacts) -> Iterator[str]:
    arm, latest = _label("arm", run.arm_name), Loose(run.series.latest)
    warm = [case for case in run.cases if case.phase == "warm"]
    failed = sum(case.failure_kind is not None for case in warm)
    yield from _metric("run_elapsed_seconds", "Time since the baseline.", {arm: latest["elapsed_seconds"].number})
    yield from _metric("run_cases_expected", "Cases in the corpus.", {arm: run.arm["cases"].number})
    yield from _metric("run_cases_succeeded", "Warm cases that have succeeded.", {arm: len(warm) - failed})
    yield from _metric("run_cases_failed", "Warm cases that have failed.", {arm: failed})
    for gate in GATES.values():
        reading, limit = latest[gate.figure].number, run.arm["configuration"]["gates"][gate.name].number
        yield from _metric(f"run_{gate.figure}", f"The latest reading of {gate.label}.", {arm: reading})
        yield from _metric(f"run_limit_{gate.figure}", f"The limit on {gate.label}.", {arm: limit})
    if phase := latest["phase"].text:
        name = latest["case_id"].text if phase == "load" else None
        labels = arm[:-1] + "," + _label("phase", name or phase)[1:]
        yield from _metric("run_phase", "The phase that the run is in.", {labels: 1})
    yield from _playback_metrics(arm, [case for case in warm if not case.failure_kind])


def _playback_metrics(arm: str, successes: list[CaseLine]) -> Iterator[str]:
    for key, name in _LATEST.items():
        figure = successes[-1].figures[key] if successes else None
        amount = figure / 1000 if figure is not None and key.endswith("_ms") else figure
        yield from _metric(f"run_last_{name}", f"The latest successful case's {key}, in base units.", {arm: amount})
    streamed = [case.figures for case in successes if case.came_in_pieces and case.figures["stall_count"] is not None]
    if streamed:  # an answer in one piece cannot stall, so a buffered run has no sample
        count, total_ms = (sum(case[key] or 0 for case in streamed) for key in ("stall_count", "stall_at_ttfa_ms"))
        yield from _metric("run_stalls", "Stalls in the warm cases so far.", {arm: count})
        yield from _metric("run_stalled_seconds", "How long those stalls lasted.", {arm: total_ms / 1000})


def _metric(name: str, meaning: str, samples: Mapping[str, float | None]) -> Iterator[str]:
    if known := [f"campaign_{name}{labels} {value}" for labels, value in samples.items() if value is not None]:
        yield f"# HELP campaign_{name} {meaning}"
        yield f"# TYPE campaign_{name} {'counter' if name.endswith('_total') else 'gauge'}"
        yield from known


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{{{name}="{escaped.encode(errors="replace").decode()}"}}'
