"""A host whose figures are a JSON file, which the test and the simulated server both change."""

import json
import os

MIB = 2**20
FILE_VARIABLE = "SIMULATED_HOST_FILE"
CALM = {
    "free_percentage": 60,
    "swap_used_mib": 10_240,
    "swap_room_mib": 20_480,  # None: only the disk bounds it, as on a Mac
    "cores": 2,
    "other_cores": 0,  # that other programs keep busy
    "reference_work_ms": 10,  # more is a slower host
    "gpus": "Driver Not Loaded",  # or a list; see fake_nvml/pynvml.py
    "asleep_s": 0,
    "oom_kills": 0,
    "strain": {"pressure_full_us": 0},  # more of the slower figures, by their names in the trace
    "trials": False,  # most tests are about the cases, and count their requests
    "self_test": False,  # every test has a new home, in which a first run would spend a second on it
    "broken": False,  # every reading raises
}


def change_host(path, *, grow_swap_mib=0, **figures):
    state = (_read(path) if os.path.exists(path) else CALM) | figures
    state["swap_used_mib"] += grow_swap_mib
    draft = f"{path}.{os.getpid()}"
    with open(draft, "w") as file:
        json.dump(state, file)
    os.replace(draft, path)


def _read(path):
    with open(path) as file:
        return json.load(file)


def pids_of_this_test():
    """Those that work in its folder. The other tests' processes, and the machine's own, are not on this host."""
    import psutil  # the simulated server runs without site-packages

    folder = os.path.realpath(os.path.join(os.environ[FILE_VARIABLE], "..", "..")) + os.sep
    return [each.pid for each in psutil.process_iter(["cwd"]) if f"{each.info['cwd']}{os.sep}".startswith(folder)]


class SimulatedHost:
    """The guard's stand-in probe."""

    def _state(self):
        return _read(os.environ[FILE_VARIABLE])

    def read(self):
        state = self._state()
        if state["broken"]:
            raise OSError("the simulated probe is broken")
        return state["free_percentage"], int(state["swap_used_mib"] * MIB), 16_384 * MIB

    def sources(self):
        return {"free_percentage": "the simulator", "swap_used_bytes": "the simulator"}

    def swap_room_bytes(self):
        room = self._state()["swap_room_mib"]
        return None if room is None else room * MIB

    def strain(self):
        state = self._state()
        return {"oom_kills": state["oom_kills"]} | state["strain"]

    def cpu_load(self):
        state = self._state()
        return state["cores"], state["other_cores"]

    def pids(self):
        return pids_of_this_test()

    def reference_work_ms(self):
        return self._state()["reference_work_ms"]

    def skips_trials(self):
        return not self._state()["trials"]

    def skips_self_test(self):
        return not self._state()["self_test"]

    def asleep_s(self):
        return self._state()["asleep_s"]

    def facts(self):
        return {"memory_bytes": 16_384 * MIB}
