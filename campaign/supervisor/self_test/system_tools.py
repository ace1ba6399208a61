"""Each of the guard's readings, beside what the system's own tools say."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from campaign.supervisor.self_test.findings import Check, verdict
from monitors.gates import FREE
from monitors.probes import host_probe, process_table
from monitors.probes.base import CGROUP_SWAP, HostProbe, ProcessTable
from monitors.sizes import KIB, MIB, round_size

_TRIES, _BETWEEN_TRIES_S = 10, 0.05
_TOOL_PATIENCE_S = 20
_MAC_FOLDERS = "/usr/bin:/bin:/usr/sbin"  # cron's PATH lacks sysctl


class Pair(NamedTuple):
    """Two ways to read one figure."""

    name: str
    ours: Callable[[], float | None]
    tool: str
    theirs: Callable[[], float]
    tolerance: float
    show: Callable[[float], str] = round_size
    may_be_lower: bool = False  # ours, as under a cgroup's limit


def compare(pair: Pair) -> Check:
    """The tool must agree with our readings from just before and after it. A busy host gets several tries."""
    for _ in range(_TRIES):
        before = _ours(pair)
        try:
            theirs = pair.theirs()
        except (OSError, ValueError, subprocess.SubprocessError):
            return Check(pair.name, "not_run", f"{pair.tool} gave no figure")
        known = [reading for reading in (before, _ours(pair)) if reading is not None]
        is_not_too_high = any(ours <= theirs + pair.tolerance for ours in known)
        is_not_too_low = pair.may_be_lower or any(ours >= theirs - pair.tolerance for ours in known)
        if agrees := is_not_too_high and is_not_too_low:
            break
        time.sleep(_BETWEEN_TRIES_S)
    words = f"the guard reads {pair.show(known[-1]) if known else 'nothing'}, and {pair.tool} {pair.show(theirs)}"
    return verdict(pair.name, agrees, words + ("; a cgroup's limit may make ours lower" if pair.may_be_lower else ""))


def _ours(pair: Pair) -> float | None:
    with suppress(OSError, ValueError, ArithmeticError):
        return pair.ours()
    return None


def _output_of(*command: str) -> str:
    env = {"LC_ALL": "C", "PATH": f"{os.environ.get('PATH', '')}:{_MAC_FOLDERS}"}
    quiet = subprocess.DEVNULL
    return subprocess.check_output(command, env=env, stdin=quiet, stderr=quiet, text=True, timeout=_TOOL_PATIENCE_S)


def _number(text: str, label: str = "") -> float:
    """The number after this label. Raises ValueError without one."""
    if not (found := re.search(rf"{label}\s*(\d+(?:\.\d+)?)", text, re.MULTILINE)):
        raise ValueError(label)
    return float(found[1])


def _sysctl(name: str, label: str = "") -> float:
    return _number(_output_of("sysctl", "-n", name), label)


def _free_by_vm_stat() -> float:
    text = _output_of("vm_stat")
    pages = sum(_number(text, f"^Pages {kind}:") for kind in ("free", "active", "inactive", "speculative"))
    return 100 * pages * _number(text, "page size of") / _sysctl("hw.memsize")


def mac_host_pairs(host: HostProbe) -> Iterator[Pair]:
    def free() -> float | None:
        return host.read()[0]

    def free_by_memory_pressure() -> float:
        return _number(_output_of("memory_pressure", "-Q"), "free percentage:")

    def swap() -> float:
        return _sysctl("vm.swapusage", "used =") * MIB

    def level() -> float:
        return _sysctl("kern.memorystatus_vm_pressure_level")

    yield Pair("total memory", lambda: host.read()[2], "sysctl", lambda: _sysctl("hw.memsize"), 0)
    yield Pair("free memory", free, "memory_pressure", free_by_memory_pressure, 2, FREE.show)
    yield Pair("free pages", free, "vm_stat", _free_by_vm_stat, 10, FREE.show)  # the kernel sets some pages aside
    yield Pair("swap", lambda: host.read()[1], "sysctl", swap, 8 * MIB)
    yield Pair("pressure", lambda: host.strain().get("pressure_level"), "sysctl", level, 0, "level {:g}".format)


def _proc(name: str, *labels: str) -> list[float]:
    text = Path("/proc", name).read_text()
    return [_number(text, f"^{label}") for label in labels]


def linux_host_pairs(host: HostProbe) -> Iterator[Pair]:
    """`free` only prints /proc/meminfo, and small images lack it, so that file is read a second way."""

    def free() -> float:
        available, total = _proc("meminfo", "MemAvailable:", "MemTotal:")
        return 100 * available / total

    def total() -> float:
        return _proc("meminfo", "MemTotal:")[0] * KIB

    def swap() -> float:
        size, unused = _proc("meminfo", "SwapTotal:", "SwapFree:")
        return (size - unused) * KIB

    def stalled() -> float:
        return _proc("pressure/memory", "full .*total=")[0]

    is_limited, sources, tool = bool(host.facts().get("cgroup_limit_bytes")), host.sources(), "/proc/meminfo"
    yield Pair("total memory", lambda: host.read()[2], tool, total, MIB, may_be_lower=is_limited)
    yield Pair("free memory", lambda: host.read()[0], tool, free, 2, FREE.show, may_be_lower=is_limited)
    if sources.get("swap_used_bytes") != CGROUP_SWAP:
        yield Pair("swap", lambda: host.read()[1], tool, swap, 8 * MIB)
    if (tool := "/proc/pressure/memory") == sources.get("pressure"):
        yield Pair("pressure", lambda: host.strain().get("pressure_full_us"), tool, stalled, 0, _as_time_stalled)


def _as_time_stalled(microseconds: float) -> str:
    return f"{microseconds / 1e6:.3f} s stalled"


def process_pairs(table: ProcessTable, pid: int, system: str = sys.platform) -> Iterator[Pair]:
    def resident() -> float:
        return _number(_output_of("ps", "-o", "rss=", "-p", str(pid))) * KIB

    def footprint() -> float:
        return _number(_output_of("footprint", "-f", "bytes", "-p", str(pid)), "phys_footprint:")

    def proportional() -> float:
        return sum(_proc(f"{pid}/smaps_rollup", "Pss:", "SwapPss:")) * KIB

    def memory() -> int | None:
        table.measure([pid], None)
        time.sleep(_BETWEEN_TRIES_S)  # the first figure is only a lower bound, until a thread has read the pages
        return table.measure([pid], None).memory_bytes

    yield Pair("resident size", lambda: table.measure([pid], None).rss_bytes, "ps", resident, 4 * MIB)
    if system == "darwin":
        yield Pair("server memory", lambda: table.private_bytes([pid]), "footprint", footprint, 4 * MIB)
    else:
        yield Pair("server memory", memory, "smaps_rollup", proportional, 4 * MIB)


def compare_host() -> list[Check]:
    pairs = mac_host_pairs if sys.platform == "darwin" else linux_host_pairs
    checks = list(map(compare, pairs(host := host_probe())))
    if host.sources().get("swap_used_bytes") == CGROUP_SWAP:
        checks.append(Check("swap", "not_run", "the host shows no swap, and no tool shows the cgroup's"))
    return checks


def compare_process(pid: int) -> list[Check]:
    return list(map(compare, process_pairs(process_table(), pid)))
