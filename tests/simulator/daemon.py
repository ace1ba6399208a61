"""A real daemon over the simulated host."""

import json
import os
import signal
from contextlib import suppress
from unittest import mock

import psutil

from campaign.daemon.client import Daemon
from simulator.driver import wait_until


class RunningDaemon:
    def __init__(self, sim, process, web_url):
        self.process, self.web_url = process, web_url
        with mock.patch.dict(os.environ, sim.env, clear=True):  # which says where the socket is
            self._client = Daemon()

    def status(self):
        """What `campaign status --json` prints."""
        return self._client.status().model_dump(mode="json")

    def until(self, condition, what):
        """Returns the first status that meets the condition."""
        return wait_until(lambda: condition(status := self.status()) and status, what, pause_s=0.1)

    def drained(self, jobs):
        """The ended jobs, oldest first, once there are that many."""
        return self.until(lambda status: len(status["finished"]) >= jobs, f"{jobs} jobs to end")["finished"][::-1]

    def job_process(self):
        """Of a daemon that was started with `may_fork=False`."""
        (job,) = (
            child
            for child in psutil.Process(self.process.pid).children()
            if "campaign.execution.child" in child.cmdline()
        )
        return job

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def start_daemon(sim, *flags, **options):
    with (sim.folder / "daemon.stderr").open("a") as log:
        process = sim.start("daemon", "--json", "--settle", "0", *flags, stderr=log, **options)
    announced = "".join(iter(lambda: process.stdout.readline() or "}\n", "}\n"))
    assert announced, (sim.folder / "daemon.stderr").read_text()
    return RunningDaemon(sim, process, json.loads(announced + "}")["web_url"])


def offer_arms(sim, *names, **arm):
    """Puts arms where the daemon finds them by name, and returns that folder."""
    (arms := sim.folder / "configs" / "arms").mkdir(parents=True, exist_ok=True)
    for name in names:
        sim.arm(name, **arm).rename(arms / f"{name}.toml")
    (sim.folder / "corpus.jsonl").rename(arms / "corpus.jsonl")
    return arms
