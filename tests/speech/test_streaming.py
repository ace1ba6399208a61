"""Each streaming protocol, over real sockets. Times get only lower bounds, as a busy machine adds to them."""

import json

import pytest
from simulator.dialects import CODEC_START, EOS
from simulator.driver import Sim, rows_of, step

PCM = {"sample_rate": 24_000, "body": {"response_format": "pcm"}}
CODEC = {"protocol": "codec-ws"}
STUTTER = {"chunks": 3, "seconds": 0.1, "gap_s": 0.6}


def failures(result):
    return {case["case_id"]: tuple(case["failure"].values()) for case in result.json["tts"]["failed_warm_cases"]}


def warm_rows(sim):
    return rows_of(sim.latest / "cases.jsonl")[1:]


@pytest.fixture(scope="module")
def streamed(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("streamed"))
    sim.script("every", step("stream", chunks=1))
    sim.script(1, step("stream", **STUTTER, silence_s=0.05))
    sim.script(2, step("stream", **STUTTER, form="wav"))
    sim.script(3, step("stream", **STUTTER, form="wavs"))
    sim.script(4, step("sse", **STUTTER, form="wav"))
    sim.script(5, step("sse", **STUTTER, named=False))
    sim.script(6, step("stream", chunks=1, content_type="audio/pcm; rate=24000; channels=2"))
    limits = {"max_p95_audible_ttfa_ms": 100_000, "max_stall_ms": 100, "max_rtf": 1}
    yield sim, sim.run(cases=6, request=PCM, playout=limits)
    sim.close()


def test_stalls_are_measured_in_every_http_dialect(streamed):
    for row in warm_rows(streamed[0])[:5]:
        assert row["ttfa_ms"] >= 600
        assert row["playback_start_ms"] >= 1800 - 250
        assert (row["stall_count"] >= 1, row["audio_s"] in (0.3, 0.35)) == (True, True), row
        assert row["longest_stall_ms"] <= row["stall_at_ttfa_ms"] == row["playback_start_ms"] - row["ttfa_ms"]


def test_leading_silence_delays_what_is_audible(streamed):
    row = warm_rows(streamed[0])[0]
    assert (row["leading_silence_ms"], row["audible_ttfa_ms"]) == (40, pytest.approx(row["ttfa_ms"] + 40))


def test_an_assumed_rate_is_marked(streamed):
    sim, result = streamed
    assumed = [row["sample_rate_source"] == "assumed" for row in warm_rows(sim)]
    assert assumed == [True, False, False, False, True, False]
    assert result.json["tts"]["source_pcm_sample_rate_assumed"] is True


def test_raw_samples_that_are_declared_stereo_are_not_taken_for_twice_the_speech(streamed):
    assert warm_rows(streamed[0])[5]["audio_s"] == 0.125


def test_a_missed_playout_limit_rejects_and_stops_nothing(streamed):
    sim, result = streamed
    playout, promotion = result.json["playout"], result.json["promotion"]

    assert (result.code, promotion["status"], playout["pass"]) == (0, "rejected", False)
    assert [limit["status"] for limit in playout["limits"]] == ["pass", "fail", "fail"]
    assert any("the longest stall" in blocker for blocker in promotion["blockers"])
    assert [result.json["performance"]["stalls"][key] for key in ("streamed_cases", "cases_with_stalls")] == [5, 5]
    assert sim.cli("verify", "latest").code == 0


OUR_CLIENT_FREEZES = """
import time
from campaign.speech.exchange import Exchange

def append(self, *arguments, append=Exchange.append):
    append(self, *arguments)
    if len(self.reads) == 1:
        time.sleep(1)

Exchange.append = append
"""


@pytest.mark.parametrize(("gap_s", "status"), [(0.05, "pending"), (2.5, "rejected")])
def test_a_stall_rejects_only_if_our_own_delay_cannot_explain_it(sim, gap_s, status):
    sim.hook(OUR_CLIENT_FREEZES)
    sim.script(1, step("stream", chunks=2 if gap_s > 1 else 12, seconds=0.06, gap_s=gap_s))
    found = sim.run(cases=1, request=PCM, playout={"max_stall_ms": 100}).json

    assert warm_rows(sim)[0]["longest_stall_ms"] > 100
    assert found["promotion"]["status"] == status
    assert ("our own client was held up" in found["promotion"]["blockers"][0]) == (status == "pending")


def test_playout_recomputes_a_run_from_its_chunks(streamed):
    sim = streamed[0]
    for row, again in zip(warm_rows(sim), sim.cli("playout", sim.latest, "--json").json[1:], strict=True):
        assert {key: row[key] for key in again} == pytest.approx(again)


