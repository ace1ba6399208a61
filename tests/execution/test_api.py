"""The Python API."""

import asyncio
import signal
import sys

import pytest
from simulator.driver import step

import campaign


@pytest.fixture
def in_process(sim, monkeypatch):
    for name, value in sim.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(sim.folder)
    return sim


def test_the_public_names():
    assert campaign.__all__ == [
        *("CampaignError", "Qualification", "Run", "Verification", "__version__"),
        *("load", "qualify", "run", "verify"),
    ]
    assert all(getattr(campaign, name) for name in campaign.__all__)


def test_run_load_and_verify_even_inside_an_event_loop(in_process):
    in_process.script(2, step("host", grow_swap_mib=600), step("hang"))
    arm = in_process.arm(vars={"voice": ""}, request={"body": {"voice": "{vars.voice}"}})

    async def notebook_cell():
        return campaign.run(arm, runs_dir="elsewhere", variables={"voice": "anna"})

    run = asyncio.run(notebook_cell())
    assert (run.outcome, run.assessment["tts"]["successful_warm_cases"]) == ("incomplete-resource", 1)
    assert in_process.requests[0]["body"]["voice"] == "anna"
    assert campaign.load("latest", runs_dir="elsewhere") == run
    assert campaign.verify(run).ok


def test_what_the_queue_could_not_store_can_still_be_run(in_process, monkeypatch):
    monkeypatch.setenv("TTS_KEY", "a-secret-of-the-caller")
    arm = in_process.arm(cases=1, vars={"key": ""}, request={"api_key_env": "TTS_KEY"})
    runs_dir = "caf\udce9" if sys.platform == "linux" else "runs"  # macOS has no such names

    run = campaign.run(arm, runs_dir=runs_dir, variables={"key": "a-secret-of-the-caller"})
    assert (run.outcome, run.path.parent.name) == ("complete", runs_dir)
    assert list((in_process.home / "attempts").iterdir()) == []


def test_a_refusal_raises(in_process):
    with pytest.raises(campaign.CampaignError, match="no arm is named 'absent'"):
        campaign.run("absent")
    with pytest.raises(campaign.CampaignError, match="no run matches"):
        campaign.load("latest")


def test_an_interrupted_caller_leaves_a_sealed_run(sim):
    sim.script(2, step("mark", name="busy"), step("hang"))
    program = "import campaign, signal, sys; signal.signal(2, signal.default_int_handler); campaign.run(sys.argv[1])"
    caller = sim.spawn([sys.executable, "-c", program, sim.arm()])
    sim.reached("busy")
    caller.send_signal(signal.SIGINT)

    assert caller.wait() != 0
    assert (sim.assessment["outcome"], sim.survivors()) == ("interrupted", [])
