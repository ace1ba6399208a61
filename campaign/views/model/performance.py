"""How the server performed, in words and tables: speed, playback, compatibility and load.

What was not measured is left out.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from campaign.assessment.contention import RUN_WHEN_QUIET
from campaign.support.validation import first_few
from campaign.views.model.assessment import AssessmentView, ContentionView, PhaseView, SourceView, SpreadView
from campaign.views.text import MS, SECONDS, Fact, TextTable, amount, counted, formatted, or_unknown
from monitors.gates import SERVER
from monitors.sizes import MIB

_NOT_MEASURED = SpreadView()
_LIMITS_HELD = {True: "pass", False: "fail", None: "-"}

_MOST_NAMED = 3


class Timing(NamedTuple):
    """A figure that is timed for each request."""

    key: str  # in cases.jsonl and in `performance`
    label: str
    form: str
    gloss: str

    @property
    def name(self) -> str:
        """Its label within a sentence."""
        return self.label[0].lower() + self.label[1:]

    def show(self, number: float | None) -> str:
        return formatted(number, self.form)

    def spread_in(self, spreads: Mapping[str, SpreadView]) -> SpreadView:
        return spreads.get(self.key, _NOT_MEASURED)


FIRST_AUDIO = Timing("ttfa_ms", "First audio", MS, "TTFA: the first samples")
FIRST_SOUND = Timing("audible_ttfa_ms", "First sound", MS, "audible TTFA")
PLAYBACK_START = Timing("playback_start_ms", "Playback start", MS, "the earliest with no gap")
WHOLE_ANSWER = Timing("total_s", "Whole answer", SECONDS, "from the request to its end")
RTF = Timing("rtf", "Real-time factor", "{:.3f}", "RTF: under 1 outruns speech")
TOKEN_RTF = Timing("token_rtf", "Token-derived RTF", "{:.3f}", "by the count of codes")
TIMINGS = (
    Timing("first_arrival_ms", "First codes", MS, "received, before any decoding"),
    FIRST_AUDIO,
    FIRST_SOUND,
    Timing("leading_silence_ms", "Leading silence", MS, "audio before the first sound"),
    PLAYBACK_START,
    Timing("decode_ms_total", "Decoding", MS, "by our client, in all"),
    WHOLE_ANSWER,
    RTF,
    TOKEN_RTF,
)
MAIN_TIMINGS = (FIRST_AUDIO, WHOLE_ANSWER, RTF)
_STALLED = Timing("stall_at_ttfa_ms", "Time stalled", MS, "for a player with no buffer")
_LONGEST_STALL = Timing("longest_stall_ms", "Longest stall", MS, "for a player with no buffer")


class CategorySpeed(NamedTuple):
    name: str
    cases: int | None
    medians: list[float | None]  # in the order of MAIN_TIMINGS
    slowest: list[float | None]


def was_streamed(assessment: AssessmentView) -> bool:
    """Whether any answer came in pieces. Runs from before those were counted show it only by a stall."""
    performance = assessment.performance
    return bool(performance.stalls.streamed_cases or _STALLED.spread_in(performance.warm).max)


def speed_table(assessment: AssessmentView) -> TextTable | None:
    """The spread of each timing over the warm cases."""
    rows = []
    for timing in TIMINGS:
        spread = timing.spread_in(assessment.performance.warm)
        if spread.n and _adds_something(assessment, timing):
            rows.append([timing.name, *map(timing.show, (spread.median, spread.p95, spread.max)), timing.gloss])
    header = [f"Warm, {assessment.performance.coverage}", "median", "p95", "max", ""]
    return TextTable(header, rows, gloss=4) if rows else None


def _adds_something(assessment: AssessmentView, timing: Timing) -> bool:
    if timing is PLAYBACK_START:  # for an answer in one piece, it is the first audio
        return was_streamed(assessment)
    return timing is not TOKEN_RTF or assessment.tts.duration_source == "tokens"


def speed_by_category(assessment: AssessmentView) -> list[CategorySpeed]:
    """The categories in which a case succeeded, quickest first."""
    categories = []
    for name, by_timing in assessment.performance.by_category.items():
        cases = WHOLE_ANSWER.spread_in(by_timing).n
        if cases != 0:
            spreads = [timing.spread_in(by_timing) for timing in MAIN_TIMINGS]
            medians, slowest = [spread.median for spread in spreads], [spread.max for spread in spreads]
            categories.append(CategorySpeed(name, None if cases is None else int(cases), medians, slowest))
    return sorted(categories, key=lambda category: category.medians[0] or 0)


def playback_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """Stalls, what the timings rest on, and the playout limits."""
    stalls, trend, tts = assessment.performance.stalls, assessment.performance.cost_trend, assessment.tts
    if stalls.streamed_cases:
        among = f"the {counted(stalls.streamed_cases, 'case')} that came in pieces"
        lengths = f"longest {formatted(stalls.longest_ms, MS)}, {formatted(stalls.total_ms, MS)} in all"
        some = f"{counted(stalls.count, 'gap')}, in {or_unknown(stalls.cases_with_stalls)} of {among}; {lengths}"
        yield Fact("Stalls", f"none in {among}" if stalls.count == 0 else some)
    if trend.cases_judged:
        judged = f"it rose in {or_unknown(trend.cases_rising)} of {trend.cases_judged}"
        growth = formatted(trend.median_growth, "at the median, a late second cost {:.2f} times an early one")
        yield Fact("Cost", f"{trend.meaning} ({judged}; {growth})")
    if tts.source_pcm_sample_rate_assumed:
        rate = formatted(tts.source_pcm_sample_rate, "{:,} Hz")
        yield Fact("Rate", f"{rate} is assumed: the server did not state it, and every duration rests on it")
    if tts.duration_source == "tokens":
        yield Fact("Duration", "token-derived: no decoder was named, so nothing was heard")
    if cached := assessment.performance.cached_cases:
        yield Fact("Cached", f"a cache answered {first_few(cached, _MOST_NAMED)}, which no timing here counts")
    if assessment.capacity:  # it timed no cases, and each probe is judged on its own
        return
    yield from _cpu_facts(assessment.host_contention)
    for limit in assessment.playout.limits:
        yield Fact("Playout", limit.message, limit.status)


def _cpu_facts(host: ContentionView) -> Iterator[Fact]:
    if host.busy:
        summary = host.summary or "the host was busy"
        yield Fact("Host", f"{summary}; those timings decide nothing, so {RUN_WHEN_QUIET}", "not_evaluated")
    elif host.summary:
        yield Fact("Host", host.summary)
    if host.server_cpu_s.median:
        time, cores = formatted(host.server_cpu_s.median, SECONDS), formatted(host.server_cores, "{:g}")
        yield Fact("CPU", f"the server used {time} a case (median), and {cores} cores on average")


def compatibility_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """What the server showed of itself: streaming, its model, its sources and its allocator."""
    compatibility, resources = assessment.compatibility, assessment.resource_gate
    probe, model = compatibility.streaming_probe, compatibility.model
    if probe.result in ("streamed", "accepted_in_one_piece"):
        yield Fact("Streaming", f"a request to stream was {probe.observation}")
    elif probe.result:
        yield Fact("Streaming", probe.observation, probe.result)
    if model.expected:  # otherwise the arm did not ask
        yield Fact("Model", model.reason, model.status)
    for source in compatibility.sources:
        yield Fact("Source", _source_words(source))
    peaks = {
        "in a request that completed": resources.maximum_observed_completed_generation_allocator_peak_bytes,
        "in the one that was aborted": resources.actual_aborted_generation_allocator_peak_bytes,
    }
    if known := [f"{SERVER.show(peak)} {when}" for when, peak in peaks.items() if peak is not None]:
        yield Fact("Allocator", f"peak {', '.join(known)}, as the server reports it")


def _source_words(source: SourceView) -> str:
    if source.sha256 is None:
        return f"{source.file} could not be read"
    if source.matches_declared_sha256 is False:
        return f"{source.file} is not the file that the arm's notes are about"
    return f"{source.file}, SHA-256 {source.sha256[:12]}"


def load_table(assessment: AssessmentView) -> TextTable | None:
    """A row for each load phase. Its stall, RTF and memory are the worst."""
    rows = [
        [
            phase.name,
            or_unknown(phase.requests),
            formatted(phase.rtfx, "{:.1f}"),
            formatted(FIRST_SOUND.spread_in(phase.figures).p95, MS),
            formatted(_LONGEST_STALL.spread_in(phase.figures).max, MS),
            formatted(RTF.spread_in(phase.figures).max, "{:.2f}"),
            formatted(phase.peak_memory_bytes and phase.peak_memory_bytes / MIB, "{:,.0f}"),
            formatted(phase.server_cores, "{:.1f}"),
            _LIMITS_HELD[phase.within_limits],
        ]
        for phase in assessment.load.phases
    ]
    header = ["Load phase", "sent", "RTFx", "sound p95", "stall", "RTF", "MiB", "cores", "limits"]
    return TextTable(header, rows) if rows else None


def load_facts(assessment: AssessmentView) -> Iterator[Fact]:
    """The highest load that held, and whatever is notable in a phase."""
    load = assessment.load
    if load.summary:
        yield Fact("Load", load.summary)
    for phase in load.phases:
        for remark in _remarks_on(phase):
            yield Fact("Load", f"{phase.name}: {remark}")
    if load.phases_not_run:
        yield Fact("Load", f"{counted(load.phases_not_run, 'phase')} never began")


def _remarks_on(phase: PhaseView) -> Iterator[str]:
    if phase.finished is False:
        yield "cut short"
    if phase.failures:
        yield "did not succeed: " + ", ".join(f"{count} {kind}" for kind, count in phase.failures.items())
    if phase.mixed_up:
        yield f"{counted(phase.mixed_up, 'answer')} had another request's speech"
    if phase.client_bottleneck:
        yield phase.client_bottleneck
    slope = phase.memory_slope
    if slope.bytes_per_hour is not None:
        fit = "" if slope.r_squared is None else f" (r squared {slope.r_squared:.2f})"
        first, last = amount(slope.first_bytes, SERVER), amount(slope.last_bytes, SERVER)
        yield (
            f"memory went from {first} to {last} in {formatted(phase.measured_s, '{:,g} s')}; "
            f"the slope is {slope.bytes_per_hour / MIB:+,.1f} MiB an hour{fit}"
        )
