"""Which arms can run on this host."""

import os
import sys

import pytest
from simulator.driver import toml

from campaign.arms.catalog import find_arm
from campaign.arms.preflight import why_it_cannot_run
from campaign.arms.requirements import Machine, lacking

M4 = Machine("Darwin", "Darwin Kernel Version 24.4.0: root:xnu-11417.101.15~1/RELEASE_ARM64_T6041", False)
INTEL_MAC = Machine("Darwin", "Darwin Kernel Version 24.4.0: root:xnu-11417.101.15~1/RELEASE_X86_64", False)
ARM_LINUX = Machine("Linux", "#1 SMP ARM64", False)
GPU_LINUX = Machine("Linux", "#1 SMP", True)
OTHER_SYSTEM, ITS_NAME = ("macos", "macOS") if sys.platform == "linux" else ("linux", "Linux")


@pytest.mark.parametrize(
    ("requires", "machine", "words"),
    [
        (["apple-silicon", "macos"], M4, None),
        (["apple-silicon", "macos"], INTEL_MAC, "a Mac with Apple silicon"),
        (["apple-silicon"], ARM_LINUX, "a Mac with Apple silicon"),
        (["linux", "nvidia-gpu", "linux"], M4, "Linux and an NVIDIA GPU"),
        (["linux", "nvidia-gpu"], ARM_LINUX, "an NVIDIA GPU"),
        (["linux", "nvidia-gpu"], GPU_LINUX, None),
        (["macos"], GPU_LINUX, "macOS"),
        ([], INTEL_MAC, None),
    ],
)
def test_what_a_machine_lacks(requires, machine, words):
    assert lacking(requires, machine) == words


def write_arms(folder, **arms):
    folder.mkdir(parents=True, exist_ok=True)
    for name, fields in arms.items():
        fields = {"server": {"command": ["sh", "{port}"]}} | fields
        (folder / f"{name}.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in fields.items()))


def test_arms_says_which_can_run_and_why_not(sim):
    write_arms(
        sim.folder / "configs" / "arms",
        fine={"assets": {"model": {"repo": "never/fetched", "revision": "main"}}},
        elsewhere={"requires": [OTHER_SYSTEM], "server": {"command": ["no-such-program"]}},
        absent={"server": {"command": ["no-such-\x1b[2Jprogram"]}, "assets": {"model": {"path": "gone"}}},
        keyless={"request": {"api_key_env": "NO_SUCH_KEY"}},
        textless={"corpus": "gone.jsonl"},
        broken={"colour": 1},
    )
    sim.env |= {"CAMPAIGN_VAR_SPEACHES_PYTHON": sys.executable, "HF_HOME": str(sim.folder / "hub")}
    arms = {arm["name"]: arm for arm in sim.cli("arms", "--json").json}

    assert set(arms["fine"]) == {
        "name",
        "path",
        "shipped",
        "description",
        "error",
        "can_run",
        "obstacles",
        "qualification",
    }
    assert arms["fine"]["can_run"] is arms["speaches-piper"]["can_run"] is True
    assert all(arm["can_run"] == (not arm["obstacles"]) for arm in arms.values())
    assert (arms["elsewhere"]["obstacles"], arms["elsewhere"]["error"]) == ([f"needs {ITS_NAME}"], None)
    assert arms["broken"]["obstacles"] == [arms["broken"]["error"]]
    for name, places in {
        "absent": ["server.command", "assets.model"],
        "keyless": ["request.api_key_env"],
        "kokoro": ["vars.kokoro_dir"],
    }.items():
        assert [obstacle.partition(":")[0] for obstacle in arms[name]["obstacles"]] == places
    assert "gone.jsonl" in arms["textless"]["obstacles"][0]
    assert not (sim.folder / "hub").exists()

    shown = sim.cli("arms").stdout
    assert [line.split()[:3] for line in shown.splitlines() if line.startswith("fine")] == [["fine", "local", "yes"]]
    assert ("elsewhere" in shown, f"\n  needs {ITS_NAME}" in shown, "\x1b" in shown) == (True, True, False)


def test_a_missing_extra_is_an_obstacle(tmp_path, monkeypatch):
    piper = {"server": {"command": ["{python}", "-m", "piper.http_server"]}}
    write_arms(tmp_path, piper=piper, heard={"transcription": {"automatic": True}})
    monkeypatch.setitem(sys.modules, "flask", None)
    monkeypatch.setitem(sys.modules, "faster_whisper", None)
    monkeypatch.setitem(sys.modules, "kokoro_onnx", None)
    assert why_it_cannot_run(find_arm("kokoro-onnx"))[0].startswith("needs the 'kokoro' extra")
    assert why_it_cannot_run(tmp_path / "piper.toml")[0].startswith("needs the 'piper' extra")
    assert "needs the 'quality' extra" in why_it_cannot_run(tmp_path / "heard.toml")[0]


def test_the_wrong_host_is_refused_before_any_download(sim):
    sim.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(sim.folder / "hub")}
    arm = sim.arm(requires=[OTHER_SYSTEM], assets={"model": {"repo": "never/fetched", "revision": "main"}})
    for command in ("run", "check"):
        refused = sim.cli(command, arm)
        assert (refused.code, f"needs {ITS_NAME}" in refused.stderr) == (2, True), refused
    assert not os.path.exists(sim.runs)
    assert sim.cli("run", arm, "--unset", "requires", "--unset", "assets").code == 0
