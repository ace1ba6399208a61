"""Verdicts on the server's own swap, thrashing, starved watchers and neighbours. test_swap.py has a real kernel's."""

import dataclasses
import json
import signal
import sys

import pytest
from simulator.driver import free_port, rows_of, step, wait_until
from simulator.mishaps import causes, freeze, guard_of, is_gone, start_held
from simulator.paths import FIXTURES

from campaign.assessment.blame import MemoryAccount
from campaign.assessment.resources import judge_resources
from campaign.assessment.trace_summary import TraceSummary
from campaign.evidence.bundle import open_bundle
from campaign.evidence.reader import read_evidence
from campaign.evidence.records import TraceRow
from monitors.gates import DEFAULT_LIMITS, FREE, SWAP
from monitors.sizes import GIB, MIB

REMEDY = {"request": {"body": {"max_tokens": 1024}}, "remedy": {"field": "max_tokens", "values": [512]}}
STALL_FOR_8_S = step("host", strain={"pressure_full_us": 8_000_000})


def stopped(sim, result, reason):
    assessment = sim.assessment
    gate = assessment["resource_gate"]
    assert (result.code, assessment["outcome"]) == (3, "incomplete-resource")
    assert (gate["pass"], gate["stop_reason"], gate["breach"]["case_id"]) == (False, reason, "case-2")
    assert sim.cli("verify", "latest").code == 0
    return assessment


def test_the_servers_own_swap_is_a_breach_though_the_hosts_is_level(sim):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:with_a_swapped_server"
    sim.script(2, step("host", server_swap_mib=641), step("hang"))
    assessment = stopped(sim, sim.run(), "swap_growth_above_512MiB")
    gate = assessment["resource_gate"]

    assert gate["breach"]["message"] == "the server's own swap reached 641 MiB, above the limit of 512 MiB"
    assert (gate["gates"][0]["observed"], gate["max_observed_host_swap_growth_bytes"]) == (641 * MIB, 0)
    assert (assessment["promotion"]["status"], sim.cli("replay", "latest").code) == ("rejected", 3)

    first, *rest = rows_of(sim.latest / "resource-trace.jsonl")
    (old := sim.folder / "old.jsonl").write_text(
        "".join(f"{json.dumps(row)}\n" for row in [first | {"format_version": 1}, *rest])
    )
    assert sim.cli("replay", old).code == 0


def test_a_stored_trace_of_format_2_replays_to_its_breach(sim):
    """Rows from a real kernel, beside a neighbour that freed swap as fast as the server took it."""
    trace = FIXTURES / "trace-2" / "hidden-swap.jsonl"
    gate = sim.cli("replay", trace, "--max-swap-growth", "192MiB", "--min-free-percent", "off", "--json").json
    assert (gate["stop_reason"], gate["breach"]["observed"]) == ("swap_growth_above_192MiB", 201_875_456)
    assert gate["max_observed_host_swap_growth_bytes"] < 8 * MIB


@pytest.mark.parametrize(("swapped_mib", "status"), [(0, "not_applicable"), (100, "pass")])
def test_a_cgroup_counter_that_moves_shows_that_there_is_swap(sim, swapped_mib, status):
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:HiddenSwap"
    sim.host(swap_used_mib=0, swap_room_mib=0)
    sim.script(2, step("host", grow_swap_mib=swapped_mib))
    assert sim.run().json["resource_gate"]["gates"][0]["status"] == status


def test_a_thrashing_host_is_a_resource_stop_by_default(sim):
    sim.script(2, STALL_FOR_8_S, step("hang"))
    assessment = stopped(sim, sim.run(), "memory_stall_above_2_percent")

    assert (assessment["resource_gate"]["thrashing"]["status"], assessment["promotion"]["status"]) == (
        "fail",
        "rejected",
    )
    assert "max_memory_stall" not in json.loads((sim.latest / "arm.json").read_text())["configuration"]["gates"]
    assert sim.cli("report", "latest", "--output", sim.folder / "report.html").code == 0
    assert "Memory stall" in (sim.folder / "report.html").read_text()
    assert (sim.cli("replay", "latest").code, sim.cli("replay", "latest", "--max-memory-stall", "off").code) == (3, 0)


