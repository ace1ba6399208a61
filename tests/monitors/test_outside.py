"""Measuring a server that was there before the guard."""

import subprocess
from types import SimpleNamespace

from simulator.host import MIB

from monitors.gates import DEFAULT_LIMITS, find_breach
from monitors.link import OutsideProcesses
from monitors.probes import process_table
from monitors.probes.base import ServerReading
from monitors.sampler import Sampler
from monitors.tree import OutsideServer


def test_a_worker_that_is_nobodys_child_is_found_in_the_cgroup(sim):
    main, worker = (sim.spawn(["sleep", "100"]) for _ in range(2))
    server = OutsideServer(process_table(), OutsideProcesses("a unit", [main.pid], str(sim.stage)))
    (sim.stage / "below").mkdir()
    (sim.stage / "below" / "cgroup.procs").write_text(f"0\n{worker.pid}\n")
    server.scan()
    assert set(server.pids) == {main.pid, worker.pid}


def test_what_the_same_script_started_is_no_part_of_it(sim):
    script = sim.spawn(["sh", "-c", "sleep 100 & echo $!; sleep 100 & echo $!; wait"], stdout=subprocess.PIPE)
    server, _ = (int(script.stdout.readline()) for _ in range(2))
    table = process_table()
    table._lists_children = False  # on Linux too, it then goes by sessions where it may
    assert set(OutsideServer(table, OutsideProcesses("a listener", [server])).pids) == {server}


def test_what_it_had_in_swap_at_the_baseline_is_no_growth():
    swapped = iter([600 * MIB, 700 * MIB, 1200 * MIB])
    host = SimpleNamespace(read=lambda: (60, 0, 16_384 * MIB), swap_room_bytes=lambda: None)
    table = SimpleNamespace(measure=lambda *_: ServerReading(*[next(swapped)] * 5))
    sampler = Sampler(host, table, DEFAULT_LIMITS)
    breaches = [find_breach(sampler.take([1]), DEFAULT_LIMITS) for _ in range(3)]
    assert [breach and breach.observed for breach in breaches] == [None, None, 600 * MIB]
