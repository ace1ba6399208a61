"""Signals that ask a run to end, and readers who leave or stop reading."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from simulator.driver import PATIENCE_S, step, wait_until
from simulator.mishaps import HOLD, aftermath, causes, guard_of, kinds, release, start_held, trapped

pytestmark = pytest.mark.long

STUBBORN = [step("mark", name="termed"), step("hang")]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_to_the_group_ends_the_run_in_good_order(sim, name):
    run = start_held(sim, options={"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)})
    os.killpg(run.pid, signal.Signals[name])

    assert sim.finish(run).code == 5
    assessment = aftermath(sim)
    gate = assessment["resource_gate"]
    assert (assessment["outcome_reason"], kinds(assessment)) == (f"campaign received {name}", ["aborted", "not_run"])
    assert (gate["pass"], gate["server_exit_code"], gate["managed_down_exit_code"]) == (True, -signal.SIGTERM, 0)
    assert (assessment["promotion"]["status"], len(sim.requests)) == ("pending", 3)


def test_a_signal_to_the_guard_alone(sim):
    run = start_held(sim)
    guard_of(run).terminate()
    assert sim.finish(run).code == 5
    assert aftermath(sim)["outcome_reason"] == "the guard received SIGTERM"


def test_nohup_keeps_the_run_going(sim):
    run = start_held(sim, options={"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)})
    guard_of(run).send_signal(signal.SIGHUP)
    run.send_signal(signal.SIGHUP)
    release(sim)
    assert sim.finish(run).code == 0


def test_a_second_ctrl_c_skips_the_grace_period(sim):
    sim.script("term", *STUBBORN)
    run = start_held(sim)
    run.send_signal(signal.SIGINT)
    sim.reached("termed")
    run.send_signal(signal.SIGINT)

    assert sim.finish(run).code == 5
    gate = aftermath(sim)["resource_gate"]
    assert (gate["server_exit_code"], gate["down_s"] < 4) == (-signal.SIGKILL, True)


def test_ctrl_c_held_down_cuts_neither_the_seal_nor_the_verdict(sim):
    run = start_held(sim, options={"may_fork": False})
    wait_until(lambda: run.send_signal(signal.SIGINT) or run.poll() is not None, "the run to end")
    result = sim.finish(run)
    assert (result.code, "interrupted" in result.stdout) == (5, True)
    aftermath(sim)


@pytest.mark.parametrize(("event", "text"), [("import", "numpy.linalg"), ("open", "arm.toml")])
def test_ctrl_c_before_there_is_a_run(sim, event, text):
    result = trapped(sim, "SIGINT", event, text, "run", sim.arm())
    assert (result.code, result.stderr, sim.runs.exists()) == (5, "campaign: interrupted\n", False)


def test_ctrl_c_while_the_folder_is_made(sim):
    assert trapped(sim, "SIGINT", "os.rename", "runtime.json", "run", sim.arm()).code == 5
    assert (causes(aftermath(sim, kept=0)), sim.requests) == (["signal"], [])


def test_ctrl_c_while_the_server_loads(sim):
    sim.script("startup", *HOLD)
    run = sim.start("run", sim.arm())
    sim.reached("held")
    run.send_signal(signal.SIGINT)

    assert sim.finish(run).code == 5
    assert kinds(aftermath(sim, kept=0)) == ["not_run"] * 3


def test_ctrl_c_during_teardown_leaves_the_server_its_grace(sim):
    sim.script("term", *HOLD, step("exit", code=9))
    run = sim.start("run", sim.arm())
    sim.reached("held")
    run.send_signal(signal.SIGINT)
    release(sim)

    assert sim.finish(run).code == 5
    assert aftermath(sim, kept=3)["resource_gate"]["server_exit_code"] == 9


def test_ctrl_c_during_the_seal_changes_nothing(sim):
    assert trapped(sim, "SIGINT", "os.rename", "assessment.json.sig", "run", sim.arm()).code == 0
    aftermath(sim, "complete", kept=3)


def test_a_terminal_that_closes(sim):
    terminal, ours = pty.openpty()

    def take_the_terminal():
        os.login_tty(ours)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    sim.env["TERM"] = "xterm"
    run = start_held(sim, options={"preexec_fn": take_the_terminal, "start_new_session": False})
    os.close(ours)
    os.close(terminal)

    assert run.wait(PATIENCE_S) == 5
    assert aftermath(sim)["outcome_reason"] == "campaign received SIGHUP"


def test_readers_who_leave_do_not_end_the_run(sim):
    run = start_held(sim, options={"may_fork": False})
    run.stdout.close()
    run.stderr.close()
    release(sim)
    assert run.wait(PATIENCE_S) == 0
    aftermath(sim, "complete", kept=3)


def test_closed_descriptors_send_no_output_into_the_evidence(sim):
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", sys.executable, "-m", "campaign", "run", sim.arm()]
    assert sim.spawn(command).wait(PATIENCE_S) == 0
    assert not any("damaged" in words for words in aftermath(sim, "complete", kept=3)["limitations"])


@pytest.fixture
def full_pipe():
    """Its reading and writing ends."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    for size in (4096, 1):
        with suppress(BlockingIOError):
            while True:
                os.write(sink, b"\n" * size)
    os.set_blocking(sink, True)
    yield source, sink
    os.close(source)
    os.close(sink)


def test_progress_that_nobody_reads_holds_nothing_up(sim, full_pipe):
    result = sim.cli("run", sim.arm(), stderr=full_pipe[1], may_fork=False)
    assert (result.code, "complete" in result.stdout) == (0, True)


def test_a_verdict_waits_for_a_slow_reader_with_the_run_sealed(sim, full_pipe):
    run = sim.start("run", sim.arm(), "--json", stdout=full_pipe[1], stderr=subprocess.DEVNULL, may_fork=False)
    wait_until(lambda: any(sim.runs.glob("*/assessment.json")), "the seal")
    received = b""
    while not received.endswith(b"\n}\n"):
        received += os.read(full_pipe[0], 2**20)
    assert (json.loads(received), run.wait(PATIENCE_S)) == (sim.assessment, 0)


def test_one_sigterm_ends_a_run_that_nobody_reads(sim, full_pipe):
    run = start_held(sim, options={"stdout": full_pipe[1], "stderr": full_pipe[1], "may_fork": False})
    run.terminate()
    assert run.wait(PATIENCE_S) == 5
    aftermath(sim)


def test_sigterm_ends_a_sealed_run_that_nobody_reads(sim, full_pipe):
    run = sim.start("run", sim.arm(), stdout=full_pipe[1], stderr=full_pipe[1], may_fork=False)
    wait_until(lambda: any(sim.runs.glob("*/assessment.json")), "the seal")
    run.terminate()
    assert run.wait(PATIENCE_S) == 0
