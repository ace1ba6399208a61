"""Evidence of any length: exact figures, in memory that does not grow, however often it is read."""

import random
import shutil
import statistics
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulator.paths import FIXTURES

from campaign.assessment import percentiles
from campaign.assessment.load_tally import FIGURES, MemoryTrend, tally_phases
from campaign.assessment.percentiles import SpreadSearch, spread_of
from campaign.assessment.rules import assess
from campaign.evidence.bundle import UnreadableEvidence, open_bundle
from campaign.evidence.load import LoadMemory, LoadPhase, LoadRequest
from campaign.evidence.reader import read_evidence
from campaign.views.model import series
from campaign.views.model.run import load_run

WITH_LOAD = FIXTURES / "streaming-1" / "complete"
FINITE = st.floats(allow_nan=False, allow_infinity=False)


def phase_named(name):
    unknown = dict.fromkeys(("concurrency", "arrivals_per_s", "client_lag_p95_ms", "client_cpu_percent"))
    return LoadPhase(phase=name, kind="soak", measured_s=10, finished=True, **unknown)


def requests_in(phase, count):
    """With figures that drift, and never repeat."""
    draw = random.Random(phase)
    for number in range(count):
        figures = {figure: draw.lognormvariate(5, 1) * (1 + number / count) for figure in FIGURES}
        yield LoadRequest(phase=phase, case_id="a", due_s=number, late_ms=draw.random(), failure=None, **figures)


def evidence_of(path):
    """As `read_verified` leaves it: with its bundle closed."""
    with open_bundle(path) as bundle:
        return read_evidence(bundle, {name: bundle.sha256(name) for name in bundle.evidence_names()})


def assess_unhashed(path):
    with open_bundle(path) as bundle:
        return assess(read_evidence(bundle, dict.fromkeys(bundle.names, "")))


def peak_bytes(function, argument):
    tracemalloc.start()
    try:
        function(argument)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(WITH_LOAD, tmp_path / "run")


@pytest.fixture
def few_buckets():
    with mock.patch.object(percentiles, "MOST_BUCKETS", 16):
        yield


@given(st.lists(FINITE | st.floats(1, 1 + 1e-13) | st.floats(-2, -1) | st.sampled_from([0.0, 5.0]), min_size=20))
def test_a_spread_is_exactly_what_sorting_gives(values):
    search = SpreadSearch()
    with mock.patch.object(percentiles, "MOST_BUCKETS", 16):
        while not search.is_done:
            for start in range(0, len(values), 7):
                search.add(values[start : start + 7])
            search.end_pass()
    assert search.spread() == spread_of([SimpleNamespace(value=value) for value in values], "value")


def test_each_phase_keeps_its_own_rows_through_every_pass(few_buckets):
    requests = {name: list(requests_in(name, count)) for name, count in (("long", 900), ("short", 5), ("none", 0))}
    rows = [row for name in requests for row in (*requests[name], phase_named(name))]
    tallies = tally_phases([*rows, *requests_in("cut off", 50), *requests_in("long", 50)])

    assert [(phase.phase, tally.requests) for phase, tally in tallies] == [("long", 900), ("short", 5), ("none", 0)]
    for phase, tally in tallies:
        for figure, search in (tally.of_successes | {"late_ms": tally.late_ms}).items():
            assert search.spread() == spread_of(requests[phase.phase], figure)


def test_memory_does_not_grow_with_the_rows(few_buckets):
    class Soak:
        def __init__(self, count):
            self.count = count

        def __iter__(self):
            yield from requests_in("soak", self.count)
            yield phase_named("soak")

    assert peak_bytes(tally_phases, Soak(300)) * 1.2 > peak_bytes(tally_phases, Soak(3000))


@pytest.mark.parametrize("read", [assess_unhashed, load_run], ids=["assessing", "reporting"])
def test_nothing_holds_a_stored_runs_rows(run, read, monkeypatch):
    monkeypatch.setattr(series, "_BATCH_ROWS", 100)
    monkeypatch.setattr("campaign.evidence.bundle.LARGEST_DOCUMENT_BYTES", 2**18)  # as a read sets that much aside

    def peak_with(more_rows):
        for name in ("load.jsonl", "resource-trace.jsonl", "events.jsonl"):
            rows = (run / name).read_text().splitlines(keepends=True)
            (run / name).write_text(rows[0] * more_rows + "".join(rows))
        return peak_bytes(read, run)

    read(run)  # what is loaded once
    assert peak_with(600) * 1.2 > peak_with(3000)


def test_rows_that_can_be_read_only_once_are_refused():
    with pytest.raises(TypeError, match="iterator"):
        tally_phases(requests_in("soak", 1))


def test_the_memory_slope_is_least_squares():
    times, sizes = [0.25, 1.5, 2.0, 7.75], [2**33, 2**33 + 90, 2**33 + 70, 2**33 + 400]
    trend = MemoryTrend()
    for at_s, size in zip(times, sizes, strict=True):
        trend.add(LoadMemory(phase="soak", at_s=at_s, server_memory_bytes=size))
    slope = trend.slope()

    assert (slope.samples, slope.first_bytes, slope.last_bytes) == (4, sizes[0], sizes[-1])
    assert slope.bytes_per_hour == pytest.approx(statistics.linear_regression(times, sizes).slope * 3600)
    assert slope.r_squared == pytest.approx(statistics.correlation(times, sizes) ** 2)


@pytest.mark.parametrize("zipped", [False, True], ids=["a folder", "a zip"])
def test_the_same_evidence_gives_the_same_assessment_again(run, zipped):
    for name in ("load.jsonl", "resource-trace.jsonl"):
        with (run / name).open("a") as file:
            file.write('{"torn')
    evidence = evidence_of(Path(shutil.make_archive(run, "zip", run)) if zipped else run)
    first, second = (assess(evidence, 2).document() for _ in range(2))

    assert first == second
    assert first["resource_gate"]["pass"] is True
    assert first["load"]["phases"][0]["requests"] > 0
    assert evidence.damaged_rows == {"load.jsonl": 1, "resource-trace.jsonl": 1}


@pytest.mark.parametrize("name", ["load.jsonl", "resource-trace.jsonl"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("")], ids=["deleted", "emptied"])
def test_rows_that_have_gone_since_are_an_error_and_never_look_empty(run, name, harm):
    evidence = evidence_of(run)
    harm(run / name)
    with pytest.raises(UnreadableEvidence, match=name):
        assess(evidence)
