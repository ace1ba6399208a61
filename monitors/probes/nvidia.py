"""GPU memory through NVML. A driver call can block, so a thread makes them and the guard takes the latest answer."""

import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

BY_PROCESS = "NVML, the server's processes"
BY_DEVICE = "NVML, growth of all devices since the baseline (no process matched, so other programs count)"
_STALE_S = 1.0


class GpuUnavailable(Exception):
    pass


class _Answer(NamedTuple):
    at: float
    device_bytes: int
    process_bytes: list[tuple[int, int]]


class Nvidia:
    def __init__(self) -> None:
        try:
            import pynvml
        except ImportError:
            raise GpuUnavailable("nvidia-ml-py is not installed (it comes with the extra 'gpu')") from None
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self._devices = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
            self.names = [str(pynvml.nvmlDeviceGetName(device)) for device in self._devices]
            self._latest = self._ask()
        except pynvml.NVMLError_NotSupported:
            raise GpuUnavailable("this GPU shares the host's memory, which the other gates watch") from None
        except pynvml.NVMLError as error:
            raise GpuUnavailable(f"no NVIDIA driver answers ({error})") from None
        if not self._devices:
            raise GpuUnavailable("the NVIDIA driver lists no GPU")
        self._baseline_bytes = self._latest.device_bytes

    def follow(self, interval_s: float) -> None:
        def keep_asking() -> None:
            while True:
                time.sleep(interval_s)
                self.refresh()

        threading.Thread(target=keep_asking, daemon=True).start()

    def refresh(self) -> None:
        with suppress(self._nvml.NVMLError):  # the answer goes stale, and so unknown
            self._latest = self._ask()

    def _ask(self) -> _Answer:
        used = sum(self._nvml.nvmlDeviceGetMemoryInfo(device).used for device in self._devices)
        processes = []
        with suppress(self._nvml.NVMLError):
            processes = [p for device in self._devices for p in self._nvml.nvmlDeviceGetComputeRunningProcesses(device)]
        return _Answer(time.monotonic(), used, [(p.pid, p.usedGpuMemory) for p in processes if p.usedGpuMemory])

    def read(self, pids: Collection[int]) -> tuple[int | None, str | None]:
        """Bytes, and their source. In a container NVML may list the host's pids, so no match is not zero."""
        answer = self._latest
        if time.monotonic() - answer.at > _STALE_S:
            return None, None
        ours = [used for pid, used in answer.process_bytes if pid in pids]
        return (sum(ours), BY_PROCESS) if ours else (max(0, answer.device_bytes - self._baseline_bytes), BY_DEVICE)
