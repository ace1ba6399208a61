"""The real Piper server, with the host's figures still scripted so that a busy machine cannot change the outcome."""

import json
import shutil
import subprocess

import pytest

from campaign.arms.catalog import find_arm
from campaign.arms.resolve import resolve_arm

pytestmark = [pytest.mark.piper, pytest.mark.timeout(900)]


def test_piper_speaks_60_of_60_and_ssh_keygen_accepts_the_signature(sim, program):
    ssh_keygen = program("ssh-keygen")
    stdout, stderr = sim.start("run", "piper-ljspeech").communicate()
    assert "60 of 60 succeeded" in stdout, stdout + stderr
    assert (sim.assessment["outcome"], sim.assessment["tts"]["source_pcm_sample_rate"]) == ("complete", 22_050)

    line = sim.cli("key").stdout
    (sim.folder / "signers").write_text(line)
    command = [ssh_keygen, "-Y", "verify", "-f", sim.folder / "signers", "-I", line.split()[0]]
    command += ["-n", "campaign-assessment", "-s", sim.latest / "assessment.json.sig"]
    content = (sim.latest / "assessment.json").read_bytes()
    assert subprocess.run(command, input=content).returncode == 0
    assert subprocess.run(command, input=content + b" ").returncode != 0
    assert sim.cli("verify", "piper-ljspeech").code == 0


def test_piper_tight_is_stopped_by_its_real_memory(sim):
    sim.start("run", "piper-tight").communicate()
    gate = sim.assessment["resource_gate"]
    assert (gate["stop_reason"], gate["managed_down_exit_code"]) == ("server_memory_above_256MiB", 0)


def test_piper_keeps_its_fingerprint_until_its_voices_settings_change(sim, monkeypatch):
    monkeypatch.setenv("CAMPAIGN_HOME", str(sim.home))
    voice = resolve_arm("piper-ljspeech", {}).with_assets().assets["voice"]
    for name in voice.sha256:
        shutil.copy(voice.path / name, sim.folder / f"voice.{name.partition('.')[2]}")
    command = [
        "{python}",
        "-m",
        "piper.http_server",
        "--model",
        "voice.onnx",
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
    ]
    arm = {"cases": 1, "server": {"command": command}, "request": {"protocol": "json", "path": "/synthesize"}}
    first, second = (sim.run("--runs-dir", folder, **arm).json for folder in ("one", "two"))
    settings = json.loads((path := sim.folder / "voice.onnx.json").read_text())
    path.write_text(json.dumps(settings | {"espeak": {"voice": "de"}}))
    third = sim.run(**arm).json

    assert first["fingerprint_sha256"] == second["fingerprint_sha256"] != third["fingerprint_sha256"]
    assert [attempt["differences"] for attempt in third["earlier_attempts"]] == [["voice.onnx.json changed"]] * 2


def test_the_default_recogniser_hears_what_piper_left_out(sim):
    """The server is sent a text with no "not", as a model that drops one would say it."""
    sentence = "Please do not open the window before the morning."
    cases = [{"id": "whole", "text": "We can talk about it when you get home."}, {"id": "dropped", "text": sentence}]
    (sim.folder / "two.jsonl").write_text("".join(json.dumps(case | {"language": "en"}) + "\n" for case in cases))
    careless = (
        "import piper, piper.http_server as server; speak = piper.PiperVoice.synthesize; "
        "piper.PiperVoice.synthesize = lambda voice, text, *a, **k: speak(voice, text.replace(' not', ''), *a, **k); "
        "server.main()"
    )
    arm = find_arm("piper-ljspeech").read_text().replace('"warm-60"', '"two.jsonl"')
    arm = arm.replace('"-m", "piper.http_server"', f'"-c", "{careless}"')
    (sim.folder / "careless.toml").write_text(f"{arm}\n[transcription]\nautomatic = true\n")
    _, stderr = sim.start("run", "careless.toml").communicate()

    quality = sim.assessment["independent_quality"]
    assert quality["asr_status"] == "complete", stderr
    assert (quality["recogniser"]["model"], quality["recogniser"]["sha256"][:8]) == ("openai/whisper-base", "07cadb9f")
    assert quality["error_rates"]["overall"]["normalised"] < 0.35  # Piper never speaks twice alike
    reasons = {case["case_id"]: [reason["kind"] for reason in case["reasons"]] for case in quality["flagged_cases"]}
    assert "negation" in reasons["dropped"]
    (step,) = sim.latest.glob("steps/*/transcripts.json")
    words = json.loads(step.read_text())["cases"][0]["alignment"]["words"]
    assert [word["word"] for word in words] == cases[0]["text"].split()
    assert all(0 < word["end_s"] - word["start_s"] < 1 for word in words)
    assert sim.cli("verify", "latest").code == 0
