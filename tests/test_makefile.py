"""How `make` comes by its environment, among stand-ins for the Pythons that a host may have."""

import shutil
import subprocess
import sys

import pytest
from simulator.paths import REPOSITORY

TOOLS = ("sh", "seq", "rm", "mv", "ln", "touch", "mkdir", "cp")
PYTHON = """case "$*" in
-c*) echo {minor};;
"-m venv"*) mkdir -p .venv/bin .venv/lib/python3.{minor}/site-packages; touch .venv/pyvenv.cfg
  for name in python pip; do cp "$0" .venv/bin/$name; done;;
"-m pip"*) [ {minor} -le 14 ] && echo installed for 3.{minor};;
esac"""


class Checkout:
    def __init__(self, folder, program):
        self.folder, self.bin, self._make = folder, folder / "bin", program("make")
        self.bin.mkdir()
        shutil.copytree(REPOSITORY / "scripts", folder / "scripts")
        for name in ("Makefile", "pyproject.toml"):
            shutil.copy(REPOSITORY / name, folder)
        for name in TOOLS:
            (self.bin / name).symlink_to(program(name))
        self.add("uname", "echo Linux")

    def add(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def add_python(self, name, minor):
        self.add(name, PYTHON.format(minor=minor))

    def make(self, *arguments):
        command, env = [self._make, "-s", ".venv/has-run", *arguments], {"PATH": str(self.bin)}
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr


@pytest.fixture
def checkout(tmp_path, program):
    return Checkout(tmp_path, program)


@pytest.mark.parametrize("minor", [9, 15])
def test_an_unfit_python_is_named_and_a_later_install_is_found(checkout, minor):
    checkout.add_python("python3", minor)
    code, said = checkout.make()
    assert (code, "brew install python@3.13" in said) == (2, True)

    checkout.add_python("python3.12", 12)
    assert checkout.make() == (0, "campaign: making .venv with python3.12\ninstalled for 3.12\n")
    assert checkout.make() == (0, "")


def test_a_named_python_replaces_the_environment_and_a_wrong_one_does_not(checkout):
    for name, minor in (("python3", 11), ("newer", 14), ("older", 9)):
        checkout.add_python(name, minor)
    assert "installed for 3.11" in checkout.make()[1]
    assert "installed for 3.14" in checkout.make("PYTHON=newer")[1]
    assert "PYTHON=older is no Python from 3.11 on" in checkout.make("PYTHON=older")[1]
    assert checkout.make() == checkout.make("PYTHON=newer") == (0, "")


def test_uv_fetches_a_python(checkout):
    checkout.add_python("fetched", 13)
    checkout.add("uv", 'case "$*" in "python find"*) echo fetched;; esac')
    assert "installed for 3.13" in checkout.make()[1]


def test_a_folder_that_make_did_not_make_is_kept(checkout):
    checkout.add_python("python3", 12)
    (checkout.folder / ".venv").mkdir()
    (checkout.folder / ".venv" / "mine").touch()
    assert ("move it away" in checkout.make()[1], (checkout.folder / ".venv" / "mine").exists()) == (True, True)

    (checkout.folder / ".venv" / "bin").mkdir()
    (checkout.folder / ".venv" / "bin" / "pip").touch()
    assert (checkout.make()[0], len(list(checkout.folder.glob(".venv.old-*/mine")))) == (0, 1)


def test_on_a_mac_the_project_imports_without_its_pth_file(checkout):
    checkout.add_python("python3", 12)
    checkout.add("uname", "echo Darwin")
    for name in ("campaign", "monitors"):
        (checkout.folder / name).symlink_to(REPOSITORY / name)
    assert checkout.make()[0] == 0
    env = {"PYTHONPATH": str(checkout.folder / ".venv/lib/python3.12/site-packages")}
    subprocess.run([sys.executable, "-SP", "-c", "import campaign._version, monitors.gates"], env=env, check=True)
