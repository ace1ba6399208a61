"""Stand-ins for SimulatedHost, each with one oddity. Name one in CAMPAIGN_HOST_PROBE."""

import os
import sys
import time

from monitors.probes import process_table
from monitors.probes.base import CGROUP_SWAP
from simulator.host import FILE_VARIABLE, MIB, SimulatedHost


def without_subreaper():
    """Has the guard and the supervisor find processes as they must on macOS."""
    if sys.platform == "linux":
        from monitors import server
        from monitors.probes.procfs import LinuxProcesses
        from monitors.probes.relatives import relatives

        LinuxProcesses.adopt_orphans = lambda _: False
        LinuxProcesses.descendants = staticmethod(relatives)
        server.mark_descendants = lambda _: None
    return SimulatedHost()


class Hanging(SimulatedHost):
    """A reading never returns once the stage has the mark `hang`."""

    def read(self):
        if os.path.exists(os.path.join(os.path.dirname(os.environ[FILE_VARIABLE]), "hang")):
            time.sleep(280)
        return super().read()


class Blinking(SimulatedHost):
    """The second and third readings fail."""

    readings = 0

    def read(self):
        self.readings += 1
        if self.readings in (2, 3):
            raise OSError("the simulated probe blinked")
        return super().read()


def with_a_swapped_server():
    """The server has `server_swap_mib` of the host's file in swap, whatever the host's own figure says."""
    table, host = type(process_table()), SimulatedHost()
    measure = table.measure

    def measure_swapped(*arguments):
        return measure(*arguments)._replace(swap_bytes=host._state().get("server_swap_mib", 0) * MIB)

    table.measure = measure_swapped
    return host


def with_a_server_long_in_swap():
    """Any server has 600 MiB in swap."""
    table = type(process_table())
    measure, swapped = table.measure, {"swap_bytes": 600 * MIB, "swap_ceiling_bytes": 600 * MIB}
    table.measure = lambda self, pids, *limits: measure(self, pids, *limits)._replace(**swapped if pids else {})
    return SimulatedHost()


class HiddenSwap(SimulatedHost):
    """Its swap figure is a cgroup's counter."""

    def sources(self):
        return super().sources() | {"swap_used_bytes": CGROUP_SWAP}


def with_a_broken_guard():
    """Has the fault that the host's file names under `fault`."""
    from monitors import sampler, server, tree

    table, host = type(process_table()), SimulatedHost()
    fault = host._state()["fault"]
    if fault in ("halves", "doubles"):
        measure, factor = table.measure, 2 if fault == "doubles" else 0.5

        def misread(*arguments):
            reading = measure(*arguments)
            return reading._replace(memory_bytes=int((reading.memory_bytes or 0) * factor))

        if "monitors.guard" in sys.orig_argv:
            table.measure = misread
    elif fault == "loses_orphans":
        without_subreaper()
        server.marked_processes = lambda marker: []
    elif fault == "never_fires" and "monitors.guard" in sys.orig_argv:
        sys.modules["__main__"].find_breach = lambda *_: None
    elif fault == "cannot_kill":
        tree.Tree.send = lambda *_: None
    elif fault == "crashes" and "monitors.guard" in sys.orig_argv:
        sampler.Sampler.follow_gpu = lambda *_: os._exit(1)
    elif fault == "dozes":
        host.asleep_s = lambda: 1000 * time.monotonic()
    return host
