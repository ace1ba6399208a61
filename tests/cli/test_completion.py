"""Completion, as bash asks for it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# The `:` keeps bash from replacing itself with `campaign`, which tells the shell by its parent.
ASK = """
eval "$(campaign --show-completion; :)"
COMP_WORDS=(campaign "$@") COMP_CWORD=$#
_campaign_completion campaign
printf '%s\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def bash(sim, program):
    env = sim.env | {"PATH": f"{Path(sys.executable).parent}:{sim.env['PATH']}", "HOME": str(sim.folder)}

    def run(script, *words):
        command = [program("bash"), "--norc", "-c", script, "bash", *words]
        return subprocess.run(command, cwd=sim.folder, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["re"], ["recover", "report", "remedy", "resume", "replay"]),
        (["run", "--"], ["--set", "--unset", "--var", "--key", "--runs-dir", "--json", "--help"]),
        (["check", "--set", "a=1", "piper-j"], ["piper-john"]),
        (["run", "mi"], ["mine.toml"]),
        (["report", "latest", "--format", "m"], ["markdown"]),
        (["show", "--runs-dir", "elsewhere", ""], ["latest", "mine", "run-1", "run-2"]),
        (["show", "--runs-dir", "mine.toml", ""], []),
    ],
)
def test_it_offers_commands_options_arms_and_runs(sim, bash, words, offered):
    sim.arm("mine")
    for run_id, arm in {"run-1": "mine", "run-2": "* needs quoting"}.items():
        (sim.folder / "elsewhere" / run_id).mkdir(parents=True)
        (sim.folder / "elsewhere" / run_id / "arm.json").write_text(json.dumps({"arm": arm}))
    result = bash(ASK, *words)
    assert (result.stdout.split(), result.stderr) == (offered, "")


def test_a_script_that_cannot_be_installed_is_refused_plainly(sim, bash):
    (sim.folder / ".bash_completions").write_text("a file, where a folder should go")
    result = bash("campaign --install-completion; exit $?")
    assert (result.returncode, result.stderr) == (2, f"campaign: {sim.folder}/.bash_completions: File exists\n")