def test_check_and_doctor_name_the_stall_gate_and_its_default_is_outside_the_hash(sim):
    unset, spelled = (sim.cli("check", sim.arm(gates=gates)).stdout for gates in ({}, {"max_memory_stall": "2%"}))
    assert ("max_memory_stall: 2%" in unset, spelled) == (True, unset)
    assert "max_memory_stall\n  can fire yes" in sim.cli("doctor").stdout


def test_with_the_stall_gate_off_the_verdict_says_so(sim):
    sim.script(2, STALL_FOR_8_S, step("sleep", seconds=2))
    result = sim.run(gates={"max_memory_stall": "off"})
    assert (result.code, "the memory stall gate was off" in result.json["promotion"]["caveats"]) == (0, True)


def test_a_host_that_counts_no_stalls_leaves_thrashing_unjudged(sim):
    sim.host(strain={})
    assessment = sim.run().json
    assert assessment["resource_gate"]["pass"] is True
    assert any(entry.startswith("memory stall: ") for entry in assessment["promotion"]["not_judged"])
    assert any("max_memory_stall cannot fire" in words for words in sim.cli("doctor", "--json").json["missing"])


@pytest.mark.parametrize(
    "shortage",
    [{"free_percentage": 0}, {"strain": {"pressure_some_us": 9_000_000, "pressure_full_us": 0}}],
    ids=["nothing free", "stalls on a busy CPU"],
)
def test_a_supervisor_that_falls_silent_for_lack_of_memory_is_a_resource_stop(sim, shortage):
    run = start_held(sim, gates={"min_free_percent": "off"})
    guard = guard_of(run)
    freeze(run.pid)
    sim.host(**shortage)
    wait_until(lambda: is_gone(guard), "the guard to end")
    run.send_signal(signal.SIGCONT)

    assessment = stopped(sim, sim.finish(run), "starved_of_memory")
    assert (causes(assessment), assessment["promotion"]["status"]) == (["starved", "supervisor_paused"], "rejected")


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_a_guard_that_is_lost_for_lack_of_memory_is_a_resource_stop(sim, number):
    run = start_held(sim, gates={"min_free_percent": "off"})
    sim.host(free_percentage=0)
    trace = sim.latest / "resource-trace.jsonl"
    wait_until(lambda: any(row["free_percentage"] == 0 and "oom_kills" in row for row in rows_of(trace)))
    guard_of(run).send_signal(number)
    assert causes(stopped(sim, sim.finish(run), "starved_of_memory")) == ["starved", "guard_lost"]


def test_campaign_guard_exits_3_when_it_was_starved(sim):
    trace = sim.folder / "trace.jsonl"
    sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
    command = sim.start("guard", "--min-free-percent", "off", "--trace", trace, "--", *sleeper)
    wait_until(lambda: len(rows_of(trace)) > 1)
    guard = guard_of(command)
    freeze(command.pid)
    sim.host(free_percentage=0)
    wait_until(lambda: is_gone(guard), "the guard to end")
    command.send_signal(signal.SIGCONT)

    result = sim.finish(command)
    assert (result.code, "the host ran out of memory" in result.stderr) == (3, True)


def programs_hold(mib, **figures):
    """The strain of a 16 GiB host."""
    return {"pressure_full_us": 0, "pool_bytes": 16 * GIB, "anonymous_bytes": mib * MIB} | figures


def let_a_neighbour_take_8_gib(sim):
    sim.host(strain=programs_hold(1024))
    sim.script(2, step("host", free_percentage=10, strain=programs_hold(9 * 1024)), step("hang"))


def verdict(assessment):
    return assessment["resource_gate"]["breach"]["caused_by"], assessment["promotion"]["status"]


