"""A rejection is remembered and stated, wherever the runs are kept and however the arm is judged."""

import json
import shutil

import pytest
from simulator.driver import step


@pytest.fixture
def rejected(sim):
    """The id of a run whose case failed. The server is sound from then on."""
    sim.script(2, step("answer", status=500, text="no"))
    run_id = sim.run().json["run_id"]
    sim.script(2, step("answer"))
    return run_id


def attempts_of(result):
    return [(each["run_id"], each["promotion"], each["differences"]) for each in result.json["earlier_attempts"]]


def test_a_rejection_outlives_its_folder(sim, rejected):
    shutil.rmtree(sim.runs)
    result = sim.run("--runs-dir", "elsewhere", name="renamed")

    assert attempts_of(result) == [(rejected, "rejected", [])]
    assert "this exact configuration was rejected before, in 1 of 1" in result.stderr
    assert f"1 rejected, last {rejected}" in " ".join(
        sim.cli("show", "latest", "--runs-dir", "elsewhere").stdout.split()
    )


def test_a_rejection_is_stated_under_other_limits_with_what_differs(sim, rejected):
    result = sim.run("--runs-dir", "elsewhere", request={"timeout_s": 121}, playout={"max_rtf": 1000})

    assert attempts_of(result) == [(rejected, "rejected", ["playout.max_rtf", "request.timeout_s"])]
    assert f"nearly this configuration was rejected before, in {rejected}" in result.stderr
    assert attempts_of(sim.run(request={"body": {"voice": "another"}})) == []


def test_a_rejection_that_only_a_runs_folder_knew_is_remembered_once_it_is_seen(sim, rejected):
    shutil.rmtree(sim.home / "verdicts")
    sim.run()
    assert attempts_of(sim.run("--runs-dir", "elsewhere"))[0] == (rejected, "rejected", [])


def test_a_damaged_memory_is_named_and_never_passed_over(sim, rejected):
    (path,) = (sim.home / "verdicts").iterdir()
    path.write_text(json.dumps({"format_version": 99}))
    result = sim.cli("run", sim.arm(), "--runs-dir", "elsewhere")
    assert (result.code, path.name in result.stderr) == (2, True)
