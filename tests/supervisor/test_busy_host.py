"""Whole runs beside other programs: what is recorded, and that timings from a busy host decide nothing."""

import dataclasses
import sys

import pytest
from simulator.driver import rows_of, step

from campaign.assessment.contention import judge_contention, warm_contention
from campaign.assessment.playout import judge_warm_playout
from campaign.custody.verified import read_verified
from campaign.evidence.cpu import CpuUse

BUSY = step("host", other_cores=1.8)
MET, MISSED = {"max_p95_audible_ttfa_ms": 100_000}, {"max_rtf": 0.000_001}


def statuses(playout):
    return [limit["status"] for limit in playout["limits"]]


def test_on_a_quiet_host_limits_are_met_and_missed(sim):
    found = sim.run(playout=MET | MISSED).json
    assert (found["host_contention"]["busy"], found["host_contention"]["other_cores"]) == (False, 0)
    assert (statuses(found["playout"]), found["promotion"]["status"]) == (["pass", "fail"], "rejected")


def test_on_a_busy_host_they_are_neither(sim):
    sim.host(other_cores=1.8)
    found = sim.run(playout=MET | MISSED).json
    host, promotion = found["host_contention"], found["promotion"]
    assert (host["busy"], host["cores"], host["other_cores"]) == (True, 2, 1.8)
    assert (statuses(found["playout"]), promotion["status"]) == (["not_evaluated"] * 2, "pending")
    assert "(other programs took 1.8 of 2 cores); run it again when the host is quiet" in promotion["blockers"][0]
    assert "the host was busy" in sim.cli("show", "latest").stdout
    assert "on a busy host" in sim.cli("report", "latest", "--format", "markdown").stdout
    assert sim.cli("verify", "latest").code == 0


def test_a_busy_moment_spoils_only_its_own_cases_and_many_spoil_the_run(sim):
    sim.run(cases=20, playout={"max_rtf": 1})
    evidence = read_verified(sim.latest, signers=None, key=sim.home / "signing_key").evidence

    def judged(*, busy, slow):
        """Cases of a second each, on 16 cores."""
        quiet = CpuUse(wall_s=1, cores=16, server_s=1, others_s=0, error_s=0.08)
        full = quiet.model_copy(update={"others_s": 15})
        rows = [
            row.model_copy(
                update={"cpu": full if n in busy else quiet, "rtf": 2 if n in slow else 0.5, "client_delay_ms": 0}
            )
            for n, row in enumerate(evidence.cases[1:], 1)
        ]
        edited = dataclasses.replace(evidence, cases=rows)
        host = judge_contention(edited)
        playout = judge_warm_playout(edited.arm.parsed().playout, rows, warm_contention(edited))
        return host.busy, host.busy_cases, playout.limits[0].status

    assert judged(busy=[7], slow=[]) == (False, ["case-7"], "pass")
    assert judged(busy=[7], slow=[7]) == (False, ["case-7"], "not_evaluated")
    assert judged(busy=[7], slow=[7, 12]) == (False, ["case-7"], "fail")
    assert judged(busy=[7, 8, 9], slow=[12]) == (True, ["case-7", "case-8", "case-9"], "not_evaluated")


@pytest.mark.parametrize(("other_cores", "status"), [(1.8, "pending"), (0, "rejected")])
def test_a_timeout_is_a_timing(sim, other_cores, status):
    sim.host(other_cores=other_cores)
    sim.script(1, step("hang"))
    assert sim.run(cases=1, request={"timeout_s": 0.5}).json["promotion"]["status"] == status


def test_a_failure_that_is_no_timing_counts_on_any_host(sim):
    sim.script(1, BUSY, step("answer", status=500, text="broken"))
    assert sim.run(cases=1).json["promotion"]["status"] == "rejected"


