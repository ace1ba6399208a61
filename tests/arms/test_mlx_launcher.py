"""The shipped mlx-audio arms and their real launcher, over a stand-in model.

mlx-audio is a fake, unless TEST_MLX_PYTHON names the Python of an environment with the real one.
"""

import ast
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from simulator.driver import HERE, rows_of, toml

from campaign.arms.catalog import SHIPPED

MIB = 2**20
STAND_INS = HERE / "mlx_stand_ins"
LAUNCHER = SHIPPED / "launchers" / "mlx_audio_server.py"
REAL_PYTHON = os.environ.get("TEST_MLX_PYTHON")
PYTHON = REAL_PYTHON or sys.executable
ENV = {"PYTHONPATH": f"{STAND_INS}:{STAND_INS / ('real' if REAL_PYTHON else 'fake')}"}
LONG, SHORT = "x" * 40, "y" * 10


def snapshot(sim, **config):
    (folder := sim.folder / "models--someone--Stand_in-82M" / "snapshots" / "0123abcd").mkdir(parents=True)
    config = {  # like Kokoro's it has no model_type, so only the repository's name tells what it is
        "sample_rate": 24000,
        "streams": True,
        "notes": str(sim.stage / "notes"),
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    np.savez(folder / "weights.npz", weight=np.zeros(1, np.float32))
    return folder


def run(sim, shipped, texts, **config):
    rows = (json.dumps({"id": f"case-{number}", "text": text}) for number, text in enumerate(texts, 1))
    (sim.folder / "corpus.jsonl").write_text("\n".join(rows))
    changes = {"corpus": "corpus.jsonl", "assets.model.path": str(snapshot(sim, **config)), "server.env": ENV}
    fields = {"extend": shipped, "unset": ["requires"]} | changes
    (sim.folder / "arm.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in fields.items()))
    return sim.cli("run", "arm.toml", "--json", "--var", f"mlx_python={PYTHON}")


def test_fish_is_preloaded_measured_and_found_not_to_stream(sim):
    result = run(sim, "fish-8bit-r2", [LONG, SHORT], sample_rate=44100, streams=False)
    assert result.code == 0, result
    load, *generations = rows_of(sim.stage / "notes")
    compatibility, cases = result.json["compatibility"], rows_of(sim.latest / "cases.jsonl")

    assert (load["event"], load["cache_limit"], load["offline"], load["port_is_open"]) == ("load", 0, "1", False)
    assert {(g["event"], g["thread"], g["max_tokens"]) for g in generations} == {("generate", load["thread"], 1024)}
    assert load["thread"] != "MainThread"
    assert [case["allocator_peak_bytes"] // MIB for case in cases] == [40, 40, 10]
    assert result.json["resource_gate"]["maximum_observed_completed_generation_allocator_peak_bytes"] // MIB == 40
    assert [case["audio_s"] for case in cases] == [1.5] * 3
    assert (compatibility["stream_true_supported"], compatibility["model"]["status"]) == (False, "confirmed")
    matches = [source["matches_declared_sha256"] for source in compatibility["sources"]]
    assert matches == ([True, True] if REAL_PYTHON else [None, False])
    assert sim.cli("verify", "latest").code == 0


def test_breeze_streams_and_a_failed_synthesis_is_no_success_for_its_200(sim):
    result = run(sim, "breeze-8bit-r2", [SHORT, "This will fail.", LONG])
    _, *cases = rows_of(sim.latest / "cases.jsonl")

    assert result.json["outcome"] == "incomplete-cases"
    assert [case["failure"] and case["failure"]["kind"] for case in cases] == [None, "transport_error", None]
    assert [case["audio_s"] for case in cases[::2]] == [1.5, 1.5]
    assert result.json["compatibility"]["stream_true_supported"] is True


def test_a_snapshot_that_does_not_load_is_never_ready(sim):
    result = run(sim, "breeze-8bit-r2", [SHORT], is_damaged=True)
    assert (result.json["outcome"], rows_of(sim.latest / "cases.jsonl")) == ("incomplete-server", [])
    assert "offline: the weights are damaged" in (sim.latest / "server.log").read_text()


def launch(model, *, python=(sys.executable,)):
    command = [*python, LAUNCHER, "--model", model, "--port", "0"]
    env = {"PYTHONPATH": f"{STAND_INS}:{STAND_INS / 'fake'}"}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def test_the_launcher_ends_with_its_worker(tmp_path):
    (tmp_path / "kills-the-worker").touch()
    result = launch(tmp_path)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "a thread of mlx-audio died: there is no GPU")


def test_the_launcher_names_what_is_missing(tmp_path):
    assert "give a downloaded snapshot" in launch("owner/name").stderr
    assert "install 'mlx-audio[server,tts]==0.5.8'" in launch(tmp_path, python=(sys.executable, "-I", "-S")).stderr


@pytest.mark.parametrize("path", sorted(SHIPPED.rglob("*.py")), ids=lambda path: path.name)
def test_what_runs_in_a_users_environment_imports_nothing_of_ours(path):
    imported = set()
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported |= {getattr(node, "module", None) or name.name for name in node.names}
    others = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    servers = {"mlx", "mlx_audio", "speaches", "kokoro_onnx", "faster_cosyvoice", "s3tokenizer"}
    assert others <= servers | {"fastapi", "numpy", "onnxruntime", "pydantic", "uvicorn"}
