"""The self-test passes a sound guard, each of its checks can fail, and a first run obeys it."""

import getpass
import itertools
import json
import os
import socket
import sys
from types import SimpleNamespace

import psutil
import pytest
from simulator.driver import wait_until

from campaign.supervisor.self_test import system_tools
from campaign.supervisor.self_test.system_tools import Pair, compare, linux_host_pairs, mac_host_pairs, process_pairs
from monitors.probes import host_probe, process_table
from monitors.probes.base import ServerReading
from monitors.sizes import GIB, MIB

IMPATIENT = """
import sys
if "--self-test" in sys.orig_argv + sys.argv:
    from campaign.supervisor.self_test import exercise
    exercise.PATIENCE_S = 3
"""
SLOW_TO_START = """
import time
if "monitors.guard" in sys.orig_argv:
    time.sleep(4)
"""
MAC_TOOLS = {
    "sysctl": """case $2 in
hw.memsize) echo 17179869184;;
vm.swapusage) echo 'total = 3072.00M  used = 1024.25M  free = 2047.75M  (encrypted)';;
kern.memorystatus_vm_pressure_level) echo 1;;
esac""",
    "memory_pressure": """echo 'The system has 17179869184 (1048576 pages with a page size of 16384).
System-wide memory free percentage: 54%'""",
    "vm_stat": """echo 'Mach Virtual Memory Statistics: (page size of 16384 bytes)
Pages free:          4000.
Pages active:      270000.
Pages inactive:    268000.
Pages speculative:   1000.
Pages wired down:  130000.'""",
    "footprint": "echo '    phys_footprint_peak: 99000000 B\n    phys_footprint: 41943040 B'",
    "ps": "echo ' 51200'",
}


def with_fault(sim, fault):
    sim.host(self_test=True, fault=fault)
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:with_a_broken_guard"


def allocators(sim):
    def is_ours(process):
        try:
            return "allocator.py" in " ".join(process.cmdline()) and process.environ()["CAMPAIGN_HOME"] == str(sim.home)
        except (psutil.Error, KeyError):
            return False

    return list(filter(is_ours, psutil.process_iter()))


@pytest.fixture(autouse=True)
def no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(system_tools, "_BETWEEN_TRIES_S", 0)


def test_this_hosts_guard_passes_and_the_result_names_nobody(sim):
    del sim.env["CAMPAIGN_HOST_PROBE"]
    result = sim.cli("doctor", "--self-test", "--json")
    passed = {check["name"] for check in result.json["checks"] if check["status"] == "pass"}

    assert (result.code, allocators(sim)) == (0, []), result
    assert passed >= {"escaped child", "mapped file", "teardown", "limit", "kill", "free memory", "server memory"}
    assert [name for name in (getpass.getuser(), socket.gethostname(), str(sim.folder)) if name in result.stdout] == []
    assert list((sim.home / "active").iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("halves", {"escaped child", "mapped file"}),
        ("doubles", {"escaped child", "mapped file"}),
        ("never_fires", {"limit"}),
        ("loses_orphans", {"teardown", "kill"}),
        ("cannot_kill", {"teardown", "kill"}),
        ("crashes", {"escaped child"}),
    ],
)
def test_each_fault_of_a_guard_fails_its_check_and_leaves_nothing(sim, fault, failing):
    with_fault(sim, fault)
    sim.hook(IMPATIENT)
    result = sim.cli("doctor", "--self-test", "--json", may_fork=False)
    failed = {check["name"] for check in result.json["checks"] if check["status"] == "fail"}

    scripted = {"total memory", "free memory", "free pages", "swap", "pressure"}  # the simulated host is not this one
    assert (result.code, failed - scripted) == (1, failing), result
    wait_until(lambda: not allocators(sim), "the allocator to end by itself")


@pytest.mark.long
def test_a_slow_start_is_not_held_to_the_patience_for_a_stop(sim):
    sim.host(self_test=True)
    sim.hook(IMPATIENT + SLOW_TO_START)
    result = sim.cli("doctor", "--self-test", "--json", may_fork=False)
    passed = {check["name"] for check in result.json["checks"] if check["status"] == "pass"}
    assert passed >= {"escaped child", "teardown", "limit", "kill"}, result


