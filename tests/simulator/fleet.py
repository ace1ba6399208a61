"""A real Dask scheduler and its workers on loopback, each worker with a home, and so a key, of its own."""

import json
import sys

from simulator.driver import wait_until

_DASK = (sys.executable, "-m", "dask")
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Fleet:
    def __init__(self, sim, *tls):
        self._sim, self._tls = sim, tls
        sim.env["DASK_DISTRIBUTED__DIAGNOSTICS__NVML"] = "False"  # the simulated host's NVML has only what we use
        file = sim.folder / "scheduler.json"
        self.scheduler = self._spawn("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)
        self.address = json.loads(wait_until(lambda: self._whole(file), "the scheduler"))["address"]

    @staticmethod
    def _whole(file):
        return file.exists() and (text := file.read_text()).rstrip().endswith("}") and text

    def _spawn(self, name, *arguments, **options):
        with (self._sim.folder / f"{name}.log").open("w") as log:
            return self._sim.spawn([*_DASK, *arguments, *_LOOPBACK, *self._tls], stdout=log, stderr=log, **options)

    def env_of(self, name):
        return self._sim.env | {"CAMPAIGN_HOME": str(self._sim.folder / f"home-{name}")}

    def worker(self, name, *, label=None, cwd=None, **env):
        """Returns its process, which is the worker itself: there is no nanny."""
        flags = ("--name", name, "--no-nanny", "--nthreads", "1", "--local-directory", self._sim.folder / "dask")
        flags += ("--resources", f"{label}=1") if label else ()
        return self._spawn(
            name, "worker", self.address, *flags, env=self.env_of(name) | env, cwd=cwd or self._sim.folder
        )

    def joined(self, *names):
        for name in names:
            wait_until(lambda n=name: "Registered to" in (self._sim.folder / f"{n}.log").read_text(), f"worker {name}")

    def signers_line(self, name):
        return self._sim.cli("key", env=self.env_of(name)).stdout
