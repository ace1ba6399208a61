"""Installed away from the checkout, into a new environment."""

import json
import shutil
import subprocess
import sys
import tarfile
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
    for stray in ("voices/server.pem", "arms/.hidden.toml", "arms/ignored.toml"):
        (copy / "configs" / stray).write_text("private")
    with (copy / ".gitignore").open("a") as ignored:
        ignored.write("ignored.toml\n")
    return copy


@pytest.fixture
def programs(sim):
    call(sys.executable, "-m", "venv", sim.folder / "venv")
    return sim.folder / "venv" / "bin"


def run_piper(sim, programs):
    (sim.folder / "empty").mkdir(exist_ok=True)
    command = [programs / "campaign", "run", "piper-ljspeech", "--json"]
    return subprocess.run(command, cwd=sim.folder / "empty", env=sim.env, capture_output=True, text=True)


def test_the_wheel_and_the_sdist_hold_every_shipped_config_and_nothing_stray(sim, source):
    call(sys.executable, "-m", "build", "--sdist", "--wheel", "--outdir", sim.folder / "dist", source)
    (wheel,), (sdist,) = ((sim.folder / "dist").glob(pattern) for pattern in ("*.whl", "*.tar.gz"))
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/configs/")[2] for name in archive.getnames() if "/configs/" in name}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name.removeprefix("campaign/_configs/") for name in archive.namelist() if "_configs" in name}
    configs = REPOSITORY / "configs"
    shipped = {
        str(path.relative_to(configs))
        for suffix in ("toml", "jsonl", "py", "flac")
        for path in configs.rglob(f"*.{suffix}")
    }
    assert (packed, in_sdist) == (shipped, shipped)


def test_an_editable_install_reads_the_checkouts_configs(sim, source, programs):
    call(programs / "pip", "install", "--no-compile", "--editable", source)
    shutil.copy(source / "configs/arms/piper-john.toml", source / "configs/arms/added-later.toml")
    assert "added-later" in call(programs / "campaign", "arms", cwd=sim.folder, env=sim.env)


def test_from_a_wheel(sim, source, programs):
    call(sys.executable, "-m", "build", "--outdir", sim.folder / "dist", source)
    (wheel,) = (sim.folder / "dist").glob("*.whl")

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
