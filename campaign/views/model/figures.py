"""The five figures by which a report sets candidates side by side. What was not measured is a dash, with why."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from campaign.assessment.capacity.section import rounded_up
from campaign.comparison.measures import ERRORS, GPU_MEMORY, MEMORY, NATURALNESS, RTF, START
from campaign.comparison.model import ComparedConfiguration
from campaign.views.model.assessment import AssessmentView, SpreadView
from campaign.views.text import counted

HEADER = ("Capacity", "Memory", "Latency", "Errors", "Naturalness")
LEGEND = (
    "Capacity is how many listeners it served at once. Memory is the server's peak. Latency is the median wait until "
    "speech can play with no gap; under a real-time factor (RTF) of 1, speech comes faster than it plays. Errors are "
    "what a recogniser heard wrong. Naturalness is a model's prediction of listeners' opinion, from 1 to 5."
)

Measured = Mapping[str, float | None]


class Figure(NamedTuple):
    value: str = "-"
    note: str = ""
    is_ranked: bool = True


def figures_of(
    assessment: AssessmentView, compared: ComparedConfiguration | None, others: Iterable[AssessmentView]
) -> list[Figure]:
    """In the order of `HEADER`: over the repeats that were compared, or else of this run.

    A result of `campaign size` for the same configuration, if one is among `others`, gives the capacity.
    """
    own_hash = assessment.resolved_tts_configuration_sha256
    sizings = (each for each in others if each.capacity and each.resolved_tts_configuration_sha256 == own_hash)
    capacity = _capacity(assessment if assessment.capacity else next(sizings, assessment))
    if sized := assessment.capacity:
        memory = Figure(rounded_up(sized.memory_bytes), "at that capacity") if sized.memory_bytes else Figure()
        return [capacity, memory, Figure(), Figure(), Figure()]
    measured = compared.figures if compared else _measured_in(assessment)
    is_busy = compared.timed_on_busy_host if compared else bool(assessment.host_contention.warm_busy)
    found = [_memory(measured, assessment), _latency(measured, assessment, is_busy), *_speech(measured, assessment)]
    if not (compared.complete_runs if compared else assessment.outcome == "complete"):
        peak = assessment.resource_gate.max_observed_server_memory_bytes  # which may be what stopped it
        found[0] = Figure(MEMORY.show(peak)) if peak else found[0]
        found = [each if each.value == "-" else Figure(each.value, "as far as it got", False) for each in found]
    return [capacity, *found]


def _measured_in(assessment: AssessmentView) -> Measured:
    gate, warm, quality = assessment.resource_gate, assessment.performance.warm, assessment.independent_quality
    in_cases = None if assessment.load.phases else gate.max_server_memory_before_trials_bytes
    return {
        MEMORY.key: in_cases or gate.max_observed_server_memory_bytes,
        GPU_MEMORY.key: gate.max_observed_gpu_memory_bytes,
        START.key: warm.get(START.key, SpreadView()).median,
        RTF.key: warm.get(RTF.key, SpreadView()).median,
        ERRORS.key: quality.error_rates.overall.normalised,
        NATURALNESS.key: quality.naturalness.score if quality.naturalness else None,
    }


def _capacity(assessment: AssessmentView) -> Figure:
    """From `campaign size`, or else the most that the run's load or trials showed, which is only a lower bound."""
    if sized := assessment.capacity:
        if not sized.listeners:
            return Figure(note="not found")
        more = {name: "+" * (name in sized.at_least) for name in ("listeners", "text_characters")}
        length = f"texts of {sized.text_characters or 0:,}{more['text_characters']} characters"
        return Figure(f"{sized.listeners:,}{more['listeners']} at once", length)
    if under_load := assessment.load.highest_concurrency_within_limits:
        return Figure(f"{under_load:,} at once", "the most that held under load")
    overlap = assessment.trials.get("overlap")
    if overlap and overlap.status == "pass" and (at_once := overlap.figures.at_once):
        return Figure(f"{at_once:,}+ at once", "the most tried")
    return Figure(note="failed with overlap" if overlap and overlap.status == "fail" else "not measured")


def _memory(measured: Measured, assessment: AssessmentView) -> Figure:
    peak, gpu = measured[MEMORY.key], measured[GPU_MEMORY.key]
    notes = [f"{GPU_MEMORY.show(gpu)} of GPU"] if gpu else []
    if peak is None:
        return Figure(note=", ".join(notes) or "not measured")
    if (highest := assessment.resource_gate.max_observed_server_memory_bytes or 0) > 1.05 * peak:
        notes.append(f"{MEMORY.show(highest)} at worst")
    return Figure(MEMORY.show(peak), ", ".join(notes))


def _latency(measured: Measured, assessment: AssessmentView, is_busy: bool) -> Figure:
    start, rtf, stalled = measured[START.key], measured[RTF.key], assessment.performance.stalls.cases_with_stalls
    notes = [] if rtf is None else [f"RTF {RTF.show(rtf)}"]
    notes += [f"stalls in {counted(stalled, 'case')}"] if stalled else []
    notes += ["on a busy host"] if is_busy else []
    return Figure("-" if start is None else START.show(start), ", ".join(notes) or "not measured", not is_busy)


def _speech(measured: Measured, assessment: AssessmentView) -> tuple[Figure, Figure]:
    rate, score, quality = measured[ERRORS.key], measured[NATURALNESS.key], assessment.independent_quality
    flagged = sum(case.status != "cleared" for case in quality.flagged_cases or ())
    flags = f"{counted(flagged, 'clip')} flagged" if flagged else ""
    return (
        Figure(note=", ".join(filter(None, ("not transcribed", flags))))
        if rate is None
        else Figure(ERRORS.show(rate), flags),
        Figure(note="not scored") if score is None else Figure(NATURALNESS.show(score), "of 5"),
    )