def test_a_first_run_proves_the_guard_once_also_with_a_macs_way_of_finding_orphans(sim):
    sim.host(self_test=True)
    sim.env["CAMPAIGN_HOST_PROBE"] = "simulator.odd_hosts:without_subreaper"
    first, second = sim.run(cases=1), sim.run(cases=1)

    assert [(each.code, "passed its self-test" in each.stderr) for each in (first, second)] == [(0, True), (0, False)]
    assert json.loads((sim.latest / "runtime.json").read_text())["self_test_failures"] == []


@pytest.mark.long
def test_a_failed_guard_runs_only_on_the_record_and_its_breach_rejects_nothing(sim):
    with_fault(sim, "doubles")
    refused = sim.run()
    assert (refused.code, "allow_failed_self_test" in refused.stderr, sim.requests) == (2, True, [])
    (sim.folder / "s.toml").write_text('base = "arm.toml"')  # in a child process, as from the daemon or the API
    assert "did not pass its self-test" in sim.cli("sweep", "s.toml", "--settle", "0").stdout

    assessment = sim.run("--set", "allow_failed_self_test=true", gates={"max_server_memory": "1MiB"}).json
    promotion = assessment["promotion"]
    assert (assessment["outcome"], promotion["status"]) == ("incomplete-resource", "pending")
    assert any("failed its self-test (escaped child" in words for words in promotion["blockers"])
    assert any("failed its self-test" in words for words in assessment["limitations"])
    assert sim.cli("verify", "latest").code == 0


@pytest.mark.long
def test_a_wrong_reading_overturns_a_quick_pass(sim):
    sim.host(self_test=True, swap_used_mib=2**25)
    assert [sim.run().code, sim.cli("doctor", "--self-test").code] == [0, 1]
    assert "swap: the guard reads" in sim.run().stderr


@pytest.mark.long
def test_a_disturbed_test_is_neither_a_failure_nor_a_pass(sim):
    with_fault(sim, "dozes")
    result = sim.run()
    assert (result.code, "could not be finished: the host slept" in result.stderr) == (2, True)
    assert not (sim.home / "self-tests").exists()


def statuses(pairs):
    return {check.name: check.status for check in map(compare, pairs)}


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail"), (0.5, "fail")])
def test_a_macs_tools_are_read(tmp_path, monkeypatch, factor, status):
    for name, script in MAC_TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(system_tools, "_TRIES", 1)
    mac = SimpleNamespace(
        read=lambda: (54 * factor, GIB * factor, 16 * GIB * factor),
        strain=lambda: {"pressure_level": factor},
        measure=lambda *_: ServerReading(50 * MIB * factor),
        private_bytes=lambda _: 40 * MIB * factor,
    )
    assert list(statuses([*mac_host_pairs(mac), *process_pairs(mac, 1, "darwin")]).values()) == [status] * 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_wrong_reading_of_linux_fails():
    host, table = host_probe(), process_table()
    host.read = lambda: (-50, -GIB, -GIB)
    host.strain, host.facts = lambda: {"pressure_full_us": -1}, dict
    table.measure = lambda *_: ServerReading(MIB, MIB)
    found = statuses([*linux_host_pairs(host), *process_pairs(table, os.getpid())])
    assert ("pass" in found.values(), found["free memory"], found["server memory"]) == (False, "fail", "fail")


def test_a_moving_figure_agrees_a_blind_probe_fails_and_a_silent_tool_proves_nothing():
    rising = itertools.count(0, GIB).__next__
    pairs = [
        Pair("moving", rising, "tool", rising, 0),
        Pair("one spike", lambda: 0, "tool", iter([GIB, 0]).__next__, 0),
        Pair("blind", lambda: None, "tool", lambda: 0, GIB),
        Pair("silent", lambda: 0, "tool", lambda: float(""), 0),
        Pair("in a cgroup", lambda: 20, "tool", lambda: 90, 2, may_be_lower=True),
        Pair("above its host", lambda: 90, "tool", lambda: 20, 2, may_be_lower=True),
    ]
    assert list(statuses(pairs).values()) == ["pass", "pass", "fail", "not_run", "pass", "fail"]
