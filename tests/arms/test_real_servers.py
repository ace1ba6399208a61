"""The shipped arms for other people's servers, against the simulator speaking each one's dialect.

An arm runs as shipped, but for its downloads and `requires`. Its variable names a program that starts the simulator.
"""

import json
import runpy
import shlex
import sys
from dataclasses import replace

import pytest
import soundfile
from huggingface_hub import ModelCard, scan_cache_dir
from simulator.driver import rows_of, step

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import SHIPPED
from campaign.arms.frozen import freeze
from campaign.arms.resolve import resolve_arm
from campaign.arms.warnings import arm_warnings

FROZEN = {
    "espeak-ng": "96d10350f397e690",
    "kokoro": "898103ae95aad69b",
    "kokoro-onnx": "fd28cc113992b83b",
    "mac-say": "6d344b99e76a7a7f",
    "piper-cli": "c6d5113b471c8b4b",
    "speaches-piper": "b94b8b08842e5b1a",
    "wyoming-piper": "023ee16072e93742",
}
# These arms' own hashes need their models' files. So these pin all else, and no run shows them.
FROZEN_BUT_FOR_THE_MODELS = {
    "breeze-8bit-r2": "56da670b72ca3b4f",
    "faster-cosyvoice": "14806ad80c5efb83",
    "faster-cosyvoice-r2": "db8e79f5ab4b1380",
    "fish-8bit-r2": "beffcf8706e76da4",
    "vllm-omni": "0429044f2b054520",
    "vllm-omni-codec": "cd5fe8beca271bb7",
    "vllm-omni-ws": "a3eb4bd7dff7230f",
}
STREAM = {"chunks": 2, "seconds": 0.5, "gap_s": 0.2}
FORKS_CLIENT = """
import numpy as np

class LocalDecoder:
    def __init__(self, model, *, chunk_frames, ramp):
        with open(f"{model}/loads", "a") as file:
            print(chunk_frames, ramp, file=file)
        self.reset()

    def reset(self):
        self.state = {"frames": 0}

    def decode(self, codes):
        assert codes[0, 0] == self.state["frames"], "the state is another utterance's"
        self.state["frames"] += len(codes)
        return 0.3 * np.sin(np.arange(len(codes) * 1920, dtype=np.float32) / 8)
"""
S3TOKENIZER = """
def load_model(name, download_root="the user's cache"):
    return open(f"{download_root}/{name}.onnx").read()
"""
COSYVOICE = """
import os

def main(argv):
    import s3tokenizer
    assert "--speech-tokenizer" not in argv
    print("loaded", s3tokenizer.load_model("speech_tokenizer_v3_25hz"))
    server = [argv[argv.index("--port") + 1] if word == "PORT" else word for word in {server}]
    os.execv(server[0], server)
"""


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def server_program(sim, name):
    """Notes its arguments, and serves on the port that they name."""
    simulator = shlex.join(sim.server_command("PORT")).replace(" PORT ", ' "$2" ')
    noted = shlex.quote(str(sim.stage / "arguments"))
    script = f'printf "%s\\n" "$@" > {noted}\nwhile [ "$1" != --port ]; do shift || exit 1; done\nexec {simulator}'
    return write_program(sim.folder / name, script)


def run(sim, name, variable, *flags, cases):
    arm = read_arm(SHIPPED / "arms" / f"{name}.toml")
    sim.arm(cases=cases)  # for its corpus
    changes = ["--set", "corpus=corpus.jsonl", *["--unset", "requires"] * bool(arm.requires), *flags]
    for asset in (key for key, asset in arm.assets.items() if asset.repo):
        (sim.folder / asset).mkdir(exist_ok=True)
        (sim.folder / asset / "weights").write_text(asset)
        changes += ["--set", f"assets.{asset}.path={sim.folder / asset}"]
    result = sim.cli("run", name, "--json", "--var", variable, *changes)
    assert (result.code in (0, 1, 4), sim.survivors()) == (True, []), result
    return result.json, rows_of(sim.latest / "cases.jsonl")[1:]


def failures(cases):
    return [case["failure"] and case["failure"]["kind"] for case in cases]


def argument_after(sim, flag):
    arguments = (sim.stage / "arguments").read_text().splitlines()
    return arguments[arguments.index(flag) + 1]


def lists_models(*names):
    return step("route", path="/v1/models", answer={"object": "list", "data": [{"id": str(name)} for name in names]})


def test_every_shipped_arm_is_frozen():
    names = {path.stem for path in (SHIPPED / "arms").glob("*.toml")} - {"piper-john", "piper-ljspeech", "piper-tight"}
    whole, partial = {}, {}
    for name in names:
        resolved = resolve_arm(name, {})
        arm = resolved.arm
        local = arm.model_copy(update={"assets": {key: asset for key, asset in arm.assets.items() if asset.path}})
        fetched = replace(resolved, arm=local).with_assets().assets
        hashes = {key: asset.sha256 or (fetched[key].sha256 if asset.path else {}) for key, asset in arm.assets.items()}
        found = whole if all(hashes.values()) else partial
        found[name] = freeze(name, arm, resolved.cases, hashes, {}).resolved_tts_configuration_sha256[:16]
        assert list(arm_warnings(arm)) == []
    assert (whole, partial) == (FROZEN, FROZEN_BUT_FOR_THE_MODELS)


