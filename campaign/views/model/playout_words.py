"""An assessment's playback, compatibility and load in words. What was not measured is left out."""

from collections.abc import Iterator

from campaign.assessment.contention import RUN_WHEN_QUIET
from campaign.views.model.loose import Loose
from campaign.views.model.phrases import FIGURES, MS, Fact, Table, counted
from monitors.gates import SERVER
from monitors.sizes import MIB

_LOAD_FIGURES = {
    "sound p95": ("audible_ttfa_ms", "p95", MS),
    "max stall": ("longest_stall_ms", "max", MS),
    "max RTF": ("rtf", "max", "{:.2f}"),
}


def was_streamed(assessment: Loose) -> bool:
    performance = assessment["performance"]
    return bool(performance["stalls"]["streamed_cases"].number or performance["warm"]["stall_at_ttfa_ms"]["max"].number)


def speed_of(assessment: Loose) -> Table | None:
    performance = assessment["performance"]
    rows = [
        [
            figure.name,
            *(figure.show(performance["warm"][key][statistic].number) for statistic in ("median", "p95", "max")),
            figure.gloss,
        ]
        for key, figure in FIGURES.items()
        if performance["warm"][key]["n"].number and _adds_something(assessment, key)
    ]
    return Table([f"Warm, {performance['coverage']}", "median", "p95", "max", ""], rows, gloss=4) if rows else None


def _adds_something(assessment: Loose, key: str) -> bool:
    if key == "playback_start_ms":  # for an answer in one piece, it is the first audio
        return was_streamed(assessment)
    return key != "token_rtf" or assessment["tts"]["duration_source"].text == "tokens"


def playback_of(assessment: Loose) -> Iterator[Fact]:
    performance, tts = assessment["performance"], assessment["tts"]
    stalls, trend = performance["stalls"], performance["cost_trend"]
    if stalls["streamed_cases"].number:
        among = f"the {counted(stalls['streamed_cases'], 'case')} that came in pieces"
        lengths = f"longest {stalls['longest_ms'].formatted(MS)}, {stalls['total_ms'].formatted(MS)} in all"
        some = f"{counted(stalls['count'], 'gap')}, in {stalls['cases_with_stalls']} of {among}; {lengths}"
        yield Fact("Stalls", f"none in {among}" if stalls["count"].number == 0 else some)
    if trend["cases_judged"].number:
        judged = f"it rose in {trend['cases_rising']} of {trend['cases_judged']}"
        growth = trend["median_growth"].formatted("at the median, a late second cost {:.2f} times an early one")
        yield Fact("Cost", f"{trend['meaning']} ({judged}; {growth})")
    if tts["source_pcm_sample_rate_assumed"].value is True:
        rate = tts["source_pcm_sample_rate"].formatted("{:,} Hz")
        yield Fact("Rate", f"{rate} is assumed: the server did not state it, and every duration rests on it")
    if tts["duration_source"].text == "tokens":
        yield Fact("Duration", "token-derived: no decoder was named, so nothing was heard")
    yield from _cpu_of(assessment["host_contention"])
    for limit in assessment["playout"]["limits"]:
        yield Fact("Playout", str(limit["message"]), str(limit["status"]))


def _cpu_of(host: Loose) -> Iterator[Fact]:
    if host["busy"].value is True:
        yield Fact("Host", f"{host['summary']}; those timings decide nothing, so {RUN_WHEN_QUIET}", "not_evaluated")
    elif host["summary"].text:
        yield Fact("Host", str(host["summary"]))
    if (median_s := host["server_cpu_s"]["median"]).number:
        cores = host["server_cores"].formatted("{:g}")
        yield Fact(
            "CPU", f"the server used {median_s.formatted('{:.2f} s')} a case (median), and {cores} cores on average"
        )


def server_of(assessment: Loose) -> Iterator[Fact]:
    compatibility, gate = assessment["compatibility"], assessment["resource_gate"]
    probe, model = compatibility["streaming_probe"], compatibility["model"]
    if probe["result"].text:
        if probe["result"].text in ("streamed", "accepted_in_one_piece"):
            yield Fact("Streaming", f"a request to stream was {probe['observation']}")
        else:
            yield Fact("Streaming", str(probe["observation"]), probe["result"].text)
    elif compatibility["stream_true_supported"].value is False:  # hand-written
        yield Fact(
            "Streaming", compatibility["actual_negative_http_preflight"]["observation"].text or "", "unsupported"
        )
    if model["expected"].text:  # otherwise the arm did not ask
        yield Fact("Model", str(model["reason"]), str(model["status"]))
    for source in compatibility["sources"]:
        if source["sha256"].text is None:
            yield Fact("Source", f"{source['file']} could not be read")
        elif source["matches_declared_sha256"].value is False:
            yield Fact("Source", f"{source['file']} is not the file that the arm's notes are about")
        else:
            yield Fact("Source", f"{source['file']}, SHA-256 {str(source['sha256'])[:12]}")
    peaks = {
        "in a request that completed": gate["maximum_observed_completed_generation_allocator_peak_bytes"],
        "in the one that was aborted": gate["actual_aborted_generation_allocator_peak_bytes"],
    }
    if known := [f"{peak.amount(SERVER)} {when}" for when, peak in peaks.items() if peak.number is not None]:
        yield Fact("Allocator", f"peak {', '.join(known)}, as the server reports it")


def load_table(assessment: Loose) -> Table | None:
    rows = [
        [
            str(phase["name"]),
            str(phase["requests"]),
            phase["rtfx"].formatted("{:.1f}"),
            *(phase["figures"][key][statistic].formatted(form) for key, statistic, form in _LOAD_FIGURES.values()),
            "pass" if (held := phase["within_limits"].value) is True else "fail" if held is False else "-",
        ]
        for phase in assessment["load"]["phases"]
    ]
    return Table(["Load phase", "requests", "RTFx", *_LOAD_FIGURES, "limits"], rows) if rows else None


def load_of(assessment: Loose) -> Iterator[Fact]:
    load = assessment["load"]
    if load["summary"].text:
        yield Fact("Load", str(load["summary"]))
    for phase in load["phases"]:
        for words in _remarks(phase):
            yield Fact("Load", f"{phase['name']}: {words}")
    if load["phases_not_run"].number:
        yield Fact("Load", f"{counted(load['phases_not_run'], 'phase')} never began")


def _remarks(phase: Loose) -> Iterator[str]:
    if phase["finished"].value is False:
        yield "cut short"
    if failures := phase["failures"].items():
        yield "did not succeed: " + ", ".join(f"{count} {kind}" for kind, count in failures)
    if phase["client_bottleneck"].text:
        yield str(phase["client_bottleneck"])
    slope = phase["memory_slope"]
    if (per_hour := slope["bytes_per_hour"].number) is not None:
        fit = "" if slope["r_squared"].number is None else slope["r_squared"].formatted(" (r squared {:.2f})")
        yield (
            f"memory went from {slope['first_bytes'].amount(SERVER)} to {slope['last_bytes'].amount(SERVER)} "
            f"in {phase['measured_s'].formatted('{:,g} s')}; the slope is {per_hour / MIB:+,.1f} MiB an hour{fit}"
        )