def test_a_breach_that_a_neighbour_caused_is_pending_and_has_no_remedy(sim):
    let_a_neighbour_take_8_gib(sim)
    assessment = stopped(sim, sim.run(**REMEDY), "free_memory_below_15_percent")
    promotion, remedy = assessment["promotion"], assessment["bounded_remedy_observation"]

    assert (assessment["resource_gate"]["breach"]["caused_by"], promotion["status"]) == ("others", "pending")
    assert "other programs took the memory" in promotion["blockers"][0]
    assert (remedy["status"], remedy["possible_lower_explicit_value"]) == ("no_proposal", None)
    refusal = sim.cli("remedy", "latest")
    assert (refusal.code != 0, "other programs took the memory" in refusal.stderr) == (True, True)


def test_fit_lowers_nothing_for_a_neighbours_sake(sim):
    let_a_neighbour_take_8_gib(sim)
    result = sim.cli("fit", sim.arm(**REMEDY), "--settle", "0")
    assert (result.code, {request["body"]["max_tokens"] for request in sim.requests}) == (3, {1024})
    assert "other programs took the memory" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param({}, {}, ("server", "rejected"), id="a host with no other programs"),
        pytest.param(programs_hold(1024), programs_hold(1024), ("server", "rejected"), id="a driver's memory"),
        pytest.param(programs_hold(1024), programs_hold(4096), (None, "pending"), id="others had a part"),
        pytest.param(programs_hold(1024), {}, (None, "pending"), id="no reading of others at the stop"),
    ],
)
def test_a_breach_rejects_only_if_other_programs_are_cleared_and_keeps_its_remedy(sim, before, after, expected):
    sim.host(strain=before)
    sim.script(2, step("host", free_percentage=10, strain=after), step("hang"))
    assessment = stopped(sim, sim.run(**REMEDY), "free_memory_below_15_percent")
    assert verdict(assessment) == expected
    assert ("nothing shows whether" in assessment["promotion"]["blockers"][0]) == (expected[0] is None)
    assert assessment["bounded_remedy_observation"]["possible_lower_explicit_value"] == 512


@pytest.mark.parametrize(("server_mib", "expected"), [(256, ("server", "rejected")), (0, ("others", "pending"))])
@pytest.mark.parametrize("kind", ["url", "stop_command"])
def test_a_local_server_outside_our_tree_is_told_from_its_neighbours(sim, kind, server_mib, expected):
    sim.host(strain=programs_hold(1024))
    taken = step("host", grow_swap_mib=256, strain=programs_hold(1024 + 256))
    sim.script(2, step("allocate", mib=server_mib), taken, step("hang"))
    if kind == "url":
        server, port = sim.start_outside_server()
        table = {"command": None, "url": f"http://127.0.0.1:{port}"}
    else:
        sim.script("startup", step("wait_for", name="started"))
        server = sim.spawn(sim.server_command(port := free_port()))
        table = {"command": ["touch", f"{sim.stage}/started"], "port": port}
    table["stop_command"] = ["kill", "-9", str(server.pid)]
    result = sim.cli("run", sim.arm(server=table, gates={"max_swap_growth": "128MiB"}))
    assert verdict(stopped(sim, result, "swap_growth_above_128MiB")) == expected


@pytest.mark.parametrize(("others_mib", "expected"), [(9000, ("others", "pending")), (0, ("server", "rejected"))])
def test_the_supervisor_takes_the_reading_that_a_starved_guard_could_not(sim, others_mib, expected):
    sim.host(strain=programs_hold(0))
    run = start_held(sim, gates={"min_free_percent": "off"})
    sim.host(free_percentage=0)
    trace = sim.latest / "resource-trace.jsonl"
    wait_until(lambda: any(row["free_percentage"] == 0 and "oom_kills" in row for row in rows_of(trace)))
    guard = guard_of(run)
    sim.host(strain={})
    wait_until(lambda: "anonymous_bytes" not in rows_of(trace)[-1])
    freeze(guard.pid)
    sim.host(strain=programs_hold(others_mib))
    assert verdict(stopped(sim, sim.finish(run), "starved_of_memory")) == expected