def test_a_stream_that_goes_wrong_fails_its_case_and_keeps_what_came(sim):
    sim.env["TTS_KEY"] = "very-secret-key"
    sim.script("every", step("sse"))
    sim.script(1, step("sse", last="error"))
    sim.script(2, step("sse", last=None))
    sim.script(3, step("stream", extra="X-Sample-Rate: 22050\r\n"))
    sim.script(4, step("event", data={"type": "error", "message": "bad key very-secret-key"}), step("end"))
    result = sim.run(cases=5, request=PCM | {"api_key_env": "TTS_KEY"})

    assert failures(result) == {
        "case-1": ("invalid_audio", "the server reported an error: the engine died"),
        "case-2": ("invalid_audio", "the events end with no speech.audio.done"),
        "case-3": ("invalid_audio", "the audio is at 22050 Hz, and the arm says 24000 Hz"),
        "case-4": ("invalid_audio", "the server reported an error: bad key [secret]"),
    }
    assert (sim.latest / "audio" / "request-0002.source.pcm").stat().st_size == 36_000
    assert not any(b"very-secret" in path.read_bytes() for path in sim.latest.rglob("*") if path.is_file())


def test_the_websocket_dialect(sim):
    sim.env |= {"TTS_KEY": "very-secret-key", "HTTP_PROXY": "http://127.0.0.1:1", "ws_proxy": "http://127.0.0.1:1"}
    sim.script(1, step("ws_audio", **STUTTER))
    sim.script(2, step("ws_audio", error="out of memory"))
    sim.script(3, step("message", type="audio.start"), step("drop"))
    sim.script(4, step("message", type="audio.start"), step("hang"))
    sim.script(5, step("ws_audio", chunks=30, seconds=2))
    request = {"protocol": "openai-ws", "body": {"voice": "v"}, "api_key_env": "TTS_KEY"}
    result = sim.run(cases=6, request=request | {"timeout_s": 8, "max_response_size": "2MiB"})
    sent, row = sim.requests[1], warm_rows(sim)[0]

    assert {case: kind for case, (kind, _) in failures(result).items()} == {
        "case-2": "invalid_audio",
        "case-3": "transport_error",
        "case-4": "timeout",
        "case-5": "response_too_large",
    }
    assert (sent["path"], sent["headers"]["authorization"]) == ("/v1/audio/speech/stream", "Bearer very-secret-key")
    assert sent["body"] == {
        "type": "session.config",
        "voice": "v",
        "stream_audio": True,
        "response_format": "pcm",
        "input": "Text number 1.",
    }
    assert (row["audio_s"], row["sample_rate_source"], row["playback_start_ms"] >= 1600) == (0.3, "assumed", True)


def test_the_constant_rate_in_audio_start_declares_nothing_and_another_does(sim):
    sim.script("every", step("ws_audio", rate=44_100))
    sim.script(2, step("ws_audio", stated_rate=16_000))
    result = sim.run(cases=2, request={"protocol": "openai-ws", "sample_rate": 44_100})
    assert failures(result) == {"case-2": ("invalid_audio", "the audio is at 16000 Hz, and the arm says 44100 Hz")}


def test_a_refused_handshake_is_an_http_error(sim):
    sim.script("startup", step("route", path="/v1/audio/speech/stream", answer="no such route", status=404))
    failure = sim.run(request={"protocol": "openai-ws"}).json["tts"]["cold_failure"]
    assert (failure["kind"], failure["message"][:8]) == ("http_error", "HTTP 404")


@pytest.mark.parametrize("protocol", ["openai-ws", "codec-ws"])
def test_a_breach_aborts_a_websocket_case(sim, protocol):
    sim.script(2, step("host", free_percentage=5), step("hang"))
    result = sim.run(request={"protocol": protocol})
    assert (result.code, [kind for kind, _ in failures(result).values()]) == (3, ["aborted", "not_run"])


def bad_code(code):
    packet = step("packet", seq=0, flags=EOS, code=code)
    return (
        step("message", **CODEC_START),
        packet,
        step("message", type="codec.done"),
        step("message", type="session.done"),
    )


def test_a_codec_stream_is_decoded_on_its_schedule(sim):
    sim.script(1, step("codec", frames=56))
    sim.script(2, step("codec", skip=3))
    sim.script(3, step("codec", error="it died"))
    sim.script(4, *bad_code(2000))
    sim.script(5, *bad_code(2001))
    sim.script(6, *bad_code(2004))
    result = sim.run(cases=6, request=CODEC, codec={"decoder": "simulator.decoders:humming"})
    row = warm_rows(sim)[0]

    assert [chunk["frames"] for chunk in row["chunks"]] == [2, 4, 8, 16, 25, 1]
    assert all(chunk["t_ms"] >= chunk["arrival_ms"] + chunk["decode_ms"] for chunk in row["chunks"])
    assert (row["audio_s"], row["total_frames"], row["ttfa_ms"]) == (4.48, 56, row["chunks"][0]["t_ms"])
    assert [message for _, message in failures(result).values()] == [
        "there is a gap in seq: packet 4 came where 3 was due",
        "the server reported an error: it died",
        "the decoder failed: RuntimeError: no such code",
        "the audio holds NaN or infinite samples",
    ]
    assert any("in 1 answer(s) the decoder gave another length" in words for words in result.json["limitations"])
    assert (sim.latest / row["codes"]["file"]).stat().st_size == 57 * 7 + 56 * 32
    assert (result.json["tts"]["duration_source"], sim.cli("verify", "latest").code) == ("samples", 0)


