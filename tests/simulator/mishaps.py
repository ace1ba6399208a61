"""Doing harm to a run, and what must hold afterwards."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import psutil
import pytest

import campaign
from simulator.driver import step, wait_until

HOLD = [step("mark", name="held"), step("wait_for", name="go")]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it relies on /proc, or on Linux's resource limits")


def start_held(sim, *, before=(), options=None, **arm):
    """A run of three cases that has finished the first, and is waiting for the answer to the second."""
    sim.script(2, *before, *HOLD)
    run = sim.start("run", sim.arm(**arm), **(options or {}))
    sim.reached("held")
    return run


def release(sim):
    (sim.stage / "go").touch()


def trapped(sim, signal_name, event, text, *arguments):
    """A command that is signalled at an exact point; see trap.py."""
    command = [sys.executable, "-m", "simulator.trap", signal_name, event, text, *arguments]
    may_fork = event != "import"
    return sim.finish(sim.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, may_fork=may_fork))


def guard_of(supervisor):
    """None before it has started, and once it has gone."""
    with suppress(psutil.Error):
        for child in psutil.Process(supervisor.pid).children():
            with suppress(psutil.Error):
                if "monitors.guard" in child.cmdline():
                    return child
    return None


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def freeze(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids), "the freeze")


def kill_both(run):
    """At one stroke, as far as they can tell: neither gets to clean up after the other."""
    guard = guard_of(run)
    freeze(run.pid, guard.pid)
    run.kill()
    guard.kill()
    run.wait()
    wait_until(lambda: is_gone(guard), "the guard to die")


def ledger_of(sim):
    (path,) = (sim.home / "active").glob("*.jsonl")
    return path


def amend_ledger(sim, **facts):
    with ledger_of(sim).open("a") as file:
        file.write("\n" + json.dumps(facts) + "\n")


def recover(sim, *flags):
    """The status of each run that `campaign recover` looked at."""
    result = sim.cli("recover", "--json", *flags)
    statuses = [recovery["status"] for recovery in result.json]
    assert result.code == int("failed" in statuses), result
    return statuses


def kinds(assessment):
    return [case["failure"]["kind"] for case in assessment["tts"]["failed_warm_cases"]]


def causes(assessment):
    return [stop["cause"] for stop in assessment["stops"]]


def aftermath(sim, outcome="interrupted", *, kept=1, recovered=False):
    """Checks what must hold however a run ended, and returns its assessment."""
    assert sim.survivors() == []
    with mock.patch.dict(os.environ, sim.env, clear=True):
        verification = campaign.verify(sim.latest)
    assert verification.ok, verification
    assessment = sim.assessment
    found = (assessment["outcome"], assessment["tts"]["successful_warm_cases"], assessment["recovered"])
    assert found == (outcome, kept, recovered), assessment["stops"]
    assert any("was recovered" in words for words in assessment["limitations"]) == recovered
    assert [*(sim.home / "active").glob("*.jsonl"), *sim.runs.rglob("*.partial")] == []
    return assessment
