"""Events, WebSocket sessions and compressed streams, without a server."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulator.answers import SAME_AUDIO, SAMPLES, encoded, judged
from simulator.dialects import CODEC_START, EOS, RESET, packet
from simulator.sound import RATE, tone, wav

from campaign.speech.clock import Chunk, cost_growth, pieces_of, play
from campaign.speech.exchange import Codes, Exchange
from campaign.speech.failure import InvalidAudio
from campaign.speech.protocols.codec_ws import CodecSession
from campaign.speech.protocols.openai_ws import AudioSession

DONE = {"type": "speech.audio.done"}
NOISE = np.random.default_rng(0).integers(-9000, 9000, RATE)


def delta(audio, **more):
    return {"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()} | more


def events(*messages, end="\n", before=""):
    return "".join(f"{before}data: {json.dumps(message)}\n\n" for message in messages).replace("\n", end).encode()


def cut(data, body):
    return sorted(data.draw(st.sets(st.integers(1, len(body) - 1) | st.integers(1, 60), max_size=8)))


@given(
    data=st.data(),
    audio=st.sampled_from([tone(), *SAME_AUDIO.values()]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    before=st.sampled_from(["", ": keep alive\n\n", "id: 7\nevent: message\n", "event: ping\ndata: now\n\n"]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf"]),
    finish=st.sampled_from([b"", b"data: [DONE]\n\n"]),
)
def test_events_give_the_same_audio_however_they_are_written_and_split(data, audio, end, before, start, finish):
    edges = cut(data, audio)
    parts = [audio[first:last] for first, last in zip([0, *edges], [*edges, None], strict=True)]
    body = start + events(*map(delta, parts), DONE, end=end, before=before) + finish
    result = judged(body, cut(data, body), sample_rate=RATE)

    assert (result.failure, result.source, result.framing) == (None, audio, "sse")
    assert result.audio == judged(wav(tone())).audio
    assert sum(chunk.samples for chunk in result.chunks) == len(SAMPLES)


def test_an_event_counts_once_it_has_ended_and_a_header_is_no_audio():
    header, first = events(delta(wav(b"", size=0))), events(delta(tone()))
    whole = len(header + first)
    result = judged(header + first + events(DONE), cuts=[len(header), whole - 1, whole])
    assert result.chunks == [Chunk(2.0, len(SAMPLES))]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (events(delta(tone())), "no speech.audio.done"),
        (events(delta(tone())) + b"data: [DONE]\n\n", "no speech.audio.done"),
        (events(delta(tone()), {"type": "speech.audio.error", "error": {"message": "it died"}}), "error: it died"),
        (events(delta(tone()), {"error": "it died"}, DONE), "error: it died"),
        (events(delta(tone())) + b'event: error\ndata: {"message": "it died"}\n\n', "error: it died"),
        (events(delta(tone()), DONE, delta(tone())), "follows the speech.audio.done"),
        (events(delta(tone() + b"\1"), DONE), "inside a sample"),
        (events(delta(b"") | {"audio": "not base64!"}, DONE), "no base64 audio"),
        (events(delta(tone()))[:-20], "no JSON object"),
        (events(DONE), "the body is empty"),
        (events(delta(tone(), sample_rate=16_000), DONE), "at 16000 Hz, and the arm says 24000 Hz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_the_events_fails_the_case(body, words):
    failure = judged(body, sample_rate=RATE).failure
    assert (failure.kind, words in failure.message) == ("invalid_audio", True), failure


def test_a_rate_that_only_the_arm_gives_is_marked_as_assumed():
    bodies = (tone(), events(delta(tone()), DONE), wav(tone()), events(delta(tone(), sample_rate=RATE), DONE))
    assert [judged(body, sample_rate=RATE).rate_source for body in bodies] == ["assumed"] * 2 + ["declared"] * 2


@given(st.integers(0, 200), st.binary(max_size=8), st.integers(0))
def test_no_damage_to_events_crashes_the_judge(at, patch, length):
    body = events(delta(wav(tone(0.04))), DONE)
    result = judged((body[:at] + patch + body[at + len(patch) :])[: length or None], sample_rate=RATE)
    assert result.failure is not None or result.audio.samples > 0


@pytest.mark.parametrize("container", ["FLAC", "OGG", "MP3"])
def test_a_compressed_file_for_each_segment_is_heard_whole(container):
    result = judged(encoded(container, samples=NOISE) + encoded(container) + encoded(container, samples=NOISE))
    assert (result.failure, result.audio.samples, result.chunks) == (None, 2 * RATE + len(SAMPLES), None)


def test_a_streamed_flac_states_no_length():
    flac = bytearray(encoded("FLAC", samples=NOISE))
    flac[22:26] = bytes(4)
    assert judged(flac).audio.samples == RATE


def test_a_streamed_mp3_is_not_as_long_as_its_first_frame_suggests():
    mp3 = encoded("MP3", samples=np.concatenate([NOISE[: RATE // 2], np.zeros(3 * RATE)]))
    untagged = mp3[mp3.index(mp3[:2], mp3.index(b"LAME")) :]
    assert judged(untagged).audio.seconds == pytest.approx(3.5, abs=0.1)
    assert "inside a frame" in judged(untagged[:-5]).failure.message


@given(st.sampled_from(["OGG", "MP3"]), st.integers(0, 400), st.binary(max_size=8), st.integers(0))
def test_no_damage_to_a_compressed_stream_crashes_the_judge(container, at, patch, length):
    body = encoded(container) * 2
    result = judged((body[:at] + patch + body[at + len(patch) :])[: length or None])
    assert result.failure is not None or result.audio.samples > 0


def feed(session, messages):
    wire = (message if isinstance(message, bytes) else json.dumps(message) for message in messages)
    return [work for at_ms, message in enumerate(wire) for work in session.feed(message, at_ms) or ()]


def codec_work(*packets, schedule=(2, 4, 8, 16, 25), done=None):
    session = CodecSession(Exchange(), Codes(), schedule)
    work = feed(session, [CODEC_START, *packets, {"type": "codec.done"} | (done or {}), {"type": "session.done"}])
    assert session.is_done
    return work


@pytest.mark.parametrize(
    ("frames", "sizes"),
    [(56, [2, 4, 8, 16, 25, 1]), (30, [2, 4, 8, 16]), (13, [2, 4, 7]), (1, [1]), (80, [2, 4, 8, 16, 25, 25])],
)
def test_the_decode_schedule(frames, sizes):
    assert [work.frames for work in codec_work(*map(packet, range(frames)), packet(frames, 0, EOS))] == sizes


def test_the_end_abandons_the_ramp():
    assert [work.frames for work in codec_work(packet(0, 2), packet(1, 60, EOS))] == [2, 25, 25, 10]


def test_a_reset_drops_what_is_pending_and_takes_a_fresh_decoder_but_not_a_fresh_ramp():
    work = codec_work(packet(0, 3), packet(1, 4, RESET), packet(2, 8), packet(3, 0, EOS))
    assert [(step.frames, step.codes[0], bool(step.start)) for step in work] == [
        (2, 0, True),
        (4, 1, True),
        (8, 2, False),
    ]


@given(st.lists(st.integers(0, 40), min_size=1, max_size=30), st.lists(st.integers(1, 30), min_size=1, max_size=5))
def test_every_frame_is_decoded_once_and_in_order_however_it_was_packed(sizes, schedule):
    packets = [packet(seq, frames, EOS * (seq == len(sizes) - 1)) for seq, frames in enumerate(sizes)]
    work = codec_work(*packets, schedule=schedule, done={"total_frames": sum(sizes), "seq_last": len(sizes) - 1})
    assert b"".join(step.codes for step in work) == b"".join(each[7:] for each in packets)
    assert all(0 < step.frames <= max(schedule) for step in work)


@pytest.mark.parametrize(
    ("packets", "done", "words"),
    [
        ([packet(0), packet(2, flags=EOS)], None, "gap in seq: packet 2 came where 1 was due"),
        ([packet(0), packet(0, flags=EOS)], None, "gap in seq"),
        ([packet(0)], None, "no EOS"),
        ([packet(0, flags=EOS), packet(1)], None, "follows the one with EOS"),
        ([packet(0, flags=EOS)[:-1]], None, "holds 31 bytes"),
        ([b"\0\0"], None, "shorter than its header"),
        ([packet(0, flags=EOS, code=-1)], None, "beyond the codebook"),
        ([packet(0, flags=EOS)], {"cancelled": True}, "cancelled"),
        ([packet(0, flags=EOS)], {"error": True}, "reported an error"),
        ([packet(0, flags=EOS)], {"total_frames": 2}, "total_frames as 2, and we counted 1"),
        ([packet(0, flags=EOS), {"type": "session.done"}], None, "no codec.done"),
        ([packet(0, flags=EOS), {"type": "codec.done"}, CODEC_START | {"version": 2}], None, "version"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_a_codec_stream_is_named(packets, done, words):
    with pytest.raises(InvalidAudio, match=words):
        codec_work(*packets, done=done)


def test_sentences_and_base64_chunks_make_one_audio():
    start, done, exchange = {"type": "audio.start", "sample_rate": 24_000}, {"type": "audio.done"}, Exchange()
    chunk = {"type": "audio.chunk", "sample_rate": 44_100, "audio_b64": base64.b64encode(b"cd").decode()}
    feed(
        AudioSession(exchange), [start, b"a", b"b", done | {"total_bytes": 2}, start, chunk, done | {"total_bytes": 2}]
    )
    assert (exchange.body, exchange.reads, exchange.declared_rate) == (b"abcd", [(1, 1), (2, 2), (5, 4)], 44_100)


@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"type": "session.done"}, "no audio.done"),
        ({"type": "audio.done", "total_bytes": 9}, "total_bytes as 9, and we counted 2"),
        ({"type": "audio.done", "error": True}, "reported an error"),
    ],
)
def test_a_fault_in_an_audio_session_is_named(after, words):
    with pytest.raises(InvalidAudio, match=words):
        feed(AudioSession(Exchange()), [{"type": "audio.start"}, b"ab", after])


KINDS = ["audio.start", "audio.chunk", "audio.done", "codec.start", "codec.done", "session.done", None]
ODD = st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.lists(st.integers(), max_size=1)
FIELDS = st.dictionaries(st.sampled_from([*CODEC_START, "audio_b64", "total_bytes", "total_frames"]), ODD, max_size=2)


@given(
    st.lists(
        st.binary(max_size=40)
        | st.builds(lambda k, odd: CODEC_START | {"type": k} | odd, st.sampled_from(KINDS), FIELDS)
    )
)
def test_a_session_ends_well_only_by_session_done(messages):
    for session in (AudioSession(Exchange()), CodecSession(Exchange(), Codes(), [2])):
        try:
            feed(session, messages)
        except InvalidAudio:
            continue
        assert session.is_done == any(isinstance(each, dict) and each["type"] == "session.done" for each in messages)


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(1, 300)), min_size=1, max_size=20))
def test_stalls_are_those_of_a_player_with_no_buffer(steps):
    times = np.cumsum([wait for wait, _ in steps]).tolist()
    chunks, stalls, end = [Chunk(t, samples) for t, (_, samples) in zip(times, steps, strict=True)], [], times[0]
    for t_ms, samples in chunks:
        stalls += [t_ms - end] * (t_ms > end)
        end = max(end, t_ms) + samples
    assert play(chunks, 1000)[3:] == (sum(stalls), len(stalls), max(stalls, default=0))


@pytest.mark.parametrize(
    ("waits", "growth", "rises"),
    [
        ([900, 100, 100, 100, 100, 900], 1, False),
        ([900, 100, 200, 300, 400, 20], 7 / 3, True),
        ([900, 100, 100, 100, 700, 100], 4, False),  # one stall is no trend
    ],
)
def test_the_cost_along_an_utterance(waits, growth, rises):
    halves = [Chunk(t + late, 50) for t in np.cumsum(waits).tolist() for late in (0, 1)]  # each write, in two reads
    assert cost_growth(pieces_of(halves)) == (pytest.approx(growth), rises)
    assert cost_growth(pieces_of(halves[:-2])) is None


@pytest.mark.parametrize(("gap_ms", "samples", "pieces"), [(4, 2400, 34), (8, 120, 50), (0.5, 32_768, 1)])
def test_a_fast_stream_is_not_one_piece_and_a_long_write_is(gap_ms, samples, pieces):
    assert len(pieces_of([Chunk(n * gap_ms, samples) for n in range(100)])) == pieces


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (wav(tone()) + wav(tone())[:12], "cut short"),
        (wav(tone()) + wav(tone())[:36], "cut short"),
        (tone() + b'{"error":"CUDA OOM"}', "ends in text"),
    ],
    ids=["a bare RIFF", "no data chunk", "a short error"],
)
def test_a_stream_that_ends_badly_after_good_audio_fails(body, words):
    assert words in judged(body, sample_rate=RATE).failure.message


def test_a_rate_in_an_event_must_match_though_the_header_does():
    assert (
        "at 16000 Hz" in judged(events(delta(wav(tone()), sample_rate=16_000), DONE), sample_rate=RATE).failure.message
    )


def test_half_samples_of_two_sentences_do_not_make_a_whole():
    with pytest.raises(InvalidAudio, match="inside a sample"):
        feed(AudioSession(Exchange()), [{"type": "audio.start"}, tone() + b"\1", {"type": "audio.done"}] * 2)
