"""The real Kokoro, with voices from the folder that TEST_KOKORO_VOICES names. See docs/servers.md."""

import importlib.util
import json
import os

import pytest
from simulator.driver import rows_of

VOICES = os.environ.get("TEST_KOKORO_VOICES")
pytestmark = [
    pytest.mark.piper,
    pytest.mark.skipif(not VOICES, reason="TEST_KOKORO_VOICES is not set"),
    pytest.mark.skipif(not importlib.util.find_spec("kokoro_onnx"), reason="the kokoro extra is not installed"),
]

TEXT = "Good morning. The train has left."


@pytest.mark.timeout(900)
def test_it_streams_by_the_sentence_and_refuses_what_it_cannot_say(sim):
    rows = [
        {"id": "good", "text": TEXT},
        {"id": "fast", "text": TEXT, "request": {"speed": 2}},
        {"id": "no-voice", "text": TEXT, "request": {"voice": "af_nobody"}},
        {"id": "no-words", "text": "..."},
    ]
    (sim.folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    changes = ("--set", "corpus=corpus.jsonl", "--set", f"assets.voices.path={VOICES}")
    _, log = sim.start("run", "kokoro-onnx", *changes).communicate()
    assert sim.runs.exists(), log
    _, good, fast, *refused = rows_of(sim.latest / "cases.jsonl")

    assert (good["failure"], good["sample_rate"], good["sample_rate_source"]) == (None, 24000, "declared")
    assert 1.5 < good["audio_s"] < 3.5
    assert fast["audio_s"] < 0.8 * good["audio_s"]
    assert [case["http_status"] for case in refused] == [400, 400]
    assert sim.assessment["compatibility"]["streaming_probe"]["result"] == "streamed"
    assert sim.cli("verify", "latest").code == 0
