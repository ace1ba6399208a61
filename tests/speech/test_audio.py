"""Containers, decoding and the playback clock, without a server."""

import io
import json
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from simulator.answers import SAME_AUDIO, SAMPLES, encoded, judged
from simulator.sound import RATE, silence, tone, wav

from campaign.speech.audio import OnsetFinder
from campaign.speech.clock import Chunk, play


@pytest.mark.parametrize("name", SAME_AUDIO)
@given(data=st.data())
def test_audio_is_the_same_however_it_was_wrapped_and_split(name, data):
    body = SAME_AUDIO[name]
    result = judged(body, data.draw(st.sets(st.integers(1, 100) | st.integers(1, len(body) - 1), max_size=12)))

    assert result.failure is None
    assert result.audio == judged(wav(tone())).audio
    assert sum(chunk.samples for chunk in result.chunks) == len(SAMPLES)
    assert all(chunk.samples > 0 for chunk in result.chunks)


def test_a_chunk_counts_once_it_holds_a_whole_sample():
    assert judged(wav(tone()), cuts=[44, 45, 49]).chunks == [Chunk(2.0, 2), Chunk(3.0, len(SAMPLES) - 2)]


@pytest.mark.parametrize("container", ["FLAC", "OGG", "MP3"])
def test_compressed_audio_gets_no_chunk_times_that_we_cannot_know(container):
    streamed, buffered = judged(encoded(container), [100]), judged(encoded(container), [100], "content-length")
    assert (streamed.failure, streamed.chunks, streamed.audio.samples) == (None, None, len(SAMPLES))
    assert buffered.chunks == [Chunk(1.0, len(SAMPLES))]


