"""The real speaches, from the environment whose Python TEST_SPEACHES_PYTHON names. See docs/servers.md."""

import json
import os

import pytest
from simulator.driver import rows_of

PYTHON = os.environ.get("TEST_SPEACHES_PYTHON")
pytestmark = [pytest.mark.piper, pytest.mark.skipif(not PYTHON, reason="TEST_SPEACHES_PYTHON is not set")]

TEXT = "Good morning. The train has left the station."


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("setting", "framing"),
    [
        ("response_format=pcm", "chunked"),
        ("stream_format=sse", "sse"),
        ("response_format=wav", "chunked"),  # these three need ffmpeg
        ("response_format=mp3", "chunked"),
        ("response_format=flac", "chunked"),
    ],
)
def test_each_way_that_it_answers(sim, setting, framing):
    rows = [{"id": "good", "text": TEXT}, {"id": "bad-speed", "text": TEXT, "request": {"speed": 9}}]
    (sim.folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
    changes = ("--set", "corpus=corpus.jsonl", "--set", f"request.body.{setting}")
    process = sim.start("run", "speaches-piper", "--var", f"speaches_python={PYTHON}", *changes)
    _, log = process.communicate(timeout=500)
    assert sim.runs.exists(), log
    _, good, bad = rows_of(sim.latest / "cases.jsonl")

    assert (good["failure"], good["framing"], good["sample_rate"]) == (None, framing, 22050)
    assert 1.5 < good["audio_s"] < 3.5  # Piper's pace is a little random
    assert (bad["http_status"], bad["failure"] is None) == (200, False)
    assert sim.assessment["compatibility"]["model"]["status"] == "confirmed"
    assert sim.cli("verify", "latest").code == 0
