"""Stand-ins for SimulatedHost, each with one oddity. Name one in CAMPAIGN_HOST_PROBE."""

import os
import sys
import time

from simulator.host import FILE_VARIABLE, SimulatedHost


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