def test_a_load_phase_is_busy_by_itself(sim):
    sim.script(2, BUSY)  # the first request under load
    found = sim.run(cases=1, playout=MET, load={"concurrency": [2], "duration_s": 2, "warmup_s": 0}).json
    host, (phase,) = found["host_contention"], found["load"]["phases"]
    assert (host["busy"], host["warm_busy"], host["busy_load_phases"]) == (True, False, ["closed-loop-2"])
    assert (phase["host_busy"], phase["within_limits"], statuses(phase["playout"])) == (True, None, ["not_evaluated"])
    assert statuses(found["playout"]) == ["pass"]


def run_outside(sim, **arm):
    _, port = sim.start_outside_server()
    return sim.cli("run", sim.arm(server={"command": None, "url": f"http://127.0.0.1:{port}"}, **arm), "--json").json


def test_the_cpu_time_of_a_server_that_we_did_not_start_is_counted(sim):
    sim.script(1, step("compute", cpu_s=0.5))
    sim.script(2, step("compute", cpu_s=0.5, in_child=True))
    found = run_outside(sim, playout=MISSED)
    _, *warm = (row["cpu"]["server_s"] for row in rows_of(sim.latest / "cases.jsonl"))
    assert warm == pytest.approx([0.5, 0.5, 0], abs=0.2)
    assert (found["host_contention"]["busy"], found["promotion"]["status"]) == (False, "rejected")


def test_full_cores_beside_what_may_be_a_proxy_excuse_a_miss_and_leave_a_pass(sim):
    sim.script("every", step("sleep", seconds=0.3))
    sim.host(other_cores=1.8)
    load = {"concurrency": [1], "duration_s": 1, "warmup_s": 0}
    found = run_outside(sim, playout=MET | MISSED, load=load)
    host, (phase,) = found["host_contention"], found["load"]["phases"]
    assert (host["busy"], host["warm_in_doubt"], host["load_phases_in_doubt"]) == (None, True, ["closed-loop-1"])
    assert statuses(found["playout"]) == statuses(phase["playout"]) == ["pass", "not_evaluated"]
    assert (found["promotion"]["status"], phase["within_limits"]) == ("pending", None)
    assert any(words.startswith("host load: the host may have been busy") for words in found["promotion"]["not_judged"])
    assert sim.cli("verify", "latest").code == 0


def test_they_excuse_a_timeout_too(sim):
    sim.script(1, step("hang"))
    sim.host(other_cores=1.8)
    found = run_outside(sim, cases=1, request={"timeout_s": 0.5})
    assert found["promotion"]["status"] == "pending"


def test_the_systems_own_counters_give_each_case_the_cpu_time_of_the_servers_tree(sim):
    """CPU time is the same under any load, and nothing here rests on what other programs took."""
    sim.script(1, step("compute", cpu_s=0.5))
    sim.script(2, step("compute", cpu_s=0.5, in_child=True))
    del sim.env["CAMPAIGN_HOST_PROBE"]
    arm = sim.arm(gates={"max_swap_growth": "off", "min_free_percent": "off", "max_server_memory": "64GiB"})
    assert sim.spawn([sys.executable, "-m", "campaign", "run", arm]).wait() == 0
    _, itself, its_child, idle = (row["cpu"] for row in rows_of(sim.latest / "cases.jsonl"))
    assert [use["server_s"] for use in (itself, its_child, idle)] == pytest.approx([0.5, 0.5, 0], abs=0.2)
    assert itself["others_s"] is not None
    assert sim.assessment["host_contention"]["server_cpu_s"]["n"] == 3


def test_compare_names_the_busy_host_and_does_not_pass_or_fail(sim):
    first = sim.run(cases=6).json["run_id"]
    sim.script("every", BUSY, step("sleep", seconds=0.3))
    second = sim.run(cases=6).json["run_id"]
    result = sim.cli("compare", first, second, "--fail-on-regression", "50%", "--json")
    check = result.json["regression_check"]
    assert (result.code, check["status"]) == (1, "not_evaluated")
    assert "the host was busy: other programs took 1.8 of 2 cores" in check["unknown"][0]
    assert "worse" not in sim.cli("compare", first, second).stdout