def test_the_socket_is_read_while_the_decoder_is_busy(sim):
    sim.script("every", step("codec", frames=20), step("sleep", seconds=1.5), step("mark", name="sent"))
    sim.run(cases=1, request=CODEC, codec={"decoder": "simulator.decoders:held_up", "schedule": [5]})
    chunks = warm_rows(sim)[0]["chunks"]
    assert ([chunk["frames"] for chunk in chunks], chunks[-1]["arrival_ms"] < chunks[0]["t_ms"]) == ([5] * 4, True)


@pytest.mark.parametrize("code", [2002, 2003], ids=["dies", "hangs"])
def test_a_lost_decoder_is_not_the_servers_fault(sim, code):
    sim.script(1, *bad_code(code))
    result = sim.run(request=CODEC | {"timeout_s": 3}, codec={"decoder": "simulator.decoders:humming"})
    assert (result.code, result.json["promotion"]["status"]) == (5, "pending")
    assert result.json["outcome_reason"].startswith("the codec decoder")


@pytest.mark.parametrize(
    ("codec", "words"),
    [
        ({"decoder": "absent:make"}, "No module named 'absent'"),
        ({"decoder": "json:__name__"}, "is not callable"),
        ({"decoder": "json:loads", "python": "/absent"}, "set codec.python"),
    ],
)
def test_a_decoder_that_cannot_be_loaded_refuses_the_run(sim, codec, words):
    result = sim.run(request=CODEC, codec=codec)
    assert (result.code, words in result.stderr, sim.runs.exists()) == (2, True, False), result


def test_with_no_decoder_the_duration_is_token_derived_and_blocks_promotion(sim):
    result = sim.run(cases=1, request=CODEC, playout={"max_stall_ms": 100})
    row, assessment = warm_rows(sim)[0], result.json

    assert (result.code, assessment["tts"]["duration_source"], assessment["playout"]["pass"]) == (0, "tokens", None)
    assert (row["token_audio_s"], row["audio_s"], row["rtf"], row["ttfa_ms"]) == (0.56, None, None, None)
    assert any("token-derived" in blocker for blocker in assessment["promotion"]["blockers"])
    assert sim.cli("verify", "latest").code == 0


def test_playout_reproduces_the_reference_record(sim, reference_data, tmp_path):
    record = json.loads((reference_data / "reference-codec-record.json").read_text())
    keys = ("playback_start_ms", "stall_at_ttfa_ms", "audio_s", "rtf", "total_frames", "decode_ms_total", "ttfa_ms")
    (tmp_path / "bare.json").write_text(json.dumps({key: record[key] for key in record.keys() - set(keys)}))
    figures = sim.cli("playout", tmp_path / "bare.json", "--json").json

    assert {key: figures[key] for key in keys[:-1]} == pytest.approx({key: record[key] for key in keys[:-1]})
    assert figures["ttfa_ms"] == pytest.approx(record["ttfa_ms"], abs=0.001)  # that client stamps it separately


def test_playout_reproduces_every_published_timeline(sim, reference_data):
    path = reference_data / "playout-vectors.json"
    for vector, figures in zip(json.loads(path.read_text()), sim.cli("playout", path, "--json").json, strict=True):
        for key in ("playback_start_ms", "stall_at_ttfa_ms"):
            assert figures[key] == pytest.approx(vector[key], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"chunks": [[5, 100]]}', "pass --sample-rate"),
        ('{"sample_rate": 8000, "chunks": [[5, 0]]}', "no chunk holds any samples"),
        ('{"sample_rate": 8000, "chunks": [[5, 1], [4, 1]]}', "chunk 1 has an earlier t_ms"),
        ('{"sample_rate": 8000, "chunks": [[NaN, 1]]}', "chunks"),
        ('{"sample_rate": 8000,', "not valid JSON"),
        ("", "no record has chunks"),
    ],
)
def test_playout_names_what_is_wrong(sim, text, words):
    (sim.folder / "record.json").write_text(text)
    result = sim.cli("playout", "record.json")
    assert (result.code, words in result.stderr) == (2, True), result
