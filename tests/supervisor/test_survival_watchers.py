"""A guard or supervisor that dies, freezes or goes blind, and a host that sleeps."""

import os
import signal
import time

import pytest
from simulator.driver import rows_of, step, wait_until
from simulator.mishaps import (
    HOLD,
    aftermath,
    causes,
    freeze,
    guard_of,
    is_gone,
    kinds,
    recover,
    release,
    start_held,
)

from monitors.owner import is_pause

pytestmark = pytest.mark.long

TIMES = ("ttfa_ms", "audible_ttfa_ms", "playback_start_ms", "stall_at_ttfa_ms", "total_s", "rtf")


def assert_not_timed(sim):
    row = rows_of(sim.latest / "cases.jsonl")[2]
    assert (row["failure"]["kind"], [row[figure] for figure in TIMES]) == ("aborted", [None] * len(TIMES))
    assert (sim.assessment["performance"]["warm"]["total_s"]["n"], len(sim.requests)) == (1, 3)


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with its group"])
def test_a_killed_supervisor(sim, kill):
    run = start_held(sim)
    guard = guard_of(run)
    kill(run.pid, signal.SIGKILL)
    wait_until(lambda: is_gone(guard), "the guard to end")
    assert sim.survivors() == []

    assert recover(sim) == ["sealed"]
    assessment = aftermath(sim, recovered=True)
    assert (assessment["outcome_reason"], kinds(assessment)) == ("the supervisor died", ["aborted", "not_run"])
    assert assessment["resource_gate"]["pass"] is True


def test_the_guard_still_gates_once_the_supervisor_is_dead(sim):
    sim.script("term", step("host", grow_swap_mib=513), step("hang"))
    start_held(sim).kill()
    assert recover(sim) == ["sealed"]
    assert aftermath(sim, "incomplete-resource", recovered=True)["resource_gate"]["breach"]["phase"] == "teardown"


@pytest.mark.parametrize(("number", "fate"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "froze")])
def test_a_lost_guard(sim, number, fate):
    run = start_held(sim)
    guard = guard_of(run)
    guard.send_signal(number)

    assert (sim.finish(run).code, is_gone(guard)) == (5, True)
    assessment = aftermath(sim)
    assert ([stop["message"] for stop in assessment["stops"]], len(sim.requests)) == ([f"the guard {fate}"], 3)
    assert (assessment["resource_gate"]["pass"], assessment["resource_gate"]["managed_down_exit_code"]) == (None, 0)
    assert (kinds(assessment), assessment["promotion"]["status"]) == (["aborted", "not_run"], "pending")


def test_a_guard_killed_during_teardown(sim):
    sim.script("term", *HOLD)
    run = sim.start("run", sim.arm())
    sim.reached("held")
    guard_of(run).kill()
    assert sim.finish(run).code == 5
    assert aftermath(sim, kept=3)["resource_gate"]["pass"] is None


def test_a_guard_stuck_in_a_reading(sim):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:Hanging"
    sim.script(2, step("mark", name="hang"), step("hang"))
    assert sim.run().json["outcome_reason"] == "the guard froze"
    assert aftermath(sim)["resource_gate"]["pass"] is None


@pytest.mark.parametrize("then", [[], [step("exit", code=1)]], ids=["the server lives", "the server exits"])
def test_a_request_across_a_short_pause_is_not_timed(sim, then):
    sim.script(2, *HOLD, step("answer"), step("mark", name="answered"), *then)
    run = sim.start("run", sim.arm())
    sim.reached("held")
    freeze(run.pid)
    release(sim)
    sim.reached("answered")
    time.sleep(0.1)
    run.send_signal(signal.SIGCONT)

    assert sim.finish(run).code == 5
    assert "supervisor_paused" in causes(aftermath(sim))
    assert_not_timed(sim)


def test_a_supervisor_that_stays_frozen_loses_its_server_and_keeps_its_run(sim):
    run = start_held(sim)
    guard = guard_of(run)
    freeze(run.pid)
    release(sim)
    wait_until(lambda: is_gone(guard), "the guard to end")
    assert (sim.survivors(), recover(sim)) == ([], ["running"])
    run.send_signal(signal.SIGCONT)

    assert sim.finish(run).code == 5
    assert causes(aftermath(sim)) == ["supervisor_paused"]
    assert_not_timed(sim)


def test_both_frozen_and_woken(sim):
    run = start_held(sim)
    guard = guard_of(run)
    freeze(run.pid, guard.pid)
    release(sim)
    time.sleep(3.5)
    guard.resume()
    run.send_signal(signal.SIGCONT)

    assert sim.finish(run).code == 5
    assert aftermath(sim)["resource_gate"]["pass"] is None
    assert_not_timed(sim)


@pytest.mark.parametrize(
    ("gap_s", "ended_by_sigcont", "expected"),
    [(0.02, True, False), (0.06, True, True), (1, False, False), (4, False, True)],
)
def test_what_counts_as_a_pause(gap_s, ended_by_sigcont, expected):
    assert is_pause(gap_s, ended_by_sigcont=ended_by_sigcont) == expected


@pytest.mark.parametrize(
    "figures",
    [{"broken": True}, {"free_percentage": 250}, {"free_percentage": float("nan")}, {"swap_used_mib": -1}],
    ids=str,
)
def test_a_blind_guard_stops_even_a_run_that_is_about_to_end(sim, figures):
    sim.script(2, step("host", **figures))
    assert (sim.run().code, len(sim.requests)) == (5, 3)
    assessment = aftermath(sim, kept=2)
    gate = assessment["resource_gate"]
    assert (causes(assessment), gate["pass"], gate["minimum_observed_free_percentage"]) == (["blind"], None, 60)


def test_a_guard_that_goes_blind_during_teardown_gives_no_pass(sim):
    sim.script("term", step("host", broken=True), step("exit"))
    assert sim.run().code == 5
    assert aftermath(sim, kept=3)["resource_gate"]["pass"] is None


def test_a_moment_of_blindness_is_stated_and_stops_nothing(sim):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:Blinking"
    result = sim.run()
    assert (result.code, result.json["resource_gate"]["failed_readings"]) == (0, 2)
    assert any("lacked a gated figure" in words for words in result.json["limitations"])


def test_a_figure_that_no_gate_needs_may_be_missing(sim):
    sim.script(1, step("host", swap_used_mib=-1))
    assert sim.run(gates={"max_swap_growth": "off"}).code == 0


def test_a_host_that_cannot_be_read_makes_no_run(sim):
    sim.host(free_percentage=-5)
    result = sim.run()
    assert (result.code, sim.runs.exists(), "no usable figure for free memory" in result.stderr) == (2, False, True)


def test_a_request_across_a_sleep_is_not_timed(sim):
    sim.script(2, step("host", asleep_s=600))
    assert sim.run().code == 5
    assert aftermath(sim)["outcome_reason"] == "the host slept for 600 s"
    assert_not_timed(sim)


def test_sleep_before_the_run_does_not_count(sim):
    sim.host(asleep_s=600)
    assert sim.run().code == 0