@pytest.mark.parametrize(
    ("others_mib", "oom_kills", "ending", "status"),
    [
        pytest.param(9000, 1, step("exit", code=137), "pending", id="the kernel kills it for a neighbour"),
        pytest.param(9000, 0, step("exit", code=143), "pending", id="so does earlyoom"),
        pytest.param(9000, 1, step("answer", status=500), "pending", id="the kernel kills its worker"),
        pytest.param(0, 2, step("exit", code=137), "pending", id="a neighbour may have been killed too"),
        pytest.param(0, 1, step("exit", code=137), "rejected", id="it took the memory itself"),
        pytest.param(9000, 0, step("exit", code=1), "rejected", id="it crashes beside a neighbour"),
    ],
)
def test_a_kill_that_no_gate_saw_coming(sim, others_mib, oom_kills, ending, status):
    sim.host(strain=programs_hold(0))
    sim.script(2, step("host", oom_kills=oom_kills, strain=programs_hold(others_mib)), ending)
    assessment = sim.run().json
    promotion = assessment["promotion"]
    assert (assessment["resource_gate"]["breach"], promotion["status"]) == (None, status)
    assert ("free the memory" in promotion["blockers"][0]) == (status == "pending")


def test_a_case_that_failed_before_a_neighbours_kill_still_rejects(sim):
    sim.host(strain=programs_hold(0))
    sim.script(1, step("answer", status=500))
    sim.script(
        2, step("sleep", seconds=2.5), step("host", oom_kills=1, strain=programs_hold(9000)), step("exit", code=137)
    )
    assert sim.run().json["promotion"]["blockers"] == ["1 of 3 cases failed"]


CALM = {"free_percentage": 60, "pool_bytes": 16 * GIB, "anonymous_bytes": 0, "reread_bytes": 0}
BASELINE = TraceRow(**CALM, cgroup_anonymous_bytes=0, phase="baseline")
FULL = {"free_percentage": 10}  # 8 GiB went
SWAPPED_OUT = {"swap_growth_bytes": GIB, "server_swap_bytes": 600 * MIB}
CONFINED = {"smallest_pool_bytes": 16 * GIB, "anonymous_bytes": 30 * GIB}  # on a larger host, with other tenants
SQUEEZED = {"free_percentage": 16}
THRASHING = {
    "memory_stall_percent": 30,
    "reread_bytes": 17 * GIB,
    "smallest_pool_bytes": 16 * GIB,
    "anonymous_bytes": 0,
}


@pytest.mark.parametrize(
    ("server_mib", "figures", "caused_by"),
    [
        pytest.param(4000, FULL | {"anonymous_bytes": 8 * GIB}, "others", id="others took more than half"),
        pytest.param(4200, FULL | {"anonymous_bytes": 8 * GIB}, None, id="each took about half"),
        pytest.param(7000, FULL | {"anonymous_bytes": 8 * GIB}, "server", id="the server took most"),
        pytest.param(2000, FULL | {"anonymous_bytes": 5 * GIB}, None, id="with unseen memory it may have"),
        pytest.param(2000, FULL | SWAPPED_OUT | {"anonymous_bytes": 9 * GIB}, "others", id="an idle server is swapped"),
        pytest.param(14, FULL | CONFINED | {"cgroup_anonymous_bytes": 0}, "server", id="growth outside a full cgroup"),
        pytest.param(14, FULL | CONFINED | {"cgroup_anonymous_bytes": 8 * GIB}, "others", id="growth inside it"),
        pytest.param(14, FULL | {"anonymous_bytes": GIB}, "server", id="memory that no process shows"),
        pytest.param(None, FULL | {"anonymous_bytes": 8 * GIB}, None, id="a server that was not measured"),
        pytest.param(14, {"swap_growth_bytes": GIB, "anonymous_bytes": GIB}, "others", id="a neighbour's swap"),
        pytest.param(14, {"server_swap_bytes": GIB, "anonymous_bytes": GIB}, "server", id="the server's swap"),
        pytest.param(14, THRASHING | {"server_read_bytes": 20 * MIB}, "others", id="a neighbour rereads"),
        pytest.param(14, THRASHING | {"server_read_bytes": 17 * GIB}, "server", id="the server rereads"),
        pytest.param(3000, THRASHING | {"server_read_bytes": 3 * GIB}, "others", id="a model was loaded once"),
        pytest.param(14, THRASHING | SQUEEZED | {"server_read_bytes": MIB}, "server", id="unseen memory left no cache"),
        pytest.param(14, THRASHING, None, id="nothing shows who rereads"),
        pytest.param(9000, THRASHING | {"server_read_bytes": 20 * MIB}, "server", id="the server maps"),
    ],
)
def test_who_took_the_memory(server_mib, figures, caused_by):
    row = TraceRow(**CALM | figures, server_memory_bytes=server_mib and server_mib * MIB)
    summary = TraceSummary([BASELINE, row], DEFAULT_LIMITS)
    assert MemoryAccount(summary).blame_for_stop(summary.first_breach[0].gate, row).caused_by == caused_by


