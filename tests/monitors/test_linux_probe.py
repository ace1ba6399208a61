"""The Linux host probe on fake /proc and /sys trees."""

import pytest

from monitors.gates import DEFAULT_LIMITS, FREE, SWAP, find_breach
from monitors.probes import process_table
from monitors.probes.linux import LinuxHost
from monitors.probes.pss import PAGE_BYTES
from monitors.sampler import Sampler
from monitors.sizes import GIB, MIB

V1_UNLIMITED = 9223372036854771712
V2_MOUNT = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
HYBRID_MOUNTS = (
    "31 23 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    "32 23 0:28 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
    "33 23 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)


class FakeRoot:
    def __init__(self, folder):
        self.folder = folder
        self.meminfo()

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(f"{content}")

    def meminfo(self, *, available=12 * GIB, swap_total=8 * GIB, swap_free=6 * GIB):
        figures = {"MemTotal": 16 * GIB, "MemFree": MIB, "MemAvailable": available, "SwapCached": 5 * MIB}
        figures |= {"SwapTotal": swap_total, "SwapFree": swap_free, "AnonPages": GIB, "Shmem": 3 * MIB}
        lines = (f"{name + ':':<16}{size // 1024:>8} kB\n" for name, size in figures.items() if size is not None)
        self.write("proc/meminfo", "".join(lines))

    def join(self, memberships, mounts):
        self.write("proc/self/cgroup", memberships)
        self.write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts)

    def v2(self, path, limit, used, *, cache=0, **others):
        files = {"max": limit, "current": used, "stat": f"anon 1\nactive_file 7\ninactive_file {cache}"} | others
        for name, content in files.items():
            self.write(f"sys/fs/cgroup/{path}/memory.{name.replace('_', '.')}", f"{content}\n")

    def v1(self, path, limit, used, *, cache=0, with_swap=None):
        files = {"limit_in_bytes": limit, "usage_in_bytes": used}
        files["stat"] = f"inactive_file 3\ntotal_inactive_file {cache}"
        if with_swap:
            files["memsw.limit_in_bytes"], files["memsw.usage_in_bytes"] = with_swap
        for name, content in files.items():
            self.write(f"sys/fs/cgroup/memory/{path}/memory.{name}", f"{content}\n")

    def probe(self):
        return LinuxHost(str(self.folder))


@pytest.fixture
def root(tmp_path):
    return FakeRoot(tmp_path)


def test_free_memory_is_what_is_available_and_each_reading_is_fresh(root):
    host = root.probe()
    assert (host.read(), host.swap_room_bytes()) == ((75, 2 * GIB, 16 * GIB), 6 * GIB)
    root.meminfo(available=2 * GIB, swap_free=5 * GIB)
    assert host.read()[:2] == (12.5, 3 * GIB)


def test_optional_files_are_unknown_when_absent(root):
    host = root.probe()
    assert {name for name, figure in host.strain().items() if figure is not None} == {
        "anonymous_bytes",
        "pool_bytes",
        "smallest_pool_bytes",
    }
    assert (host.facts()["zswap"], host.facts()["cgroup_version"]) == (None, None)


def test_shared_memory_is_the_limited_cgroups_or_else_the_hosts(root):
    assert root.probe().census() == {"shared_bytes": 3 * MIB}
    root.join("0::/box\n", V2_MOUNT)
    root.v2("box", GIB, MIB, stat="anon 1\nshmem 4096\nshmem_thp 0")
    assert root.probe().census() == {"shared_bytes": 4096}


def test_pressure_oom_kills_and_swap_devices(root):
    root.write("proc/pressure/memory", "some avg10=0.10 avg60=0.00 total=1500\nfull avg10=0.00 avg60=0.00 total=700\n")
    root.write(
        "proc/vmstat", "nr_free_pages 9\nworkingset_refault_anon 1\nworkingset_refault_file 2\noom_kill 3\nnuma_hit 4\n"
    )
    root.write("proc/swaps", "Filename Type Size Used\n/dev/zram0 partition 1 0\n/home/ada/swap file 1 0\n")
    root.write("sys/module/zswap/parameters/enabled", "Y\n")
    host = root.probe()

    assert host.strain() == {
        "pressure_some_us": 1500,
        "pressure_full_us": 700,
        "oom_kills": 3,
        "reread_bytes": 3 * PAGE_BYTES,
        "pool_bytes": 16 * GIB,
        "smallest_pool_bytes": 16 * GIB,
        "anonymous_bytes": 3 * GIB - 5 * MIB,
        "cgroup_anonymous_bytes": None,
    }
    assert (host.facts()["swap_devices"], host.facts()["zswap"]) == (["zram", "file"], True)


