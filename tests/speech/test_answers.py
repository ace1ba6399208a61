"""A bad answer fails its own case, and the run goes on."""

import pytest
from simulator.driver import Sim, rows_of, step

ERROR = '{"error": "out of voices"}'
BAD_ANSWERS = {
    "200 with no body": ([step("answer", text="")], "invalid_audio", "the body is empty"),
    "a JSON error labelled as audio": ([step("answer", text=ERROR)], "invalid_audio", "out of voices"),
    "an error status": ([step("answer", status=503, text=ERROR)], "http_error", "HTTP 503"),
    "a redirect": ([step("answer", status=307, text="", extra="Location: /other\r\n")], "http_error", "HTTP 307"),
    "shorter than its HTTP header says": ([step("answer", missing_bytes=10)], "transport_error", "expected"),
    "shorter than its WAV header says": ([step("answer", body="short_wav")], "invalid_audio", "cut short"),
    "a cut stream": ([step("head"), step("send", body="streamed_wav")], "transport_error", "incomplete chunked"),
    "cut, with no framing": (
        [step("head", framing="close"), step("send", body="short_wav")],
        "invalid_audio",
        "cut short",
    ),
    "no answer at all": ([step("hang_up")], "transport_error", "without sending a response"),
    "silence": ([step("answer", body="silent_wav")], "silent_audio", "-45 dBFS"),
    "raw samples of no stated rate": ([step("answer", body="pcm")], "invalid_audio", "set request.sample_rate"),
    "compressed against our wish": ([step("answer", extra="Content-Encoding: gzip\r\n")], "invalid_audio", "gzip"),
    "one byte every 100 ms for ever": ([step("drip")], "timeout", "within 5 s"),
    "a body with no end": ([step("flood")], "response_too_large", "2 MiB"),
}


@pytest.fixture(scope="module")
def bad_run(tmp_path_factory):
    sim = Sim(tmp_path_factory.mktemp("bad"))
    for number, (steps, _, _) in enumerate(BAD_ANSWERS.values(), 1):
        sim.script(number, *steps)
    yield sim, sim.run(cases=len(BAD_ANSWERS) + 1, request={"timeout_s": 5, "max_response_size": "2MiB"})
    sim.close()


@pytest.mark.parametrize("name", BAD_ANSWERS)
def test_a_bad_answer_fails_its_case(bad_run, name):
    _, kind, words = BAD_ANSWERS[name]
    failure = bad_run[1].json["tts"]["failed_warm_cases"][list(BAD_ANSWERS).index(name)]["failure"]
    assert (failure["kind"], words in failure["message"]) == (kind, True), failure


def test_the_run_goes_on_and_retries_nothing(bad_run):
    sim, result = bad_run
    assert (result.code, result.json["outcome"], result.json["promotion"]["status"]) == (
        1,
        "incomplete-cases",
        "rejected",
    )
    assert (result.json["tts"]["successful_warm_cases"], len(sim.requests)) == (1, len(BAD_ANSWERS) + 2)
    assert result.json["performance"]["warm"]["total_s"]["n"] == 1
    assert max(path.stat().st_size for path in (sim.latest / "audio").iterdir()) == 2 * 2**20
    assert sim.cli("verify", "latest").code == 0


def test_audio_is_judged_on_its_content_not_its_label(sim):
    sim.script("every", step("answer", content_type="text/html"))
    assert sim.run().code == 0


def test_raw_pcm_takes_its_rate_from_the_arm_and_text_is_not_pcm(sim):
    sim.script("every", step("answer", body="pcm", rate=16_000))
    sim.script(2, step("answer", text='{"error": "' + "no such voice " * 500 + '!"}'))
    sim.script(3, step("answer", body="wav", rate=24_000))
    assessment = sim.run(request={"sample_rate": 16_000, "body": {"response_format": "pcm"}}).json
    not_audio, wrong_rate = (case["failure"]["message"] for case in assessment["tts"]["failed_warm_cases"])

    assert assessment["tts"]["source_pcm_sample_rate"] == 16_000
    assert not_audio.startswith("the body is not audio")
    assert wrong_rate == "the audio is at 24000 Hz, and the arm says 16000 Hz"


def test_a_header_is_never_timed_as_audio(sim):
    header = step("send", body="streamed_wav", seconds=0)
    sim.script(1, step("head"), header, step("sleep", seconds=0.5), step("send", body="pcm"), step("end"))
    sim.run(cases=1)
    assert rows_of(sim.latest / "cases.jsonl")[1]["ttfa_ms"] >= 500
