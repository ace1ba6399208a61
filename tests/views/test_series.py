"""Thinning a trace loses no peak, however it is fed."""

from hypothesis import given
from hypothesis import strategies as st

from campaign.evidence.reader import json_rows
from campaign.views.model.series import Point, Series

FIGURE = "server_memory_bytes"


def series_of(readings, *, step_s=0.25, **options):
    series = Series(**options)
    series.extend({"elapsed_seconds": n * step_s, FIGURE: reading} for n, reading in enumerate(readings))
    return series


@given(st.lists(st.integers(-(2**40), 2**40), min_size=1, max_size=300), st.integers(1, 50))
def test_the_extremes_survive_however_the_rows_arrive(readings, batch):
    rows = [{"elapsed_seconds": n * 0.3, FIGURE: reading} for n, reading in enumerate(readings)]
    series = Series(most_buckets=8)
    for start in range(0, len(rows), batch):
        series.extend(rows[start : start + batch])
    (line,) = series.lines(FIGURE)
    assert len(line) <= 16
    assert line == sorted(line)
    assert set(line) <= {Point(row["elapsed_seconds"], row[FIGURE]) for row in rows}
    for drawn in (line, [point for column in series.columns(FIGURE, 5) if column for point in column]):
        values = [point.value for point in drawn]
        assert (min(values), max(values)) == (min(readings), max(readings))


def test_local_peaks_survive_beside_a_higher_one():
    peaks = {1_000: 700, 20_000: 900, 39_999: 800}
    (line,) = series_of(peaks.get(n, 100) for n in range(40_000)).lines(FIGURE)
    assert [point for point in line if point.value > 100] == [Point(n / 4, value) for n, value in peaks.items()]


def test_a_figure_that_was_not_read_is_a_gap_and_never_zero():
    series = series_of([None, 5, 6, None, float("nan"), "7", True, 8], step_s=1)
    assert series.lines(FIGURE) == [[Point(1, 5), Point(2, 6)], [Point(7, 8)]]
    columns = series.columns(FIGURE, 20, until_s=10)
    assert [column and column.high.value for column in columns] == [None] * 2 + [5, 5, 6, 6] + [None] * 8 + [8] + [
        None
    ] * 5
    assert series.extremes("gpu_memory_bytes") is None


def test_case_boundaries_are_kept_and_bounded():
    marks = [("startup", None), ("cold", "a"), ("warm", "a"), ("warm", "a"), ("warm", None), ("warm", "b")]
    marks += [("warm", f"case-{n}") for n in range(9000)] + [("teardown", None)]
    rows = [{"elapsed_seconds": n, "phase": phase, "case_id": case} for n, (phase, case) in enumerate(marks)]
    series = Series()
    series.extend(rows[:6])
    assert series.spans == [(0, "startup", None), (1, "cold", "a"), (2, "warm", "a"), (5, "warm", "b")]
    series.extend(rows[6:])
    assert 500 < len(series.spans) <= 2000
    assert [span.phase for span in (*series.spans[:3], series.spans[-1])] == ["startup", "cold", "warm", "teardown"]


def test_damaged_rows_are_left_out():
    series = Series()
    series.extend(json_rows([b'{"elapsed_seconds": 1}\n', b"[]\n", b'{"elapsed_seconds": -1}\n', b"{}\n", b'{"ela']))
    assert (series.rows, series.end_s) == (1, 1)


@given(st.lists(st.one_of(st.integers(), st.floats(), st.none(), st.booleans()), max_size=6))
def test_odd_values_in_a_bucket_do_not_hide_its_readings(values):
    readings = [value for value in values if type(value) in (int, float) and abs(value) < 2**70]
    found = series_of(values, step_s=0).extremes(FIGURE)
    assert (found and (found.low.value, found.high.value)) == ((min(readings), max(readings)) if readings else None)
