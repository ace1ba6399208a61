"""`init --from` writes an arm that works, and a run with the wrong protocol says which one would."""

import pytest
from simulator.driver import free_port, step

from campaign.arms import usual_routes
from campaign.arms.arm_file import read_arm

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
OPENAPI = {
    "paths": {
        "/tts/delete": {"get": {"parameters": [{"name": "text"}]}},
        "/infer": {"post": {"requestBody": {"content": {FORM: {"schema": {"$ref": "#/components/schemas/In"}}}}}},
    },
    "components": {"schemas": {"In": {"properties": {"speed": {}, "tts_text": {}}}}},
}
MODELS = {"data": [{"id": "whisper"}, {"id": 'a "quoted" tts'}, {"id": "my-tts"}]}
ALOUD = step("read_aloud")


def only(method, path, content_type=None):
    return step("take_only", method=method, path=path, content_type=content_type)


SERVERS = {  # how it starts, how it answers, the end of the URL, and the request that fits it
    "wyoming": ([step("speak_wyoming")], ALOUD, "", {"protocol": "wyoming"}),
    "openai": (
        [only("POST", "/v1/audio/speech", JSON), step("route", path="/v1/models", answer=MODELS)],
        ALOUD,
        "/v1",
        {"body": {"model": "my-tts", "response_format": "wav"}},
    ),
    "declared": (
        [only("POST", "/infer", FORM), step("route", path="/openapi.json", answer=OPENAPI)],
        step("read_aloud", shape='{"wav": "AUDIO"}'),
        "",
        {"protocol": "form", "path": "/infer", "text_field": "tts_text", "audio_field": "wav"},
    ),
    "typed": ([only("GET", "/odd")], ALOUD, "/odd", {"protocol": "get", "path": "/odd"}),
    "slashed": ([only("GET", "/odd/")], ALOUD, "/odd/", {"protocol": "get", "path": "/odd/"}),
}


@pytest.mark.parametrize("kind", SERVERS)
def test_the_arm_for_a_running_server_runs_as_written(sim, kind):
    startup, answer, route, request = SERVERS[kind]
    sim.script("startup", *startup)
    sim.script("every", answer)
    _, port = sim.start_outside_server()
    assert sim.cli("init", "found.toml", "--from", f"127.0.0.1:{port}{route}", "--json").json["to_edit"] == []

    path = sim.folder / "found.toml"
    assert read_arm(path).request.beyond_defaults() == request
    assert len(path.read_text().splitlines()) <= 10
    (sim.folder / "one.txt").write_text("One.\n")
    assert sim.cli("run", path, "--set", "corpus=one.txt").code == 0


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (step("answer"), 2, "json /synthesize: audio that does not grow with the text"),
        (step("answer", status=401, text="bad key ", variable="KEY"), 2, "bad key [secret]"),
        (step("answer", status=401), 2, "the server refuses that key"),
        (step("answer", status=500), 2, "none of these gave speech"),
        (step("answer", status=308, extra="Location: /new?k=v\r\n"), 2, "and this one is to /new "),
        (step("read_aloud", body="pcm"), 0, "Fill in request.sample_rate"),
    ],
)
def test_what_is_short_of_a_working_arm_is_said(sim, answer, code, words):
    sim.env["KEY"] = "plain-words"
    sim.script("startup", only("POST", "/synthesize", JSON))
    sim.script("every", answer)
    _, port = sim.start_outside_server()
    result = sim.cli("init", "found.toml", "--from", f"http://127.0.0.1:{port}", "--api-key-env", "KEY")
    assert (result.code, words in " ".join((result.stdout + result.stderr).split())) == (code, True), result
    assert (sim.folder / "found.toml").exists() == (code == 0)
    assert sim.requests[0]["headers"]["authorization"] == "Bearer plain-words"


def test_an_address_with_no_server_is_named_as_such(sim):
    assert "nothing answers there" in sim.cli("init", "a", "--from", f"tcp://127.0.0.1:{free_port()}").stderr


@pytest.mark.parametrize("document", [None, 3, [[]], {"paths": {"/tts": 1}, "data": [None, {"id": 1}], "voices": {}}])
def test_a_misshapen_document_offers_nothing(document):
    assert (usual_routes.declared_ways(document), usual_routes.names_in(document)) == ([], [])
    assert {way["body"]["model"] for way in usual_routes.openai_ways(document, [])} <= {"tts-1"}


def test_a_route_that_may_change_the_server_is_not_tried():
    assert [way["path"] for way in usual_routes.declared_ways(OPENAPI)] == ["/infer"]


@pytest.mark.parametrize(
    ("startup", "arm", "words"),
    [
        (step("speak_wyoming"), {}, 'set request.protocol = "wyoming"'),
        (step("speak_wyoming"), {"server": {"ready_path": "/health"}}, '"wyoming", and remove ready_path'),
        (only("POST", "/synthesize", JSON), {}, 'has protocol = "json", path = "/synthesize"'),
        (only("GET", "/api/tts"), {"request": {"protocol": "wyoming"}}, 'has protocol = "get", path = "/api/tts"'),
    ],
)
def test_a_wrong_protocols_error_names_the_right_one(sim, startup, arm, words):
    sim.script("startup", startup)
    sim.script("every", ALOUD)
    assessment = sim.run(**arm).json
    assert (assessment["outcome"], words in assessment["outcome_reason"]) == ("incomplete-server", True), assessment