def test_speaches(sim):
    model = "rhasspy/piper-en_US-ljspeech-medium"
    sim.script("startup", lists_models(model, "on/disk"), step("route", path="/api/ps", answer={"models": []}))
    sim.script("cold", step("route", path="/api/ps", answer={"models": [model]}), step("stream", rate=22050))
    sim.script(2, step("head", content_type="audio/pcm"))  # a bad speed is noticed after the 200
    sim.script(3, step("sse", rate=22050, named=False, **STREAM))
    sim.script("every", step("stream", rate=22050, **STREAM))
    assessment, cases = run(sim, "speaches-piper", f"speaches_python={server_program(sim, 'speaches')}", cases=3)

    assert failures(cases) == [None, "transport_error", None]
    assert [case["audio_s"] for case in cases[::2]] == [1, 1]
    assert argument_after(sim, "--model") == sim.requests[0]["body"]["model"]
    assert assessment["compatibility"]["model"]["status"] == "confirmed"


def test_the_speaches_launcher_lays_out_a_cache_that_holds_one_voice(tmp_path):
    lay_out = runpy.run_path(str(SHIPPED / "launchers" / "speaches_piper.py"))["lay_out"]
    for voice in ("old.onnx", "new.onnx"):
        for name in (voice, f"{voice}.json"):
            (tmp_path / name).write_text(name)
        lay_out(tmp_path / "home", tmp_path / voice, "owner/piper-voice")
    (repository,) = scan_cache_dir(tmp_path / "home" / "hub").repos
    (revision,) = repository.revisions
    files = {file.file_name: file.file_path.read_text() for file in revision.files}

    assert repository.repo_id == "owner/piper-voice"
    assert (files["model.onnx"], files["config.json"]) == ("new.onnx", "new.onnx.json")
    assert ModelCard(files["README.md"]).data.tags == ["speaches", "piper"]


def test_kokoro(sim):
    server_program(sim, "kokoro/.venv/bin/python")
    (weights := sim.folder / "kokoro/api/src/models/v1_0").mkdir(parents=True)
    (weights / "kokoro-v1_0.pth").write_text("other weights")
    sim.script("startup", step("dump_environment"), lists_models("tts-1", "tts-1-hd", "kokoro"))
    sim.script(2, step("stream", chunks=0))  # every piece of text failed, and was skipped
    sim.script(3, step("answer", status=400, text='{"detail": {"error": "validation_error", "message": "No voice"}}'))
    sim.script("every", step("stream", chunks=1))  # a short text comes in one burst
    assessment, cases = run(sim, "kokoro", f"kokoro_dir={sim.folder / 'kokoro'}", cases=3)
    compatibility = assessment["compatibility"]

    assert failures(cases) == [None, "invalid_audio", "http_error"]
    assert "No voice" in cases[2]["failure"]["message"]
    assert json.loads((sim.stage / "environment.json").read_text())["cwd"] == str((sim.folder / "kokoro").resolve())
    assert argument_after(sim, "--host") == "127.0.0.1"
    assert compatibility["model"]["status"] == "not_attested"
    assert compatibility["streaming_probe"]["result"] == "accepted_in_one_piece"
    assert [source["matches_declared_sha256"] for source in compatibility["sources"]] == [None, False]


@pytest.mark.parametrize(
    ("name", "flags", "good", "bad", "failure", "sent"),
    [
        ("vllm-omni", [], step("sse", **STREAM), step("sse", last="error"), "invalid_audio", {"stream": True}),
        (
            "vllm-omni",
            ["--set", "request.body.stream_format=audio"],
            step("stream", **STREAM),
            step("head", content_type="audio/pcm"),
            "transport_error",
            {"stream": True, "stream_format": "audio"},
        ),
        (
            "vllm-omni-ws",
            [],
            step("ws_audio", **STREAM),
            step("ws_audio", error="the engine died"),
            "invalid_audio",
            {"type": "session.config", "stream_audio": True},
        ),
    ],
    ids=["events", "raw", "websocket"],
)
def test_vllm_omni(sim, name, flags, good, bad, failure, sent):
    sim.script("startup", lists_models(sim.folder / "model"))
    sim.script("every", good)
    sim.script(2, bad)
    assessment, cases = run(sim, name, f"vllm={server_program(sim, 'vllm')}", *flags, cases=3)
    common = {"model": argument_after(sim, "serve"), "voice": "vivian", "task_type": "CustomVoice"}

    assert failures(cases) == [None, failure, None]
    assert [case["audio_s"] for case in cases[::2]] == [1, 1]
    assert sim.requests[0]["body"] == common | sent | {"response_format": "pcm", "input": "Text number 1."}
    assert argument_after(sim, "--host") == "127.0.0.1"
    assert assessment["compatibility"]["model"]["status"] == "confirmed"


