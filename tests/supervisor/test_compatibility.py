"""Setup requests, the loaded model, allocator peaks, declared sources and the streaming probe."""

import hashlib

import pytest
from simulator.driver import rows_of, step

from campaign.assessment.compatibility import attest, judge_probe
from campaign.evidence.probes import ModelLists, ProbeAnswer, StreamingProbe

PROBE = {"streaming_probe": True}
MODEL = {"request": {"body": {"model": "big"}}, "attestation": {"path": "/v1/models"}}


def models(*names):
    return step("route", path="/v1/models", answer={"data": [{"id": name} for name in names]})


def when_streaming(*steps):
    return step("when", body={"stream": True}, steps=steps)


def test_a_run_that_asks_for_everything(sim):
    text = b"one\ntwo\nthree\n"
    (sim.folder / "serve.py").write_bytes(text)
    sim.script("startup", models(), step("route", path="/voices"), step("route", path="/peak", answer={}))
    sim.script("cold", models("big"))
    sim.script(1, step("route", path="/peak", answer={"peak_bytes": 700}))
    sim.script(2, step("route", path="/peak", answer={"peak_bytes": 900}), step("answer", status=500, text=""))
    sim.script("every", when_streaming(step("stream", form="wav", gap_s=0.5)))
    sources = [
        {"path": "serve.py", "lines": [[2, 3], [3, 4]], "sha256": hashlib.sha256(text).hexdigest(), "note": "Mine."},
        {"package_file": "json/decoder.py", "sha256": "0" * 64},
        {"path": "gone.py"},
    ]
    server = {"setup": [{"path": "/voices", "body": {"file": "{arm_dir}/me.wav"}}], "allocator_path": "/peak"}
    assessment = sim.run(cases=2, server=server, compatibility=PROBE | {"sources": sources}, **MODEL).json
    compatibility, gate = assessment["compatibility"], assessment["resource_gate"]
    own, packaged, gone = compatibility["sources"]

    assert rows_of(sim.stage / "asked.jsonl")[0]["body"] == {"file": f"{sim.folder}/me.wav"}
    assert compatibility["model"]["status"] == "confirmed"
    assert gate["maximum_observed_completed_generation_allocator_peak_bytes"] == 700
    assert gate["actual_aborted_generation_allocator_peak_bytes"] == 900
    assert [span["sha256"] for span in own["lines"]] == [hashlib.sha256(b"two\nthree\n").hexdigest(), None]
    assert [source["matches_declared_sha256"] for source in (own, packaged, gone)] == [True, False, None]
    assert (assessment["declared"]["sources"][0]["note"], gone["sha256"]) == ("Mine.", None)
    assert sum("declared source" in words for words in assessment["limitations"]) == 3
    assert (compatibility["stream_true_supported"], compatibility["streaming_probe"]["result"]) == (True, "streamed")
    assert (len(sim.requests), len(rows_of(sim.latest / "cases.jsonl"))) == (4, 3)
    assert assessment["performance"]["warm"]["ttfa_ms"]["n"] == 1
    sim.cli("collect", "latest", "--public", "--output", "public.zip")
    assert sim.cli("verify", "public.zip", "--allow-withheld", "--json").json["verdict"]["status"] == "pass"


@pytest.mark.parametrize(
    ("steps", "supported", "result", "requests", "code"),
    [
        ([], None, "accepted_in_one_piece", 3, 0),
        ([step("stream")], None, "inconclusive", 4, 0),
        ([step("head")], False, "unsupported", 4, 0),
        ([step("head"), step("exit", code=1)], None, "inconclusive", 3, 4),
        ([step("host", free_percentage=5), step("hang")], None, "inconclusive", 3, 3),
    ],
    ids=["ignored", "raw, at no known rate", "cut", "cut by its death", "cut by our guard"],
)
def test_the_streaming_probe(sim, steps, supported, result, requests, code):
    sim.script("every", when_streaming(*steps))
    run = sim.run(cases=1, compatibility=PROBE)
    compatibility = run.json["compatibility"]

    assert (compatibility["stream_true_supported"], compatibility["streaming_probe"]["result"]) == (supported, result)
    assert (len(sim.requests), run.code, run.json["tts"]["complete"]) == (requests, code, True)
    assert bool(compatibility["actual_negative_http_preflight"]) == (supported is False)


@pytest.mark.parametrize(
    ("status", "kind", "buffered_kind", "result"),
    [
        (400, "http_error", None, "unsupported"),
        (503, "http_error", None, "inconclusive"),
        (200, "transport_error", "http_error", "inconclusive"),
        (200, "silent_audio", None, "inconclusive"),
    ],
)
def test_only_a_refusal_by_a_healthy_server_is_unsupported(status, kind, buffered_kind, result):
    def answer(status, kind):
        failure = kind and {"kind": kind, "message": "no"}
        return ProbeAnswer(http_status=status, failure=failure, bytes_received=0, pieces=None)

    probe = StreamingProbe(case_id="a", streamed=answer(status, kind), buffered=answer(200, buffered_kind))
    assert judge_probe(probe).result == result


def test_another_model_ends_the_run(sim):
    sim.script("startup", models("small"))
    result = sim.run(attestation={"path": "/v1/models", "expect": "model"})

    assert (result.code, result.json["compatibility"]["model"]["status"], len(sim.requests)) == (4, "mismatch", 1)
    assert result.json["outcome_reason"] == "the server has loaded small, and the arm expects model"
    assert (result.json["promotion"]["status"], sim.cli("verify", "latest").code) == ("pending", 0)


@pytest.mark.parametrize(
    ("before", "after", "is_echo", "status"),
    [
        (["big"], ["big"], False, "confirmed"),
        (["small"], ["small", "big"], False, "confirmed"),
        (["tts-1", "big"], ["tts-1", "big"], False, "not_attested"),
        (["tts-1", "tts-2"], ["tts-1", "tts-2"], False, "not_attested"),
        (None, ["tts-1", "big"], False, "not_attested"),
        (["big"], ["big"], True, "not_attested"),
        ([], [], False, "not_attested"),
        (None, None, False, "not_attested"),
        ([], ["small"], False, "mismatch"),
        (["tiny"], ["tiny", "small"], False, "mismatch"),
    ],
)
def test_an_echo_or_an_alias_list_proves_nothing(before, after, is_echo, status):
    lists = ModelLists(path="/models", expected="big", is_echo=is_echo, before_cold=before, after_cold=after)
    assert attest(lists).status == status


def test_a_failed_setup_sends_no_case(sim):
    sim.script("startup", step("route", path="/voices", answer="no such file", status=422))
    result = sim.run(server={"setup": [{"path": "/voices"}]})
    assert (result.code, sim.requests) == (4, [])
    assert result.json["outcome_reason"] == 'the setup request to /voices gave HTTP 422: "no such file"'


def test_what_was_not_asked_or_not_answered_is_unknown(sim):
    assessment = sim.run(cases=1, server={"allocator_path": "/peak"}).json
    assert assessment["resource_gate"]["maximum_observed_completed_generation_allocator_peak_bytes"] is None
    assert any("never gave a peak_bytes" in words for words in assessment["limitations"])
    assert (assessment["compatibility"]["model"]["status"], assessment["load"]) == ("not_attested", None)
    assert assessment["performance"]["stalls"]["count"] is None
