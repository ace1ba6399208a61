"""The macOS probe against a fake libSystem that answers with xnu's bytes, through real C calls."""

import ctypes
import errno
import os
import struct
import sys
import time

import pytest

from monitors import power
from monitors.gates import DEFAULT_LIMITS, SERVER, SWAP, find_breach
from monitors.power import keep_awake
from monitors.probes import macos
from monitors.probes.base import ServerReading
from monitors.probes.macos import MacHost, MacProcesses
from monitors.sampler import Sampler
from monitors.sizes import GIB, MIB


def swap_usage(used, total=12 * GIB):
    return struct.pack("<QQQIi", total, total - used, used, 16384, 1)


def rusage(*, resident=MIB, footprint=2 * MIB, started=77, exited=0):
    record = bytearray(b"\xee" * 296)
    for offset, figure in ((64, resident), (72, footprint), (80, started), (88, exited)):
        record[offset : offset + 8] = figure.to_bytes(8, "little")
    return bytes(record)


class FakeLibSystem:
    def __init__(self):
        self.sysctls = {
            "hw.memsize": struct.pack("<Q", 16 * GIB),
            "kern.memorystatus_level": struct.pack("<i", 61),
            "kern.memorystatus_vm_pressure_level": struct.pack("<i", 2),
            "kern.bootsessionuuid": b"0A1B-2C3D\0",
            "machdep.cpu.brand_string": b"Apple M2\0",
            "vm.swap_enabled": struct.pack("<i", 1),
            "vm.swapusage": swap_usage(10 * GIB),
        }
        self.processes = {}  # by pid: a record, or an errno
        self.children, self.groups = {}, {}
        self.mapped, self.ports = {}, set()  # by pid, bytes or None for a refusal; the task ports that we hold
        self.uuid = bytes(range(16))
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, pointer, ctypes.POINTER(size), pointer, size)
        self.sysctlbyname = prototype(self._sysctlbyname)

    def _sysctlbyname(self, name, buffer, size, new, new_size):
        answer = self.sysctls.get(name.decode())
        if answer is None or len(answer) > size[0] or new or new_size:
            return -1
        ctypes.memmove(buffer, answer, len(answer))
        size[0] = len(answer)
        return 0

    def proc_pid_rusage(self, pid, flavor, buffer):
        assert (flavor, ctypes.sizeof(buffer)) == (4, 296)
        answer = self.processes.get(pid, errno.ESRCH)
        if isinstance(answer, int):
            ctypes.set_errno(answer)
            return -1
        ctypes.memmove(buffer, answer, len(answer))
        return 0

    def mach_task_self(self):
        return 259

    def task_name_for_pid(self, task, pid, port):
        if self.mapped.get(pid, 0) is None:
            return 5
        port[0] = 1000 + pid
        self.ports.add(port[0])
        return 0

    def task_info(self, port, flavor, buffer, words):
        assert (port in self.ports, flavor, 4 * words[0]) == (True, 22, ctypes.sizeof(buffer))
        record = (b"\xee" * 64 + struct.pack("<Q", self.mapped.get(port - 1000, 0))).ljust(152, b"\xee")
        ctypes.memmove(buffer, record, len(record))
        return 0

    def mach_port_deallocate(self, task, port):
        self.ports.remove(port)

    def proc_listchildpids(self, parent, buffer, size):
        return self._fill(self.children.get(parent, []), buffer, size)

    def proc_listpgrppids(self, group, buffer, size):
        return self._fill(self.groups.get(group, []), buffer, size)

    def proc_listallpids(self, buffer, size):
        return self._fill(list(self.processes), buffer, size)

    def _fill(self, pids, buffer, size):
        assert size == ctypes.sizeof(buffer)
        ctypes.memmove(buffer, struct.pack(f"<{len(pids)}i", *pids), 4 * len(pids))
        return len(pids)

    def gethostuuid(self, buffer, timespec):
        assert (ctypes.sizeof(buffer), len(timespec)) == (16, 16)
        if self.uuid:
            ctypes.memmove(buffer, self.uuid, 16)
        return 0 if self.uuid else -1


@pytest.fixture
def mac():
    return FakeLibSystem()


