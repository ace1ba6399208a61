"""HTTP as servers have it: queries, forms, plain text, headers, nested texts, audio in JSON, and 503 while loading."""

import asyncio
import base64
import json
import zipfile
from urllib.parse import parse_qs

import pytest
from pydantic import ValidationError
from simulator.driver import rows_of, step
from simulator.sound import tone, wav

from campaign.arms.model import Request
from campaign.speech.audio import measure
from campaign.speech.engine import EngineSettings
from campaign.speech.exchange import Exchange
from campaign.speech.json_fields import with_text
from campaign.speech.judge import ExpectedAudio, judge

TEXT = "50% & more? a=b+c #1\nGrüße"
FIELDS = {"voice": "a b", "fast": True, "style": [1, 2]}
AS_SENT = {"voice": ["a b"], "fast": ["true"], "style": ["1", "2"]}


def test_each_way_carries_the_text_unchanged(sim):
    _, port = sim.start_outside_server()

    async def speak(text=TEXT, **keys):
        request, exchange = Request(path="/tts?v=1", **keys), Exchange()
        settings = EngineSettings(f"http://127.0.0.1:{port}", "127.0.0.1", port, request.format, request.headers)
        async with (engine := request.engine_class(settings)).connected(print):
            await engine.speak(FIELDS, text, exchange, timeout_s=60)
        return exchange

    for protocol in ("get", "form", "text"):
        headers = {"content-type": "application/ssml+xml"} if protocol == "text" else {}
        assert asyncio.run(speak(protocol=protocol, headers=headers)).body == wav(tone())
    get, form, text = sim.requests
    assert parse_qs(get["path"].removeprefix("/tts?")) == {"v": ["1"], "text": [TEXT]} | AS_SENT
    assert (form["path"], parse_qs(form["body"])) == ("/tts?v=1", {"text": [TEXT]} | AS_SENT)
    assert (text["body"], parse_qs(text["path"].removeprefix("/tts?"))) == (TEXT, {"v": ["1"]} | AS_SENT)
    assert [each["headers"]["content-type"] for each in (form, text)] == [
        "application/x-www-form-urlencoded",
        "application/ssml+xml",
    ]
    assert "too long" in asyncio.run(speak("a" * 70_000, protocol="get")).failure.message


def test_a_nested_text_a_json_answer_and_a_secret_header_that_is_never_published(sim):
    sim.env["TTS_LOGIN"] = "Token plain-words"
    sim.script("every", step("json_answer", shape='{"data": [{"b64": "AUDIO", "sample_rate": 24000}]}', body="pcm"))
    sim.script(2, step("say", text="refused plain-words"), step("answer", text='{"error": "bad key plain-words"}'))
    request = {"protocol": "json", "path": "/tts", "text_field": "input.text", "body": {"input": {"ssml": False}}}
    request |= {"audio_field": "data.0.b64", "headers": {"X-Voice": "amy"}, "headers_env": {"X-Api-Key": "TTS_LOGIN"}}
    [failed] = sim.run(request=request).json["tts"]["failed_warm_cases"]

    sent, good = sim.requests[0], rows_of(sim.latest / "cases.jsonl")[1]
    assert sent["body"] == {"input": {"ssml": False, "text": "Text number 1."}}
    assert (sent["headers"]["x-voice"], sent["headers"]["x-api-key"]) == ("amy", "Token plain-words")
    assert (good["audio_s"], good["pieces"], good["sample_rate_source"]) == (0.25, 1, "declared")
    assert 'no base64 audio under data.0.b64: {"error": "bad key [secret]"}' in failed["failure"]["message"]
    assert sim.cli("collect", "latest", "--output", "all.zip").code == 0
    with zipfile.ZipFile(sim.folder / "all.zip") as bundle:
        assert [name for name in bundle.namelist() if b"plain-words" in bundle.read(name)] == []
    assert sim.cli("collect", "latest", "--public", "--output", "public.zip").code == 0
    assert '"X-Api-Key": "TTS_LOGIN"' in (sim.latest / "arm.json").read_text()

    del sim.env["TTS_LOGIN"]
    assert "request.headers_env: the variable TTS_LOGIN is not set" in sim.run(request=request).stderr


def test_audio_in_json_is_pointed_out():
    audio = "data:audio/wav;base64," + base64.b64encode(wav(tone())).decode()
    body = bytearray(json.dumps({"id": "abcd" * 1000, "audios": [audio]}).encode())
    unnamed, named = (
        judge(Exchange(200, body=body, reads=[(7.0, len(body))], audio_field=field), ExpectedAudio(), str, measure)
        for field in (None, "audios.0")
    )
    assert 'set request.audio_field = "audios.0"' in unnamed.failure.message
    assert (named.failure, named.chunks) == (None, [(7.0, 6000)])


@pytest.mark.parametrize(
    ("body", "field", "filled"),
    [
        ({"m": [{"role": "user"}, 2]}, "m.0.content", {"m": [{"role": "user", "content": "T"}, 2]}),
        ({}, "parts.0", {"parts": ["T"]}),
        ({}, r"0.a\.b", {"0": {"a.b": "T"}}),
    ],
)
def test_where_a_nested_text_goes(body, field, filled):
    before = json.dumps(body)
    assert (with_text(body, field, "T"), json.dumps(body)) == (filled, before)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"text_field": "a.b", "body": {"a": {"b": "Hi"}}}, "no free place at 'a.b'"),
        ({"text_field": "a.b", "body": {"a": 1}}, "no free place"),
        ({"text_field": "a.3"}, "no free place"),
        ({"headers": {"X-A": "a\r\nX-B: b"}}, "should be ASCII"),
        ({"headers": {"Content-Length": 1}}, "is set already"),
        ({"headers": {"authorization": "a"}, "api_key_env": "KEY"}, "is set already"),
        ({"protocol": "openai-ws", "audio_field": "a"}, "remove audio_field"),
    ],
)
def test_a_request_that_cannot_be_sent_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        Request(**keys)


def test_a_server_that_is_still_loading_is_waited_for_on_the_record(sim):
    for moment in ("cold", 1, 3):  # the setup request twice, and the cold one once
        sim.script(moment, step("answer", status=503, text="loading"))
    sim.script(2, step("answer", text="{}"))
    result = sim.run(server={"setup": [{"path": "/load"}]})

    cold, *warm = rows_of(sim.latest / "cases.jsonl")
    assert (result.json["outcome"], cold["not_ready_answers"], len(warm)) == ("complete", 3, 3)
    assert any("answered 503 for" in words for words in result.json["limitations"])
    assert "waiting for it" in result.stderr


def test_the_wait_ends_with_the_cold_timeout(sim):
    sim.script("every", step("answer", status=503, text="loading"))
    assessment = sim.run(request={"cold_timeout_s": 2}).json
    assert assessment["outcome"] == "incomplete-server"
    assert "the cold request failed: HTTP 503: loading" in assessment["outcome_reason"]
