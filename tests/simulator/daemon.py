"""A real daemon over the simulated host."""

import json
import os
import signal
from contextlib import suppress

import psutil

from simulator.driver import wait_until


class RunningDaemon:
    def __init__(self, sim, process, web_url):
        self._sim, self.process, self.web_url = sim, process, web_url

    def status(self):
        return self._sim.cli("status", "--json").json

    def until(self, condition, what):
        """Returns the first status that meets the condition."""
        return wait_until(lambda: condition(status := self.status()) and status, what)

    def drained(self, jobs):
        """The ended jobs, oldest first, once there are that many."""
        return self.until(lambda status: len(status["finished"]) >= jobs, f"{jobs} jobs to end")["finished"][::-1]

    def job_process(self):
        (job,) = (
            child for child in psutil.Process(self.process.pid).children() if "campaign.daemon.job" in child.cmdline()
        )
        return job

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_daemon(sim, *flags):
    with (sim.folder / "daemon.stderr").open("a") as log:
        process = sim.start("daemon", "--json", "--settle", "0", *flags, stderr=log)
    announced = "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n"))
    assert announced, (sim.folder / "daemon.stderr").read_text()
    return RunningDaemon(sim, process, json.loads(announced + "}")["web_url"])