@pytest.mark.parametrize(("read_bytes", "caused_by"), [(20 * MIB, "others"), (4 * GIB, None)])
def test_who_starved_a_watcher_with_memory_to_spare(read_bytes, caused_by):
    row = TraceRow(**CALM | {"reread_bytes": 4 * GIB}, server_memory_bytes=14 * MIB, server_read_bytes=read_bytes)
    assert MemoryAccount(TraceSummary([BASELINE, row], DEFAULT_LIMITS)).blame_for_stop(None, row).caused_by == caused_by


@pytest.mark.parametrize(
    ("server_mib", "final", "caused_by"),
    [
        pytest.param(
            14, {"shared_bytes": 8 * GIB, "server_filled_bytes": 8 * GIB}, "server", id="its files in /dev/shm"
        ),
        pytest.param(14, {"shared_bytes": 8 * GIB, "server_filled_bytes": 20 * MIB}, None, id="a neighbour's"),
        pytest.param(4000, {"anonymous_bytes": 8 * GIB}, "others", id="a mapped model hides no neighbour"),
    ],
)
def test_what_is_left_once_the_server_is_gone(server_mib, final, caused_by):
    final = TraceRow(**CALM | final)
    row = TraceRow(**CALM | FULL | {"anonymous_bytes": final.anonymous_bytes}, server_memory_bytes=server_mib * MIB)
    summary = TraceSummary([BASELINE.model_copy(update={"shared_bytes": 0}), row], DEFAULT_LIMITS)
    assert MemoryAccount(summary, final).blame_for_stop(FREE, row).caused_by == caused_by


@pytest.mark.parametrize(("server_gib", "others_gib", "caused_by"), [(14, 1, "server"), (4, 12, "others")])
def test_a_swap_stop_on_a_mac(server_gib, others_gib, caused_by):
    """The reference run's figures. Memory in active use counts as free there, so little seems to have gone."""
    baseline = TraceRow(phase="baseline", free_percentage=49, pool_bytes=32 * GIB, anonymous_bytes=9 * GIB)
    row = TraceRow(free_percentage=43, swap_growth_bytes=728_099_718, server_memory_bytes=server_gib * GIB)
    account = MemoryAccount(
        TraceSummary([baseline, row], DEFAULT_LIMITS), TraceRow(anonymous_bytes=(9 + others_gib) * GIB)
    )
    assert account.blame_for_stop(SWAP, row).caused_by == caused_by


@pytest.mark.parametrize(("listener", "caused_by"), [("remote", "others"), ("outside", None)])
def test_a_server_on_another_host_is_not_blamed_for_this_ones_memory(listener, caused_by):
    with open_bundle(FIXTURES / "format-1" / "complete") as bundle:
        evidence = read_evidence(bundle, {})
    readiness = evidence.ending.readiness.model_copy(update={"listener": listener})
    ending = evidence.ending.model_copy(update={"readiness": readiness})
    runtime = evidence.runtime.model_copy(update={"stand_in_probe": False})
    evidence = dataclasses.replace(evidence, ending=ending, runtime=runtime, trace=[TraceRow(**FULL)])
    judged = judge_resources(evidence, {"breach"}, rules=3)
    assert judged.gate.breach.caused_by == caused_by
    assert judged.breach_rejects == (caused_by is None)  # as it did in the release that wrote this trace
