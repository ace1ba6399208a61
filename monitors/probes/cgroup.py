"""The memory of this process's cgroup and its parents, v1 or v2. A container's /proc/meminfo hides their limits."""

import os
import re
from contextlib import suppress

from monitors.probes.kernel_files import KernelFile, number_after, read_file

_FILES = {  # limits, usage, and in memory.stat the file cache, all of which the kernel can drop
    1: (("memory.limit_in_bytes",), "memory.usage_in_bytes", re.compile(rb"total_(?:in)?active_file (\d+)")),
    2: (("memory.max", "memory.high"), "memory.current", re.compile(rb"active_file (\d+)")),
}


class SwapCounter:
    """The swap that one cgroup uses."""

    def __init__(self, folder: str, version: int | None) -> None:
        self._folder = folder
        self._counter = KernelFile(f"{folder}/memory.{'swap.current' if version == 2 else 'memsw.usage_in_bytes'}")
        self._memory = None if version == 2 else KernelFile(f"{folder}/memory.usage_in_bytes")  # v1 counts both

    def read(self) -> int:
        used = int(self._counter.read())
        if self._memory is None:
            return used
        if (used := used - int(self._memory.read())) <= 0:
            return 0
        with suppress(OSError, ValueError):  # the two figures are of different moments; this one is exact, and dear
            return number_after(read_file(f"{self._folder}/memory.stat"), b"total_swap ")
        return used


class Cgroups:
    """The levels, from a process's cgroup up, that limit memory to less than the host has."""

    def __init__(self, root: str, *, host_bytes: int, pid: int | str = "self") -> None:
        self.version, self._folders = locate_cgroup(root, pid=pid)
        self._limited: list[tuple[int, KernelFile, KernelFile]] = []
        self.limit_bytes: int | None = None
        self.tightest: str | None = None  # the folder that sets that limit
        if self.version:
            limit_files, usage_file, self._cache = _FILES[self.version]
            for folder in self._folders:
                limits = [n for name in limit_files if (n := _number(folder, name)) and n < host_bytes]
                if limits:
                    usage, stat = KernelFile(f"{folder}/{usage_file}"), KernelFile(f"{folder}/memory.stat")
                    self._limited.append((min(limits), usage, stat))
                    if self.limit_bytes is None or min(limits) <= self.limit_bytes:
                        self.limit_bytes, self.tightest = min(limits), folder

    def pools(self) -> list[tuple[int, int]]:
        """Headroom and limit of each limited level: a roomy parent can be fuller than a tight child."""
        pools = []
        for limit, usage, stat in self._limited:
            headroom = limit - int(usage.read()) + sum(map(int, self._cache.findall(stat.read())))
            pools.append((min(limit, max(0, headroom)), limit))
        return pools

    def swap_counter(self) -> SwapCounter | None:
        """The swap counter of the nearest level that has one."""
        for folder in self._folders:
            with suppress(OSError):
                return SwapCounter(folder, self.version)
        return None

    def swap_rooms(self) -> list[int]:
        """How much more swap each level that limits it allows."""
        rooms = []
        for folder in self._folders:
            if self.version == 2:
                limit, used = _number(folder, "memory.swap.max"), _number(folder, "memory.swap.current")
            else:  # v1 limits memory plus swap
                limit = _less(_number(folder, "memory.memsw.limit_in_bytes"), _number(folder, "memory.limit_in_bytes"))
                used = _less(_number(folder, "memory.memsw.usage_in_bytes"), _number(folder, "memory.usage_in_bytes"))
            if limit is not None:
                rooms.append(max(0, limit - max(0, used or 0)))
        return rooms


def _less(total: int | None, part: int | None) -> int | None:
    return None if total is None or part is None else total - part


def _number(folder: str, name: str) -> int | None:
    """The number in a cgroup's file. None for an absent file, and for each version's way of writing "no limit"."""
    try:
        number = int(read_file(f"{folder}/{name}"))
    except (OSError, ValueError):
        return None
    return number if number < 2**62 else None


def processes_in(cgroup: str) -> list[int]:
    """The processes in a cgroup's folder and below it. One of another pid namespace is listed as 0, and left out."""
    pids: list[int] = []
    for folder, _, _ in os.walk(cgroup):
        with suppress(OSError):
            pids += filter(None, map(int, read_file(f"{folder}/cgroup.procs").split()))
    return pids


def locate_cgroup(root: str, controller: str = "memory", pid: int | str = "self") -> tuple[int | None, list[str]]:
    """The version that has this controller, and the folders from the process's cgroup up to the mount."""
    try:
        memberships = os.fsdecode(read_file(f"{root}/proc/{pid}/cgroup")).splitlines()
        mounts = os.fsdecode(read_file(f"{root}/proc/self/mountinfo")).splitlines()
    except OSError:
        return None, []
    paths: dict[str, str] = {}  # by controller; v2 has the empty name
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    version, path = (1, paths[controller]) if controller in paths else (2, paths.get("", "/"))  # a hybrid has both
    for mount in mounts:
        head, _, tail = mount.partition(" - ")
        kind, options = tail.split(" ")[0], tail.split(" ")[-1].split(",")
        holds_controller = kind == "cgroup2" if version == 2 else kind == "cgroup" and controller in options
        if holds_controller:
            top, mount_point = head.split()[3:5]
            below = os.path.relpath(path, top).split("/")
            steps = [] if below[0] in (".", "..") else below  # a container sees its own cgroup as the mount
            return version, ["/".join([root + mount_point, *steps[:depth]]) for depth in range(len(steps), -1, -1)]
    return None, []