@pytest.mark.parametrize(
    ("figures", "unread"),
    [
        ({"available": None}, ["swap growth", "free memory"]),
        ({"available": 17 * GIB}, ["free memory"]),
        ({"swap_free": 9 * GIB}, ["swap growth"]),
    ],
)
def test_a_missing_or_impossible_figure_blinds_the_sampler(root, figures, unread):
    sampler = Sampler(root.probe(), process_table(), DEFAULT_LIMITS)
    sampler.take(())
    root.meminfo(**figures)
    sampler.take(())
    assert sampler.unread == unread


def test_v2_takes_the_fullest_level_and_counts_inactive_cache_as_free(root):
    root.join("0::/slice/middle/leaf\n", V2_MOUNT)
    root.v2("slice", 4 * GIB, GIB)
    root.v2("slice/middle", "max", GIB)
    root.v2("slice/middle/leaf", GIB, 768 * MIB, cache=256 * MIB)
    host = root.probe()
    assert (host.read().free_percentage, host.facts()["cgroup_limit_bytes"]) == (50, GIB)
    assert "cgroup v2" in host.sources()["free_percentage"]

    root.v2("slice", 4 * GIB, 3 * GIB)
    assert host.read().free_percentage == 25
    root.meminfo(available=2 * GIB)
    assert host.read().free_percentage == 12.5


def test_active_cache_is_headroom_too_and_shared_memory_is_not(root):
    root.join("0::/\n", V2_MOUNT)
    root.v2("", GIB, GIB, stat=f"anon 1\nshmem {512 * MIB}\ninactive_file {128 * MIB}\nactive_file {384 * MIB}")
    assert root.probe().read().free_percentage == 50

    root.join("4:memory:/\n", HYBRID_MOUNTS.format(top="/"))
    root.v1("", GIB, GIB)
    own, whole = f"inactive_file {MIB}\nactive_file {MIB}\n", f"total_inactive_file 0\ntotal_active_file {256 * MIB}\n"
    root.write("sys/fs/cgroup/memory/memory.stat", own + whole)
    assert root.probe().read().free_percentage == 25


def test_under_a_limit_the_stalls_are_the_cgroups(root):
    root.write("proc/pressure/memory", "some total=9000\nfull total=9000\n")
    root.write("proc/vmstat", "nr_free_pages 9\nworkingset_refault_file 9000\n")
    root.join("0::/leaf\n", V2_MOUNT)
    stat = "anon 1\ninactive_file 0\nworkingset_refault_anon 1\nworkingset_refault_file 4"
    root.v2("leaf", GIB, 768 * MIB, stat=stat, pressure="some total=30\nfull total=20")
    strain = root.probe().strain()
    assert (strain["pressure_full_us"], strain["reread_bytes"], strain["pool_bytes"]) == (20, 5 * PAGE_BYTES, GIB)

    root.meminfo(available=GIB)  # the host is fuller, and what is read back must still fit the cgroup
    strain = root.probe().strain()
    assert (strain["pool_bytes"], strain["smallest_pool_bytes"]) == (16 * GIB, GIB)


@pytest.mark.parametrize("version", [1, 2])
def test_where_the_host_shows_no_swap_the_cgroups_counter_is_the_figure(root, version):
    def swap(size):
        root.v1("", V1_UNLIMITED, GIB, with_swap=(V1_UNLIMITED, GIB + size))
        root.v2("", "max", GIB, swap_max="max", swap_current=size)

    root.meminfo(swap_total=0, swap_free=0)
    root.join(*(("0::/\n", V2_MOUNT) if version == 2 else ("4:memory:/\n", HYBRID_MOUNTS.format(top="/"))))
    swap(0)
    sampler = Sampler(root.probe(), process_table(), DEFAULT_LIMITS)
    assert (sampler.take(()).swap_used_bytes, sampler.cannot_fire[SWAP.name]) == (0, "no swap is available")

    swap(1200 * MIB)
    assert find_breach(sampler.take(()), DEFAULT_LIMITS) == (SWAP, 1200 * MIB, 512 * MIB)
    assert SWAP.name not in Sampler(root.probe(), process_table(), DEFAULT_LIMITS).cannot_fire


