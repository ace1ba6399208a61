"""The real Piper server, with the host's figures still scripted so that a busy machine cannot change the outcome."""

import subprocess

import pytest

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