def fork_environment(sim, *, with_checkout):
    checkout = sim.folder / "fork"
    (checkout / "vllm_omni").mkdir(parents=True)
    (checkout / "vllm_omni" / "__init__.py").touch()
    if with_checkout:
        (examples := checkout / "examples/online_serving/text_to_speech/qwen3_tts").mkdir(parents=True)
        (examples / "edge_decoder_client.py").write_text(FORKS_CLIENT)
    python = f'PYTHONPATH={shlex.quote(str(checkout))} exec {shlex.quote(sys.executable)} "$@"'
    write_program(sim.folder / "env/bin/python", python)
    return f"vllm_fork_env={server_program(sim, 'env/bin/vllm').parents[1]}"


def test_the_codec_stream_of_the_fork(sim):
    sim.script("startup", lists_models(sim.folder / "model"))
    sim.script("every", step("codec", frames=60))
    sim.script(2, step("codec", error="the engine died"))  # with no EOS
    assessment, cases = run(sim, "vllm-omni-codec", fork_environment(sim, with_checkout=True), cases=3)
    schedule = read_arm(SHIPPED / "arms" / "vllm-omni-codec.toml").codec.schedule

    assert failures(cases) == [None, "invalid_audio", None]
    assert [chunk["samples"] // 1920 for chunk in cases[2]["chunks"]] == [2, 4, 8, 16, 25, 5]
    assert (sim.folder / "model" / "loads").read_text() == f"{schedule[-1]} {schedule}\n"
    assert sim.requests[0]["body"]["output_mode"] == "codec_tokens"
    assert assessment["compatibility"]["model"]["status"] == "confirmed"


def test_the_codec_arm_is_refused_without_the_forks_checkout(sim):
    (sim.folder / "model").write_text("weights")
    changes = ("--unset", "requires", "--set", "assets.model.path=model")
    result = sim.cli("run", "vllm-omni-codec", "--var", fork_environment(sim, with_checkout=False), *changes)
    assert (result.code, "pip install -e" in result.stderr) == (2, True), result


def test_faster_cosyvoice(sim):
    sim.script("startup", lists_models(sim.folder / "llm"), step("route", path="/v1/audio/voices", answer={}))
    sim.script("every", step("stream", **STREAM))
    sim.script(2, step("head", content_type="audio/pcm"), step("send", body="pcm"))  # a failure only cuts the body
    assessment, cases = run(sim, "faster-cosyvoice", f"cosyvoice={server_program(sim, 'cosyvoice')}", cases=2)
    registration = rows_of(sim.stage / "asked.jsonl")[0]
    voice = registration["body"]

    assert failures(cases) == [None, "transport_error"]
    assert (registration["method"], registration["path"]) == ("POST", "/v1/audio/voices")
    assert voice["name"] == sim.requests[0]["body"]["voice"]
    assert 3 < soundfile.info(voice["ref_audio"]).duration < 30  # the server cuts a longer one short
    assert set((sim.stage / "gets").read_text().split()) == {"/ready"}
    assert argument_after(sim, "--host") == "127.0.0.1"
    assert assessment["compatibility"]["model"]["status"] == "confirmed"


def test_faster_cosyvoice_r2_is_given_its_tokenizer_and_downloads_none(sim):
    (packages := sim.folder / "packages" / "faster_cosyvoice" / "server").mkdir(parents=True)
    (packages / "cli.py").write_text(COSYVOICE.format(server=sim.server_command("PORT")))
    (sim.folder / "packages" / "s3tokenizer.py").write_text(S3TOKENIZER)
    (sim.folder / "token2wav").mkdir()
    (sim.folder / "token2wav" / "speech_tokenizer_v3.onnx").write_text("the tokenizer")
    sim.script("startup", lists_models(sim.folder / "llm"), step("route", path="/v1/audio/voices", answer={}))
    sim.script("every", step("stream", **STREAM))
    path = ("--set", f"server.env.PYTHONPATH={sim.folder / 'packages'}")
    assessment, _ = run(sim, "faster-cosyvoice-r2", f"cosyvoice_python={sys.executable}", *path, cases=1)

    assert assessment["outcome"] == "complete"
    assert "loaded the tokenizer" in (sim.latest / "server.log").read_text()
    assert "speech_tokenizer_v3.onnx" in read_arm(SHIPPED / "arms/faster-cosyvoice-r2.toml").assets["token2wav"].files


def test_faster_cosyvoice_is_sent_no_case_without_its_voice(sim):
    refusal = step("route", path="/v1/audio/voices", status=400, answer={"detail": "unreadable ref_audio"})
    sim.script("startup", refusal)
    assessment, _ = run(sim, "faster-cosyvoice", f"cosyvoice={server_program(sim, 'cosyvoice')}", cases=1)

    assert (assessment["outcome"], sim.requests) == ("incomplete-server", [])
    assert "unreadable ref_audio" in assessment["outcome_reason"]