def test_the_hosts_figures(mac):
    host = MacHost(mac)
    assert host.read() == (61, 10 * GIB, 16 * GIB)
    assert host.strain() == {"pressure_level": 2}
    assert host.facts() == {"memory_bytes": 16 * GIB, "swap_total_bytes": 12 * GIB, "processor": "Apple M2"}


@pytest.mark.parametrize("answer", [None, b"", swap_usage(GIB)[:24], swap_usage(GIB) + bytes(8)])
def test_a_refused_short_or_long_answer_is_unknown(mac, answer):
    mac.sysctls["vm.swapusage"] = answer
    assert MacHost(mac).read()[:2] == (61, None)


@pytest.mark.parametrize(("enabled", "room"), [(b"\1\0\0\0", None), (None, None), (bytes(4), 0)])
def test_no_swap_files_yet_does_not_mean_no_swap(mac, enabled, room):
    mac.sysctls |= {"vm.swapusage": swap_usage(0, total=0), "vm.swap_enabled": enabled}
    assert MacHost(mac).swap_room_bytes() == room


def test_memory_is_the_footprint_of_the_living(mac):
    mac.processes = {1: rusage(footprint=5 * GIB), 2: rusage(footprint=GIB), 3: rusage(exited=99)}
    table = MacProcesses(mac)

    assert table.measure([1, 2, 3, 4], None) == ServerReading(2 * MIB, 6 * GIB, None, 6 * GIB)
    assert table.measure([3, 4], None) == ServerReading()


def test_mapped_weights_count_once_and_freed_pages_do_not(mac):
    mac.processes = {pid: rusage(resident=10 * GIB, footprint=100 * MIB) for pid in (1, 2)}
    mac.mapped = {1: 8 * GIB, 2: 7 * GIB}
    table, limits = MacProcesses(mac), {SERVER.name: GIB}

    breach = find_breach(Sampler(MacHost(mac), table, limits).take([1, 2]), limits)
    assert (breach.observed, mac.ports) == (8 * GIB + 200 * MIB, set())
    assert table.private_bytes([1, 2]) == 200 * MIB  # what other programs are set against
    mac.mapped[1] = None
    assert table.measure([1], None).memory_bytes == 10 * GIB


def test_the_census_adds_up_the_footprints_that_this_user_may_read(mac):
    assert MacHost(mac).census()["anonymous_bytes"] is None
    mac.processes = {1: errno.EPERM, 2: rusage(footprint=5 * GIB), 3: rusage(footprint=GIB), 4: rusage(exited=99)}
    assert MacHost(mac).census() == {"anonymous_bytes": 6 * GIB, "pool_bytes": 16 * GIB}
    assert (MacProcesses(mac).private_bytes([3, 4]), MacProcesses(mac).private_bytes([1, 3])) == (GIB, None)


def test_zombies_the_reaped_and_other_users_processes_have_no_start(mac):
    mac.processes = {1: rusage(started=123), 2: rusage(exited=99), 3: errno.ESRCH, 4: errno.EPERM}
    assert [MacProcesses(mac).started(pid) for pid in mac.processes] == [123, None, None, None]


def test_the_tree_is_children_and_orphans_in_their_groups_but_never_our_own_group(mac, monkeypatch):
    mac.children = {10: [11, 30], 11: [12], 13: [14], 30: [31]}
    mac.groups = {10: [10, 99], 11: [11, 12, 13]}
    monkeypatch.setattr(os, "getpgrp", lambda: 10)
    monkeypatch.setattr(os, "getpgid", lambda pid: 10 if pid == 10 else 11)
    assert MacProcesses(mac).descendants([10], spared=[30]) == {11, 12, 13, 14}
    assert MacProcesses(mac).descendants([10], spared=[30], is_ours=False) == {11, 12}


def test_an_unexpected_errno_is_not_taken_for_an_exit(mac):
    mac.processes[1] = errno.EINVAL
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        MacProcesses(mac).started(1)


