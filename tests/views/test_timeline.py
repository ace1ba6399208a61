"""A case's chunks against the playback clock: the drawings agree with the clock that measured them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from campaign.speech.clock import Chunk, play
from campaign.views.html.timeline_chart import timeline_chart
from campaign.views.model.timeline import timeline_of
from campaign.views.terminal.timeline_chart import chunk_rows, lanes


def timeline(*chunks, **row):
    """At 1,000 samples a second, so that a sample is a millisecond."""
    chunks = [dict(zip(("t_ms", "samples", "arrival_ms"), chunk, strict=False)) for chunk in chunks]
    return timeline_of({"sample_rate": 1000, "chunks": chunks} | row)


def text_of(lines):
    return ["".join(text for text, _ in line).rstrip() for line in lines]


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 900)), min_size=1, max_size=60).map(sorted))
def test_it_stalls_where_the_clock_does_and_fits_its_room(chunks):
    drawn, measured = timeline(*chunks), play([Chunk(*chunk) for chunk in chunks], 1000, 0)
    stalls = [chunk.stall_ms for chunk in drawn.chunks if chunk.stall_ms]
    assert (drawn.safe_start_ms, len(stalls), max(stalls, default=0)) == pytest.approx(
        (measured.playback_start_ms, measured.stall_count, measured.longest_stall_ms)
    )
    rows, (_, heard) = text_of(chunk_rows(drawn, 80, unicode=False)), text_of(lanes(drawn, 80, unicode=False))
    assert (len(rows) <= 18, max(map(len, [*rows, heard])) < 80) == (True, True)
    assert "x" in heard if stalls else "x" not in heard
    assert bool(timeline_chart(drawn).stalls) == bool(stalls)


def test_a_stall_is_drawn_where_it_was_heard():
    drawn = timeline((100, 300), (700, 300))  # silent from 400 to 700 ms, of 1,000
    (band,) = timeline_chart(drawn).stalls
    assert (band.x, band.width) == pytest.approx((40, 30), abs=0.6)
    assert drawn.words == "2 chunks; 1 stall, longest 300 ms; gapless if started at 400 ms"
    assert text_of(lanes(drawn, 39, unicode=False)) == [
        "    chunks    |           |",
        "  playback  ..======xxxxxxx===== 1.0 s",
    ]


def test_decoding_is_drawn_apart_from_arrival():
    drawn = timeline((300, 700, 100))
    chart = timeline_chart(drawn)
    assert [float(re.search(r"H([\d.]+)", path)[1]) for path in (chart.arrived, chart.received)] == pytest.approx(
        [10, 30], abs=0.5
    )
    assert re.search("~+=+", text_of(chunk_rows(drawn, 80, unicode=False))[1])


def test_codes_that_were_never_decoded_have_no_playback():
    codes = [{"arrival_ms": 100, "frames": 2}, {"arrival_ms": 900, "frames": 2}]
    drawn = timeline(token_chunks=codes, total_frames=4, token_audio_s=0.32)
    chart = timeline_chart(drawn)
    assert (chart.played, chart.stalls, "never decoded" in drawn.words) == (None, [], True)
    assert not re.search("[=x]", "".join(text_of(chunk_rows(drawn, 80, unicode=False))))


def test_a_chart_of_very_many_chunks_stays_small():
    assert len(repr(timeline_chart(timeline(*((2 * n, 1) for n in range(20_000)))))) < 20_000


@pytest.mark.parametrize("chunks", [[], [(None, 5)], [(5, "many")], [(-1, 5)], [(5, 1e300)]])
def test_chunks_that_cannot_be_placed_are_not_drawn(chunks):
    assert timeline(*chunks) is None


@pytest.mark.parametrize(
    ("times_ms", "pieces", "words"),
    [
        ([100, 101, 102], 1, "one piece, which cannot stall; plays from 100 ms"),
        ([100], None, "one piece, which cannot stall; plays from 100 ms"),
        ([100, 101, 900], 2, "3 chunks in 2 pieces; plays from 100 ms with no gap"),
        ([100, 500, 900], 3, "3 chunks; plays from 100 ms with no gap"),
    ],
)
def test_a_buffered_answer_that_took_several_reads_is_not_called_a_stream(times_ms, pieces, words):
    chunks = [{"t_ms": t_ms, "samples": 1000} for t_ms in times_ms]
    assert timeline_of({"sample_rate": 1000, "chunks": chunks, "pieces": pieces}).words == words
