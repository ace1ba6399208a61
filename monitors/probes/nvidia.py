"""GPU memory through NVML. A driver call can block, so a thread makes them and the guard takes the latest answers."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from monitors.sizes import MIB

BY_PROCESS = "NVML, the server's processes"
BY_DEVICE = "NVML, growth of the devices that the server can see, less what other programs are known to hold"
WITHOUT = "; no figure from "  # follows either source, before the devices that are left out
_STALE_S = 1.0
_OVERHEAD_BYTES = 256 * MIB  # at most; NVML lists 8 MiB of each program under no pid, and 21 MiB while it starts
_DEVICE_FILE = re.compile(r"/dev/(nvidia|dxg)")


class GpuUnavailable(Exception):
    pass


class _DeviceReading(NamedTuple):
    at: float
    used_bytes: int
    process_bytes: Mapping[int, int]  # by pid
    local_pids: Collection[int]  # those that name a process here; in a container NVML may list the host's pids

    def exceeds(self, earlier: "_DeviceReading") -> bool:
        grown = (size > earlier.process_bytes.get(pid, 0) for pid, size in self.process_bytes.items())
        return self.used_bytes > earlier.used_bytes or any(grown)


class _Device:
    """A whole GPU, or one MIG instance."""

    def __init__(self, index: int, handle: Any, baseline: _DeviceReading) -> None:
        self.index, self.handle = index, handle  # the index is the whole GPU's
        self.baseline = self.latest = baseline
        self.is_visible = True
        self.has_failed = False  # when it was last asked


class Nvidia:
    def __init__(self, server_env: Mapping[str, str] | None = None) -> None:
        """`server_env` is None for a server that may be outside our tree: any process, on any device, may be it."""
        try:
            import pynvml
        except ImportError:
            raise GpuUnavailable("nvidia-ml-py is not installed (it comes with the extra 'gpu')") from None
        self._nvml, self._server_is_ours = pynvml, server_env is not None
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise GpuUnavailable(f"no NVIDIA driver answers ({error})") from None
        if not count:
            raise GpuUnavailable("the NVIDIA driver lists no GPU")
        self.names: list[str] = []
        self._devices: list[_Device] = []
        self._errors: dict[int, Exception] = {}  # by index, the GPUs that cannot be read
        self._has_matched = False  # NVML has listed one of the server's pids, so its numbers are ours
        self.is_only_slow = False  # the latest figure is unknown because a call has not returned, and none has failed
        self._hurry = threading.Event()
        self.asked_at = time.monotonic()  # when the latest round of calls that has ended began
        wanted = _visible_devices(server_env or {})
        for index in range(count):
            self._open(index, by_instance=any(word.startswith("MIG-") for word in wanted or ()))
        if wanted is not None:
            self._hide_all_but(wanted, in_bus_order=(server_env or {}).get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID")
        if self._errors and not any(device.is_visible for device in self._devices):
            index, first = min(self._errors.items())
            if isinstance(first, pynvml.NVMLError_NotSupported):
                raise GpuUnavailable("this GPU shares the host's memory, which the other gates watch")
            raise GpuUnavailable(f"GPU {index} cannot be read ({first})")

    def _open(self, index: int, *, by_instance: bool) -> None:
        nvml = self._nvml
        try:
            whole = nvml.nvmlDeviceGetHandleByIndex(index)
            self.names.append(str(nvml.nvmlDeviceGetName(whole)))
            if by_instance and self._open_instances(index, whole):
                return
            try:
                self._add(index, whole)
            except nvml.NVMLError as error:  # in MIG mode, only root may ask about the whole GPU
                if isinstance(error, nvml.NVMLError_NotSupported) or not self._open_instances(index, whole):
                    raise
        except nvml.NVMLError as error:
            self._errors[index] = error

    def _open_instances(self, index: int, whole: Any) -> bool:
        """Opens the GPU's MIG instances. False if it has none that answers."""
        nvml, before = self._nvml, len(self._devices)
        with suppress(nvml.NVMLError):
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(whole)):
                with suppress(nvml.NVMLError):  # an empty slot, or another tenant's
                    self._add(index, nvml.nvmlDeviceGetMigDeviceHandleByIndex(whole, slot))
        return len(self._devices) > before

    def _add(self, index: int, handle: Any) -> None:
        self._devices.append(_Device(index, handle, self._ask(handle)))

    def _hide_all_but(self, wanted: list[str], *, in_bus_order: bool) -> None:
        """Hides nothing unless every word is understood: to miss the server's device would be to pass it unseen."""
        nvml, devices = self._nvml, self._devices
        numbers = {int(word) for word in wanted if word.isdecimal()}
        seen = [device for device in devices if device.index in numbers]
        try:
            # CUDA numbers the fastest first and NVML by bus, so the numbers agree only among like cards.
            if numbers and not in_bus_order and not self._are_alike():
                return
            for word in (word for word in wanted if not word.isdecimal()):
                if not (named := [each for each in devices if self._has_uuid(each, word)]):
                    return
                seen += named
        except nvml.NVMLError:
            return
        for device in devices:
            device.is_visible = device in seen
        self._errors = {index: error for index, error in self._errors.items() if index in numbers}

    def _are_alike(self) -> bool:
        return len({self._nvml.nvmlDeviceGetMemoryInfo(device.handle).total for device in self._devices}) <= 1

    def _has_uuid(self, device: _Device, start: str) -> bool:
        handles = (device.handle, self._nvml.nvmlDeviceGetHandleByIndex(device.index))
        return any(str(self._nvml.nvmlDeviceGetUUID(handle)).startswith(start) for handle in handles)

    def follow(self, interval_s: float, wake: Callable[[], None]) -> None:
        """Starts the thread. It calls `wake` when memory has grown, and with an answer that is waited for."""

        def keep_asking() -> None:
            while True:
                if is_awaited := self._hurry.wait(interval_s):
                    self._hurry.clear()
                if self.refresh() or is_awaited:
                    wake()

        threading.Thread(target=keep_asking, daemon=True).start()

    def hurry(self) -> None:
        """Has the thread ask now."""
        self._hurry.set()

    @property
    def has_fallen_silent(self) -> bool:
        """Whether a call has taken so long that the figure is unknown."""
        return time.monotonic() - self.asked_at > _STALE_S

    def refresh(self) -> bool:
        """Asks every device. Returns whether more is in use on any, or by any process."""
        began, has_grown = time.monotonic(), False
        for device in self._devices:
            before = device.latest
            try:
                device.latest, device.has_failed = self._ask(device.handle), False
            except self._nvml.NVMLError:  # its answer goes stale, and so unknown
                device.has_failed = True
            has_grown = has_grown or device.latest.exceeds(before)
        self.asked_at = began
        return has_grown

    def _ask(self, handle: Any) -> _DeviceReading:
        used = self._nvml.nvmlDeviceGetMemoryInfo(handle).used
        held: dict[int, int] = {}
        with suppress(self._nvml.NVMLError):
            for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(handle):
                if process.usedGpuMemory:
                    held[process.pid] = held.get(process.pid, 0) + process.usedGpuMemory
        # Asked before and after the list, so that a neighbour that grows or goes in between is not left unexplained.
        used = min(used, self._nvml.nvmlDeviceGetMemoryInfo(handle).used)
        return _DeviceReading(time.monotonic(), used, held, {pid for pid in held if os.path.exists(f"/proc/{pid}")})

    def read(self, pids: Collection[int]) -> tuple[int | None, str | None]:
        """The server's bytes, and their source. Unknown if a device that it may be using has stopped answering."""
        now = time.monotonic()
        answers = [(device, device.latest) for device in self._devices]
        held = [sum(size for pid, size in answer.process_bytes.items() if pid in pids) for _, answer in answers]
        self._has_matched = self._has_matched or any(held)
        total, silent = 0, set(self._errors)
        for (device, answer), ours in zip(answers, held, strict=True):
            if not (ours or device.is_visible):
                continue
            size = ours if any(held) else self._unexplained(device.baseline, answer, pids)
            if now - answer.at <= _STALE_S:
                total += size
            elif size or not any(held):
                self.is_only_slow = not device.has_failed
                return None, None
            else:
                silent.add(device.index)
        left_out = WITHOUT + ", ".join(f"GPU {index}" for index in sorted(silent)) if silent else ""
        return total, (BY_PROCESS if any(held) else BY_DEVICE) + left_out

    def _unexplained(self, baseline: _DeviceReading, answer: _DeviceReading, pids: Collection[int]) -> int:
        """Growth that may be the server's, when NVML lists none of its processes."""
        growth = answer.used_bytes - baseline.used_bytes
        if self._server_is_ours:
            others = (
                size
                for pid, size in answer.process_bytes.items()
                if self._has_matched or pid in answer.local_pids or pid in baseline.process_bytes
            )
            # A list that has gone empty may only have failed, so it gives back nothing.
            growth -= sum(others) - (sum(baseline.process_bytes.values()) if answer.process_bytes else 0)
            if 0 < growth <= _OVERHEAD_BYTES and not any(map(_may_hold_a_gpu, pids)):
                return 0
        return max(0, growth)

    def busy_percent(self, pids: Collection[int], since_wall_s: float) -> float | None:
        """How much of the time since then these processes computed on their busiest GPU. None if NVML does not say."""
        means = []
        for device in self._devices:
            by_pid: dict[int, list[int]] = {}
            with suppress(self._nvml.NVMLError):  # it keeps no such figures, or nothing has run
                for sample in self._nvml.nvmlDeviceGetProcessUtilization(device.handle, int(since_wall_s * 1e6)):
                    if sample.pid in pids:
                        by_pid.setdefault(sample.pid, []).append(sample.smUtil)
            if by_pid:
                means.append(sum(sum(shares) / len(shares) for shares in by_pid.values()))
        return max(means, default=None)


def _may_hold_a_gpu(pid: int) -> bool:
    """False for a process that is seen to have none of the driver's files open."""
    try:
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with suppress(FileNotFoundError):
                if _DEVICE_FILE.search(os.readlink(entry)):
                    return True
    except OSError as error:
        return sys.platform != "linux" or not isinstance(error, FileNotFoundError | ProcessLookupError)
    return False


def _visible_devices(env: Mapping[str, str]) -> list[str] | None:
    """The indices and UUIDs in CUDA_VISIBLE_DEVICES, up to the first invalid one, as CUDA reads it. None is all."""
    if (listed := env.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    words = []
    for word in map(str.strip, listed.split(",")):
        if not (word.isdecimal() or word.startswith(("GPU-", "MIG-"))):
            break
        words.append(word)
    return words