@pytest.mark.parametrize("container", ["FLAC", "OGG", "MP3"])
def test_compressed_audio_that_is_cut_short_fails(container):
    whole = encoded(container, samples=np.random.default_rng(0).integers(-9000, 9000, 5 * RATE))
    assert judged(whole[: len(whole) * 2 // 3]).failure.kind == "invalid_audio"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (wav(b""), "no samples"),
        (wav(tone())[:30], "cut short"),
        (wav(tone() + b"\1", size=0), "inside a sample"),
        (wav(tone(), size=1000), "bytes follow"),
        (wav(tone()) + wav(tone(), 16_000), "differ in format"),
        (wav(tone(), tag=2, bits=4), "encoding cannot be read"),
        (wav(tone(), 0), "rate of 0 Hz"),
        (wav(np.full(9000, np.nan, "<f4").tobytes(), tag=3, bits=32), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_audio_is_named(body, words):
    failure = judged(body).failure
    assert (failure.kind, words in failure.message) == ("invalid_audio", True), failure


@given(
    st.sampled_from([*SAME_AUDIO.values(), encoded("FLAC")]), st.integers(0, 80), st.binary(max_size=8), st.integers(0)
)
def test_no_damage_crashes_the_judge(body, at, patch, length):
    result = judged((body[:at] + patch + body[at + len(patch) :])[: length or None])
    assert result.failure is not None or result.audio.samples > 0


ERROR = b'Traceback: File "/srv/app.py", line 7, in speak: no such voice. ' * 40


@pytest.mark.parametrize(
    "body",
    [
        wav(ERROR, size=0xFFFFFFFF),
        wav(tone() + ERROR, size=0),
        tone() + ERROR,
        b"caf\xe9" + ERROR,
        b"\a\b" + ERROR[:30],
        ERROR.decode().encode("utf-16"),
        "\u627e\u4e0d\u5230\u8fd9\u4e2a\u58f0\u97f3".encode() * 200,
        (b"\xff\xf1\x58\x40\x10\x1f\xfc" + bytes(range(121))) * 40,
    ],
    ids=["in a WAV", "after a WAV's audio", "after raw audio", "Latin-1", "control bytes", "UTF-16", "Chinese", "AAC"],
)
def test_what_is_not_samples_never_passes_for_them(body):
    assert judged(body, sample_rate=RATE).failure.kind == "invalid_audio"


@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_a_quiet_ending_whose_bytes_are_letters_is_not_text_and_an_error_is(subtype, channels):
    width = {"PCM_16": 2, "PCM_24": 3, "DOUBLE": 8}.get(subtype, 4)
    quiet = np.random.default_rng(0).integers(ord("a"), ord("z"), (600, width), dtype=np.uint8)
    quiet[:, -1] = ord("?" if subtype == "DOUBLE" else ">")  # an offset of up to a half
    speech = encoded("WAV", subtype, np.repeat(SAMPLES[:, None], channels, axis=1))
    assert judged(speech[: -quiet.size] + quiet.tobytes()).failure is None
    for error in (ERROR[:200], b"RuntimeError: CUDA out of memory"):
        assert "ends in text" in judged(speech[: -len(error)] + error).failure.message


@pytest.mark.parametrize("offset", [0.26, 0.3, 0.38, 0.5, -0.3])
def test_raw_samples_with_an_offset_are_not_text(offset):
    hiss = np.random.default_rng(0).normal(0, 6, RATE // 4)
    samples = np.concatenate([hiss, 0.4 * SAMPLES, hiss]) + int(offset * 128) * 256 + ord("f")
    assert judged(samples.astype("<i2").tobytes(), sample_rate=RATE).audio.samples == len(samples)


def test_an_untagged_mp3_is_not_raw_samples_and_minus_one_is_not_an_mp3():
    assert judged(encoded("MP3"), sample_rate=RATE).audio.samples == len(SAMPLES)
    assert judged(b"\xff\xff" * 999 + tone(), sample_rate=RATE).audio.samples == 999 + len(SAMPLES)


def test_a_small_file_of_endless_audio_is_refused():
    assert judged(wav(bytes(1801 * 1000), 1000, bits=8)).failure.kind == "response_too_large"


def test_the_canonical_wav_keeps_pitch_and_level():
    samples, rate = soundfile.read(io.BytesIO(judged(wav(tone(1))).audio.canonical_wav))
    assert (rate, len(samples), np.abs(np.fft.rfft(samples)).argmax()) == (16_000, 16_000, RATE // 50)
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.01)


@pytest.mark.parametrize(
    ("samples", "onset_ms"),
    [
        (silence(0.5) + tone(), 490),  # the first window that holds any of it
        (tone(amplitude=0.0085), 0),  # -44.4 dBFS
        (tone(amplitude=0.0075), None),  # -45.5 dBFS
        (struct.pack("<h", 9000) * RATE, None),  # an offset is no sound
        (tone(0.005) + silence(), None),  # one loud window is a click
    ],
    ids=["late", "just loud enough", "just too quiet", "offset", "click"],
)
def test_the_onset(samples, onset_ms):
    onset = judged(wav(samples)).audio.onset_sample
    assert (None if onset is None else 1000 * onset / RATE) == onset_ms


@given(st.integers(1, 3000))
def test_the_onset_does_not_depend_on_the_block_size(size):
    samples, finder = np.frombuffer(silence(0.1) + tone(), "<i2").astype(np.float32) / 32768, OnsetFinder(RATE)
    for start in range(0, len(samples), size):
        finder.feed(samples[start : start + size])
    assert finder.onset == 0.09 * RATE


def test_the_playback_clock():
    chunks = [Chunk(100, 100), Chunk(250, 100), Chunk(260, 100), Chunk(600, 100)]  # 100 ms each
    assert play(chunks, 1000, onset_sample=130) == (100, 280, 300, 200, 2, 150)


def test_the_clock_reproduces_published_timelines(reference_data):
    vectors = json.loads((reference_data / "playout-vectors.json").read_text())
    assert len(vectors) == 9
    for vector in vectors:
        playout = play([Chunk(*chunk) for chunk in vector["chunks"]], vector["sample_rate"])
        assert playout.playback_start_ms == pytest.approx(vector["playback_start_ms"], abs=1e-6)
        assert playout.stall_at_ttfa_ms == pytest.approx(vector["stall_at_ttfa_ms"], abs=1e-6)
