"""Stands in for nvidia-ml-py. Its GPUs are the `gpus` of the simulated host, so a scripted server can fill them.

A GPU is `{"used_mib": N, "processes": [[pid, mib or null]]}`. Any of these values may instead be an error's name.
`total_mib` is optional, and so is `instances`: its MIG slots, each like a GPU, or null if empty.
`busy` is `[[pid, percent]]`, and `delay_s` is how long a reading of its memory takes.
"""

import json
import os
import time
from types import SimpleNamespace


class NVMLError(Exception):
    pass


class NVMLError_NotSupported(NVMLError):
    pass


def _answer(value):
    if isinstance(value, str):
        raise NVMLError_NotSupported(value) if value == "Not Supported" else NVMLError(value)
    return value


def _gpus():
    with open(os.environ["SIMULATED_HOST_FILE"]) as file:
        return _answer(json.load(file)["gpus"])


def _device(handle):
    """A handle is a GPU's index, or for a MIG instance that and its slot."""
    if isinstance(handle, int):
        return _answer(_gpus()[handle])
    return _answer(_device(handle[0])["instances"][handle[1]] or "Not Found")


def nvmlInit():
    _gpus()


def nvmlDeviceGetCount():
    return len(_gpus())


def nvmlDeviceGetHandleByIndex(index):
    _device(index)
    return index


def nvmlDeviceGetMaxMigDeviceCount(handle):
    return len(_device(handle).get("instances", []))


def nvmlDeviceGetMigDeviceHandleByIndex(handle, slot):
    _device((handle, slot))
    return handle, slot


def nvmlDeviceGetName(handle):
    return f"Fake GPU {handle}"


def nvmlDeviceGetUUID(handle):
    return f"GPU-{handle}abc-def" if isinstance(handle, int) else f"MIG-{handle[0]}{handle[1]}abc-def"


def nvmlDeviceGetMemoryInfo(handle):
    device = _device(handle)
    if delay_s := device.get("delay_s"):
        time.sleep(delay_s)
    return SimpleNamespace(used=_answer(device["used_mib"]) * 2**20, total=device.get("total_mib", 81_920) * 2**20)


def nvmlDeviceGetComputeRunningProcesses(handle):
    processes = _answer(_device(handle).get("processes", []))
    return [SimpleNamespace(pid=pid, usedGpuMemory=mib and mib * 2**20) for pid, mib in processes]


def nvmlDeviceGetProcessUtilization(handle, since_us):
    return [SimpleNamespace(pid=pid, smUtil=share) for pid, share in _answer(_device(handle).get("busy", "Not Found"))]