def test_the_host_and_its_boot_are_identified(mac):
    table = MacProcesses(mac)
    assert (table.host_id(), table.boot_id()) == ("000102030405060708090a0b0c0d0e0f", "0A1B-2C3D")

    mac.uuid = mac.sysctls["kern.bootsessionuuid"] = None
    assert table.host_id() == os.uname().nodename
    with pytest.raises(OSError, match="bootsessionuuid"):
        table.boot_id()


def test_a_sampler_follows_swap_from_its_baseline_to_a_breach(mac):
    mac.processes[1] = rusage(footprint=3 * GIB)
    sampler = Sampler(MacHost(mac), MacProcesses(mac), DEFAULT_LIMITS)
    samples = []
    for change_mib in (0, -300, 512, 513):
        mac.sysctls["vm.swapusage"] = swap_usage(10 * GIB + change_mib * MIB)
        samples.append(sampler.take([1]))

    assert [(s.swap_growth_bytes // MIB, s.swap_rise_bytes // MIB) for s in samples] == [
        (0, 0),
        (-300, 0),
        (512, 812),
        (513, 813),
    ]
    assert [find_breach(sample, DEFAULT_LIMITS) is not None for sample in samples] == [False, False, False, True]
    assert (samples[-1].server_memory_bytes, sampler.failed_readings) == (3 * GIB, 0)
    assert SWAP.name not in sampler.cannot_fire
    assert "phys_footprint" in sampler.sources()["server_memory_bytes"]


@pytest.mark.parametrize(
    ("sysctls", "process", "unread"),
    [
        ({"kern.memorystatus_level": struct.pack("<i", -1)}, rusage(), "free memory"),
        ({"kern.memorystatus_level": struct.pack("<i", 101)}, rusage(), "free memory"),
        ({"kern.memorystatus_level": b"\x3d\0"}, rusage(), "free memory"),
        ({"vm.swapusage": b"\xff" * 32}, rusage(), "swap growth"),
        ({}, errno.EPERM, "server memory"),
    ],
)
def test_a_sampler_is_blind_to_an_impossible_or_failed_reading(mac, sysctls, process, unread):
    sampler = Sampler(MacHost(mac), MacProcesses(mac), {**DEFAULT_LIMITS, SERVER.name: GIB})
    sampler.take([])
    seen_at, mac.processes[1] = sampler.seen_at, process
    mac.sysctls |= sysctls
    sampler.take([1])

    assert (sampler.unread, sampler.failed_readings, sampler.seen_at) == ([unread], 1, seen_at)


def test_the_sleep_clock_advances_only_during_sleep(mac, monkeypatch):
    class Clocks:
        CLOCK_MONOTONIC_RAW = time.CLOCK_MONOTONIC_RAW
        awake_s = asleep_s = 100

        def monotonic(self):
            return self.awake_s

        def clock_gettime(self, clock):
            return {self.CLOCK_MONOTONIC_RAW: self.awake_s + self.asleep_s}[clock]

    monkeypatch.setattr(macos, "time", clocks := Clocks())
    host = MacHost(mac)
    before = host.asleep_s()
    clocks.awake_s += 7
    clocks.asleep_s += 60
    assert host.asleep_s() - before == 60


def test_caffeinate_is_tied_to_the_guard_and_only_on_a_mac(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert keep_awake(4321, "darwin") is None

    (tmp_path / "caffeinate").write_text('#!/bin/sh\necho "$@" >"$0.arguments"\n')
    (tmp_path / "caffeinate").chmod(0o755)
    assert keep_awake(4321, "linux") is None
    assert keep_awake(4321, "darwin").wait() == 0
    assert (tmp_path / "caffeinate.arguments").read_text() == "-i -w 4321\n"

    monkeypatch.setattr(power, "_capabilities", lambda: lambda: 0x19)  # processor, network and disk
    assert keep_awake(4321, "darwin").wait() == 0
    assert (tmp_path / "caffeinate.arguments").read_text() == "-i -u -w 4321\n"


@pytest.mark.skipif(sys.platform != "darwin", reason="needs the real libSystem")
def test_a_real_mac_answers_as_the_fake_does():
    free, swap, pool = MacHost().read()
    assert (0 <= free <= 100, swap >= 0) == (True, True)
    assert pool == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert MacProcesses().measure([os.getpid()], None).memory_bytes > MIB
