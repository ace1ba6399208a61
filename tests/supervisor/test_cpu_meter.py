"""The CPU counters, and how two readings of them are divided among the server, ourselves and other programs."""

import asyncio
import ctypes
import errno
import os
import struct
import sys

import pytest

from campaign.assessment.contention import was_busy, was_in_doubt
from campaign.supervisor import cpu_meter
from campaign.supervisor.cpu_meter import CpuMeter, CpuReading, use_between
from monitors.probes.cpu import CoreTime, LinuxCounters, MacCounters, ProcessTime, Quota, ThreadTime

WALL_S = 10


def lap(used, *, server_s, own_s=0, pinned_to=None, waited_s=0, stolen_s=0, quota=None, total_s=WALL_S, **ours):
    """Ten seconds, in which each core was `used` for so many. `quota` is its cores, and the seconds used of it."""
    allowed = frozenset(pinned_to or range(len(used)))
    idle_wrapper = ThreadTime(1, 0, frozenset(range(len(used))))
    before = CpuReading(
        at_s=0,
        cores={core: CoreTime(0, 0, 0) for core in range(len(used))},
        own_s=0,
        server_s=None if server_s is None else 100,
        threads={1: idle_wrapper},
        quota=quota and Quota(quota[0], 0, "cpu.stat"),
    )
    after = CpuReading(
        at_s=WALL_S,
        cores={core: CoreTime(used_s, stolen_s, total_s) for core, used_s in enumerate(used)},
        own_s=own_s,
        server_s=None if server_s is None else 100 + server_s,
        threads={1: idle_wrapper, 2: ThreadTime(server_s or 0, waited_s, allowed)},
        quota=quota and Quota(*quota, "cpu.stat"),
        **ours,
    )
    return use_between(before, after)


HOSTS = {
    "a server that fills every core": (False, lap([10, 10], server_s=19.7, waited_s=30)),
    "our own client takes a core": (False, lap([10, 10], server_s=10.5, own_s=9.3, waited_s=9)),
    "hogs on both cores": (True, lap([10, 10], server_s=3, waited_s=17)),
    "a light neighbour of a server that wants every core": (True, lap([10, 10], server_s=17.5, waited_s=2.5)),
    "hogs beside a server that waits for its GPU": (True, lap([10, 10], server_s=0.1)),
    "one other core of 16": (False, lap([10] * 5 + [0] * 11, server_s=40, waited_s=0.1)),
    "one other core of 64, with the server on the rest": (False, lap([10] * 64, server_s=630, waited_s=10)),
    "three other cores of 64, beside a server on 48": (False, lap([10] * 51 + [0] * 13, server_s=480, waited_s=1)),
    "a desktop's one core of 16, beside a server on 12": (False, lap([10] * 13 + [0] * 3, server_s=120, waited_s=1)),
    "two other cores of 16, beside workers that come and go": (True, lap([9.5] * 16, server_s=132)),
    "half of 64 cores": (False, lap([10] * 36 + [0] * 28, server_s=40)),
    "all of 64 cores": (True, lap([10] * 64, server_s=20, waited_s=20)),
    "hogs on cores that the server may not use": (False, lap([10] * 8, server_s=20, pinned_to=[0, 1])),
    "a hog on the server's two cores of 16": (True, lap([10, 10] + [0] * 14, server_s=13, pinned_to=[0, 1])),
    "the same, with our client at work elsewhere": (
        True,
        lap([10, 10, 7] + [0] * 13, server_s=13, own_s=7, pinned_to=[0, 1], own_cores=frozenset(range(16))),
    ),
    "our client shares the server's cpuset": (
        False,
        lap([10] * 16, server_s=13, own_s=7, pinned_to=[0, 1], own_cores=frozenset([0, 1])),
    ),
    "a hypervisor takes a fifth": (True, lap([8, 8], server_s=16, stolen_s=2)),
    "a hypervisor takes a hundredth": (False, lap([9.9, 9.9], server_s=19.8, stolen_s=0.1)),
    "a server that uses up its quota, on a host in use": (
        False,
        lap([10] * 6 + [0] * 10, server_s=19, own_s=1, waited_s=100, quota=(2, 20)),
    ),
    "a neighbour inside its quota": (True, lap([10, 10] + [0] * 14, server_s=10, waited_s=10, quota=(2, 20))),
    "the same, with our client outside it": (
        True,
        lap([10] * 3 + [0] * 13, server_s=12, own_s=8, quota=(2, 20), shares_the_quota=False),
    ),
    "a server out of sight, on a full host": (None, lap([10, 10], server_s=None)),
    "a server out of sight, on an idle host": (False, lap([0.2, 0.1], server_s=None)),
    "a worker ended, and took its time with it": (None, lap([10, 10], server_s=-50)),
    "counters that show less than the server alone took": (None, lap([2, 2], server_s=15)),
    "a sandbox whose counters stand still": (None, lap([0, 0], server_s=5, total_s=0)),
}


@pytest.mark.parametrize("host", HOSTS)
def test_a_host_is_busy_only_where_others_take_what_the_server_could_use(host):
    busy, use = HOSTS[host]
    assert was_busy(use) is busy


