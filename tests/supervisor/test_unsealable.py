"""A run that cannot be sealed loses nothing, and holds up no other."""

import shutil
import threading
from pathlib import Path

import pytest
from simulator.daemon import start_daemon
from simulator.forking import HOOK_FOLDER
from simulator.mishaps import amend_ledger, kill_both, recover, release, start_held

from campaign.supervisor import seal_watchdog
from campaign.supervisor.seal_watchdog import BrokenSeal, HungSeal, seal_or_give_up

pytestmark = pytest.mark.long

# Every Python process of the test loads this. It springs as the assessment of a run of the arm "doomed" is written.
TRAP = """
import os, resource, signal, sys

def spring(event, details):
    if event == "os.rename" and "-doomed-" in str(details[1]) and str(details[1]).endswith("assessment.json"):
        with open({log!r}, "a") as log:
            log.write("x")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        {blow}

sys.addaudithook(spring)
"""


def doom(sim, blow):
    """Returns how to count the seals that were tried."""
    tries = sim.folder / HOOK_FOLDER / "tries"
    sim.hook(TRAP.format(blow=blow, log=str(tries)))
    return lambda: len(tries.read_text())


def lift_doom(sim):
    shutil.rmtree(sim.folder / HOOK_FOLDER)


@pytest.fixture
def cut_off(sim):
    kill_both(start_held(sim, name="doomed"))
    release(sim)
    return sim.latest


def test_a_seal_that_aborts_is_tried_twice_and_then_only_on_request(sim, cut_off):
    tries = doom(sim, "os.abort()")
    first = sim.run(cases=1)
    assert (first.code, f"{cut_off} could not be sealed" in first.stderr) == (0, True)
    assert "1 leftover process(es) killed" in first.stderr
    assert (recover(sim), tries()) == (["failed"], 2)

    later = sim.run(cases=1)
    assert (later.code, "`campaign recover` tries again" in later.stderr, tries()) == (0, True, 2)

    lift_doom(sim)
    assert (recover(sim), sim.cli("verify", cut_off).code) == (["sealed"], 0)


def test_recover_reports_whatever_ends_the_seal(sim, cut_off):
    for blow, words in {
        "raise MemoryError": "ran out of memory",
        "os.kill(os.getpid(), signal.SIGKILL)": "signal 9",
        "raise RecursionError('too deep')": "RecursionError('too deep')",
    }.items():
        doom(sim, blow)
        result = sim.cli("recover")
        assert (result.code, words in result.stdout, sim.survivors()) == (1, True, []), result
        lift_doom(sim)


def test_a_seal_that_hangs_is_waited_for_once(sim, cut_off):
    tries = doom(sim, "signal.pause()")
    for _ in range(2):
        result = sim.run(cases=1)
        assert (result.code, "made no progress" in result.stderr, tries()) == (0, True, 1)


def test_a_recovery_that_dies_with_its_seal_is_not_repeated_for_ever(sim, cut_off):
    amend_ledger(sim, seal_failures=1)
    tries = doom(sim, "os.kill(os.getppid(), signal.SIGKILL); os.abort()")
    assert sim.run(cases=1).code == -9
    assert (sim.run(cases=1).code, tries()) == (0, 1)


def test_the_queue_goes_on_and_learns_of_a_later_seal(sim):
    doom(sim, "os.abort()")
    daemon = start_daemon(sim)
    assert sim.cli("submit", sim.arm("doomed", cases=1), sim.arm(cases=1)).code == 0
    unsealed, done = daemon.drained(2)
    assert (unsealed["outcome"], done["outcome"], sim.survivors()) == (None, "complete", [])
    assert "could not be sealed" in unsealed["reason"]

    lift_doom(sim)
    assert recover(sim) == ["sealed"]
    daemon.until(lambda status: status["totals"] == {"complete": 2}, "the job to have its outcome")


def test_a_runs_own_seal_gives_up_on_a_hang(tmp_path, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(seal_watchdog, "seal", lambda *_: over.wait())
    with pytest.raises(HungSeal, match="no progress"):
        seal_or_give_up(tmp_path, None, None, patience_s=0.5)
    over.set()


def test_a_runs_own_seal_gives_up_on_an_endless_loop(tmp_path, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(seal_watchdog, "seal", lambda *_: any(iter(over.is_set, True)))
    monkeypatch.setattr(seal_watchdog, "_LEAST_CPU_BUDGET_S", 0.2)
    try:
        with pytest.raises(HungSeal, match="processor time"):
            seal_or_give_up(tmp_path, None, None)
    finally:
        over.set()


def test_a_runs_own_seal_says_that_memory_ran_out(monkeypatch):
    monkeypatch.setattr(seal_watchdog, "seal", lambda *_: bytes(2**62))
    with pytest.raises(BrokenSeal, match="ran out of memory"):
        seal_or_give_up(Path("nowhere"), None, None)
