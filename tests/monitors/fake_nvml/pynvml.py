"""Stands in for nvidia-ml-py. Its GPUs are the `gpus` of the simulated host, so a scripted server can fill them.

A GPU is `{"used_mib": N, "processes": [[pid, mib or null]]}`. Any of these values may instead be an error's name.
"""

import json
import os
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


def nvmlInit():
    _gpus()


def nvmlDeviceGetCount():
    return len(_gpus())


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetName(handle):
    return f"Fake GPU {handle}"


def nvmlDeviceGetMemoryInfo(handle):
    return SimpleNamespace(used=_answer(_gpus()[handle]["used_mib"]) * 2**20)


def nvmlDeviceGetComputeRunningProcesses(handle):
    processes = _answer(_gpus()[handle].get("processes", []))
    return [SimpleNamespace(pid=pid, usedGpuMemory=mib and mib * 2**20) for pid, mib in processes]
