"""A tree's memory: the pure bounds, then real processes."""

import os
import resource
import sys
import threading

import pytest
from simulator.driver import rows_of, step, wait_until

from monitors.probes import process_table
from monitors.probes.pss import PAGE_BYTES, Counters, Exact, PssMeter, bound
from monitors.sizes import MIB

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="proportional set size is Linux's figure")


def counters(anonymous, *, mapped=0, swapped=0, faulted=0, shared=0):
    return Counters(anonymous * MIB, mapped * MIB, swapped * MIB, faulted * MIB // PAGE_BYTES, shared * MIB)


def exact(pss, before, after=None, *, swap_pss=0, shared_swap=0):
    return Exact(pss * MIB, swap_pss * MIB, before, after or before, shared_swap=shared_swap * MIB)


def bounds_mib(now, known):
    reading = bound(dict(enumerate(now)), dict(enumerate(known)))
    return (reading.memory_bytes or 0) / MIB, reading.ceiling_bytes / MIB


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
        pytest.param([counters(100)], (100, 100), id="the survivor inherits the other share"),
        pytest.param([counters(100), counters(0)], (100, 100), id="freed pages may live on"),
    ],
)
def test_the_bounds_between_exact_readings(now, expected):
    assert bounds_mib(now, SHARING) == expected


def test_pages_taken_during_an_exact_reading_are_not_counted_twice():
    assert bounds_mib([counters(120)], [exact(110, counters(100), counters(120))]) == (120, 120)


def test_an_unmapped_file_leaves_the_floor_at_once():
    assert bounds_mib([counters(10)], [exact(510, counters(10, mapped=500))]) == (10, 10)


def test_shared_pages_that_return_from_swap_are_not_counted_for_each_worker():
    floor, ceiling = bounds_mib([counters(100, faulted=100)] * 4, [exact(0, counters(0, swapped=100), swap_pss=25)] * 4)
    assert floor <= 100 <= ceiling


@pytest.mark.parametrize(
    ("now", "known", "size", "swap"),
    [
        pytest.param([counters(40, swapped=60)], [exact(100, counters(100))], 100, 60, id="a move to swap"),
        pytest.param([counters(40, swapped=90)], [exact(100, counters(100))], 130, 90, id="growth meanwhile"),
        pytest.param([counters(40, swapped=60)] * 2, SHARING, 100, 60, id="shared pages move once"),
        pytest.param([counters(10)], [exact(10, counters(10), shared_swap=70)], 80, 70, id="shared memory"),
        pytest.param([counters(80)], [exact(10, counters(10), shared_swap=70)], 80, 0, id="which may since have gone"),
    ],
)
def test_swapped_pages_count_in_the_size_and_never_twice(now, known, size, swap):
    reading = bound(dict(enumerate(now)), dict(enumerate(known)))
    assert (reading.memory_bytes, reading.swap_bytes) == (size * MIB, swap * MIB)


def test_shared_memory_that_leaves_ram_may_be_in_swap():
    reading = bound({1: counters(10)}, {1: exact(110, counters(10, mapped=100, shared=100))})
    assert (reading.swap_bytes, reading.swap_ceiling_bytes, reading.ceiling_bytes) == (0, 100 * MIB, 110 * MIB)


def test_the_swap_of_separate_workers_is_settled_by_an_exact_reading():
    truth = {"now": exact(100, counters(100))}
    meter = PssMeter(lambda _: truth["now"])

    def measure():
        return meter.measure(dict.fromkeys((1, 2), truth["now"].after), None, 100 * MIB)

    wait_until(lambda: measure().memory_bytes == 200 * MIB)
    truth["now"] = exact(40, counters(40, swapped=60), swap_pss=60)
    wait_until(lambda: measure().swap_bytes == 120 * MIB)


def test_a_ceiling_past_the_limit_is_settled_by_an_exact_reading():
    truth = {"now": exact(50, counters(100))}
    meter = PssMeter(lambda _: truth["now"])

    def memory_mib():
        return (meter.measure(dict.fromkeys((1, 2), truth["now"].after), 101 * MIB).memory_bytes or 0) / MIB

    wait_until(lambda: memory_mib() == 100)
    truth["now"] = exact(51, counters(100, faulted=1))  # too little doubt for a routine reading
    wait_until(lambda: memory_mib() == 102)


def test_a_process_that_has_not_been_measured_is_unknown():
    assert PssMeter(lambda _: None).measure({1: counters(0, mapped=8)}, None).memory_bytes is None


def test_a_file_that_a_second_worker_maps_during_the_reading_counts_once():
    has_it, lacks_it = counters(0, mapped=100), counters(0)
    meter = PssMeter({1: exact(100, has_it), 2: exact(50, has_it)}.get)  # read alone, then read as one of two
    meter.measure({1: has_it, 2: lacks_it}, None)
    assert wait_until(lambda: meter.measure({1: has_it, 2: has_it}, None).memory_bytes) == 100 * MIB


