"""One Sample from all the probes, with anything impossible turned into "unknown"."""

import time
from collections.abc import Callable, Collection, Mapping

from monitors.gates import (
    BLIND_LIMIT_S,
    FASTEST_GROWTH_BYTES_PER_S,
    FREE,
    GATES,
    GPU,
    LONGEST_PAUSE_S,
    SERVER,
    SWAP,
    Limits,
    Sample,
    next_pause_s,
    seconds_to_reach,
    why_swap_cannot_fire,
)
from monitors.pressure import PressureWatch, Strain
from monitors.probes import census_of
from monitors.probes.base import HostProbe, HostReading, ProcessTable, ServerReading
from monitors.probes.nvidia import GpuUnavailable, Nvidia
from monitors.tree import OutsideServer

_PROBE_ERRORS = (OSError, ValueError, ArithmeticError)
_MOST_SWAP_BYTES = 2**50
_GPU_INTERVAL_GATED_S, _GPU_INTERVAL_TRACED_S = 0.01, 0.25
_SLOW_DRIVER_LIMIT_S = 10.0  # NVML waits while the driver clears up after any program that ends


class Sampler:
    """Takes samples, and says after each how soon the next is needed."""

    def __init__(
        self, host: HostProbe, table: ProcessTable, limits: Limits, server_env: Mapping[str, str] | None = None
    ) -> None:
        """`server_env` is given only for a server that is sure to be in our process tree."""
        self._host, self._table, self._limits = host, table, limits
        self.gpu: Nvidia | None = None
        self.gpu_source: str | None = None
        self._gpu_asked_at = 0.0  # for the latest sample
        self.swap_room_bytes = host.swap_room_bytes()
        self.cannot_fire: dict[str, str] = {}  # by gate name, the reason
        if SWAP.name in limits and (why := why_swap_cannot_fire(self.swap_room_bytes, limits[SWAP.name])):
            self.cannot_fire[SWAP.name] = why
        try:
            self.gpu = Nvidia(server_env)
        except GpuUnavailable as missing:
            self.cannot_fire[GPU.name] = str(missing)
        self._live_limits = {name: limits[name] for name in GATES if name in limits and name not in self.cannot_fire}
        self._pressure = PressureWatch()
        self._last_free: float | None = None
        self._baseline_swap: int | None = None
        self._swapped_before = 0  # of a server that was running at the baseline
        self.is_server_new = True  # to us, so that what it has in swap at the next sample is no growth
        self._lowest_swap = _MOST_SWAP_BYTES
        self.seen_at = time.monotonic()  # the last sample with every gated figure
        self.unread: list[str] = []  # what the latest sample lacks
        self.failed_readings = self.samples = 0
        self.pause_s = 0.0
        self.calm_s = 0.0  # for this long, glances will do
        self._lowest_free, self._longest_gap_s = 100.0, 0.0
        self._last_swap: int | None = None
        self.pool_bytes = 0  # that the latest free percentage is a share of
        self.scan_within_s = float("inf")  # how long a new worker may stay unseen

    def sources(self) -> dict[str, str]:
        """Where each figure comes from, by its name in the trace."""
        return self._host.sources() | {SERVER.figure: self._table.memory_source}

    def follow_gpu(self, make_waker: Callable[[], Callable[[], None]]) -> None:
        """Starts the thread that reads the GPUs, if there are any. It wakes the guard when a sample is due."""
        if self.gpu:
            interval_s = _GPU_INTERVAL_GATED_S if GPU.name in self._limits else _GPU_INTERVAL_TRACED_S
            self.gpu.follow(interval_s, make_waker())

    @property
    def blind_limit_s(self) -> float:
        """How long the figures that the latest sample lacks may stay unread."""
        is_only_slow = self.gpu and self.gpu.is_only_slow and self.unread == [GPU.label]
        return _SLOW_DRIVER_LIMIT_S if is_only_slow else BLIND_LIMIT_S

    def has_asked_the_gpu_since(self, moment: float) -> bool:
        """Whether the latest sample's GPU figure is no older than this, as far as the driver allows."""
        return not self.gpu or self._gpu_asked_at >= moment or self.gpu.has_fallen_silent

    def read_strain(
        self, pids: Collection[int], outside: OutsideServer | None = None, *, with_census: bool = False
    ) -> Strain:
        """Reads the host's slower figures. The stall that they show is in the samples that follow."""
        strain = dict(self._host.strain())
        self._pressure.note(time.monotonic(), strain)
        outside = outside if outside and outside.is_followed else None
        if outside:
            strain["outside_server_bytes"] = outside.private_bytes()
        if self._pressure.stall_percent or self.shortage():
            strain["server_read_bytes"] = outside.bytes_read() if outside else self._table.bytes_read(pids)
        if with_census:
            strain |= census_of(self._host)
        return strain

    def shortage(self) -> str | None:
        """In words, how memory is too short for a program to run. None if it is not."""
        return self._pressure.shortage(self._last_free)

    def glance(self) -> bool:
        """Reads the host alone. False if it shows a change, for which a whole sample is needed."""
        try:
            free, swap, _ = self._host.read()
        except _PROBE_ERRORS:
            return False
        if swap != self._last_swap or free is None or not self._lowest_free <= free <= 100:
            return False
        now = time.monotonic()
        self._longest_gap_s, self.seen_at = max(self._longest_gap_s, now - self.seen_at), now
        self.samples += 1
        return True

    def take(self, pids: Collection[int]) -> Sample:
        """Reads the host and the server's processes, and works out when to look next."""
        now = time.monotonic()
        free, swap, self.pool_bytes = self._read_host()
        server = self._read_server(pids)
        self._gpu_asked_at = self.gpu.asked_at if self.gpu else now
        gpu, self.gpu_source = self.gpu.read(pids) if self.gpu else (None, None)
        growth, rise = self._swap_changes(swap)
        gap_ms = round(max(self._longest_gap_s, now - self.seen_at) * 1000, 1) if self.samples else None
        rss, memory, own_swap, ceiling, most_swap = server or ServerReading()
        if self.is_server_new:
            self._swapped_before, self.is_server_new = most_swap or 0, False
        own_swap = own_swap and max(0, own_swap - self._swapped_before)
        sample = Sample(free, swap, growth, rise, rss, memory, own_swap, gpu, gap_ms, self._pressure.stall_percent)

        self.unread = self._unread(sample, has_server=server is not None)
        self.samples += 1
        if self.unread:
            self.failed_readings += 1
        else:
            self.seen_at = now

        is_draining = (free is not None and free < self._lowest_free) or (swap or 0) > (self._last_swap or 0)
        self._longest_gap_s, self._last_swap, self._last_free = 0.0, swap, free
        if free is not None and free < self._lowest_free:
            self._lowest_free = free
        nearest_swap = max(growth or 0, own_swap) if own_swap else growth
        # The GPU's figure is left out, as its thread tells of any growth.
        at_worst = Sample(free, swap_growth_bytes=nearest_swap, server_memory_bytes=ceiling)
        self._schedule(at_worst, self.pool_bytes, is_draining=is_draining)
        return sample

    def _swap_changes(self, swap: int | None) -> tuple[int | None, int | None]:
        """Swap's growth since the baseline, and its rise above the lowest reading."""
        if swap is None:
            return None, None
        if not self.samples:
            self._baseline_swap = swap
        self._lowest_swap = min(self._lowest_swap, swap)
        growth = None if self._baseline_swap is None else swap - self._baseline_swap
        return growth, swap - self._lowest_swap

    def _unread(self, sample: Sample, *, has_server: bool) -> list[str]:
        """The labels of the live gates whose figure this sample lacks."""
        was_read = {
            SWAP.name: sample.swap_growth_bytes is not None,
            FREE.name: sample.free_percentage is not None,
            SERVER.name: has_server,
            GPU.name: sample.gpu_memory_bytes is not None,
        }
        return [GATES[name].label for name in self._live_limits if not was_read[name]]

    def _schedule(self, at_worst: Sample, pool_bytes: int, *, is_draining: bool) -> None:
        """Sets how soon the next look, the next scan for workers and the next whole sample are due."""
        self.pause_s = next_pause_s(at_worst, self._live_limits, pool_bytes=pool_bytes)
        server_room = self._limits.get(SERVER.name, float("inf")) - (at_worst.server_memory_bytes or 0)
        server_safe_s = server_room / FASTEST_GROWTH_BYTES_PER_S
        # What an unseen worker takes from the host would be put down to other programs.
        self.scan_within_s = min(server_safe_s, self.pause_s) if is_draining else server_safe_s
        # A glance passes anything down to the lowest reading so far.
        floor, lowest = self._live_limits.get(FREE.name), self._lowest_free
        is_far = self.pause_s >= LONGEST_PAUSE_S and (
            floor is None or seconds_to_reach(FREE, lowest, floor, pool_bytes) >= LONGEST_PAUSE_S
        )
        self.calm_s = server_safe_s if is_far and not self.unread and GPU.name not in self._live_limits else 0.0

    def _read_server(self, pids: Collection[int]) -> ServerReading | None:
        swap_limit = self._limits[SWAP.name] + self._swapped_before if SWAP.name in self._limits else None
        try:
            return self._table.measure(pids, self._limits.get(SERVER.name), swap_limit)
        except _PROBE_ERRORS:
            return None

    def _read_host(self) -> HostReading:
        """The host's gated figures, with None for any that failed or is impossible."""
        try:
            free, swap, pool_bytes = self._host.read()
        except _PROBE_ERRORS:
            return HostReading()
        return HostReading(
            free if free is not None and 0 <= free <= 100 else None,
            swap if swap is not None and 0 <= swap < _MOST_SWAP_BYTES else None,
            pool_bytes,
        )
