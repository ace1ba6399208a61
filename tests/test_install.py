"""Installed away from the checkout, into a new environment."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from simulator.paths import REPOSITORY

pytestmark = [pytest.mark.install, pytest.mark.piper, pytest.mark.timeout(1500)]


def call(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(sim, program):
    """The working tree as a repository of its own, with things lying about that must never be shipped."""
    git, copy = program("git"), sim.folder / "source"
    for name in ("campaign", "monitors", "configs"):
        shutil.copytree(REPOSITORY / name, copy / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    call(git, "init", copy)
    call(git, "add", ".", cwd=copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    call(git, *identity, "commit", "-m", "test", cwd=copy)
    (copy / "configs" / "arms" / "signing_key").write_text("private")
    return copy


@pytest.fixture
def programs(sim):
    call(sys.executable, "-m", "venv", sim.folder / "venv")
    return sim.folder / "venv" / "bin"


def run_piper(sim, programs):
    (sim.folder / "empty").mkdir(exist_ok=True)
    command = [programs / "campaign", "run", "piper-ljspeech", "--json"]
    return subprocess.run(command, cwd=sim.folder / "empty", env=sim.env, capture_output=True, text=True)


def test_from_a_wheel(sim, source, programs):
    call(sys.executable, "-m", "build", "--outdir", sim.folder / "dist", source)
    (wheel,) = (sim.folder / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name.removeprefix("campaign/_configs/") for name in archive.namelist() if "_configs" in name}
    configs = REPOSITORY / "configs"
    assert packed == {
        str(path.relative_to(configs))
        for suffix in ("toml", "jsonl", "py", "flac")
        for path in configs.rglob(f"*.{suffix}")
    }

    call(programs / "pip", "install", "--no-compile", wheel)
    refused = run_piper(sim, programs)
    assert (refused.returncode, "campaign-runner[piper]" in refused.stderr) == (2, True), refused.stderr

    call(programs / "pip", "install", "--no-compile", f"{wheel}[piper]")
    result = run_piper(sim, programs)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["tts"]["successful_warm_cases"] == 60


def test_from_a_git_url(sim, source, programs):
    call(programs / "pip", "install", "--no-compile", f"campaign-runner[piper] @ git+file://localhost{source}")
    shutil.rmtree(source)
    result = run_piper(sim, programs)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["tts"]["successful_warm_cases"] == 60