def test_a_reading_taken_as_a_worker_exits_does_not_close_the_doubt(monkeypatch):
    monkeypatch.setattr("monitors.probes.pss._EXIT_S", 1000)
    sharer = counters(0, mapped=100)
    meter = PssMeter({1: exact(50, sharer)}.get)
    meter.measure({1: sharer, 2: sharer}, None)
    wait_until(lambda: meter.measure({1: sharer}, None).memory_bytes)
    assert meter.measure({1: sharer}, None).ceiling_bytes == 100 * MIB


def test_a_vfork_child_is_not_read_but_a_forked_one_is_at_once(monkeypatch):
    monkeypatch.setattr("monitors.probes.pss._NEWBORN_S", 1000)
    parent, forked = counters(100, mapped=20), counters(110, mapped=2)
    meter = PssMeter({1: exact(120, parent), 2: exact(120, parent), 3: exact(90, forked)}.get)
    wait_until(lambda: meter.measure({1: parent}, MIB).memory_bytes == 120 * MIB)
    figures = (meter.measure({1: parent, 2: parent, 3: forked}, 121 * MIB).memory_bytes for _ in iter(int, 1))
    assert wait_until(lambda: next(figures) - 120 * MIB) == 90 * MIB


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
        return (readings[-1].memory_bytes or 0) >= SHARED_MIB * MIB

    wait_until(has_settled)
    assert len(pids) == 4
    assert max(reading.memory_bytes or 0 for reading in readings) < 2 * SHARED_MIB * MIB


@linux_only
def test_copy_on_write_is_caught_though_no_process_grows(sim):
    share_pages(sim, step("wait_for", name="copy"), step("overwrite"))
    sim.script(2, step("mark", name="copy"), step("hang"))
    result = sim.run(gates={"max_server_memory": f"{2 * SHARED_MIB}MiB"})
    gate = result.json["resource_gate"]

    assert (result.code, gate["stop_reason"], gate["breach"]["case_id"]) == (3, "server_memory_above_192MiB", "case-2")


@linux_only
def test_memory_after_a_case_is_right_when_workers_have_just_gone(sim):
    share_pages(sim, step("wait_for", name="leave"), step("exit"))
    sim.script(1, step("sleep", seconds=1))
    sim.script(2, step("mark", name="leave"), step("sleep", seconds=0.2))
    after = sim.run().json["performance"]["server_memory_after_case"]
    assert all(case["server_memory_bytes"] > 0.85 * SHARED_MIB * MIB for case in after), after


@linux_only
def test_a_process_whose_main_thread_has_exited_is_still_measured(sim):
    program = """if True:
        import ctypes, os, threading, time
        def grow():
            while open(f"/proc/{os.getpid()}/stat").read().split()[2] != "Z":
                time.sleep(0.01)
            held = b"x" * 2**28
            time.sleep(60)
        threading.Thread(target=grow).start()
        ctypes.CDLL(None).pthread_exit(None)
    """
    assert sim.cli("guard", "--max-server-memory", "100MiB", "--", sys.executable, "-c", program).code == 3


@linux_only
def test_a_real_guard_locks_itself_in_memory(sim):
    status = sim.cli("guard", "--", "sh", "-c", "cat /proc/$PPID/status").stdout
    allowed = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    assert int(status.partition("VmLck:")[2].split()[0]) > 0 or allowed == 0


@linux_only
def test_the_last_row_has_the_most_memory_that_the_server_can_have_filled(sim):
    trace = sim.folder / "trace.jsonl"
    sim.cli("guard", "--trace", trace, "--", "sh", "-c", "dd if=/dev/zero of=/dev/null bs=1M count=300; true")
    assert 300 * MIB <= rows_of(trace)[-1]["server_filled_bytes"] < 350 * MIB


@linux_only
def test_following_processes_holds_few_descriptors_and_none_once_they_exit(sim, monkeypatch):
    monkeypatch.setattr("monitors.probes.procfs._MOST_KEPT_OPEN", 2)
    table, sleepers = process_table(), [sim.spawn(["sleep", "200"]) for _ in range(5)]
    pids, earlier_threads = [sleeper.pid for sleeper in sleepers], set(threading.enumerate())

    def held():
        for thread in set(threading.enumerate()) - earlier_threads:
            thread.join()  # the one that takes an exact reading opens each process's `stat` for a moment
        links = (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))
        return sum(link in {f"/proc/{pid}/stat" for pid in pids} for link in links)

    assert table.measure(pids, None).rss_bytes > 0
    assert held() == 2
    for sleeper in sleepers:
        sleeper.kill()
        sleeper.wait()
    assert (table.measure(pids, None).rss_bytes, held()) == (None, 0)