NOT_OURS = {  # busy, and in doubt
    "a listener that fills every core": (False, False, lap([10, 10], server_s=19.7, server="outside")),
    "a listener beside hogs": (True, False, lap([10, 10], server_s=1, waited_s=17, server="outside")),
    "a proxy, whose engine may fill the cores": (None, True, lap([10, 10], server_s=0.1, server="outside")),
    "a container, on a full host": (None, True, lap([10, 10], server_s=None, server="outside")),
    "a container, with a core to spare": (None, False, lap([10, 0.2], server_s=None, server="outside")),
    "a remote server, and one core of two": (False, False, lap([10, 0.2], server_s=None, server="remote")),
    "a remote server, and 14 cores of 16": (False, False, lap([10] * 14 + [0] * 2, server_s=None, server="remote")),
    "a remote server, and no core for our client": (None, True, lap([10, 10], server_s=None, server="remote")),
    "counters that stand still": (None, False, lap([0, 0], server_s=None, total_s=0, server="outside")),
}


@pytest.mark.parametrize("host", NOT_OURS)
def test_full_cores_are_in_doubt_where_it_is_not_known_who_filled_them(host):
    busy, in_doubt, use = NOT_OURS[host]
    assert (was_busy(use), was_in_doubt(use)) == (busy, in_doubt)


def test_what_is_not_the_servers_or_ours_is_other_programs():
    use = lap([9, 8], server_s=11, own_s=2, waited_s=3, stolen_s=0.5)
    assert (use.cores, use.server_s, use.own_s, use.others_s, use.stolen_s, use.server_waited_s) == (2, 11, 2, 4, 1, 3)


def test_a_request_that_is_shorter_than_the_counters_ticks_shows_nothing():
    use = lap([0, 0], server_s=0).model_copy(update={"wall_s": 0.005, "others_s": 0.02})
    assert was_busy(use) is None


def counters_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return LinuxCounters(str(root), clock=lambda: 10)


def test_linux_cores_keep_their_numbers_when_one_is_offline(tmp_path):
    stat = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 100 20 30 700 50 10 40 50 60 0\ncpu2 0 0 0 1000 0 0 0 0 0 0\nctxt 5\n"
    cores = counters_of(tmp_path, {"proc/stat": stat}).cores()
    assert cores == {0: pytest.approx((1.5, 0.5, 10)), 2: (0, 0, 10)}


def test_a_core_that_never_idled_was_in_use_though_its_ticks_were_lost(tmp_path):
    assert counters_of(tmp_path, {"proc/stat": "cpu0 180 0 20 0 0 0 0 0 0 0\n"}).cores()[0].used_s == 10


@pytest.mark.parametrize(("ignored", "loses_children"), [(1 << 12, False), (1 << 16, True)])
def test_a_linux_process_has_its_reaped_childrens_time(tmp_path, ignored, loses_children):
    fields = ["0"] * 53  # numbered as in proc(5)
    fields[14:18], fields[33] = ["100", "50", "300", "25"], str(ignored)
    counters = counters_of(tmp_path, {"proc/7/stat": f"7 (a) b) S {' '.join(fields[4:])}\n"})
    assert (counters.process(7), counters.process(8)) == (ProcessTime(1.5, 3.25, loses_children), None)


CGROUP_2 = {
    "proc/7/cgroup": "0::/pod/server\n",
    "proc/self/mountinfo": "30 22 0:26 / /cg rw - cgroup2 cgroup2 rw\n",
    "cg/pod/server/cpu.max": "max 100000\n",
    "cg/pod/cpu.max": "150000 100000\n",
    "cg/pod/cpu.stat": "usage_usec 4000000\nuser_usec 1\n",
}
CGROUP_1 = {
    "proc/7/cgroup": "4:memory:/other\n2:cpu,cpuacct:/pod\n0::/\n",
    "proc/self/mountinfo": "30 22 0:26 / /cg rw - cgroup cgroup rw,cpu,cpuacct\n",
    "cg/cpu.cfs_quota_us": "-1\n",
    "cg/cpu.cfs_period_us": "100000\n",
    "cg/pod/cpu.cfs_quota_us": "150000\n",
    "cg/pod/cpu.cfs_period_us": "100000\n",
    "cg/pod/cpuacct.usage": "4000000000\n",
}


@pytest.mark.parametrize("files", [CGROUP_1, CGROUP_2], ids=["v1", "v2"])
def test_a_quota_is_the_tightest_above_the_server(tmp_path, files):
    counters = counters_of(tmp_path, files)
    assert (counters.quota(7)[:2], counters.quota(8)) == ((1.5, 4), None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says where a thread may run")
def test_real_threads_give_their_affinity():
    assert LinuxCounters().threads([os.getpid()])[os.getpid()].cores == os.sched_getaffinity(0)


@pytest.mark.parametrize("is_timed", [True, False])
def test_the_hosts_speed_is_timed_between_cases_unless_the_server_is_remote(monkeypatch, is_timed):
    async def two_laps():
        meter = CpuMeter(os.getpid(), "outside" if is_timed else "remote")
        await meter.lap(None)
        return await meter.lap_with_speed(None)

    monkeypatch.setattr(cpu_meter, "_SPEED_INTERVAL_S", 0)
    work = asyncio.run(two_laps()).reference_work
    assert (work is not None and work.cpu_ms > 0) is is_timed


class AppleSilicon:
    def mach_timebase_info(self, record):
        record.raw = struct.pack("=II", 125, 3)

    def proc_pid_rusage(self, pid, flavor, record):
        if pid != 7:
            ctypes.set_errno(errno.ESRCH if pid == 8 else errno.EPERM)
            return -1
        struct.pack_into("=2Q", record, 16, 24_000_000, 12_000_000)
        struct.pack_into("=2Q", record, 96, 48_000_000, 0)
        return 0


def test_a_macs_times_are_in_its_own_ticks():
    counters = MacCounters(AppleSilicon())
    assert (counters.process(7)[:2], counters.process(8)) == (pytest.approx((1.5, 2)), None)
    with pytest.raises(PermissionError):
        counters.process(9)
