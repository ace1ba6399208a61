"""`campaign recover`: what it cleans up and seals, and what it must leave alone."""

import json
import shutil
import signal

import pytest
from simulator.driver import step
from simulator.mishaps import (
    aftermath,
    amend_ledger,
    freeze,
    guard_of,
    is_gone,
    kill_both,
    kinds,
    ledger_of,
    recover,
    release,
    start_held,
    trapped,
)

from monitors.probes import process_table

ROW_FILES = ("cases.jsonl", "guard.jsonl", "resource-trace.jsonl")


@pytest.fixture
def cut_off(sim):
    """A run whose guard and supervisor are dead, and whose server is not."""
    kill_both(start_held(sim))
    assert len(sim.survivors()) == 1
    return sim.latest


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_to_recover(sim):
    result = sim.cli("recover")
    assert (result.code, result.stdout) == (0, "there is nothing to recover\n")


def test_a_power_cut_with_half_written_rows(sim, cut_off):
    for path in (*(cut_off / name for name in (*ROW_FILES, "events.jsonl")), ledger_of(sim)):
        last = path.read_bytes().splitlines()[-1]
        with path.open("ab") as file:
            file.write(last[: len(last) // 2] + bytes(100))
    (cut_off / "audio" / ".request-0003.source.wav.1.partial").write_bytes(b"RIFF")
    rows = {name: (cut_off / name).read_bytes() for name in ROW_FILES}
    assert [run["state"] for run in sim.cli("list", "--json").json] == ["cut-off"]

    assert recover(sim) == ["sealed"]
    assessment = aftermath(sim, recovered=True)
    assert (kinds(assessment), assessment["resource_gate"]["pass"]) == (["aborted", "not_run"], None)
    assert {f"1 damaged row(s) of {name} were left out" for name in ROW_FILES} <= set(assessment["limitations"])
    assert {name: (cut_off / name).read_bytes() for name in ROW_FILES} == rows

    sealed = contents(cut_off)
    assert (recover(sim), contents(cut_off)) == ([], sealed)


def test_a_kill_before_the_folder_is_whole_leaves_nothing(sim):
    assert trapped(sim, "SIGKILL", "os.rename", "runtime.json", "run", sim.arm()).code == -signal.SIGKILL
    assert (recover(sim), list(sim.runs.iterdir())) == (["cleaned"], [])


def test_a_kill_before_the_guard_starts(sim):
    assert trapped(sim, "SIGKILL", "subprocess.Popen", "monitors.guard", "run", sim.arm()).code == -signal.SIGKILL
    assert recover(sim) == ["sealed"]
    assessment = aftermath(sim, kept=0, recovered=True)
    assert (assessment["server"]["launched"], assessment["resource_gate"]["pass"]) == (False, None)


@pytest.mark.parametrize(
    ("file", "outcome", "kept"),
    [
        ("request-0003.16k.wav", "interrupted", 1),
        ("ending.json", "interrupted", 3),
        ("assessment.json.sig", "complete", 3),
        ("assessment.json", "complete", 3),
    ],
)
def test_a_kill_while_writing(sim, file, outcome, kept):
    assert trapped(sim, "SIGKILL", "os.rename", file, "run", sim.arm()).code == -signal.SIGKILL
    assert recover(sim) == ["sealed"]
    aftermath(sim, outcome, kept=kept, recovered=True)


def test_a_run_killed_after_its_seal_is_not_sealed_again(sim):
    assert trapped(sim, "SIGKILL", "os.remove", ".jsonl", "run", sim.arm()).code == -signal.SIGKILL
    sealed = contents(sim.latest)
    assert (recover(sim), contents(sim.latest)) == (["cleaned"], sealed)


def test_a_breach_outlasts_a_kill_before_the_seal(sim):
    sim.script(2, step("host", grow_swap_mib=513), step("hang"))
    trapped(sim, "SIGKILL", "os.rename", "ending.json", "run", sim.arm())
    assert recover(sim) == ["sealed"]
    assert aftermath(sim, "incomplete-resource", recovered=True)["promotion"]["status"] == "rejected"


def test_a_recovery_that_is_killed_can_be_repeated(sim, cut_off):
    assert trapped(sim, "SIGKILL", "subprocess.Popen", "supervisor.seal_watchdog", "recover").code == -signal.SIGKILL
    assert recover(sim) == ["sealed"]
    aftermath(sim, recovered=True)


def test_recoveries_at_once_seal_once(sim, cut_off):
    recoveries = [sim.start("recover", "--json") for _ in range(3)]
    assert [found["status"] for process in recoveries for found in sim.finish(process).json].count("sealed") == 1
    aftermath(sim, recovered=True)


def test_a_frozen_guard_whose_supervisor_is_dead(sim):
    run = start_held(sim, before=[step("escape")])
    guard = guard_of(run)
    freeze(run.pid, guard.pid)
    run.kill()
    run.wait()
    assert (recover(sim), is_gone(guard)) == (["sealed"], True)
    aftermath(sim, recovered=True)


def test_run_recovers_first(sim, cut_off):
    release(sim)
    result = sim.run()
    assert (result.code, result.json["recovered"]) == (0, False)
    assert f"recovered and sealed {cut_off}; 1 leftover process(es) killed" in result.stderr
    assert sim.cli("verify", cut_off).code == 0


def test_a_live_run_is_left_alone(sim):
    run = start_held(sim)
    assert recover(sim) == ["running"]
    release(sim)
    assert sim.finish(run).code == 0
    aftermath(sim, "complete", kept=3)


def test_another_hosts_run_is_left_alone(sim, cut_off):
    amend_ledger(sim, host="elsewhere", boot="another")
    before = contents(cut_off)
    assert (recover(sim), contents(cut_off), len(sim.survivors())) == (["other_host"], before, 1)


def test_a_folder_that_this_user_did_not_make_is_never_signed(sim, cut_off):
    ledger_of(sim).unlink()
    assert (recover(sim), (cut_off / "assessment.json").exists()) == ([], False)


@pytest.mark.parametrize("reuse", ["in this boot", "in another boot, at the same tick"])
def test_a_stranger_with_a_recorded_pid_is_not_signalled(sim, cut_off, reuse):
    stranger = sim.spawn(["sleep", "200"])
    started = process_table().started(stranger.pid)
    if reuse == "in this boot":
        recorded, facts = [stranger.pid, started - 1], {}
    else:
        recorded, facts = [stranger.pid, started], {"boot": "an earlier boot"}
        sim.survivors()[0].kill()
    amend_ledger(sim, owner=recorded, guard=recorded, members=[recorded], **facts)

    assert (recover(sim), stranger.poll()) == (["sealed"], None)
    aftermath(sim, recovered=True)


def test_a_moved_run_is_sealed_once_recovery_is_told_where(sim, cut_off):
    sim.runs = shutil.move(sim.runs, sim.folder / "moved")
    assert (recover(sim), sim.survivors()) == (["cleaned"], [])
    assert recover(sim) == []
    assert recover(sim, "--runs-dir", "moved") == ["sealed"]
    aftermath(sim, recovered=True)


def test_a_damaged_ledger_is_reported_and_blocks_no_other(sim, cut_off):
    for name, text in (("0-empty", ""), ("0-partial", json.dumps({"format_version": 1}))):
        (sim.home / "active" / f"{name}.jsonl").write_text(text)
    assert (recover(sim), sim.survivors()) == (["failed", "failed", "sealed"], [])


def test_without_its_key_a_run_is_cleaned_up_and_waits_for_its_seal(sim, cut_off):
    amend_ledger(sim, key=str(sim.folder / "named_key"))
    assert (recover(sim), sim.survivors()) == (["failed"], [])
    shutil.copy(sim.home / "signing_key", sim.folder / "named_key")
    assert recover(sim) == ["sealed"]
    aftermath(sim, recovered=True)
