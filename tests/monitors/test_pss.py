"""A tree's memory: the pure bounds, then real processes."""

import os
import sys

import pytest
from simulator.driver import step, wait_until

from monitors.probes import process_table
from monitors.probes.pss import PAGE_BYTES, Counters, Exact, PssMeter, bound
from monitors.sizes import MIB

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="proportional set size is Linux's figure")


def counters(anonymous, *, mapped=0, swapped=0, faulted=0):
    return Counters(anonymous * MIB, mapped * MIB, swapped * MIB, faulted * MIB // PAGE_BYTES)


def exact(pss, before, after=None):
    return Exact(pss * MIB, 0, before, after or before)


def bounds_mib(now, known):
    reading = bound(dict(enumerate(now)), dict(enumerate(known)))
    return reading.memory_bytes / MIB, reading.ceiling_bytes / MIB


SHARING = [exact(50, counters(100))] * 2  # two processes, with the same 100 MiB


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        pytest.param([counters(100), counters(100)], (100, 100), id="shared pages count once"),
        pytest.param([counters(100), counters(130, faulted=30)], (130, 130), id="new pages count in full"),
        pytest.param([counters(100), counters(130, faulted=1)], (130, 130), id="huge pages need few faults"),
        pytest.param([counters(100), counters(100, faulted=60)], (100, 160), id="a fault may be a copy"),
        pytest.param([counters(100), counters(100, faulted=900)], (100, 200), id="never above RSS"),
        pytest.param([counters(100), counters(100, mapped=40)], (100, 140), id="a mapped file may be shared"),
        pytest.param([counters(100)], (50, 100), id="the survivor inherits the other share"),
        pytest.param([counters(100), counters(0)], (50, 100), id="freed pages may live on"),
    ],
)
def test_the_bounds_between_exact_readings(now, expected):
    assert bounds_mib(now, SHARING) == expected


def test_pages_taken_during_an_exact_reading_are_not_counted_twice():
    assert bounds_mib([counters(120)], [exact(110, counters(100), counters(120))]) == (110, 120)


def test_an_unmapped_file_leaves_the_floor_at_once():
    assert bounds_mib([counters(10)], [exact(510, counters(10, mapped=500))]) == (10, 10)


def test_shared_pages_that_return_from_swap_are_not_counted_for_each_worker():
    floor, ceiling = bounds_mib([counters(100, faulted=100)] * 4, [exact(0, counters(0, swapped=100))] * 4)
    assert floor <= 100 <= ceiling


def test_a_ceiling_past_the_limit_is_settled_by_an_exact_reading():
    truth = {"now": exact(50, counters(100))}
    meter = PssMeter(lambda _: truth["now"])

    def memory_mib():
        return meter.measure(dict.fromkeys((1, 2), truth["now"].after), 101 * MIB).memory_bytes / MIB

    wait_until(lambda: memory_mib() == 100)
    truth["now"] = exact(51, counters(100, faulted=1))  # too little doubt for a routine reading
    wait_until(lambda: memory_mib() == 102)


SHARED_MIB = 96


def share_pages(sim, *then):
    workers = [step("worker", steps=[step("mark", name=f"worker-{number}"), *then]) for number in range(3)]
    ready = [step("wait_for", name=f"worker-{number}") for number in range(3)]
    sim.script("startup", step("allocate", mib=SHARED_MIB), *workers, *ready)


@linux_only
def test_pages_that_forked_workers_share_count_once(sim):
    share_pages(sim)
    sim.start_outside_server()
    table, pids = process_table(), [process.pid for process in sim.survivors()]
    readings = []

    def has_settled():
        readings.append(table.measure(pids, 2 * SHARED_MIB * MIB))
        return readings[-1].memory_bytes >= SHARED_MIB * MIB

    wait_until(has_settled)
    assert len(pids) == 4
    assert max(reading.memory_bytes for reading in readings) < 2 * SHARED_MIB * MIB


@linux_only
def test_copy_on_write_is_caught_though_no_process_grows(sim):
    share_pages(sim, step("wait_for", name="copy"), step("overwrite"))
    sim.script(2, step("mark", name="copy"), step("hang"))
    result = sim.run(gates={"max_server_memory": f"{2 * SHARED_MIB}MiB"})
    gate = result.json["resource_gate"]

    assert (result.code, gate["stop_reason"], gate["breach"]["case_id"]) == (3, "server_memory_above_192MiB", "case-2")


@linux_only
def test_following_processes_holds_few_descriptors_and_none_once_they_exit(sim, monkeypatch):
    monkeypatch.setattr("monitors.probes.procfs._MOST_KEPT_OPEN", 2)
    table, sleepers = process_table(), [sim.spawn(["sleep", "200"]) for _ in range(5)]
    pids = [sleeper.pid for sleeper in sleepers]

    def held():
        links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
        return sum(link in {f"/proc/{pid}/stat" for pid in pids} for link in links)

    assert table.measure(pids, None).rss_bytes > 0
    assert held() == 2
    for sleeper in sleepers:
        sleeper.kill()
        sleeper.wait()
    assert (table.measure(pids, None).rss_bytes, held()) == (None, 0)