def test_a_small_cgroup_sets_the_pace_though_the_host_is_fuller(root):
    root.join("0::/\n", V2_MOUNT)
    root.v2("", 100 * MIB, 75 * MIB)
    root.meminfo(available=3 * GIB)
    sampler = Sampler(root.probe(), process_table(), {FREE.name: 15})

    assert sampler.take(()).free_percentage == 18.75
    assert sampler.pause_s <= 10 * MIB / (8 * GIB)


def test_v2_high_is_a_limit_and_usage_can_pass_it(root):
    root.join("0::/leaf\n", V2_MOUNT)
    root.v2("leaf", "max", 2 * GIB, high=GIB)
    sample = Sampler(root.probe(), process_table(), DEFAULT_LIMITS).take(())
    assert find_breach(sample, DEFAULT_LIMITS) == (FREE, 0, 15)


@pytest.mark.parametrize(("most", "room"), [("max", 6 * GIB), (GIB, 924 * MIB), (0, 0)])
def test_a_v2_swap_limit_bounds_the_room(root, most, room):
    root.join("0::/leaf\n", V2_MOUNT)
    root.v2("leaf", "max", 0, swap_max=most, swap_current=100 * MIB)
    sampler = Sampler(root.probe(), process_table(), DEFAULT_LIMITS)
    assert (sampler.swap_room_bytes, SWAP.name in sampler.cannot_fire) == (room, room == 0)


def test_on_a_hybrid_host_the_memory_controller_wins(root):
    root.join("5:cpu:/other\n4:memory:/a/b:c\n0::/\n", HYBRID_MOUNTS.format(top="/"))
    root.v1("", V1_UNLIMITED, 9 * GIB)
    root.v1("a", 2 * GIB, 2 * GIB, cache=512 * MIB, with_swap=(3 * GIB, 2 * GIB + 24 * MIB))
    root.v1("a/b:c", V1_UNLIMITED, GIB, with_swap=(V1_UNLIMITED, GIB))
    host = root.probe()
    assert (host.facts()["cgroup_version"], host.read().free_percentage, host.swap_room_bytes()) == (1, 25, 1000 * MIB)


def test_a_v1_container_sees_its_own_cgroup_as_the_mount(root):
    root.join("4:memory:/docker/abc\n", HYBRID_MOUNTS.format(top="/docker/abc"))
    root.v1("", GIB, 512 * MIB)
    assert root.probe().read().free_percentage == 50


@pytest.mark.parametrize("path", ["/", "/../outside"])
def test_a_v2_container_sees_its_own_cgroup_as_the_mount(root, path):
    root.join(f"0::{path}\n", V2_MOUNT)
    root.v2("", GIB, 512 * MIB)
    assert root.probe().read().free_percentage == 50


@pytest.mark.parametrize("mounts", [V2_MOUNT, ""], ids=["above the host's memory", "not mounted"])
def test_a_limit_that_cannot_bind_leaves_the_hosts_figure(root, mounts):
    root.join("0::/\n", mounts)
    root.v2("", 64 * GIB, 63 * GIB)
    host = root.probe()
    assert (host.read().free_percentage, host.facts()["cgroup_limit_bytes"]) == (75, None)


def test_a_limited_cgroup_tells_what_its_own_programs_hold(root):
    root.join("0::/box\n", V2_MOUNT)
    root.v2("box", 2 * GIB, GIB, stat=f"anon {300 * MIB}\nanon_thp 5\ninactive_anon 7")
    assert root.probe().strain()["cgroup_anonymous_bytes"] == 300 * MIB

    root.join("5:memory:/box\n", HYBRID_MOUNTS.format(top="/"))
    root.v1("box", 2 * GIB, GIB)
    root.write("sys/fs/cgroup/memory/box/memory.stat", f"rss 1\ntotal_rss {200 * MIB}\ntotal_rss_huge 5\n")
    assert root.probe().strain()["cgroup_anonymous_bytes"] == 200 * MIB


@pytest.mark.parametrize("drained", [{"available": 11 * GIB}, {"swap_free": 6 * GIB - MIB}])
def test_new_workers_are_looked_for_at_once_only_while_memory_drains(root, drained):
    sampler = Sampler(root.probe(), process_table(), DEFAULT_LIMITS)
    sampler.take(())
    root.meminfo(**drained)
    sampler.take(())
    assert sampler.scan_within_s == sampler.pause_s
    sampler.take(())
    assert sampler.scan_within_s == float("inf")
