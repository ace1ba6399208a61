"""Paths and variables that an engine would get wrong."""

import pytest

from campaign.arms.arm_file import read_arm
from campaign.arms.catalog import SHIPPED
from campaign.arms.engine_traps import why_espeak_cannot_start
from campaign.arms.resolve import resolve_arm
from campaign.support.errors import CampaignError


def python_with_data_at(folder, package, length):
    inside = f"lib/python3.12/site-packages/{package}/espeak-ng-data"
    if (room := length - len(bytes(folder.resolve() / "x" / inside)) + 1) < 2:
        pytest.skip("the temporary folder's own path is too long")
    environment = folder / ("é" + "x" * (room - 2))
    (environment / inside).mkdir(parents=True)
    (environment / "bin").mkdir()
    (environment / "bin" / "python").touch(mode=0o755)
    return str(environment / "bin" / "python")


@pytest.mark.parametrize(
    ("arm", "package", "system", "length", "is_refused"),
    [
        ("piper-ljspeech", "piper", "darwin", 160, True),
        ("wyoming-piper", "piper", "darwin", 160, True),
        ("piper-ljspeech", "piper", "darwin", 159, False),
        ("piper-ljspeech", "piper", "linux", 200, False),
        ("kokoro-onnx", "espeakng_loader", "linux", 160, True),
        ("fish-8bit-r2", "piper", "darwin", 200, False),
    ],
)
def test_which_paths_are_too_long_for_espeak(tmp_path_factory, arm, package, system, length, is_refused):
    python = python_with_data_at(tmp_path_factory.mktemp("e"), package, length)
    assert bool(why_espeak_cannot_start(read_arm(SHIPPED / "arms" / f"{arm}.toml"), python, system)) == is_refused


def test_such_an_arm_is_refused_before_any_download(tmp_path_factory):
    python = python_with_data_at(tmp_path_factory.mktemp("e"), "espeakng_loader", 170)
    with pytest.raises(CampaignError, match=r"espeak-ng cannot open its data .* at least 11 shorter"):
        resolve_arm("kokoro-onnx", {}, {"server.command": [python, "{assets.launcher}", "{port}"]}).prepared()


def test_a_variable_is_inherited_with_its_companions(monkeypatch):
    names = ("CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
    for name in (*names, "DYLD_INSERT_LIBRARIES"):
        monkeypatch.setenv(name, "given")
    env = resolve_arm("espeak-ng", {}).launch(None).env
    assert {name for name, value in env.items() if value == "given"} == set(names)
